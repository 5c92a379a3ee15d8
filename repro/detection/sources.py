"""What `detect` reads: image files, folders of them, and videos."""

import os
import queue
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple, TypeVar

import cv2
import numpy as np

from repro.data.images import IMAGE_SUFFIXES
from repro.errors import ReproError

VIDEO_SUFFIXES = (".mp4", ".mov", ".avi", ".mkv", ".m4v", ".webm", ".mpg", ".mpeg", ".mts", ".ts", ".wmv")
T = TypeVar("T")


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


class Video:
    def __init__(self, path: Path) -> None:
        self.path, self.capture = path, cv2.VideoCapture(str(path.resolve()), cv2.CAP_FFMPEG)
        self.rate = self.capture.get(cv2.CAP_PROP_FPS) or 25.0
        self.length = max(int(self.capture.get(cv2.CAP_PROP_FRAME_COUNT)), 0)

    def __iter__(self) -> Iterator[np.ndarray]:
        count = 0
        try:
            while (frame := self.capture.read()[1]) is not None:
                count += 1
                yield frame
        finally:
            self.capture.release()
        if not count:
            raise ReproError(f"{self.path}: not a readable video")
        # Some containers only estimate their length.
        if count < 0.95 * self.length - 2:
            raise ReproError(f"{self.path}: the video breaks off after {count} of its {self.length} frames")


def read_ahead(items: Iterable[T], depth: int = 4) -> Iterator[T]:
    """Produce up to `depth` items in a second thread, while the caller works on earlier ones."""
    ready: queue.Queue[tuple[T] | Exception | None] = queue.Queue(depth)
    abandoned = threading.Event()

    def produce() -> None:
        try:
            for item in items:
                ready.put((item,))
                if abandoned.is_set():
                    return
        except Exception as error:
            ready.put(error)
        else:
            ready.put(None)

    thread = threading.Thread(target=produce, daemon=True)
    thread.start()
    try:
        while (entry := ready.get()) is not None:
            if isinstance(entry, Exception):
                raise entry
            yield entry[0]
    finally:
        abandoned.set()
        while not ready.empty():
            ready.get()
        thread.join()
