"""results/README.md: every claim of both papers, with our verdict."""

from collections.abc import Sequence

from repro.tables.catalog import TABLES
from repro.tables.columns import mean_metric, metric_name
from repro.tables.comparison import findings
from repro.tables.notes import resamples_images
from repro.tables.page import plot_file, verdict_cell
from repro.tables.records import Section
from repro.tables.summary import calibration, opening
from repro.tables.table import Table
from repro.text import markdown_table

# Every release's overview has this link, which tells it from a README that a user wrote.
OWN_PAGE = "[BDIG-Net Table 1](bdig_table1.md) (the anchors)"

_LEGEND = """\
Δ is in points of all-point AP (at IoU 0.5 for BDIG-Net, 0.7 for GANet), with a 95% interval over the test data and the
training seeds († over the test data only). A claim is **supported** if the interval lies above zero, and
**contradicted** if it lies below. If it holds zero but lies below the paper's gain, the gain is **smaller than the
paper's**. Otherwise the claim is **undecided**. Of the claims that make no difference, about one in twenty comes out as
supported or contradicted by chance. [The method](../docs/reproducing.md#reading-a-page)."""

_TANKERS = """\
## 11-point AP and the 35 tankers

BDIG-Net's gains are as small as the steps of its metric. 11-point AP stops at 90.9 until the last box of a class is
found, and XDUAV's test split has 35 tankers. In the paper's Table 3, mAP rises by {total:.1f} from the `fc7` row to the
`conv5_3, fc7` row; tanker alone goes from {before} to {after}, which is {share:.1f} of mAP. Finding one last tanker is
enough for that. The precision-recall curves that the authors released score 90.8 for car by 11 points and 98.8 by all
points. So our pages give all-point AP and an interval beside the paper's metric."""


def overview(sections: Sequence[Section]) -> str:
    lines, sections = [], [section for section in sections if not section.conditions.generated]
    for table in TABLES.values():
        real = [section for section in sections if section.shows(table)]
        lines += [line for section in real for line in _lines(table, section)]
        if not real:
            lines.append([f"[{table.name}]({table.stem}.md)", table.title, "", "not measured on real images", "", ""])
    before, after = (TABLES["bdig3"].rows[index].paper for index in (4, 3))
    gains = [float(b or 0) - float(a or 0) for a, b in zip(before, after, strict=True)]
    parts = [
        "# Results",
        opening(sections),
        markdown_table(["table", "claim", "measured on", "verdict", "the paper's gain", "our Δ"], lines, 4),
        _LEGEND,
        f"Also: {OWN_PAGE} and [speed](speed.md).",
        *calibration(sections),
        _TANKERS.format(total=gains[6], before=before[5], after=after[5], share=gains[5] / 6),
    ]
    return "\n\n".join(parts) + "\n"


def _lines(table: Table, section: Section) -> list[list[str]]:
    link = f"[{table.name}]({table.stem}.md) ([curves]({plot_file(table, section, 'curves')}))"
    where = section.label + ", release 0.1" * resamples_images(section)
    if not table.claims:
        figures = [(row.label, mean_metric(section, row, table.metric)) for row in table.rows]
        summary = ", ".join(f"{label} {value:.1f}" for label, value in figures if value is not None)
        return [
            [link, f"Benchmark. Our {metric_name(table, table.metric)}: {summary}", where, "no claim tested", "", ""]
        ]
    return [
        [link * (index == 0), each.text, where, verdict_cell(each), each.claim.gain, str(each.difference or "")]
        for index, each in enumerate(findings(section, table))
    ]
