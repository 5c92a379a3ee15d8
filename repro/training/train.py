"""Training a job into a run folder, from its start or from its latest snapshot."""

import math
import shutil
import sys
import time
from contextlib import nullcontext
from dataclasses import replace
from datetime import UTC, datetime

import torch
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

from converters import Solver
from converters.files import is_clutter, write_atomically
from repro import machine
from repro.data.identity import image_keys
from repro.errors import ReproError
from repro.families.files import complete_solver
from repro.recipe import SNAPSHOT_SECONDS
from repro.run_folder import RunFolder
from repro.training.calibration import calibrated
from repro.training.earlier_runs import as_begun_in
from repro.training.feed import batch_feed
from repro.training.job import Job
from repro.training.snapshots import LogRow, latest_snapshot, read_log, resume, save_snapshot, write_log


def train(job: Job, run: RunFolder, snapshot_seconds: float = SNAPSHOT_SECONDS) -> None:
    """Train to the end. Under torchrun every process calls this, and the first one writes the results."""
    leader = machine.RANK == 0
    job, asked = as_begun_in(run, job), job
    if leader and job.info.key != asked.info.key:
        note = "an earlier release began this run, and it keeps that one's nets and settings"
        print(f"{run.path}: {note}; for this release's, use a new folder", file=sys.stderr)
    _require_free(job, run)
    run.path.mkdir(parents=True, exist_ok=True)
    with run.locked() if leader else nullcontext():
        _require_free(job, run)  # again: another process may have come in between
        if run.finished:
            return
        if run.info_file.exists() and run.read_info().key != job.info.key:
            shutil.rmtree(run.snapshots, ignore_errors=True)
        run.write_info(job.info)
        if job.dataset and leader:
            keys = dict.fromkeys([*job.earlier_images, *image_keys(job.dataset.train)])
            write_atomically(run.training_images, "".join(f"{key}\n" for key in keys))
        solver = open_solver(job, run)
        log = resume(run, solver)
        if log is None:
            job.initialize(solver.net)
            log = []
            if leader:
                save_snapshot(run, solver, log)
        _iterate(job, run, solver, log, snapshot_seconds, leader)
        if leader:
            _finish(job, run, solver, log)


def open_solver(job: Job, run: RunFolder) -> Solver:
    """Write the job's prototxts into the folder, and give their solver, fed by the job's data set if it has one."""
    for name, text in job.files.items():
        write_atomically(run.path / name, text)
    solver = Solver(run.solver, device=job.compute.device, tuned=not job.compute.exact)
    if job.info.recipe:
        complete_solver(solver.param, job.info.recipe)
    if job.dataset:
        wanted = job.info.recipe.augmentation if job.info.recipe else None
        solver.feed = batch_feed(solver, job.dataset.train, wanted, job.info.preprocessing)
    return solver


def _require_free(job: Job, run: RunFolder) -> None:
    """Refuse a folder that holds anything but this job's own run, or a run that never got going."""
    if run.info_file.exists():
        if run.read_info().key != job.info.key and _has_progressed(run):
            raise ReproError(f"{run.path}: holds a run of another net, other data or other settings; use a new folder")
    elif run.path.exists() and not all(is_clutter(path.name) or path.suffix == ".lock" for path in run.path.iterdir()):
        raise ReproError(f"{run.path}: is not empty and not a run folder; use a new folder")


def _has_progressed(run: RunFolder) -> bool:
    """Whether the folder holds any training. A run that failed before its first update may be replaced."""
    trained = [*run.path.glob("weights_iter_*"), *run.snapshots.glob("snapshot_iter_[1-9]*")]
    return run.weights.exists() or bool(trained) or (run.log.exists() and bool(read_log(run)))


def _iterate(
    job: Job, run: RunFolder, solver: Solver, log: list[LogRow], snapshot_seconds: float, leader: bool
) -> None:
    """Step the solver to its last iteration. Only the `leader` among several processes prints and saves."""
    total, console = solver.param.max_iter, Console(stderr=True, quiet=not leader, markup=False)
    label = f"{job.info.net}, seed {solver.param.random_seed}"
    text = TextColumn("{task.description}", markup=False)
    columns = (
        text,
        BarColumn(),
        MofNCompleteColumn(),
        TextColumn("loss {task.fields[loss]:.3f}"),
        TimeRemainingColumn(),
    )
    began = time.monotonic() - (log[-1].seconds if log else 0)
    next_snapshot = time.monotonic() + (snapshot_seconds if leader else math.inf)
    with Progress(*columns, console=console, refresh_per_second=2) as progress:
        task = progress.add_task(label, total=total, completed=solver.iter, loss=solver.smoothed_loss)
        while solver.iter < total:
            # So that a resumed run drops the same units as an unbroken one.
            torch.manual_seed(hash((solver.param.random_seed, solver.iter, machine.RANK)))
            loss = solver.step()
            log.append(LogRow(solver.iter, loss, solver.rate, time.monotonic() - began))
            due = time.monotonic() >= next_snapshot
            checked = solver.blobs if due or solver.iter == total else []
            if not math.isfinite(loss) or not all(blob.isfinite().all() for blob in checked):
                raise _diverged(run, solver)
            if due:
                save_snapshot(run, solver, log)
                next_snapshot = time.monotonic() + snapshot_seconds
            if leader:
                job.after_step(solver)
            progress.update(task, completed=solver.iter, loss=solver.smoothed_loss)
            if not console.is_terminal and solver.iter < total and solver.iter % math.ceil(total / 5) == 0:
                left = log[-1].seconds * (total / solver.iter - 1)
                console.print(f"{label}: {solver.iter}/{total}, loss {solver.smoothed_loss:.3f}, {left:.0f} s left")


def _diverged(run: RunFolder, solver: Solver) -> ReproError:
    cause = (
        "the starting weights or the data hold values that are not finite, or are far too large"
        if solver.iter == 1
        else f"the learning rate ({solver.rate:g}) is probably too high for these weights"
    )
    snapshot = latest_snapshot(run)
    kept = f"; the last good weights are {snapshot.with_suffix('.caffemodel')}" if snapshot else ""
    return ReproError(f"{run.path}: the loss is not finite at iteration {solver.iter}: {cause}{kept}")


def _finish(job: Job, run: RunFolder, solver: Solver, log: list[LogRow]) -> None:
    write_log(run, log)
    solver.net.save(run.weights)
    info = calibrated(job.info, run, job.dataset, job.compute) if job.dataset else job.info
    training = {
        "seconds": round(log[-1].seconds if log else 0, 1),
        "precision": solver.precision,
        **job.compute.stored(),
        "hardware": machine.hardware(job.compute.device),
        "commit": machine.commit(),
        "torch": torch.__version__,
        "date": datetime.now(UTC).date().isoformat(),
    }
    run.write_info(replace(info, training=training))
    shutil.rmtree(run.snapshots)
