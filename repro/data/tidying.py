"""What every data set goes through after its reader: classes and boxes occur once, and the splits are kept apart."""

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

from repro.data.dataset import Dataset, Sample
from repro.data.notices import Notices
from repro.data.readers.classes import ClassMap

HELD_OUT = 0.2
# Their benchmarks count a repeated row twice, and our figures must compare with theirs.
_SCORED_AS_PUBLISHED = ("uavdt", "visdrone")


def with_spellings_merged(dataset: Dataset) -> Dataset:
    """Make one class of those whose names differ only in case."""
    classes = ClassMap.of(dataset.classes)
    if len(classes.names) == len(dataset.classes):
        return dataset
    labels = np.array([0, *map(classes.label, dataset.classes)], np.int64)
    merged = dataset.map_samples(lambda sample: replace(sample, labels=labels[sample.labels]))
    return replace(merged, classes=classes.names)


def without_repeats(dataset: Dataset, notices: Notices) -> Dataset:
    """Keep one of several boxes of the same class and corners. No detector could find the second."""

    def tidied(sample: Sample) -> Sample:
        rows = list(zip(sample.labels.tolist(), *sample.boxes.T.tolist(), strict=True))
        if len(set(rows)) == len(rows):
            return sample
        kept = sorted(map(rows.index, set(rows)))
        notices.add("boxes left out, repeating an earlier row", sample.id, len(rows) - len(kept))
        return replace(sample, boxes=sample.boxes[kept], labels=sample.labels[kept], difficult=sample.difficult[kept])

    return dataset if dataset.protocol in _SCORED_AS_PUBLISHED else dataset.map_samples(tidied)


def separated(dataset: Dataset, notices: Notices) -> Dataset:
    """Make sure that there are test images, that none of them also trains, and that no image is listed twice."""
    real_folder = cache(os.path.realpath)

    def identity(sample: Sample) -> object:
        folder, name = os.path.split(sample.file or "")
        return real_folder(folder), name, sample.id

    train, test = (_each_once(part, identity, notices) for part in (dataset.train, dataset.test))
    if train.keys() <= test.keys() and train:  # both splits name the same images
        test = {}
    for key in [key for key in train if key in test]:
        notices.add("images left out of training, being test images too", train.pop(key).id)
    if test:
        return replace(dataset, train=list(train.values()), test=list(test.values()))
    rest, held_out = _hold_out(sorted(train.values(), key=lambda sample: ((sample.file or Path()).parts, sample.id)))
    notices.add(
        "images held out for testing, the last fifth by name, for want of a split", held_out[0].id, len(held_out)
    )
    return replace(dataset, train=rest, test=held_out, held_out=True)


def _each_once(
    samples: Sequence[Sample], identity: Callable[[Sample], object], notices: Notices
) -> dict[object, Sample]:
    found: dict[object, Sample] = {}
    for sample in samples:
        first = found.setdefault(key := identity(sample), sample)
        notices.add("images left out, listed twice", sample.id, first is not sample)
        if len(sample.boxes) > len(first.boxes):
            found[key] = sample
    return found


def _hold_out(samples: list[Sample]) -> tuple[list[Sample], list[Sample]]:
    """Split off a block at the end. A random draw would put neighbouring frames on both sides."""
    train, test = _last_fifth(samples)
    if all(any(len(sample.boxes) for sample in part) for part in (train, test)):
        return train, test
    # The images without objects sort together, so each kind gives its own last fifth.
    with_boxes, empty = (_last_fifth([s for s in samples if bool(len(s.boxes)) == kind]) for kind in (True, False))
    return with_boxes[0] + empty[0], with_boxes[1] + empty[1]


def _last_fifth(samples: list[Sample]) -> tuple[list[Sample], list[Sample]]:
    first = max(0, len(samples) - max(1, round(HELD_OUT * len(samples))))
    # Roboflow's augmented copies of one image, NAME.rf.HASH, stay on one side.
    sources = [sample.id.partition(".rf.")[0] if ".rf." in sample.id else index for index, sample in enumerate(samples)]
    cuts = [cut for cut in range(1, len(samples)) if sources[cut] != sources[cut - 1]]
    first = next((cut for cut in cuts if cut >= first), max(cuts, default=first))
    return samples[:first], samples[first:]
