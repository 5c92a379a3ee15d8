"""Finding what `detect` reads: image files, videos, and folders of them."""

import os
from collections import deque
from pathlib import Path
from typing import NamedTuple

from converters.files import is_clutter
from repro.data.images import IMAGE_SUFFIXES
from repro.data.video import VIDEO_SUFFIXES
from repro.detection.results_folder import holds_results
from repro.errors import ReproError


class Source(NamedTuple):
    path: Path
    name: str  # its path within the folder given, suffix included, so that no two sources share it

    @property
    def is_video(self) -> bool:
        return self.path.suffix.lower() in VIDEO_SUFFIXES


class Listing(NamedTuple):
    sources: list[Source]
    others: int  # the number of files that are neither image nor video
    errors: list[ReproError]  # one for each subfolder that cannot be listed


def find_sources(path: Path) -> Listing:
    """List the images and videos at or below `path`, less the pictures that `detect` itself drew there.

    Linked folders are followed, and a folder that several paths lead to is read once.
    """
    if not path.exists():
        raise ReproError(f"{path}: no such file or folder")
    if not path.is_dir():
        return Listing([Source(path, path.name)], 0, [])
    files, errors = [], []
    waiting, seen = deque([path]), set(path.resolve().parents)
    while waiting:
        folder = waiting.popleft()
        if (real := folder.resolve()) in seen or (folder != path and holds_results(real)):
            continue
        seen.add(real)
        try:
            entries = [folder / name for name in sorted(os.listdir(folder)) if not is_clutter(name)]
        except OSError as error:
            errors.append(ReproError(f"{folder}: {error.strerror}"))
            continue
        for entry in entries:
            if not os.path.isdir(entry):
                files.append(entry)
            elif entry.is_symlink():
                waiting.append(entry)  # links go last, so that a folder keeps its own name
            else:
                waiting.appendleft(entry)
    media = [file for file in sorted(files) if file.suffix.lower() in (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)]
    if not media:
        raise errors[0] if errors else ReproError(f"{path}: holds no image or video")
    return Listing([Source(file, file.relative_to(path).as_posix()) for file in media], len(files) - len(media), errors)
