"""Video files, frame by frame."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from repro.errors import ReproError


class VideoFacts(NamedTuple):
    width: int
    height: int
    frames: int  # some containers only estimate it, and others give 0
    rate: float  # frames a second


def video_facts(path: Path) -> VideoFacts:
    with _opened(path) as video:
        properties = (cv2.CAP_PROP_FRAME_WIDTH, cv2.CAP_PROP_FRAME_HEIGHT, cv2.CAP_PROP_FRAME_COUNT)
        width, height, frames = (max(int(video.get(name)), 0) for name in properties)
        return VideoFacts(width, height, frames, video.get(cv2.CAP_PROP_FPS) or 25.0)


def read_frame(path: Path, frame: int) -> np.ndarray:
    """Frames count from 0. Each call opens the file anew, so threads share nothing."""
    with _opened(path) as video:
        video.set(cv2.CAP_PROP_POS_FRAMES, frame)
        decoded, pixels = video.read()
    if not decoded:
        raise ReproError(f"{path}: frame {frame} cannot be decoded")
    return pixels


def read_frames(path: Path) -> Iterator[np.ndarray]:
    """Every frame in turn. A video that breaks off raises after its last good one."""
    count = 0
    with _opened(path) as video:
        length = int(video.get(cv2.CAP_PROP_FRAME_COUNT))
        while (frame := video.read()[1]) is not None:
            count += 1
            yield frame
    if not count:
        raise ReproError(f"{path}: unreadable video: no frame of it can be decoded")
    if count < 0.95 * length - 2:
        raise ReproError(f"{path}: the video breaks off after {count} of its {length} frames")


@contextmanager
def video_writer(path: Path, rate: float, size: tuple[int, int]) -> Iterator[cv2.VideoWriter]:
    """For frames of this width and height. MPEG-4 is the one compact codec that OpenCV's own packages encode."""
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), rate, size)
    try:
        yield writer
    finally:
        writer.release()


@contextmanager
def _opened(path: Path) -> Iterator[cv2.VideoCapture]:
    # As an absolute path, no name is taken for a URL or a pattern of images.
    video = cv2.VideoCapture(str(path.resolve()), cv2.CAP_FFMPEG)
    try:
        if not video.isOpened():
            raise ReproError(f"{path}: unreadable video: the file is empty, damaged or not a video")
        yield video
    finally:
        video.release()
