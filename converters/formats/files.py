"""Finding and reading a user's files, with a clear error where a download went wrong."""

import codecs
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from converters.errors import CaffeError
from converters.files import PathLike


def read_start(path: PathLike) -> bytes:
    """Read the file's first bytes. An LFS pointer, an HTML page or an archive is an error that says so."""
    try:
        with open(path, "rb") as file:
            start = file.read(256)
    except OSError as error:
        raise CaffeError(f"{path}: {error.strerror}") from None
    words = start.removeprefix(codecs.BOM_UTF8).lstrip().lower()
    if words.startswith(b"version https://git-lfs"):
        raise CaffeError(f"{path}: a Git LFS pointer, not the file itself; fetch it with `git lfs pull`")
    if words.startswith((b"<!doctype", b"<!--", b"<html", b"<?xml")):
        raise CaffeError(f"{path}: an HTML page, not a Caffe file; download the raw file")
    if start.startswith((b"PK\x03\x04", b"\x1f\x8b")):
        raise CaffeError(f"{path}: a zip or gzip archive, not a Caffe file; unpack it first")
    return start


@contextmanager
def mapped(path: PathLike, limit: int) -> Iterator[memoryview]:
    """Map the file into memory. `limit` is the most bytes that a file of its kind may have."""
    if not read_start(path):
        yield memoryview(b"")
        return
    if not 0 < os.path.getsize(path) <= limit:
        raise CaffeError(
            f"{path}: not a file within the limit of {limit >> 20} MB for its kind; are two files swapped?"
        )
    with (
        open(path, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as pages,
        memoryview(pages) as view,
    ):
        yield view


def read_bytes(path: PathLike, limit: int) -> bytes:
    with mapped(path, limit) as content:
        return bytes(content)


def locate(named: str, folder: Path) -> Path | None:
    """Find a path that a prototxt in `folder` names.

    Caffe resolves it against the folder it was started in, usually the root of the tree. So we try the
    prototxt's folder, the current one, the folders above the prototxt, and last the bare name beside it.
    """
    candidates = [base / named for base in (folder, Path.cwd(), *folder.resolve().parents)]
    candidates.append(folder / Path(named).name)
    return next((path for path in candidates if named and os.path.exists(path)), None)
