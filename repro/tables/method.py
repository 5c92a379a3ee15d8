"""The part of a page that says how a section was measured."""

from collections.abc import Iterable, Sequence
from statistics import fmean

from repro.families import FAMILIES, Family, family_of
from repro.recipe import FINISH_SHARE, Recipe
from repro.tables.plan import nets_of_large_gains
from repro.tables.records import Record, Section
from repro.tables.table import Table
from repro.text import markdown, markdown_table


def method(table: Table, section: Section) -> list[str]:
    """Return the paragraphs under "Method": the commands, the hardware, and how the recipe differs from the paper."""
    records = [record for net in dict.fromkeys(row.net for row in table.rows) for record in section.finished(net)]
    return [
        "### Method",
        "\n".join(["```sh", *_commands(table, section), "```"]),
        "\n".join(f"- {line}" for line in _circumstances(section, records)),
        *(
            _departures(section, FAMILIES[paper])
            for paper in dict.fromkeys(family_of(row.net).paper for row in table.rows if not row.own)
        ),
    ]


def _commands(table: Table, section: Section) -> list[str]:
    """Return the commands that repeat the section. Rows with more seeds than the rest need one of their own."""
    seeds = {row.net: section.plans.get(row.net, [len(section.seeds(row.net))])[-1] for row in table.rows}
    least, *more = sorted(set(seeds.values()) - {0})
    command = f"bash {table.script} {' '.join(section.conditions.options.split())}"
    command += "".join(f" --row results/records/{section.name}/rows/{table.id}/{r.net}" for r in table.rows if r.own)
    first = command + f" --seeds {least}" * (least > 1)
    if 0 in seeds.values():
        first += "".join(f" --only {net}" for net in seeds if seeds[net])
    groups = {count: [net for net in seeds if seeds[net] == count] for count in more}
    if section.plans and [set(nets) for nets in groups.values()] == [nets_of_large_gains() & seeds.keys()]:
        return [f"{first} --more-seeds {more[0]}"]
    return [first, *(f"{command} --seeds {count} --only {' --only '.join(nets)}" for count, nets in groups.items())]


def _departures(section: Section, family: Family) -> str:
    """Return a table of the settings in which the section's recipe differs from the `paper` profile's."""
    ours = _describe(Recipe.from_stored(section.conditions.recipes[family.name]), family)
    papers = _describe(family.recipes["paper"], family) if "paper" in family.recipes else dict.fromkeys(ours, "")
    rows = [[setting, ours[setting], papers[setting]] for setting in ours if ours[setting] != papers[setting]]
    if not rows:
        return f"{family.title} was trained exactly as in the `paper` profile."
    return markdown_table([f"{family.title}'s setting", "here", "`paper` profile"], rows, 3)


def _circumstances(section: Section, records: Sequence[Record]) -> list[str]:
    def listed(values: Iterable[str]) -> str:
        return markdown("; ".join(sorted(set(values))))

    training = [record["training"] for record in records]
    narrowed = ", narrowed by least squares" * any(
        Recipe.from_stored(recipe).widths.narrow for recipe in section.conditions.recipes.values()
    )
    backbones = listed(record["backbone"] for record in records)
    return [
        f"Backbone weights: {backbones}{narrowed * (backbones != 'random')}.",
        f"Training took {fmean(run['seconds'] for run in training) / 60:.1f} minutes a run on "
        f"{listed(run['hardware'] for run in training)}, in {listed(run['precision'] for run in training)}, "
        f"at commit {listed(run['commit'] for run in training)}.",
        f"ms is the time from one input tensor to its detections, on {listed(r['cost']['hardware'] for r in records)}.",
    ]


def _describe(recipe: Recipe, family: Family) -> dict[str, str]:
    """Describe each setting of a recipe in words."""
    widths, images, schedule = recipe.widths, recipe.augmentation, recipe.schedule
    crops = "{}-pixel crops at {:g}x to {:g}x".format(images.crop, *images.zoom)
    crops = crops if images.crop else "SSD's expansion and sampling"
    crops += f", each a mosaic of {images.mosaic} x {images.mosaic} pieces" * bool(images.mosaic)
    crops += ", drawn by object" * images.by_object + ", small ones more often" * bool(images.favour_small)
    crops += ", turned" * images.turns
    if images.finish:
        crops += f"; the last {FINISH_SHARE:.0%} of steps on {images.finish[1]} crops of {images.finish[0]}"
    scale = f"{images.size} x {images.size}" if family.warps else f"{images.resize:g}x the image"
    return family.describe_widths(recipe) | {
        "neck's width": str(widths.neck),
        "VGG's stages frozen": str(widths.frozen),
        "BatchNorm added to VGG": "yes" if widths.batch_norm else "no",
        "input": f"resized so that the median box is {images.object_size} pixels" if images.object_size else scale,
        "training images": crops,
        "iterations": f"{schedule.iterations:,} of {schedule.batch * schedule.solver.get('iter_size', 1)}",
        "solver": "{type} at {base_lr:g}, {lr_policy}".format(**schedule.solver)
        + ", with Muon for the convolutions" * ("muon_scale" in schedule.solver),
    }
