"""results/README.md, and BDIG-Net's Table 1."""

from collections.abc import Sequence

from converters.formats.schema import Message
from converters.layers.prior_box import prior_sizes
from repro.tables.catalog import TABLES
from repro.tables.columns import mean_metric, metric_name
from repro.tables.comparison import judge
from repro.tables.page import plot_file
from repro.tables.records import Section
from repro.tables.table import Table
from repro.text import markdown, markdown_table

_INTRODUCTION = """\
# Results

Each claim of the two papers, beside what we measured on real images. Δ is in points of all-point AP (at IoU 0.5 for
BDIG-Net, 0.7 for GANet), with a 95% interval over test images and training seeds († over test images only).

- "Within noise" means that the interval holds zero: it neither shows a gain nor rules one out.
- A verdict is about the data set and profile beside it, and not about the paper's own experiment. A short schedule is
  hard on a net that has more to learn from random weights, as the added modules do.
- About one verdict in twenty can be "supported" or "contradicted" by chance."""

_TANKERS = """\
## 11-point AP and the 35 tankers

BDIG-Net's gains are as small as the steps of its metric. 11-point AP stops at 90.9 until the last box of a class is
found, and XDUAV's test split has 35 tankers. In the paper's Table 3, mAP rises by {total:.1f} from the `fc7` row to the
`conv5_3, fc7` row; tanker alone goes from {before} to {after}, which is {share:.1f} of mAP. Finding one last tanker is
enough for that. The precision-recall curves that the authors released score 90.8 for car by 11 points and 98.8 by all
points. So our pages give all-point AP and an interval beside the paper's metric."""


def overview(sections: Sequence[Section]) -> str:
    lines = []
    for table in TABLES.values():
        real = [section for section in sections if section.shows(table) and not section.conditions.generated]
        lines += [line for section in real for line in _lines(table, section)]
        if not real:
            lines.append([f"[{table.name}]({table.stem}.md)", table.title, "", "not measured on real images", "", ""])
    before, after = (TABLES["bdig3"].rows[index].paper for index in (4, 3))
    gains = [float(b or 0) - float(a or 0) for a, b in zip(before, after, strict=True)]
    parts = [
        _INTRODUCTION,
        markdown_table(["table", "claim", "measured on", "verdict", "the paper's gain", "our Δ"], lines, 4),
        "Also: [BDIG-Net Table 1](bdig_table1.md) (the anchors) and [speed](speed.md).",
        _TANKERS.format(total=gains[6], before=before[5], after=after[5], share=gains[5] / 6),
    ]
    return "\n\n".join(parts) + "\n"


def _lines(table: Table, section: Section) -> list[list[str]]:
    link = f"[{table.name}]({table.stem}.md) ([curves]({plot_file(table, section, 'curves')}))"
    where = f"{markdown(section.conditions.data)}, `{section.conditions.profile}`"
    if not table.claims:
        figures = [(row.label, mean_metric(section, row, table.metric)) for row in table.rows]
        summary = ", ".join(f"{label} {value:.1f}" for label, value in figures if value is not None)
        return [
            [link, f"Benchmark. Our {metric_name(table, table.metric)}: {summary}", where, "no claim tested", "", ""]
        ]
    verdicts = [(claim, *judge(section, table, claim)) for claim in table.claims]
    return [
        [link * (index == 0), claim.text, where, verdict, claim.gain, str(ours or "")]
        for index, (claim, ours, verdict) in enumerate(verdicts)
    ]


def anchors_page(net: Message) -> str:
    """Table 1, read from Setting-R's prototxt."""
    scales = {
        layer.name: f"{layer.norm_param.scale_filler.value:g}" for layer in net.layer if layer.type == "Normalize"
    }
    rows = []
    for layer in (layer for layer in net.layer if layer.type == "PriorBox"):
        param, sizes = layer.prior_box_param, prior_sizes(layer.prior_box_param)
        ratios = ", ".join(f"{width / height:.3g}" for width, height in sizes)
        pixels = ", ".join(f"{width:.0f}x{height:.0f}" for width, height in sizes)
        name, scale = layer.bottom[0].removesuffix("_norm"), scales.get(layer.bottom[0], "none")
        rows.append([name, f"{param.step:g}", f"{param.min_size[0]:g}", ratios, pixels, scale])
    header = ["layer", "stride", "size", "ratios (width / height)", "anchors in pixels", "Normalize scale"]
    source = (
        "The anchors of Setting-R and of every BDIG-Net row, read from [its prototxt](../prototxt/setting-r/"
        "deploy.prototxt). They are those of the authors' released nets, and the same in every profile."
    )
    return f"# BDIG-Net Table 1: anchors\n\n{source}\n\n{markdown_table(header, rows)}\n"
