"""A run folder: all that is needed to use, score or resume one trained net. docs/training.md lists its files."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from converters.files import write_atomically
from repro.errors import ReproError
from repro.preprocessing import Preprocessing, TrainedScale
from repro.recipe import Recipe, with_tuples

FORMAT_VERSION = 2
SHIPPED_RUNS = Path(__file__).with_name("models")


@dataclass(frozen=True)
class RunInfo:
    key: str  # a hash of all that determines the weights
    net: str
    classes: tuple[str, ...]
    preprocessing: Preprocessing | None  # None for a net that is not a detector
    settings: dict[str, Any]
    one_class: bool = False  # it was trained with all classes merged, and is scored so
    count_threshold: float = 0.5
    training: dict[str, Any] = field(default_factory=dict)  # how it went; empty until it has ended

    @property
    def recipe(self) -> Recipe | None:
        """The recipe that the net was built and trained by, or None for a user's own solver."""
        return Recipe.from_stored(self.settings["recipe"]) if "recipe" in self.settings else None


def find_run(name: Path | str) -> Path:
    """The folder of a run. One that ships goes by its name, unless the current folder has a run of that name."""
    shipped = SHIPPED_RUNS / str(name)
    is_name = len(Path(name).parts) == 1 and not Path(name).is_absolute() and not Path(name, "run.json").exists()
    return shipped if is_name and (shipped / "run.json").exists() else Path(name)


class RunFolder:
    def __init__(self, path: Path | str) -> None:
        self.path = Path(path)
        self.solver = self.path / "solver.prototxt"
        self.deploy = self.path / "deploy.prototxt"
        self.weights = self.path / "weights.caffemodel"
        self.log = self.path / "log.csv"
        self.snapshots = self.path / "snapshots"
        self.training_images = self.path / "training_images.txt"
        self.info_file = self.path / "run.json"

    def read_info(self) -> RunInfo:
        if not self.info_file.is_file():
            raise ReproError(f"{self.path}: not a run folder (it has no run.json); `uav-repro train` makes one")
        try:
            stored = read_versioned(self.info_file, FORMAT_VERSION)
            if steps := stored["preprocessing"]:
                steps["trained"] = steps.get("trained") and TrainedScale(**with_tuples(steps["trained"]))
                stored["preprocessing"] = Preprocessing(**with_tuples(steps))
            stored.setdefault("one_class", stored["classes"] == ["vehicle"])  # format 1 tells it by the name alone
            return RunInfo(**with_tuples(stored))
        except (KeyError, TypeError, AttributeError) as error:
            raise ReproError(f"{self.info_file}: damaged: {error}") from None

    def read_detector_info(self) -> RunInfo:
        """Like `read_info`, but it refuses a run that cannot detect."""
        info = self.read_info()
        if not self.finished:
            raise ReproError(f"{self.path}: its training has not ended; run the same command again to resume it")
        if info.preprocessing is None:
            raise ReproError(f"{self.path}: its net is not a detector, or its solver has no test net")
        return info

    def read_training_images(self) -> tuple[str, ...]:
        """The keys of the images that the weights were trained on, as far as they are known."""
        listed = self.training_images.is_file()
        return tuple(self.training_images.read_text(errors="replace").split()) if listed else ()

    def unlisted_data(self) -> list[list[str]]:
        """The name and fingerprint of each data set that the weights were trained on without a list of its images."""
        settings = self.read_info().settings
        if self.training_images.is_file() or "fingerprint" not in settings:
            return settings.get("unlisted", [])
        return [[settings["data"], settings["fingerprint"]]]

    def write_info(self, info: RunInfo) -> None:
        write_atomically(self.info_file, json.dumps({"format": FORMAT_VERSION, **asdict(info)}, indent=2) + "\n")

    @property
    def finished(self) -> bool:
        return self.info_file.is_file() and bool(self.read_info().training) and self.weights.is_file()

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes out. The system frees the lock however this one ends."""
        lock = FileLock(self.path / "run.lock", blocking=False)
        try:
            lock.acquire()
        except Timeout:
            raise ReproError(f"{self.path}: another process is training in this folder") from None
        try:
            yield
        finally:
            lock.release()


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """Read a JSON file of ours, refusing a format after `newest`. The "format" entry is removed."""
    try:
        stored = json.loads(path.read_bytes())
        if stored.pop("format") > newest:
            raise ReproError(f"{path}: written by a newer release of uav-repro; upgrade to open it")
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise ReproError(f"{path}: damaged: {error}") from None
    return stored
