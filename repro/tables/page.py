"""One table's Markdown page: the paper's figures, then a section for each data set and profile measured."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Any

from repro.nets.catalog import NETS
from repro.profiles import FINISH_SHARE, PROFILES
from repro.tables.columns import cells, grid, metric_name
from repro.tables.comparison import judge, seed_spread
from repro.tables.records import Record, Section
from repro.tables.table import PAPERS, Row, Table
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
    data = "generated scenes" if conditions.generated else f"{markdown(conditions.data)} (real images)"
    return f"{data}, `{conditions.profile}` profile"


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
        "### Method",
        "\n".join(["```sh", *_commands(table, section), "```"]),
        "\n".join(f"- {line}" for line in _method(section, records)),
        *(_departures(section, family) for family in dict.fromkeys(NETS[row.net].family for row in table.rows)),
    ]


def _commands(table: Table, section: Section) -> list[str]:
    """A second command adds the further seeds that some rows have."""
    seeds = {row.net: len(section.records.get(row.net, [])) for row in table.rows}
    least, most = max(min(seeds.values()), 1), max(seeds.values())
    command = f"bash {table.script} {' '.join(section.conditions.options.split())}"
    only = "".join(f" --only {net}" for net, count in seeds.items() if count == most)
    return [command + f" --seeds {least}" * (least > 1)] + [f"{command} --seeds {most}{only}"] * (most > least)


def _departures(section: Section, family: str) -> str:
    """How the section's recipe differs from the `paper` profile's."""
    ours, papers = (
        describe(section.conditions.recipes[family], family),
        describe(asdict(PROFILES["paper"][family]), family),
    )
    rows = [[setting, ours[setting], papers[setting]] for setting in ours if ours[setting] != papers[setting]]
    if not rows:
        return f"{PAPERS[family]} ran as the `paper` profile has it."
    return markdown_table([f"{PAPERS[family]}'s setting", "here", "`paper` profile"], rows, 3)


def _data_note(table: Table, section: Section, records: Sequence[Record]) -> str:
    conditions, score = section.conditions, max((record["score"] for record in records), key=lambda s: len(s["boxes"]))
    boxes = ", ".join(f"{markdown(name)} {count:,}" for name, count in score["boxes"].items())
    note = f"{conditions.train_images:,} training and {score['images']:,} test images (test boxes: {boxes})."
    if conditions.generated:
        return f"**Generated scenes, not photographs**: they test the pipeline, not the paper. {note}"
    if table.dataset.lower().replace(" ", "") not in conditions.data.lower().replace("-", "").replace(" ", ""):
        note = f"**A stand-in for {table.dataset}**: these figures cannot be compared with the paper's. {note}"
    return f"{note} Data: {markdown(conditions.credit)}" if conditions.credit else note


def _reading_note(table: Table, section: Section) -> str:
    note = "AP is in percent and all-point, at IoU 0.5 unless stated; a row with several seeds shows their mean."
    if table.attributes:
        note += f" Columns by attribute are {metric_name(table, table.metric)}."
    differences = [difference for _, _, difference in grid(section, table).rows if difference]
    if not all(difference.with_seeds for difference in differences):
        return f"{note} † A 95% interval over test images only: add `--seeds 3` to cover the spread over seeds."
    note += " Δ has a 95% interval over test images and seeds"
    if len({row.net for row in table.rows}) == 1:
        return note + "."
    variance, freedom = seed_spread(section, table.paper, table.metric)
    return (
        f"{note}; the seed alone moves a run by {variance**0.5:.1f} (standard deviation, {freedom} degrees of freedom)."
    )


def _method(section: Section, records: Sequence[Record]) -> list[str]:
    def listed(values: Iterable[str]) -> str:
        return markdown("; ".join(sorted(set(values))))

    training = [record["training"] for record in records]
    narrowed = ", narrowed by least squares" * (section.conditions.profile in ("cpu", "demo"))
    backbones = listed(record["backbone"] for record in records)
    return [
        f"Backbone weights: {backbones}{narrowed * (backbones != 'random')}.",
        f"Training took {fmean(run['seconds'] for run in training) / 60:.1f} minutes a run on "
        f"{listed(run['hardware'] for run in training)}, in {listed(run['precision'] for run in training)}, "
        f"at commit {listed(run['commit'] for run in training)}.",
        f"ms is the time from one input tensor to its detections, on {listed(r['cost']['hardware'] for r in records)}.",
    ]


def describe(recipe: dict[str, Any], family: str) -> dict[str, str]:
    """A recipe's settings in words."""
    solver, crop, finish, (low, high) = recipe["solver"], recipe["crop"], recipe["finish"], recipe["zoom"]
    widths = [*recipe["stages"], recipe["fc"]] if family == "bdig" else recipe["stages"][:4]
    crops = f"{crop}-pixel crops at {low:g}x to {high:g}x" if crop else "SSD's expansion and sampling"
    crops += ", drawn by object" * recipe["by_object"] + ", turned" * recipe["turns"]
    if finish:
        crops += f"; the last {FINISH_SHARE:.0%} of steps on {finish[1]} crops of {finish[0]}"
    return {
        "VGG's widths": "/".join(map(str, widths)),
        "ResNet's widths": "/".join(map(str, recipe["resnet_stages"])) * (family == "ganet"),
        "neck's width": str(recipe["neck"]),
        "VGG's stages frozen": str(recipe["frozen"]),
        "BatchNorm added to VGG": "yes" if recipe["batch_norm"] else "no",
        "input": f"{recipe['size']} x {recipe['size']}" if family == "bdig" else f"{recipe['resize']:g}x the image",
        "training images": crops,
        "iterations": f"{recipe['iterations']:,} of {recipe['batch'] * solver.get('iter_size', 1)}",
        "solver": f"{solver['type']} at {solver['base_lr']:g}, {solver['lr_policy']}",
    }
