"""Which images belong to one video or flight, and folds for cross-validation that keep those together."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from repro.data.dataset import Dataset, Sample
from repro.errors import ReproError

# Names that tools give to the frames of a video, and Roboflow to the augmented copies of an image.
_FRAME_NAME = re.compile(
    r"(.+[._](?:mp4|mov|avi|mkv))[-_#]\D{0,6}\d+.*|(.*[^-_ ])[-_ ]frame[-_ ]?\d+.*|(.+)\.rf\.\w+", re.I
)
_BLOCKS = 4  # in each fold, for images of no known sequence


def with_sequence_from_name(sample: Sample) -> Sample:
    """Read the sequence from a name such as flight2_frame_0031 or DJI_0005_MP4-31, unless it is known already."""
    named = not sample.sequence and _FRAME_NAME.fullmatch(sample.id)
    return replace(sample, sequence=named[named.lastindex or 0]) if named else sample


def sequence_numbers(samples: Sequence[Sample]) -> np.ndarray:
    """Number each sample's sequence from 0, in order of appearance. An image of no known sequence is its own."""
    numbers: dict[str | int, int] = {}
    return np.array([numbers.setdefault(each.sequence or index, len(numbers)) for index, each in enumerate(samples)])


def folds(dataset: Dataset, count: int) -> list[Dataset]:
    """Cut all images into `count` data sets, each of which tests some sequences and trains on the rest.

    Every image is tested exactly once. The folds are balanced in images and in each class's boxes, and depend on the
    labels alone. Images of no known sequence stay with their neighbours in blocks, in case they are frames of a video.
    """
    samples = [*dataset.train, *dataset.test]
    loose = [index for index, sample in enumerate(samples) if not sample.sequence]
    blocks = {index: place * _BLOCKS * count // len(loose) for place, index in enumerate(loose)}
    numbers: dict[str | int, int] = {}
    groups = [numbers.setdefault(each.sequence or blocks[index], len(numbers)) for index, each in enumerate(samples)]
    # Each row holds a group's number of images, then its boxes of each class.
    sizes = np.zeros((len(numbers), len(dataset.classes) + 1))
    for group, sample in zip(groups, samples, strict=True):
        sizes[group] += np.bincount([0, *sample.labels[~sample.difficult]], minlength=sizes.shape[1])
    most = np.count_nonzero(sizes[:, 1:].any(1))
    if not 2 <= count <= most:
        raise ReproError(
            f"{dataset.name}: cannot be cut into {count} folds; it has {most} sequences with boxes, "
            "and needs two folds or more with at least one each"
        )
    tested_in = _balanced(sizes, count)[groups].tolist()
    uses = Counter(sample.id for sample in samples)
    samples = [replace(s, id=f"{s.id}#{index}") if uses[s.id] > 1 else s for index, s in enumerate(samples)]
    return [
        replace(
            dataset,
            train=[sample for sample, place in zip(samples, tested_in, strict=True) if place != fold],
            test=[sample for sample, place in zip(samples, tested_in, strict=True) if place == fold],
            held_out=True,
        )
        for fold in range(count)
    ]


def pooled(parts: Sequence[Dataset]) -> Dataset:
    """Join the folds' test images, in order, so that their detections can be scored as one split."""
    return replace(parts[0], train=[], test=[sample for part in parts for sample in part.test])


def _balanced(sizes: np.ndarray, count: int) -> np.ndarray:
    """Return each group's fold, such that the folds' shares of every column of `sizes` are nearly equal."""
    has_boxes = sizes[:, 1:].sum(1) > 0
    # A rare class cannot be shared out evenly, and must not unbalance the common ones.
    shares = sizes / np.maximum(sizes.sum(0), [1, *[sizes[:, 1:].sum() / 10] * (sizes.shape[1] - 1)])
    places, loads = np.zeros(len(sizes), np.int64), np.zeros((count, sizes.shape[1]))
    for rank, group in enumerate(np.lexsort([-(shares**2).sum(1), ~has_boxes])):
        places[group] = rank if rank < count else (loads @ shares[group]).argmin()
        loads[places[group]] += shares[group]
    # Swap groups between folds for as long as that evens them out. Every fold keeps its number of groups with boxes.
    improved = len(sizes) <= 500  # many groups are even enough already
    while improved:
        improved = False
        for first, second in combinations(range(count), 2):
            ours, theirs = np.flatnonzero(places == first), np.flatnonzero(places == second)
            moved = shares[theirs] - shares[ours, None]
            change = (moved * (moved + loads[first] - loads[second])).sum(2)
            change[has_boxes[ours, None] != has_boxes[theirs]] = 0
            if change.min() < -1e-12:
                row, column = np.unravel_index(change.argmin(), change.shape)
                places[ours[row]], places[theirs[column]], improved = second, first, True
                loads[first] += moved[row, column]
                loads[second] -= moved[row, column]
    return places
