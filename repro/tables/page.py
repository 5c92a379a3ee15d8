"""One table's Markdown page: the paper's figures, then a section for each data set and profile measured."""

from collections.abc import Sequence

from repro.evaluation.subsets import SIZE_ATTRIBUTE, SIZE_LIMITS, SIZES
from repro.tables.columns import cells, grid, metric_name
from repro.tables.comparison import Finding, compare, findings
from repro.tables.method import method
from repro.tables.notes import data_note, plan_note, reading_note, subset_facts
from repro.tables.records import Section
from repro.tables.table import Row, Table
from repro.text import markdown, markdown_table


def plot_file(table: Table, section: Section, kind: str) -> str:
    return f"plots/{table.stem}-{section.name}-{kind}.png"


def page(table: Table, sections: Sequence[Section]) -> str:
    parts = [f"# {table.name}: {table.title}", table.question, f"## The paper's figures ({table.dataset})"]
    if table.paper_columns:
        rows = [
            [
                _linked(row),
                *("" if x is None else str(x) for x in (*row.paper, *[None] * 9)[: len(table.paper_columns)]),
            ]
            for row in table.rows
            if row.paper
        ]
        parts.append(markdown_table(["", *table.paper_columns], rows))
    parts += [
        table.paper_note,
        f"To measure this on {table.dataset} itself ([where to get it](../docs/datasets.md)):",
        f"```sh\nbash {table.script} --data PATH/{table.dataset.replace(' ', '-')} --profile paper\n```",
    ]
    for section in sections:
        parts += _section(section.extended(table), section)
    if not sections:
        return "\n\n".join([*parts, "Nothing has been measured for this table yet."]) + "\n"
    exports = f"[CSV](export/{table.stem}.csv), [LaTeX](export/{table.stem}.tex)"
    closing = f"Our figures as {exports}. [How they are computed](../docs/reproducing.md#reading-a-page)."
    return "\n\n".join([*parts, "---", closing]) + "\n"


def _linked(row: Row, own_folder: str = "") -> str:
    return f"[{row.label}]({own_folder if row.own else '../prototxt'}/{row.net}/train.prototxt)"


def section_title(section: Section) -> str:
    conditions = section.conditions
    kind = "" if conditions.generated else f" (real {'thermal ' * conditions.thermal}images)"
    data = markdown(conditions.subject if conditions.generated else conditions.data)
    return f"{data}{kind}, `{conditions.profile}` profile{conditions.variant}"


def verdict_cell(finding: Finding) -> str:
    return f"**{finding.verdict}**" + f" ({finding.detail})" * bool(finding.detail)


def _section(table: Table, section: Section) -> list[str]:
    (header, rows), metric = grid(section, table), metric_name(table, section.metric(table))
    own_folder = f"records/{section.name}/rows/{table.id}"
    body = [[_linked(row, own_folder), *cells(header, values), str(change or "")] for row, values, change in rows]
    body[table.baseline][-1] = "baseline"
    parts = [f"## Ours: {section_title(section)}", data_note(section, table)]
    parts += [markdown_table(["", *map(markdown, header), f"Δ {metric}"], body), reading_note(section, table)]
    if found := findings(section, table):
        lines = [[each.text, verdict_cell(each), each.claim.gain, str(each.difference or "")] for each in found]
        parts.append(markdown_table(["claim", "verdict here", "the paper's gain", f"our Δ {metric}"], lines, 2))
        parts.append(plan_note(section, table))
    return [
        *parts,
        f"![{metric} of each row, and the differences that were tested]({plot_file(table, section, 'rows')})",
        *_gains_by_size(table, section),
        f"Also: [precision-recall and loss curves]({plot_file(table, section, 'curves')}), "
        f"and the [records](records/{section.name}).",
        *method(table, section),
    ]


def _gains_by_size(table: Table, section: Section) -> list[str]:
    """Return a table of each claim's difference on small, medium and large objects, if the records hold them."""
    boxes = {size: subset_facts(section, table, f"{SIZE_ATTRIBUTE}={size}")["boxes"].total() for size in SIZES}
    sizes, lines = [size for size in SIZES if boxes[size]], []
    for claim in table.claims:
        rows = table.rows[claim.better], table.rows[claim.worse]
        classes = {len(record["score"]["boxes"]) for row in rows for record in section.finished(row.net)}
        gains = [compare(section, *rows, f"map/{SIZE_ATTRIBUTE}={size}") for size in sizes]
        if any(gains) and len(classes) == 1 and not claim.subset:
            lines.append([claim.text, *(str(gain or "") for gain in gains)])
    note = (
        "Small objects are under {} pixels (the root of the box's area), and large ones from {}. "
        "These differences get no verdict: among so many intervals, some leave out zero by chance."
    )
    header = ["Δ AP@0.5 by object size", *(f"{size} ({boxes[size]:,} boxes)" for size in sizes)]
    return [markdown_table(header, lines), note.format(*SIZE_LIMITS)] if lines else []
