"""Writing a file so that it is either complete or left as it was."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeAlias

PathLike: TypeAlias = str | os.PathLike[str]


class WriteError(OSError):
    """A file could not be written, as on a full disk. The message is one line that names the file."""

    def __str__(self) -> str:
        return f"{self.filename}: {self.strerror}"


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` only once it is wholly on disk."""
    target = Path(path)
    scratch = target.with_name(f".partial-{uuid.uuid4().hex[:8]}{target.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield scratch
            with scratch.open("rb+") as written:
                os.fsync(written.fileno())
            scratch.replace(target)
        finally:
            scratch.unlink(missing_ok=True)
    except WriteError:
        raise  # it names another file, written while this one was open
    except OSError as error:
        raise WriteError(error.errno, f"cannot be written: {error.strerror or error}", str(target)) from None


def write_atomically(path: PathLike, content: bytes | str) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)
