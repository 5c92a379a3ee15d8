"""What `detect` reads: image files, folders of them, and videos."""

import os
from pathlib import Path
from typing import NamedTuple

from repro.data.images import IMAGE_SUFFIXES
from repro.errors import ReproError

VIDEO_SUFFIXES = (".mp4", ".mov", ".avi", ".mkv", ".m4v", ".webm", ".mpg", ".mpeg", ".mts", ".ts", ".wmv")


class Source(NamedTuple):
    path: Path
    name: str  # its path within the folder given, suffix included, so that no two sources share it

    @property
    def is_video(self) -> bool:
        return self.path.suffix.lower() in VIDEO_SUFFIXES


def find_sources(path: Path, skip: Path) -> tuple[list[Source], int]:
    """The images and videos at `path`, and the number of other files there. `skip` is the output folder."""
    if not path.exists():
        raise ReproError(f"{path}: no such file or folder")
    if not path.is_dir():
        return [Source(path, path.name)], 0
    files = [
        file
        for file in sorted(path.rglob("*"))
        if not file.is_dir()
        and not any(part.startswith(".") for part in file.relative_to(path).parts)
        and not Path(os.path.abspath(file)).is_relative_to(os.path.abspath(skip))
    ]
    media = [file for file in files if file.suffix.lower() in (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)]
    if not media:
        raise ReproError(f"{path}: holds no image or video")
    return [Source(file, file.relative_to(path).as_posix()) for file in media], len(files) - len(media)
