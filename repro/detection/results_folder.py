"""The folder that `detect` writes. Its top level only ever shows the results of one run, and no run loses another's."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from converters.files import flush_to_disk, is_clutter, scratch_path, writing
from repro.errors import ReproError

TABLES = ("detections.json", "detections.csv", "counts.csv", "counts.png", "tracks.csv", "crossings.csv")
# Each subfolder, with what it adds to an input's name.
_PER_INPUT = {"boxes": (".jpg", ".mp4"), "attention": (".jpg",), "tracks": (".txt",)}
_INPUTS = ".uav-repro-detect"  # JSON: each input's name, with its size and time of change. Release 0.1.0 left it empty.
_LOCK = ".uav-repro-detect.lock"


def holds_results(folder: Path) -> bool:
    return any(os.path.exists(folder / name) for name in (_INPUTS, _LOCK))


class ResultsFolder:
    """A run writes each file into `scratch`, and publishes it when it is complete.

    Before the first one appears, the results that were there move together into `earlier/N`.
    """

    def __init__(self, path: Path, scratch: Path, inputs: Mapping[str, Path]) -> None:
        self.path, self.scratch = path, scratch
        self.earlier: Path | None = None
        self.started = False
        self._inputs = {name: _size_and_time(file) for name, file in inputs.items()}
        (scratch / _INPUTS).write_text(json.dumps(self._inputs))

    def publish(self, file: Path, name: str) -> None:
        """Move a complete file from `scratch` to this relative path."""
        with writing(target := self.path / name):
            flush_to_disk(file)
            if not self.started:
                self.earlier = self._set_aside("earlier")
                self.started = True
                (self.scratch / _INPUTS).replace(self.path / _INPUTS)
            target.parent.mkdir(parents=True, exist_ok=True)
            file.replace(target)

    def publish_tables(self) -> None:
        for name in TABLES:
            if (self.scratch / name).exists():
                self.publish(self.scratch / name, name)

    def drop_superseded(self) -> None:
        """After a complete run, delete the earlier results if this run read all of their inputs again."""
        if self.earlier is None:
            return
        try:
            inputs = json.loads((self.earlier / _INPUTS).read_bytes())
        except (OSError, ValueError):
            return
        if any(self._inputs.get(name) != state for name, state in inputs.items()):
            return
        ours = [
            f"{kind}/{name}{suffix}" for kind, suffixes in _PER_INPUT.items() for suffix in suffixes for name in inputs
        ]
        for name in (*TABLES, _INPUTS, *ours):
            with suppress(OSError):
                (self.earlier / name).unlink()
        self._remove_if_empty()

    def restore_earlier(self) -> Path:
        """After a failure, put the earlier results back in their place. Return where this run's files then are."""
        if self.earlier is None or (unfinished := self._set_aside("unfinished")) is None:
            return self.path
        for entry in self.earlier.iterdir():
            entry.replace(self.path / entry.name)
        self._remove_if_empty()
        return unfinished

    def _set_aside(self, kind: str) -> Path | None:
        """Move the results at the top level, if there are any, into a new folder `kind/N`."""
        names = [name for name in (*TABLES, *_PER_INPUT, _INPUTS) if os.path.lexists(self.path / name)]
        if names in ([], [_INPUTS]):
            return None
        target = next(folder for n in count(1) if not (folder := self.path / kind / str(n)).exists())
        target.mkdir(parents=True)
        for name in names:
            (self.path / name).replace(target / name)
        return target

    def _remove_if_empty(self) -> None:
        """Remove the emptied folders of the earlier results. Files that the user added to them stay."""
        assert self.earlier
        for folder in (*(Path(top) for top, _, _ in os.walk(self.earlier, topdown=False)), self.earlier.parent):
            with suppress(OSError):
                folder.rmdir()
        if not self.earlier.exists():
            self.earlier = None


@contextmanager
def claim_results_folder(path: Path, source: Path, inputs: Mapping[str, Path]) -> Iterator[ResultsFolder]:
    """Lock a folder that is new, empty or from an earlier `detect`. `inputs` are the files of `source`, by name."""
    real = path.resolve()
    if any(file.resolve().is_relative_to(real) for file in (source, *inputs.values())):
        raise ReproError(f"{path}: holds the input; give --out another folder")
    if path.exists() and not holds_results(path) and not (path.is_dir() and all(map(is_clutter, os.listdir(path)))):
        raise ReproError(f"{path}: is not empty, and not from an earlier `detect`; give --out a new folder")
    with writing(path):
        path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(path / _LOCK, blocking=False).acquire()
        except Timeout:
            raise ReproError(f"{path}: another `detect` is writing there; wait, or give --out another folder") from None
        with lock, scratch_path(path) as scratch:
            scratch.mkdir()
            yield ResultsFolder(path, scratch, inputs)


def _size_and_time(file: Path) -> list[int]:
    """Return what tells a file from another of its name, such as the next flight's DJI_0001.MP4."""
    try:
        status = file.stat()
    except OSError:
        return []
    return [status.st_size, status.st_mtime_ns]
