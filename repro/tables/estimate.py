"""An estimate of the training time, which `table` prints before it starts."""

from collections.abc import Sequence
from tempfile import TemporaryDirectory

from converters import Solver
from repro.run_folder import RunFolder
from repro.timing import milliseconds
from repro.training.job import Job
from repro.training.train import open_solver


def estimate(jobs: Sequence[Job]) -> str:
    """Say how long the jobs will take, in words, from a few real steps of one net for each distinct recipe."""
    each: dict[str, tuple[float, float]] = {}
    for job in jobs:
        if (recipe := str(job.info.settings["recipe"])) not in each:
            each[recipe] = _seconds(job)
    starting, stepping = map(sum, zip(*(each[str(job.info.settings["recipe"])] for job in jobs), strict=True))
    return _duration(starting + stepping) + f" (up to {_duration(starting)} of it to compile)" * (starting >= 10)


def _seconds(job: Job) -> tuple[float, float]:
    """Return the seconds that a job spends on compiling, and those that it spends on its steps."""
    with TemporaryDirectory() as scratch:
        solver = open_solver(job, RunFolder(scratch))
    first, *others = (milliseconds(solver.step) / 1000 for _ in range(4))
    stepping = min(others) * solver.param.max_iter
    if not _compiles_each_run(solver):
        return 0, stepping
    # The last steps may take larger crops, for which the net is compiled again.
    sizes = 2 if job.info.recipe and job.info.recipe.augmentation.finish else 1
    return (first - min(others)) * sizes, stepping


def _compiles_each_run(solver: Solver) -> bool:
    """On a GPU each run compiles its own net. The CPU's kernels serve every net, and are cached by now."""
    return solver.tuned and solver.net.device.type == "cuda"


def _duration(seconds: float) -> str:
    for unit, length in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:.0f} {unit}"
    return f"{seconds:.0f} seconds"
