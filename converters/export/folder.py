"""Writing several files to a folder: all of them or none, and without overwriting the user's own."""

import filecmp
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from converters.errors import CaffeError
from converters.files import scratch_path


@contextmanager
def staged(folder: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a scratch folder whose files move to `folder` if the block succeeds, and are dropped if it does not."""
    try:
        target = folder.resolve()
        anchor = next(path for path in (target, *target.parents) if path.exists())
        with scratch_path(anchor) as scratch:
            scratch.mkdir()
            yield scratch
            _publish(scratch, folder, overwrite)
    except OSError as error:
        raise CaffeError(f"{folder}: cannot be written: {error.strerror or error}") from None


def _publish(scratch: Path, folder: Path, overwrite: bool) -> None:
    if not folder.exists():
        folder.resolve().parent.mkdir(parents=True, exist_ok=True)
        scratch.rename(folder.resolve())
        return
    moves = {file: folder / file.name for file in sorted(scratch.iterdir())}
    for file, target in moves.items():
        if target.is_dir():
            raise CaffeError(f"{target}: is a folder; choose another name")
        if target.exists() and not overwrite and not filecmp.cmp(file, target, shallow=False):
            raise CaffeError(f"{target}: exists with other content; choose another name, or replace it with --force")
    for file, target in moves.items():
        file.replace(target)
