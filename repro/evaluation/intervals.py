"""Bootstrap intervals over the test images."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from repro.errors import ReproError

SEED = 0


class Interval(NamedTuple):
    low: float
    high: float


def resample_weights(images: int, resamples: int) -> np.ndarray:
    """How often each resample draws each image, as (resamples, images). The same for every run, which pairs them."""
    # RandomState's stream is frozen across numpy versions; records made years apart stay paired.
    random = np.random.RandomState(SEED)
    draws = [np.bincount(random.randint(images, size=images), minlength=images) for _ in range(resamples)]
    return np.array(draws, np.float64).reshape(resamples, images)


def interval(runs: Sequence[Sequence[float]], level: float = 0.95) -> Interval:
    """The interval of a metric's mean over runs. Each run is its "resampled" list from `score`."""
    return _percentiles(_stacked(runs).mean(0), level)


def difference(runs_a: Sequence[Sequence[float]], runs_b: Sequence[Sequence[float]], level: float = 0.95) -> Interval:
    """The paired interval of the mean of `runs_a` less the mean of `runs_b`, all scored on the same images."""
    values = _stacked([*runs_a, *runs_b])
    return _percentiles(values[: len(runs_a)].mean(0) - values[len(runs_a) :].mean(0), level)


def _stacked(runs: Sequence[Sequence[float]]) -> np.ndarray:
    lengths = {len(run) for run in runs}
    if len(lengths) != 1 or 0 in lengths:
        raise ReproError(f"an interval needs runs with the same number of resamples; found {sorted(lengths)}")
    return np.array(runs, np.float64)


def _percentiles(values: np.ndarray, level: float) -> Interval:
    return Interval(*np.quantile(values, [(1 - level) / 2, (1 + level) / 2]).tolist())
