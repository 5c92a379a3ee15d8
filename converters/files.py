"""Writing a file so that it is either complete or left as it was."""

import hashlib
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]

# A scratch file or folder is named .partial-ID[.SUFFIX]. Its writer holds the lock .partial-ID-lock, which the system
# frees however the writer ends, so a free lock marks what a killed process left.
_SCRATCH = re.compile(r"(\.partial-[0-9a-f]{8})(\.[^.]*|-lock)?")


class WriteError(OSError):
    """A file could not be written, as on a full disk. The message is one line that names the file."""

    def __str__(self) -> str:
        return f"{self.filename}: {self.strerror}"


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only once it is wholly on disk."""
    target = Path(path)
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        with scratch_path(target.parent, target.suffix) as scratch:
            yield scratch
            flush_to_disk(scratch)
            scratch.replace(target)


def write_atomically(path: PathLike, content: bytes | str) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)


@contextmanager
def writing(target: Path) -> Iterator[None]:
    """Turn an OSError in the block into a WriteError that names `target`."""
    try:
        yield
    except WriteError:
        raise  # it names another file, written while this one was open
    except OSError as error:
        raise WriteError(error.errno, f"cannot be written: {error.strerror or error}", str(target)) from None


def is_clutter(name: str) -> bool:
    """Tell whether a folder's entry is hidden or a file manager's own, and so does not count as its content."""
    return name.startswith(".") or name.lower() in ("thumbs.db", "ehthumbs.db", "desktop.ini", "__macosx", "icon\r")


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def flush_to_disk(path: Path) -> None:
    with path.open("rb+") as written:
        os.fsync(written.fileno())


@contextmanager
def scratch_path(folder: Path, suffix: str = "") -> Iterator[Path]:
    """Yield an unused hidden path in `folder` for a file or a folder, and remove whatever is there afterwards.

    What killed processes left in `folder` in this way is removed first. The paths of running processes are not touched.
    """
    _remove_abandoned(folder)
    while True:
        stem = f".partial-{uuid.uuid4().hex[:8]}"
        with _claimed(folder / f"{stem}-lock") as ours:
            if ours:  # else another process took the new lock file for an abandoned one
                try:
                    yield folder / (stem + suffix)
                finally:
                    _remove(folder / (stem + suffix))
                return


def _remove_abandoned(folder: Path) -> None:
    with suppress(PermissionError):  # a folder that may be written but not listed
        for match in filter(None, map(_SCRATCH.fullmatch, os.listdir(folder))):
            with suppress(OSError), _claimed(folder / f"{match[1]}-lock") as abandoned:
                if abandoned and match[2] != "-lock":
                    _remove(folder / match[0])


@contextmanager
def _claimed(lock_file: Path) -> Iterator[bool]:
    """Yield whether the lock was free. If so, it is held during the block, and its file is then removed."""
    from filelock import FileLock, Timeout  # slow to import, and most commands start without writing

    lock = FileLock(lock_file, blocking=False)
    with suppress(Timeout):
        lock.acquire()
    try:
        yield lock.is_locked and lock_file.exists()
    finally:
        if lock.is_locked:
            _remove(lock_file)
            lock.release()


def _remove(path: Path) -> None:
    with suppress(OSError):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink()
