"""Sorting a detector's results at one score threshold into hits, misses and false alarms, each with its cause."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from repro.data.dataset import Dataset, Detections, Sample
from repro.evaluation.matching import FOUND, match
from repro.evaluation.overlap import areas, ious
from repro.evaluation.protocols import PROTOCOLS, Protocol
from repro.preprocessing import box_sizes

_NEAR = 0.1  # the IoU from which a box that does not count as a hit is still taken to be meant for the object


class Failure(NamedTuple):
    image: int  # an index in the test split
    box: np.ndarray
    label: int
    score: float  # a false alarm's own; for a miss, the best that a fitting box of its class got, or 0
    cause: str


@dataclass
class Failures:
    """Labels count from 1, and 0 is the background."""

    classes: Sequence[str]
    threshold: float
    confusion: Counter[tuple[int, int]] = field(default_factory=Counter)  # by labelled class and detected class
    misses: list[Failure] = field(default_factory=list)  # the worst first: the lowest score, then the largest
    false_alarms: list[Failure] = field(default_factory=list)  # the highest score first
    objects: list[tuple[int, float, bool]] = field(default_factory=list)  # each box's label, size, and if it was found


def find_failures(dataset: Dataset, detections: Sequence[Detections], threshold: float) -> Failures:
    """Judge the detections above `threshold` at IoU 0.5, by the data set's protocol, as `score` does."""
    protocol = PROTOCOLS[dataset.protocol]
    failures = Failures(["vehicle"] if protocol.one_class else dataset.classes, threshold)
    for image, (sample, found) in enumerate(zip(dataset.test, detections, strict=True)):
        _add_image(failures, image, sample, found, protocol)
    failures.misses.sort(key=lambda miss: (miss.score, -areas(miss.box[None])[0]))
    failures.false_alarms.sort(key=lambda alarm: -alarm.score)
    return failures


def _add_image(failures: Failures, image: int, sample: Sample, found: Detections, protocol: Protocol) -> None:
    order = np.argsort(-found.scores, kind="stable")
    boxes, scores = np.reshape(found.boxes, (-1, 4))[order], found.scores[order]
    labels, true_labels = (np.minimum(each, len(failures.classes)) for each in (found.labels[order], sample.labels))
    kept = int((scores > failures.threshold).sum())
    # `match` drops and sorts detections. With minus its index as the score, each can be told afterwards.
    matches = match([sample], [Detections(boxes[:kept], labels[:kept], -np.arange(kept, dtype=np.float32))], protocol)
    verdicts = matches.judged(FOUND)
    hit = np.isin(np.arange(len(true_labels)), verdicts.boxes[verdicts.true])
    missed = ~hit & ~sample.difficult
    failures.confusion.update((label, label) for label in true_labels[hit].tolist())
    rows = zip(true_labels.tolist(), box_sizes(sample.boxes).tolist(), hit.tolist(), strict=True)
    failures.objects += [row for row, difficult in zip(rows, sample.difficult, strict=True) if not difficult]

    overlaps = ious(boxes, sample.boxes)
    taken_for: dict[int, int] = {}  # the label that a missed box was given
    false = (-matches.scores[verdicts.false]).astype(int)
    for index in false.tolist():
        label, overlap = int(labels[index]), overlaps[index]
        confused = np.where(missed & (true_labels != label), overlap, 0)
        confused[list(taken_for)] = 0
        true_label = 0
        if confused.max(initial=0) >= FOUND:
            taken_for[int(confused.argmax())], true_label = label, int(true_labels[confused.argmax()])
            cause = f"labelled {failures.classes[true_label - 1]}"
        else:
            cause = "duplicate" if overlap.max(initial=0) >= FOUND else _misplaced(overlap) or "no label here"
        failures.confusion[true_label, label] += 1
        failures.false_alarms.append(Failure(image, boxes[index], label, float(scores[index]), cause))

    for index in np.flatnonzero(missed).tolist():
        label, overlap = int(true_labels[index]), overlaps[:, index]
        own_class = labels == label
        score = float(scores[own_class & (overlap >= FOUND)].max(initial=0))
        if index in taken_for:
            cause = f"taken for {failures.classes[taken_for[index] - 1]}"
        elif score:
            cause = "box went to a neighbour" if score > failures.threshold else f"score only {score:.2f}"
        else:
            cause = _misplaced(overlap[false[own_class[false]]]) or "not detected"
        if index not in taken_for:  # else it is in the matrix with its false alarm
            failures.confusion[label, 0] += 1
        failures.misses.append(Failure(image, sample.boxes[index], label, score, cause))


def _misplaced(overlaps: np.ndarray) -> str:
    best = overlaps.max(initial=0)
    return f"IoU only {best:.2f}" if _NEAR <= best < FOUND else ""
