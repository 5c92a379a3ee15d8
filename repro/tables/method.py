"""The part of a page that says how a section was measured."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict
from statistics import fmean
from typing import Any

from repro.families.catalog import NETS
from repro.profiles import FINISH_SHARE, PROFILES, Recipe
from repro.tables.records import Record, Section
from repro.tables.table import PAPERS, Table
from repro.text import markdown, markdown_table


def method(table: Table, section: Section, records: Sequence[Record]) -> list[str]:
    """Its paragraphs."""
    return [
        "### Method",
        "\n".join(["```sh", *_commands(table, section), "```"]),
        "\n".join(f"- {line}" for line in _circumstances(section, records)),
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
        _describe(section.conditions.recipes[family], family),
        _describe(asdict(PROFILES["paper"][family]), family),
    )
    rows = [[setting, ours[setting], papers[setting]] for setting in ours if ours[setting] != papers[setting]]
    if not rows:
        return f"{PAPERS[family]} ran as the `paper` profile has it."
    return markdown_table([f"{PAPERS[family]}'s setting", "here", "`paper` profile"], rows, 3)


def _circumstances(section: Section, records: Sequence[Record]) -> list[str]:
    def listed(values: Iterable[str]) -> str:
        return markdown("; ".join(sorted(set(values))))

    training = [record["training"] for record in records]
    narrowed = ", narrowed by least squares" * any(
        tuple(recipe["stages"]) != Recipe.stages for recipe in section.conditions.recipes.values()
    )
    backbones = listed(record["backbone"] for record in records)
    return [
        f"Backbone weights: {backbones}{narrowed * (backbones != 'random')}.",
        f"Training took {fmean(run['seconds'] for run in training) / 60:.1f} minutes a run on "
        f"{listed(run['hardware'] for run in training)}, in {listed(run['precision'] for run in training)}, "
        f"at commit {listed(run['commit'] for run in training)}.",
        f"ms is the time from one input tensor to its detections, on {listed(r['cost']['hardware'] for r in records)}.",
    ]


def _describe(recipe: dict[str, Any], family: str) -> dict[str, str]:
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
