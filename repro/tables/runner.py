"""Train and measure the nets that some tables need, each once, and render the pages."""

import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from repro import machine
from repro.backbones.pretrained import Pretrained
from repro.data import sequences
from repro.data.verification import verify
from repro.errors import ReproError
from repro.families import FAMILIES
from repro.families.own import OwnNet
from repro.run_folder import RunFolder
from repro.tables import records
from repro.tables.estimate import estimate
from repro.tables.measure import Scoring, cost, measure
from repro.tables.plan import shard_runs
from repro.tables.site import write_site
from repro.tables.table import Table
from repro.training.job import Job, Setup, digest
from repro.training.train import train


def with_own_rows(tables: Sequence[Table], nets: Sequence[OwnNet]) -> list[Table]:
    """Add each of the user's nets to those tables whose rows it can be compared with."""
    for net in nets:
        fits = [table.paper.id == net.family.paper or table.metric == "vehicle" for table in tables]
        if not any(fits):
            raise ReproError(
                f"{net.folder}: is a net of {net.family.title}'s kind; add it to one of that paper's tables"
            )
        tables = [table.with_own_row(net.name) if fit else table for table, fit in zip(tables, fits, strict=True)]
    return list(tables)


def run_tables(
    tables: Sequence[Table],
    setup: Setup,
    seeds: Mapping[str, int],
    folds: int,
    shard: tuple[int, int],
    options: str,
    runs: Path,
    results: Path,
    keep_records: bool = False,
) -> None:
    """Do one shard's runs and write the pages. `seeds` is by net, and `options` go into the pages' commands.

    With `keep_records`, a run that has its record in `results` is left out, whether or not its folder is at hand.
    """
    dataset, compute = setup.dataset, setup.compute
    stem, conditions = _stem(setup, folds), _conditions(setup, folds, options)
    origins = [Pretrained(name, file).origin for name, file in setup.backbone_files.items() if file]
    section = results / "records" / f"{stem}-{digest(setup.fingerprint, conditions.recipes, origins)[:6]}"

    setups = [replace(setup, dataset=part) for part in sequences.folds(dataset, folds)] if folds > 1 else [setup]
    # Each fold trains with a seed of its own, so that the chance in training averages out over the folds.
    planned = {
        run: setups[run.fold].job(run.net, run.seed * folds + run.fold) for run in shard_runs(seeds, folds, shard)
    }
    recorded = records.recorded_keys(section) if keep_records else set()
    share = [run for run, job in planned.items() if job.info.key not in recorded]
    names, jobs = [records.run_name(*run, folds) for run in share], [planned[run] for run in share]
    folders = [RunFolder(runs / stem / f"{name}-{job.info.key[:8]}") for name, job in zip(names, jobs, strict=True)]
    _say(f"{', '.join(table.name for table in tables)} on {dataset.name}, profile {setup.profile}")
    waiting = {name: job for name, job, folder in zip(names, jobs, folders, strict=True) if not folder.finished}
    _announce(waiting, len(jobs), setup)

    scoring = Scoring.of(dataset, folds, compute)
    if not machine.RANK:
        records.open_section(section, conditions, tables, seeds, {name: net.texts for name, net in setup.own.items()})
    for run, name, job, folder in zip(share, names, jobs, folders, strict=True):
        train(job, folder)
        if machine.RANK:
            continue
        assert job.dataset is not None
        paper = setup.family(run.net).paper
        measured = partial(measure, folder, job.dataset, scoring, paper)
        record = records.cached_record(folder.path / "record.json", job.dataset, measured, compute.stored())
        record |= {"seed": run.seed, "fold": run.fold, "paper": paper, "cost": cost(folder, job.dataset, compute)}
        records.write_json(section / f"{name}.json", record)
        metrics = record["score"]["metrics"]
        print(f"{name}: mAP {metrics['map']:.1f} ({metrics['map11']:.1f} 11-point)")
    if not machine.RANK:
        write_site(results, plotted={section.name})
        print("Wrote", ", ".join(str(results / f"{table.stem}.md") for table in tables))


def _stem(setup: Setup, folds: int) -> str:
    """Return the readable part of the section's name. Exact runs, and each number of folds, have their own."""
    data = re.sub(r"[^A-Za-z0-9]+", "-", setup.dataset.name).strip("-").lower() or "data"
    return f"{data}-{setup.profile}" + "-exact" * setup.compute.exact + f"-{folds}folds" * (folds > 1)


def _conditions(setup: Setup, folds: int, options: str) -> records.Conditions:
    dataset = setup.dataset
    recipes = {
        family.paper: setup.recipe(next(iter(family.nets))).stored()
        for family in FAMILIES.values()
        if setup.profile in family.recipes
    }
    data = "" if dataset.generated else f"--data {shlex.quote('PATH/' * (not dataset.public) + dataset.name)} "
    command = f"{data}--profile {setup.profile} {options}".strip()
    facts = (dataset.name, setup.fingerprint, dataset.generated, dataset.credit, len(dataset.train), setup.profile)
    return records.Conditions(*facts, recipes, command, folds, paired=True)


def _announce(waiting: Mapping[str, Job], total: int, setup: Setup) -> None:
    _say(f"{total - len(waiting)} of {total} runs are finished and will be reused.")
    if waiting:
        verify(setup.dataset)
        _say(f"To train: {', '.join(list(waiting)[:30])}" + f" and {len(waiting) - 30} more" * (len(waiting) > 30))
        _say(f"That takes about {estimate(list(waiting.values()))} on {machine.hardware(setup.compute.device)}.")


def _say(line: str) -> None:
    print(line, file=sys.stderr)
