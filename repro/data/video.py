"""Single frames of a video file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from repro.errors import ReproError


def video_shape(path: Path) -> tuple[int, int, int]:
    """Width, height and number of frames."""
    with _opened(path) as video:
        properties = (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FRAME_COUNT)
        width, height, frames = (int(video.get(name)) for name in properties)
    return width, height, frames


def read_frame(path: Path, frame: int) -> np.ndarray:
    """Frames count from 0. Each call opens the file anew, so threads share nothing."""
    with _opened(path) as video:
        video.set(cv2.CAP_PROP_POS_FRAMES, frame)
        decoded, pixels = video.read()
    if not decoded:
        raise ReproError(f"{path}: frame {frame} cannot be decoded")
    return pixels


@contextmanager
def _opened(path: Path) -> Iterator[cv2.VideoCapture]:
    video = cv2.VideoCapture(str(path))
    try:
        if not video.isOpened():
            raise ReproError(f"{path}: unreadable video: the file is empty, damaged or not a video")
        yield video
    finally:
        video.release()
