"""Timing `detect` on a video, against its net alone on frames that are already decoded."""

import io
from collections.abc import Sequence
from contextlib import redirect_stderr, redirect_stdout
from fractions import Fraction
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import numpy as np
import torch

from repro.bench.page import ALONE, DRAWING, NOT_DRAWING
from repro.bench.subjects import deploy_definition, limit_candidates, random_net, save_files
from repro.data.dataset import Sample
from repro.data.known import XDUAV_CLASSES
from repro.data.video import Frame, read_frames
from repro.data.video_writer import VideoWriter
from repro.detection.detector import Detector
from repro.detection.footage import detect_footage
from repro.families import recipe_of
from repro.machine import Compute
from repro.preprocessing import Preprocessing
from repro.recipe import MEAN
from repro.timing import in_turn

_RATE = Fraction(25)
_BOXES = 25  # the threshold is set so that a frame has about this many
_DISTINCT_FRAMES = 16  # the net alone is timed on this many decoded frames, over and over


class Clip(NamedTuple):
    net: str
    profile: str
    size: tuple[int, int]  # width, height
    frames: int
    rounds: int = 3


def _write_clip(path: Path, clip: Clip, samples: Sequence[Sample]) -> None:
    """Write a video in which the camera pans over a patchwork of scenes, by one pixel a frame."""
    width, height = clip.size
    strip = np.hstack([sample.read() for sample in samples])
    ground = np.tile(strip, (height // strip.shape[0] + 1, (width + clip.frames) // strip.shape[1] + 1, 1))
    with VideoWriter(path, _RATE) as writer:
        for left in range(clip.frames):
            writer.write(Frame(ground[:height, left : left + width].copy(), left, left / _RATE, 1 / _RATE))


def _detector(clip: Clip, folder: Path, frame: np.ndarray) -> Detector:
    size = recipe_of(clip.net, clip.profile).augmentation.size
    files = save_files(random_net(deploy_definition(clip.net, clip.profile, size)), folder)
    steps = Preprocessing(MEAN, 1 / 64, (size, size))
    detector = Detector(*files, steps, XDUAV_CLASSES, threshold=0, compute=Compute(torch.device("cpu")))
    limit_candidates(detector.net, detector.prepare(frame))
    detector.threshold = float(detector(frame).scores[:_BOXES].min(initial=1))
    return detector


def video_times(clip: Clip, samples: Sequence[Sample]) -> dict[str, Any]:
    """Return the milliseconds a frame of the net alone, and of `detect` with and without drawing."""
    with TemporaryDirectory() as scratch, redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        video, out = Path(scratch, "clip.mp4"), Path(scratch, "out")
        _write_clip(video, clip, samples)
        frames = [frame.pixels for frame in islice(read_frames(video), _DISTINCT_FRAMES)]
        detector = _detector(clip, Path(scratch), frames[0])
        contestants = {
            ALONE: lambda: [detector(frame) for frame in islice(cycle(frames), clip.frames)],
            DRAWING: lambda: detect_footage(detector, video, out),
            NOT_DRAWING: lambda: detect_footage(detector, video, out, draw=False),
        }
        times = {name: round(ms / clip.frames, 3) for name, ms in in_turn(contestants, clip.rounds).items()}
    return {"net": clip.net, "profile": clip.profile, "size": clip.size, "frames": clip.frames, "ms": times}
