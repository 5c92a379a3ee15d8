"""Counting objects by counting detections."""

from collections.abc import Sequence

import numpy as np

from repro.data.dataset import Detections, Sample
from repro.evaluation.matching import FOUND, Matches, match
from repro.evaluation.protocols import PROTOCOLS

CALIBRATION_SAMPLES = 48
DEFAULT_THRESHOLD = 0.5
_LEAST_ON_OBJECTS = 0.1  # the share of counted detections that must lie on an object for a count to mean anything


def true_counts(samples: Sequence[Sample]) -> np.ndarray:
    return np.array([len(sample.boxes) - np.count_nonzero(sample.difficult) for sample in samples])


def count_errors(samples: Sequence[Sample], matches: Matches, threshold: float | Sequence[float]) -> np.ndarray:
    """Return each image's number of detections above the threshold (one for all, or its own), less its objects."""
    thresholds = np.broadcast_to(np.array(threshold, np.float32), len(samples))
    counted = matches.images[matches.countable() & (matches.scores > thresholds[matches.images])]
    return np.bincount(counted, minlength=len(samples)) - true_counts(samples)


def calibration_samples(samples: Sequence[Sample]) -> Sequence[Sample]:
    """Pick the training images on which a count threshold is chosen.

    They range evenly from the sparsest to the most crowded, whatever the order of the files. Images without objects
    get their share of the picks, but no more than half.
    """
    counts = true_counts(samples)
    # Shuffled, so that among equal counts no pattern in the order, such as day and night in turn, decides the pick.
    order = np.random.RandomState(0).permutation(len(samples))
    order = order[np.argsort(counts[order], kind="stable")]
    empty, filled = np.split(order, [np.count_nonzero(counts == 0)])
    empty_picks = min(round(CALIBRATION_SAMPLES * len(empty) / len(samples)), CALIBRATION_SAMPLES // 2, len(filled))
    picks = [*_even_steps(empty, empty_picks), *_even_steps(filled, CALIBRATION_SAMPLES - empty_picks)]
    return [samples[index] for index in sorted(picks)] or samples[:1]


def _even_steps(indices: np.ndarray, count: int) -> np.ndarray:
    count = min(count, len(indices))
    return indices[(2 * np.arange(count) + 1) * len(indices) // (2 * count or 1)]


def best_count_threshold(samples: Sequence[Sample], detections: Sequence[Detections], protocol: str) -> float:
    """Return the threshold with the lowest MAE on these images, halfway between the last score kept and the next.

    Where the images have no objects, or the detector does not find them, the lowest MAE says nothing about other
    images, and the threshold is DEFAULT_THRESHOLD.
    """
    matches = match(samples, detections, PROTOCOLS[protocol])
    countable = matches.countable()
    scores, images = matches.scores[countable], matches.images[countable]
    if not len(scores):
        return DEFAULT_THRESHOLD
    by_image = np.argsort(images, kind="stable")
    ranks = np.empty(len(images), np.int64)
    ranks[by_image] = np.arange(len(images)) - np.searchsorted(images[by_image], images[by_image])
    # Each further detection takes its image's count one nearer to the truth, until it passes it.
    errors = np.concatenate([[0], np.cumsum(np.where(ranks < true_counts(samples)[images], -1, 1))])
    edges = np.concatenate([[max(1, scores[0]) + 1e-3], scores, [min(0, scores[-1] - 1e-3)]])
    middles = ((edges[:-1] + edges[1:]) / 2).astype(np.float32)
    cuts = np.flatnonzero(middles < edges[:-1])  # no threshold lies between equal scores
    best = cuts[errors[cuts] == errors[cuts].min()]
    kept = best[len(best) // 2]
    on_objects = matches.overlaps[countable][:kept] >= FOUND / 2
    return float(middles[kept]) if kept and on_objects.mean() >= _LEAST_ON_OBJECTS else DEFAULT_THRESHOLD
