"""Samples and detections from short lists."""

import numpy as np

from repro.data.dataset import Dataset, Detections, Sample


def boxes_of(rows):
    return np.array(rows, np.float32).reshape(-1, 4)


def sample(boxes, labels=None, difficult=None, ignore=(), name="a", **attributes):
    labels = np.array(labels if labels is not None else [1] * len(boxes), np.int64)
    difficult = np.array(difficult or [False] * len(boxes), bool)
    return Sample(name, np.empty, (10**6, 1000), boxes_of(boxes), labels, difficult, boxes_of(ignore), attributes)


def found(boxes, scores, labels=None):
    labels = np.array(labels if labels is not None else [1] * len(scores), np.int64)
    return Detections(boxes_of(boxes), labels, np.array(scores, np.float32))


def dataset(samples, protocol="plain", classes=("car", "bus")):
    return Dataset("test", classes, [], samples, protocol)


def cell(index):
    """Boxes that do not touch one another."""
    return [20 * index, 0, 20 * index + 10, 10]


def random_case(images=30):
    """Boxes far apart, each found up to three times and loosely, among stray detections."""
    random = np.random.default_rng(1)
    samples, detections = [], []
    for index in range(images):
        count = random.integers(0, 7)
        boxes = boxes_of([[100 * k + 30, 30, 100 * k + 70, 70] for k in range(count)])
        labels = random.integers(1, 3, count)
        picks = np.repeat(np.arange(count), random.integers(0, 4, count))
        guesses = np.vstack([boxes[picks] + random.normal(0, 4, (len(picks), 4)), [[0, 500, 40, 540]] * 3])
        samples.append(sample(boxes, labels, name=f"image {index}", light=("day", "night", "day")[index % 3]))
        detections.append(found(guesses, random.random(len(guesses)), [*labels[picks], 1, 2, 1]))
    return dataset(samples), detections
