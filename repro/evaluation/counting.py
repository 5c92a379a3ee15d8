"""Counting objects by counting detections."""

import math
from collections.abc import Sequence

import numpy as np

from repro.data.dataset import Detections, Sample
from repro.evaluation.matching import Matches, match
from repro.evaluation.protocols import PROTOCOLS

CALIBRATION_SAMPLES = 48


def true_counts(samples: Sequence[Sample]) -> np.ndarray:
    return np.array([len(sample.boxes) - np.count_nonzero(sample.difficult) for sample in samples])


def count_errors(samples: Sequence[Sample], matches: Matches, threshold: float) -> np.ndarray:
    """For each image, the detections that score above the threshold, less the objects."""
    counted = matches.images[matches.countable() & (matches.scores > threshold)]
    return np.bincount(counted, minlength=len(samples)) - true_counts(samples)


def calibration_samples(samples: Sequence[Sample]) -> Sequence[Sample]:
    """The training images on which a count threshold is chosen."""
    return samples[:: math.ceil(len(samples) / CALIBRATION_SAMPLES)]


def best_count_threshold(samples: Sequence[Sample], detections: Sequence[Detections], protocol: str) -> float:
    """The threshold with the lowest MAE on these images: halfway between the last score kept and the next."""
    matches = match(samples, detections, PROTOCOLS[protocol])
    countable = matches.countable()
    scores, images = matches.scores[countable], matches.images[countable]
    if not len(scores):
        return 0.5
    by_image = np.argsort(images, kind="stable")
    ranks = np.empty(len(images), np.int64)
    ranks[by_image] = np.arange(len(images)) - np.searchsorted(images[by_image], images[by_image])
    # Each further detection takes its image's count one nearer to the truth, until it passes it.
    errors = np.concatenate([[0], np.cumsum(np.where(ranks < true_counts(samples)[images], -1, 1))])
    edges = np.concatenate([[max(1, scores[0]) + 1e-3], scores, [min(0, scores[-1] - 1e-3)]])
    middles = ((edges[:-1] + edges[1:]) / 2).astype(np.float32)
    cuts = np.flatnonzero(middles < edges[:-1])  # no threshold parts equal scores
    best = cuts[errors[cuts] == errors[cuts].min()]
    return float(middles[best[len(best) // 2]])
