"""Comparing an exported model with the `Detector` of its run."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from repro.data.dataset import Detections, Sample
from repro.detection.detector import Detector
from repro.errors import ReproError
from repro.evaluation.overlap import ious
from repro.export.model import OnnxDetector

IMAGES = 4
BOXES = 50  # of each image and each side: the best, whether or not they pass the threshold
# Runtimes add in different orders, and some builds of OpenCV round otherwise. Now and then a neighbouring box wins.
SAME_IOU, SAME_SCORE, LEAST_SHARE = 0.8, 0.05, 0.8
_LARGEST_SIDE = 2048


class Agreement(NamedTuple):
    same: int  # the boxes that the other side has too
    boxes: int
    images: int


def check(exported: OnnxDetector, detector: Detector, samples: Sequence[Sample], origin: object) -> Agreement:
    """Count the boxes on which both agree, and raise if they are too few. `origin` names the run in the error."""
    twins: list[bool] = []
    images = list(_images(samples))
    for image in images:
        ours, theirs = detector(image, -np.inf), exported(image)
        twins += [*_have_twins(ours, theirs), *_have_twins(theirs, ours)]
    if sum(twins) < LEAST_SHARE * len(twins):
        raise ReproError(
            f"{origin}: the model and Detector agree on only {sum(twins)} of {len(twins)} boxes; nothing is written"
        )
    return Agreement(int(sum(twins)), len(twins), len(images))


def _images(samples: Sequence[Sample]) -> Iterator[np.ndarray]:
    """Images from all over the list. Every second one is cut to an odd size."""
    for index, sample in enumerate(samples[:: -(-len(samples) // IMAGES)]):
        image = sample.read()[:_LARGEST_SIDE, :_LARGEST_SIDE]
        yield np.ascontiguousarray(image[len(image) // 5 :, 3:] if index % 2 else image)


def _have_twins(these: Detections, others: Detections) -> np.ndarray:
    boxes, labels, scores = (part[:BOXES] for part in these)
    alike = (labels[:, None] == others.labels) & (np.abs(scores[:, None] - others.scores) < SAME_SCORE)
    return (alike & (ious(boxes, others.boxes) > SAME_IOU)).any(1)
