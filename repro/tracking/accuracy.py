"""Measuring the tracker's counts against known tracks."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from repro.data.dataset import Detections
from repro.data.scenes.traffic import TrafficFrame
from repro.tracking.camera import CameraMotion
from repro.tracking.line import Line
from repro.tracking.tracker import Tracker


class Counts(NamedTuple):
    distinct: int
    forward: int  # crossings to the right, or downward
    backward: int


def true_counts(frames: Iterable[TrafficFrame], line: Line) -> Counts:
    """Count the ids, and each vehicle whose first and last place lie on different sides of a line across its road."""
    first: dict[int, bool] = {}
    last: dict[int, bool] = {}
    for frame in frames:
        for vehicle, centre in zip(frame.ids.tolist(), frame.centres, strict=True):
            last[vehicle] = line.position(centre)[1] > 0
            first.setdefault(vehicle, last[vehicle])
    ends = Counter((first[vehicle], last[vehicle]) for vehicle in first)
    return Counts(len(first), ends[False, True], ends[True, False])


def tracked_counts(
    frames: Iterable[TrafficFrame],
    detections: Iterable[Detections],
    rate: float,
    line: Line,
    compensate: bool = True,
    threshold: float = 0.5,
) -> Counts:
    """Track the detections as `detect` does. Without `compensate`, the frames' pixels are not used."""
    tracker, camera = Tracker(tuple(line.size), rate, threshold, line), CameraMotion()
    for number, (frame, found) in enumerate(zip(frames, detections, strict=True)):
        motion = camera.step(frame.pixels, found.boxes) if compensate else np.eye(3)
        tracker.update(found, number, frame.seconds, motion)
    tracker.finish()
    crossings = Counter(each.direction for track in tracker.confirmed for each in track.crossings)
    return Counts(len(tracker.confirmed), *(crossings[direction] for direction in line.directions))


def degraded(frames: Sequence[TrafficFrame], size: tuple[int, int], dropped: float, seed: int) -> Iterator[Detections]:
    """Yield the true boxes as an imperfect detector might find them.

    The share `dropped` is missed, every side is off by 5% of the box's size (one standard deviation), and one frame in
    five has a false alarm.
    """
    random = np.random.default_rng(seed)
    for frame in frames:
        kept = random.random(len(frame.boxes)) >= dropped
        boxes, labels = frame.boxes[kept], frame.labels[kept]
        sizes = boxes[:, 2:] - boxes[:, :2]
        boxes = boxes + random.normal(0, 0.05, boxes.shape) * np.tile(sizes, 2)
        if len(boxes) and random.random() < 0.2:
            corner = random.random(2) * (size - sizes[0])
            boxes, labels = np.vstack([boxes, [*corner, *corner + sizes[0]]]), np.append(labels, labels[0])
        scores = random.uniform(0.5, 1, len(boxes)).astype(np.float32)
        yield Detections(boxes.clip(0, size * 2).astype(np.float32), labels, scores)
