"""Which detections are true, over a whole split, by Pascal VOC's rule."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from repro.data.dataset import Detections, Sample
from repro.errors import ReproError
from repro.evaluation.overlap import ious
from repro.evaluation.protocols import Protocol

# The IoU at which a detection has found a box, for counting and for ignored regions.
FOUND = 0.5


@dataclass(frozen=True)
class Matches:
    """Every detection of a split in falling order of score, with the box of its class that it overlaps most."""

    scores: np.ndarray
    images: np.ndarray
    labels: np.ndarray
    overlaps: np.ndarray
    boxes: np.ndarray  # an index among all the split's boxes; means nothing where the overlap is not positive
    difficult: np.ndarray  # whether that box is

    def judged(self, threshold: float) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the true and the false detections. One that finds a difficult box is neither."""
        hit = self.overlaps >= threshold
        claims = np.flatnonzero(hit & ~self.difficult)
        true = np.zeros(len(hit), bool)
        true[claims[np.unique(self.boxes[claims], return_index=True)[1]]] = True
        return true, ~true & ~(hit & self.difficult)

    def countable(self) -> np.ndarray:
        return ~((self.overlaps >= FOUND) & self.difficult)


def match(samples: Sequence[Sample], detections: Sequence[Detections], protocol: Protocol) -> Matches:
    if not samples or len(samples) != len(detections):
        raise ReproError(f"detections for {len(detections)} images cannot be scored on {len(samples)}")
    parts, first_box = [], 0
    for image, (sample, found) in enumerate(zip(samples, detections, strict=True)):
        parts.append(_match_image(sample, found, protocol, image, first_box))
        first_box += len(sample.boxes)
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    order = np.argsort(-columns[0], kind="stable")
    return Matches(*(column[order] for column in columns))


def _match_image(
    sample: Sample, found: Detections, protocol: Protocol, image: int, first_box: int
) -> tuple[np.ndarray, ...]:
    boxes, scores = np.asarray(found.boxes, np.float32).reshape(-1, 4), np.asarray(found.scores, np.float32)
    if not (np.isfinite(boxes).all() and np.isfinite(scores).all()):
        raise ReproError(f"image {sample.id}: a detection's box or score is not a finite number")
    count = len(scores)
    labels = np.ones(count, np.int32) if protocol.one_class else np.asarray(found.labels, np.int32)
    overlaps, best, difficult = np.zeros(count, np.float32), np.zeros(count, np.int64), np.zeros(count, bool)
    if count and len(sample.boxes):
        # The readers cut labelled boxes to the image, so detections are cut too.
        inside = np.minimum(np.maximum(boxes, 0), np.array(sample.size * 2, np.float32))
        extra = np.array([0, 0, 1, 1], np.float32) * protocol.inclusive_pixels
        table = ious(inside + extra, sample.boxes + extra).T
        if not protocol.one_class:
            table *= sample.labels[:, None] == labels
        overlaps, best = table.max(0), table.argmax(0)
        difficult = sample.difficult[best]
    columns = scores, np.full(count, image, np.int32), labels, overlaps, best + first_box, difficult
    if count and len(sample.ignore):
        kept = ~protocol.ignored(boxes, sample.ignore, overlaps >= FOUND)
        return tuple(column[kept] for column in columns)
    return columns
