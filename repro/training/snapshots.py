"""The snapshots and the log from which a stopped run resumes."""

import re
import sys
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from converters import CaffeError, Solver
from converters.files import sha256_of, write_atomically
from repro.errors import ReproError
from repro.run_folder import RunFolder

# File managers and syncing programs name their copies like "snapshot_iter_105 (1).solverstate".
_FILE_NAME = re.compile(r"snapshot_iter_(\d+)(.*)\.(solverstate|caffemodel|sha256)(\.h5)?")


class LogRow(NamedTuple):
    iteration: int
    loss: float
    rate: float
    seconds: float  # of training so far


def read_log(run: RunFolder) -> list[LogRow]:
    """Return the log's rows, less any that are damaged: the weights do not depend on them."""
    rows = []
    for line in run.log.read_text(errors="replace").splitlines()[1:]:
        with suppress(ValueError, TypeError):
            iteration, *rest = line.split(",")
            rows.append(LogRow(int(iteration), *map(float, rest)))
    return rows


def write_log(run: RunFolder, log: list[LogRow]) -> None:
    rows = (f"{row.iteration},{row.loss!r},{row.rate:.6g},{row.seconds:.2f}\n" for row in log)
    write_atomically(run.log, ",".join(LogRow._fields) + "\n" + "".join(rows))


def latest_snapshot(run: RunFolder) -> Path | None:
    """Return the solverstate of the highest iteration."""
    return next((state for _, state in _files(run, "solverstate")), None)


def save_snapshot(run: RunFolder, solver: Solver, log: list[LogRow]) -> None:
    """Write the log and a snapshot with its checksums. Of the older snapshots, keep the latest to fall back on."""
    write_log(run, log)
    before = next((iteration for iteration, _ in _files(run, "solverstate") if iteration < solver.iter), None)
    _checksum_file(run, solver.iter).unlink(missing_ok=True)
    state = solver.snapshot(run.snapshots / "snapshot")
    weights = state.with_name(state.name.replace(".solverstate", ".caffemodel"))
    lines = [f"{sha256_of(file)}  {file.name}\n" for file in (weights, state)]  # as `sha256sum --check` reads them
    write_atomically(_checksum_file(run, solver.iter), "".join(lines))
    _delete(run, {iteration for iteration, _ in _files(run)} - {before, solver.iter})


def resume(run: RunFolder, solver: Solver) -> list[LogRow] | None:
    """Restore the latest intact snapshot and return the log up to it, or None if the run has no snapshot."""
    iterations = sorted({iteration for iteration, _ in _files(run, "solverstate")}, reverse=True)
    if not iterations:
        return None
    restored = next((iteration for iteration in iterations if _restore(run, solver, iteration)), None)
    if restored is None:
        raise ReproError(
            f"{run.snapshots}: every snapshot is damaged; restore the folder from a backup, or delete it to start again"
        )
    if restored != iterations[0] and not solver.rank:
        damage = f"{run.snapshots}: the snapshot of iteration {iterations[0]} is damaged"
        print(f"{damage}; resuming from iteration {restored}", file=sys.stderr)
        _delete(run, {iteration for iteration in iterations if iteration > restored})
    log = [row for row in read_log(run) if row.iteration <= solver.iter] if run.log.exists() else []
    solver.recent_losses.extend(row.loss for row in log)
    return log


def _restore(run: RunFolder, solver: Solver, iteration: int) -> bool:
    """Restore this iteration from files, or copies of them, that match their checksums. Return whether that worked."""
    with suppress(CaffeError, FileNotFoundError):
        # Release 0.1.0 wrote no checksums, and a run may be killed just before it does.
        file = _checksum_file(run, iteration)
        checksums = file.read_text(errors="replace") if file.exists() else None
        state, weights = (
            next(
                (
                    path
                    for number, path in _files(run, kind)
                    if number == iteration and (checksums is None or sha256_of(path) in checksums)
                ),
                None,
            )
            for kind in ("solverstate", "caffemodel")
        )
        if state and weights:
            solver.restore(state, weights)
            return True
    return False


def _files(run: RunFolder, kind: str | None = None) -> list[tuple[int, Path]]:
    """List the snapshots' files of a kind with their iterations: the latest first, and originals before copies."""
    matches = [match for path in run.snapshots.glob("snapshot_iter_*") if (match := _FILE_NAME.fullmatch(path.name))]
    matches.sort(key=lambda match: (-int(match[1]), match[2]))
    return [(int(match[1]), run.snapshots / match[0]) for match in matches if kind in (None, match[3])]


def _delete(run: RunFolder, iterations: set[int]) -> None:
    """Delete the solverstates first, so that what a kill leaves is not taken for a snapshot."""
    for kind in ("solverstate", None):
        for iteration, path in _files(run, kind):
            if iteration in iterations:
                path.unlink()


def _checksum_file(run: RunFolder, iteration: int) -> Path:
    return run.snapshots / f"snapshot_iter_{iteration}.sha256"
