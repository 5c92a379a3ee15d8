"""How long some jobs will take."""

from collections.abc import Sequence
from tempfile import TemporaryDirectory

from repro.run_folder import RunFolder
from repro.timing import milliseconds
from repro.training.job import Job
from repro.training.train import open_solver


def estimate(jobs: Sequence[Job]) -> str:
    """In words, from a few real steps of one net for each distinct recipe."""
    each: dict[str, float] = {}
    for job in jobs:
        if (recipe := str(job.info.settings["recipe"])) not in each:
            each[recipe] = _step_seconds(job) * job.info.settings["recipe"]["iterations"]
    return _duration(sum(each[str(job.info.settings["recipe"])] for job in jobs))


def _step_seconds(job: Job) -> float:
    with TemporaryDirectory() as scratch:
        solver = open_solver(job, RunFolder(scratch))
    return min(milliseconds(solver.step) for _ in range(3)) / 1000


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} seconds"
