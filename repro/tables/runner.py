"""Train and measure the nets that some tables need, each once, and render the pages."""

import re
import shlex
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from repro import machine
from repro.backbones.pretrained import Pretrained
from repro.data.verification import verify
from repro.errors import ReproError
from repro.families import FAMILIES
from repro.run_folder import RunFolder
from repro.tables import records
from repro.tables.estimate import estimate
from repro.tables.measure import cost, measure
from repro.tables.site import write_site
from repro.tables.table import Table
from repro.training.job import Setup, digest
from repro.training.train import train


def plan(tables: Sequence[Table], seeds: int, only: Sequence[str], shard: tuple[int, int]) -> list[tuple[str, int]]:
    """List the (net, seed) pairs that a shard has to train. `shard` is (I, N), and I counts from 1."""
    nets = list(dict.fromkeys(row.net for table in tables for row in table.rows))
    if unknown := [name for name in only if name not in nets]:
        raise ReproError(f"--only {unknown[0]}: not a net of these tables; choose from {', '.join(nets)}")
    pairs = [(net, seed) for seed in range(seeds) for net in nets if not only or net in only]
    return pairs[shard[0] - 1 :: shard[1]]


def run_tables(
    tables: Sequence[Table], setup: Setup, pairs: Sequence[tuple[str, int]], options: str, runs: Path, results: Path
) -> None:
    """Train and score each pair, and write the pages. `options` go into the command that the pages show."""
    dataset, compute = setup.dataset, setup.compute
    stem = f"{re.sub(r'[^A-Za-z0-9]+', '-', dataset.name).strip('-').lower() or 'data'}-{setup.profile}"
    stem += "-exact" * compute.exact  # so that exact rows never share a section with tuned ones
    recipes = {
        family.paper: setup.recipe(next(iter(family.nets))).stored()
        for family in FAMILIES.values()
        if setup.profile in family.recipes
    }
    origins = [Pretrained(name, file).origin for name, file in setup.backbone_files.items() if file]
    section = results / "records" / f"{stem}-{digest(setup.fingerprint, recipes, origins)[:6]}"
    data = "" if dataset.generated else f"--data {shlex.quote('PATH/' + dataset.name)} "
    command = f"{data}--profile {setup.profile} {options}".strip()
    facts = (dataset.name, setup.fingerprint, dataset.generated, dataset.credit, len(dataset.train), setup.profile)

    jobs = [setup.job(net, seed) for net, seed in pairs]
    folders = [
        RunFolder(runs / stem / f"{net}-seed{seed}-{job.info.key[:8]}")
        for job, (net, seed) in zip(jobs, pairs, strict=True)
    ]
    waiting = [job for job, run in zip(jobs, folders, strict=True) if not run.finished]
    print(f"{', '.join(table.name for table in tables)} on {dataset.name}, profile {setup.profile}", file=sys.stderr)
    print(f"{len(jobs) - len(waiting)} of {len(jobs)} runs are finished and will be reused.", file=sys.stderr)
    if waiting:
        verify(dataset)
        print(
            "To train:",
            ", ".join(f"{job.info.net} (seed {job.info.settings['seed']})" for job in waiting),
            file=sys.stderr,
        )
        print(f"That takes about {estimate(waiting)} on {machine.hardware(compute.device)}.", file=sys.stderr)

    for job, run in zip(jobs, folders, strict=True):
        train(job, run)
        if machine.RANK:
            continue
        assert job.dataset is not None
        measured = partial(measure, run, job.dataset, compute)
        record = records.cached_record(run.path / "record.json", job.dataset, measured, compute.stored())
        record["cost"] = cost(run, job.dataset, compute)
        records.open_section(section, records.Conditions(*facts, recipes, command), list(tables))
        records.write_json(section / records.record_name(record), record)
        metrics = record["score"]["metrics"]
        print(f"{record['net']}, seed {record['seed']}: mAP {metrics['map']:.1f} ({metrics['map11']:.1f} 11-point)")
    if not machine.RANK:
        write_site(results, plotted={section.name})
        print("Wrote", ", ".join(str(results / f"{table.stem}.md") for table in tables))
