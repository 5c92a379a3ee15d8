"""The sentences of a page that say what stands behind a section's figures, and how to read them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from repro.data.public import PUBLIC_SETS
from repro.evaluation.summary import extent
from repro.tables.columns import grid, metric_name
from repro.tables.comparison import findings, seed_spread
from repro.tables.records import Section
from repro.tables.table import Table
from repro.text import markdown

TOO_NARROW = (
    "**These intervals are too narrow.** Release 0.1 measured them by resampling single images, although the frames of "
    "one video are much alike."
)


def resamples_images(section: Section) -> bool:
    """Whether the section's records took the frames of videos as independent. Generated scenes really are."""
    scores = (record["score"] for records in section.records.values() for record in records)
    return not section.conditions.generated and any(score["sequences"] is None for score in scores)


def added_up(parts: Iterable[Mapping[str, Any]]) -> dict[str, Any]:
    """Add up the images, sequences and boxes of each fold's score, or of a subset in each."""
    total: dict[str, Any] = {"images": 0, "sequences": 0, "boxes": Counter()}
    for part in parts:
        total["images"] += part["images"]
        total["sequences"] += part["sequences"] or part["images"]
        total["boxes"].update(part["boxes"])
    return total


def subset_facts(section: Section, table: Table, subset: str) -> dict[str, Any]:
    """Return what a subset holds over all folds, counting only the boxes of the classes in its mean."""
    parts = (score["subsets"][subset] for score in section.first_scores(table) if subset in score["subsets"])
    return added_up(part | {"boxes": {name: part["boxes"][name] for name in part["classes"]}} for part in parts)


def tested(section: Section, table: Table) -> dict[str, Any]:
    """Return the numbers of images, sequences and boxes that a section's figures rest on."""
    facts, public = added_up(section.first_scores(table)), PUBLIC_SETS.get(section.conditions.data)
    if public and resamples_images(section):  # such records do not count sequences, but the list of frames does
        sequences = [frame.sequence for frame in public.frames if frame.split == "test"]
        facts["sequences"] = len(set(sequences)) if len(sequences) == facts["images"] else facts["images"]
    return facts


def data_note(section: Section, table: Table) -> str:
    conditions, facts = section.conditions, tested(section, table)
    boxes = ", ".join(f"{markdown(name)} {count:,}" for name, count in facts["boxes"].items())
    note = f"{conditions.train_images:,} training images, and {extent(facts, 'test image')}"
    if conditions.folds > 1:
        note = f"{extent(facts, 'image')}, each tested once in one of {conditions.folds} folds"
    note += f" (test boxes: {boxes})." + " The images are thermal infrared, not colour." * conditions.thermal
    if conditions.generated:
        return f"**Generated scenes, not photographs**: they test the pipeline, not the paper. {note}"
    if _letters(table.dataset) != _letters(conditions.data):
        note = f"**A stand-in for {table.dataset}**: these figures cannot be compared with the paper's. {note}"
    if facts["sequences"] == facts["images"] and not resamples_images(section):
        note += " The images name no [sequences](../docs/datasets.md#sequences), so they are taken as independent."
    return f"{note} Data: {markdown(conditions.credit)}" if conditions.credit else note


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))


def reading_note(section: Section, table: Table) -> str:
    over = "folds and seeds" if section.conditions.folds > 1 else "seeds"
    notes = [f"AP is in percent and all-point, at IoU 0.5 unless stated. Each figure is a mean over the row's {over}."]
    if section.metric(table) == "map_frequent":
        names = markdown(", ".join(section.rare_classes(table)))
        notes.append(f"Δ leaves out the [rare classes](../docs/scoring.md#rare-classes): {names}.")
    notes += _subset_notes(section, table)
    if any(row.own for row in table.rows):
        notes.append("A row of your own has the profile's data, input size and solver, and the widths of its prototxt.")
    return " ".join([*notes, *_interval_notes(section, table)])


def _subset_notes(section: Section, table: Table) -> list[str]:
    scores, notes = section.first_scores(table), []
    names = dict.fromkeys(name for score in scores for name in score["metrics"] if name.startswith(f"{table.metric}/"))
    subsets = [name.partition("/")[2] for name in names]
    if shown := [subset for subset in subsets if subset.partition("=")[0] in table.attributes]:
        notes.append(f"Columns by attribute are {metric_name(table, table.metric)}.")
        if scores[0]["subsets"]:  # release 0.1 did not count them
            notes.append(f"They rest on: {markdown('; '.join(_counts(section, table, each) for each in shown))}.")
    if table.simulates and any(subset.startswith("simulated=") for subset in subsets):
        notes.append(
            "**The columns of simulated night and fog are not real weather**: they show the same test images, "
            "changed by [a physical model](../docs/reproducing.md#simulated-night-and-fog)."
        )
    return notes


def _counts(section: Section, table: Table, subset: str) -> str:
    facts = subset_facts(section, table, subset)
    boxes = ", ".join(f"{count:,} {label} boxes" for label, count in facts["boxes"].items())
    return f"{subset.replace('=', ' ', 1)}: {extent(facts, 'image')}, {boxes}"


def _interval_notes(section: Section, table: Table) -> list[str]:
    differences = [difference for _, _, difference in grid(section, table).rows if difference]
    differences += [finding.difference for finding in findings(section, table) if finding.difference]
    if not differences:
        return []
    warning = [TOO_NARROW] * resamples_images(section)
    unit = "test images" if resamples_images(section) or section.conditions.generated else "test sequences"
    if not all(difference.with_seeds for difference in differences):
        return [f"† A 95% interval over {unit} only: add `--seeds 3` or `--folds 4` to cover training too.", *warning]
    notes = [f"Δ has a 95% interval over {unit}{', folds' * (section.conditions.folds > 1)} and seeds."]
    if section.conditions.paired and len({len(section.seeds(row.net)) for row in table.rows} - {0}) > 1:
        notes.append("Rows are paired on the seeds that both have, so Δ need not be the difference of their means.")
    variance, freedom = seed_spread(section, table.paper.id, section.metric(table))
    if freedom and len({row.net for row in table.rows}) > 1:
        notes.append(
            f"The seed alone moves a run by {variance**0.5:.1f} (standard deviation, {freedom} degrees of freedom)."
        )
    return notes + warning


def plan_note(section: Section, table: Table) -> str:
    """Say how many runs were planned for the table's rows, and whether the plan was changed."""
    nets = [net for net in dict.fromkeys(row.net for row in table.rows) if net in section.plans]
    if not nets:
        return "The number of runs was not fixed in advance."
    groups: dict[tuple[int, ...], list[str]] = {}
    for net in nets:
        groups.setdefault(tuple(section.plans[net]), []).append(f"`{net}`")
    plans = "; ".join(f"{_seeds(counts)} for {', '.join(names)}" for counts, names in groups.items())
    folds, (done, planned) = section.conditions.folds, section.progress(nets)
    note = f"Planned before training{f', in each of {folds} folds' * (folds > 1)}: {plans}."
    if any(len(counts) > 1 for counts in groups):
        note += " Adding seeds after seeing results makes a wrong verdict more likely than the interval says."
    return note + f" {done} of these {planned} runs are finished." * (done < planned)


def _seeds(counts: Sequence[int]) -> str:
    return f"{counts[0]} seed{'s' * (counts[0] > 1)}" + f" (raised later to {counts[-1]})" * (len(counts) > 1)
