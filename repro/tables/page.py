"""One table's Markdown page: the paper's figures, then a section for each data set and profile measured."""

from collections.abc import Sequence

from repro.evaluation.summary import extent
from repro.tables.columns import cells, grid, metric_name
from repro.tables.comparison import judge, seed_spread
from repro.tables.method import method
from repro.tables.records import Record, Section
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
        parts += _section(table, section)
    if not sections:
        return "\n\n".join([*parts, "Nothing has been measured for this table yet."]) + "\n"
    exports = f"[CSV](export/{table.stem}.csv), [LaTeX](export/{table.stem}.tex)"
    closing = f"Our figures as {exports}. [How they are computed](../docs/reproducing.md#reading-a-page)."
    return "\n\n".join([*parts, "---", closing]) + "\n"


def _linked(row: Row) -> str:
    return f"[{row.label}](../prototxt/{row.net}/train.prototxt)"


def section_title(section: Section) -> str:
    conditions = section.conditions
    data = markdown(conditions.subject) + " (real images)" * (not conditions.generated)
    return f"{data}, `{conditions.profile}` profile{conditions.exact_note}"


def _section(table: Table, section: Section) -> list[str]:
    header, rows = grid(section, table)
    records = [
        record for net in dict.fromkeys(row.net for row in table.rows) for record in section.records.get(net, [])
    ]
    metric = metric_name(table, table.metric)
    body = [[_linked(row), *cells(header, figures), str(difference or "")] for row, figures, difference in rows]
    body[table.baseline][-1] = "baseline"
    parts = [f"## Ours: {section_title(section)}", _data_note(table, section, records)]
    parts.append(markdown_table(["", *map(markdown, header), f"Δ {metric}"], body))
    parts.append(_reading_note(table, section))
    if table.claims:
        verdicts = [(claim, *judge(section, table, claim)) for claim in table.claims]
        lines = [[claim.text, f"**{verdict}**", claim.gain, str(ours or "")] for claim, ours, verdict in verdicts]
        parts.append(markdown_table(["The paper's claim", "verdict here", "its gain", f"our Δ {metric}"], lines, 2))
    return [
        *parts,
        f"![{metric} by row, and against the baseline]({plot_file(table, section, 'rows')})",
        f"Also: [precision-recall and loss curves]({plot_file(table, section, 'curves')}), "
        f"and the [records](records/{section.name}).",
        *method(table, section, records),
    ]


def _data_note(table: Table, section: Section, records: Sequence[Record]) -> str:
    conditions, score = section.conditions, max((record["score"] for record in records), key=lambda s: len(s["boxes"]))
    boxes = ", ".join(f"{markdown(name)} {count:,}" for name, count in score["boxes"].items())
    note = f"{conditions.train_images:,} training and {score['images']:,} test images (test boxes: {boxes})."
    if conditions.generated:
        return f"**Generated scenes, not photographs**: they test the pipeline, not the paper. {note}"
    if _letters(table.dataset) != _letters(conditions.data):
        note = f"**A stand-in for {table.dataset}**: these figures cannot be compared with the paper's. {note}"
    return f"{note} Data: {markdown(conditions.credit)}" if conditions.credit else note


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def _subset_counts(table: Table, section: Section) -> str:
    """Say what stands behind each column by attribute. The records of release 0.1 do not hold that."""
    subsets = next((score["subsets"] for row in table.rows for score in section.scores(row) if "subsets" in score), {})
    counts = [
        f"{name.replace('=', ' ', 1)}: {extent(facts, 'image')}, "
        + ", ".join(f"{facts['boxes'][label]:,} {label} boxes" for label in facts["classes"])
        for name, facts in subsets.items()
        if name.partition("=")[0] in table.attributes and facts["classes"]
    ]
    return f" They rest on: {markdown('; '.join(counts))}." if counts else ""


def _reading_note(table: Table, section: Section) -> str:
    note = "AP is in percent and all-point, at IoU 0.5 unless stated; a row with several seeds shows their mean."
    if table.attributes:
        note += f" Columns by attribute are {metric_name(table, table.metric)}.{_subset_counts(table, section)}"
    differences = [difference for _, _, difference in grid(section, table).rows if difference]
    if not differences:
        return note
    if not all(difference.with_seeds for difference in differences):
        return f"{note} † A 95% interval over test images only: add `--seeds 3` to cover the spread over seeds."
    note += " Δ has a 95% interval over test images and seeds"
    if len({row.net for row in table.rows}) == 1:
        return note + "."
    variance, freedom = seed_spread(section, table.paper.id, table.metric)
    return (
        f"{note}; the seed alone moves a run by {variance**0.5:.1f} (standard deviation, {freedom} degrees of freedom)."
    )
