"""The snapshot and the log that let a run go on from where it was stopped."""

import csv
from pathlib import Path
from typing import NamedTuple

from converters import Solver
from converters.files import write_atomically
from repro.errors import ReproError
from repro.run_folder import RunFolder


class LogRow(NamedTuple):
    iteration: int
    loss: float
    rate: float
    seconds: float  # of training so far


def read_log(run: RunFolder) -> list[LogRow]:
    try:
        rows = list(csv.reader(run.log.read_text().splitlines()))[1:]
        return [LogRow(int(iteration), *map(float, rest)) for iteration, *rest in rows]
    except (ValueError, TypeError):
        raise ReproError(f"{run.log}: damaged") from None


def write_log(run: RunFolder, log: list[LogRow]) -> None:
    rows = (f"{row.iteration},{row.loss!r},{row.rate:.6g},{row.seconds:.2f}\n" for row in log)
    write_atomically(run.log, ",".join(LogRow._fields) + "\n" + "".join(rows))


def latest_snapshot(run: RunFolder) -> Path | None:
    return max(
        run.snapshots.glob("snapshot_iter_*.solverstate"),
        key=lambda path: int(path.stem.rpartition("_")[2]),
        default=None,
    )


def save_snapshot(run: RunFolder, solver: Solver, log: list[LogRow]) -> None:
    """The solverstate comes last and the older files go after it, so one whole snapshot is there at every moment."""
    write_log(run, log)
    state = solver.snapshot(run.snapshots / "snapshot")
    for path in sorted(run.snapshots.iterdir(), reverse=True):
        if path.stem != state.stem:
            path.unlink()


def resume(run: RunFolder, solver: Solver) -> list[LogRow] | None:
    """Restore the latest snapshot and give the log up to it, or None where there is no snapshot."""
    if (snapshot := latest_snapshot(run)) is None:
        return None
    solver.restore(snapshot)
    log = read_log(run)[: solver.iter]
    solver.recent_losses.extend(row.loss for row in log)
    return log
