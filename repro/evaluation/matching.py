"""Deciding which detections of a split are true and which are false."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from repro.data.dataset import Detections, Sample
from repro.errors import ReproError
from repro.evaluation.overlap import areas, intersections, ious
from repro.evaluation.protocols import Protocol

# The IoU at which a detection has found a box, for counting and for ignored regions. No metric asks for less.
FOUND = 0.5


class Verdicts(NamedTuple):
    """Masks of the true and the false detections. One that finds a difficult box is neither."""

    true: np.ndarray
    false: np.ndarray
    boxes: np.ndarray  # for a true detection, the box that it found, as an index among all the split's boxes


class Candidate(NamedTuple):
    """A detection and a box that overlap by FOUND or more. Sorting puts them in the order in which they are tried."""

    detection: int
    difficult: bool
    negative_overlap: float
    negative_box: int


@dataclass(frozen=True)
class Matches:
    """Every detection of a split in falling order of score, with the box of its class that it overlaps most."""

    scores: np.ndarray
    images: np.ndarray
    labels: np.ndarray
    areas: np.ndarray
    ranked: np.ndarray  # false where the protocol's limit of detections in one image is exceeded
    overlaps: np.ndarray
    boxes: np.ndarray  # an index among all the split's boxes; means nothing where the overlap is not positive
    difficult: np.ndarray  # whether that box is marked as difficult
    candidates: list[Candidate] | None  # only for a protocol that matches to the best free box

    def judged(self, threshold: float) -> Verdicts:
        """Judge the detections at this IoU threshold."""
        if self.candidates is not None:
            return self._judged_by_free_boxes(self.candidates, threshold)
        # Pascal VOC's rule: a detection whose best box is taken is false, even if it overlaps a free one too.
        hit = self.overlaps >= threshold
        claims = np.flatnonzero(hit & ~self.difficult)
        true = np.zeros(len(hit), bool)
        true[claims[np.unique(self.boxes[claims], return_index=True)[1]]] = True
        return Verdicts(true, ~true & ~(hit & self.difficult), self.boxes)

    def _judged_by_free_boxes(self, candidates: list[Candidate], threshold: float) -> Verdicts:
        true, false, boxes = np.zeros_like(self.ranked), self.ranked.copy(), np.zeros_like(self.boxes)
        taken, least = set(), float(np.float32(threshold))
        for detection, difficult, negative_overlap, negative_box in candidates:
            if -negative_overlap >= least and negative_box not in taken and false[detection]:
                true[detection], false[detection], boxes[detection] = not difficult, False, -negative_box
                if not difficult:
                    taken.add(negative_box)
        return Verdicts(true, false, boxes)

    def countable(self) -> np.ndarray:
        """Return a mask of the detections that enter a count: all but those of difficult boxes."""
        return ~((self.overlaps >= FOUND) & self.difficult)


def match(samples: Sequence[Sample], detections: Sequence[Detections], protocol: Protocol) -> Matches:
    if not samples or len(samples) != len(detections):
        raise ReproError(f"detections for {len(detections)} images cannot be scored on {len(samples)}")
    parts, first_box, first_detection = [], 0, 0
    pairs: list[tuple[int, bool, float, int]] = []
    for image, (sample, found) in enumerate(zip(samples, detections, strict=True)):
        boxes, labels, scores, table = _overlap_table(sample, found, protocol)
        count = len(scores)
        overlaps, best, difficult = np.zeros(count, np.float32), np.zeros(count, np.int64), np.zeros(count, bool)
        if table.size:
            overlaps, best = table.max(0), table.argmax(0)
            difficult = sample.difficult[best]
        ranked = np.ones(count, bool)
        if protocol.most_detections:
            ranked[np.argsort(-scores, kind="stable")[protocol.most_detections :]] = False
        if protocol.best_free_box:
            box, detection = np.nonzero(table >= FOUND)
            columns = detection + first_detection, sample.difficult[box], table[box, detection], box + first_box
            pairs += zip(*(column.tolist() for column in columns), strict=True)
        images = np.full(count, image, np.int32)
        parts.append((scores, images, labels, areas(boxes), ranked, overlaps, best + first_box, difficult))
        first_box, first_detection = first_box + len(sample.boxes), first_detection + count
    whole = [np.concatenate(column) for column in zip(*parts, strict=True)]
    order = np.argsort(-whole[0], kind="stable")
    candidates = None
    if protocol.best_free_box:
        places = np.argsort(order).tolist()
        candidates = sorted(Candidate(places[index], hard, -overlap, -box) for index, hard, overlap, box in pairs)
    return Matches(*(column[order] for column in whole), candidates)  # type: ignore[call-arg, arg-type]


def _overlap_table(sample: Sample, found: Detections, protocol: Protocol) -> tuple[np.ndarray, ...]:
    """Return the boxes, labels and scores of the detections that count, and their overlaps as (boxes, detections)."""
    boxes, scores = np.asarray(found.boxes, np.float32).reshape(-1, 4), np.asarray(found.scores, np.float32)
    if not (np.isfinite(boxes).all() and np.isfinite(scores).all()):
        raise ReproError(f"image {sample.id}: a detection's box or score is not a finite number")
    labels = np.ones(len(scores), np.int32) if protocol.one_class else np.asarray(found.labels, np.int32)
    # The readers cut labelled boxes to the image, so detections are cut too.
    inside = np.minimum(np.maximum(boxes, 0), np.array(sample.size * 2, np.float32)) if protocol.clips else boxes
    extra = np.array([0, 0, 1, 1], np.float32) * protocol.inclusive_pixels
    table = ious(inside + extra, sample.boxes + extra).T
    if protocol.best_free_box and sample.difficult.any():  # any detection within such a box has found it
        covered = intersections(inside, sample.boxes[sample.difficult]).T
        table[sample.difficult] = covered / np.maximum(areas(inside), 1e-9)
    if not protocol.one_class:
        table *= sample.labels[:, None] == labels
    if len(scores) and len(sample.ignore):
        kept = ~protocol.ignored(boxes, sample, table.max(0, initial=0) >= FOUND)
        return inside[kept], labels[kept], scores[kept], table[:, kept]
    return inside, labels, scores, table
