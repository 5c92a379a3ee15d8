"""Going on with a run that an earlier release began, although that release made another job of the same command."""

from collections.abc import Mapping
from dataclasses import replace

from converters import __version__
from repro.families import family_of
from repro.run_folder import RunFolder, RunInfo
from repro.training.job import Job, exact_key, run_key

# By release, paper and profile: the defaults that have changed since.
_EARLIER_DEFAULTS = {
    ("0.1.0", "bdig", "cpu"): {"iterations": 2600, "batch": 8},
    ("0.1.0", "ganet", "cpu"): {"iterations": 2800, "batch": 8},
}


def as_begun_in(run: RunFolder, job: Job) -> Job:
    """If an earlier release began the same command in `run`, return the job with that run's nets and settings."""
    if not all(path.is_file() for path in (run.info_file, run.log, *(run.path / name for name in job.files))):
        return job
    stored, files = run.read_info(), {name: (run.path / name).read_text("utf-8") for name in job.files}
    if stored.key == job.info.key:  # the same nets, but release 0.1 prepared their images otherwise
        same = _release(stored) == "0.1.0"
    else:
        same = _release(stored) != __version__ and _same_command(job, stored, files)
    return replace(job, info=stored, files=files) if same else job


def _release(info: RunInfo) -> str:
    """The release that began a run. The first two did not store it; only the second measured the objects' size."""
    return info.settings.get("release", "0.1.0" if info.preprocessing and not info.preprocessing.trained else "0.2.0")


def _same_command(job: Job, stored: RunInfo, files: Mapping[str, str]) -> bool:
    if job.changes is None:
        return False
    ours, theirs = job.info.settings, stored.settings
    same = all(ours[name] == theirs.get(name) for name in ("fingerprint", "profile", "seed", "backbone"))
    if not same or stored.net != job.info.net or "recipe" not in theirs:
        return False
    asked = {name: ours["recipe"][name] for name in ("iterations", "batch", "size", "longer_side")}
    earlier = _EARLIER_DEFAULTS.get((_release(stored), family_of(stored.net).paper, theirs["profile"]), {})
    asked |= {name: value for name, value in earlier.items() if name not in job.changes}
    was_exact = stored.key == exact_key(run_key(files, theirs))
    return was_exact == job.compute.exact and asked == {name: theirs["recipe"].get(name, 0) for name in asked}
