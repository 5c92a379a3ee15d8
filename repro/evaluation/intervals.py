"""95% intervals, from a bootstrap over the test split's sequences. docs/scoring.md gives the method."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from repro.errors import ReproError

SEED = 0
_NORMAL = NormalDist().inv_cdf(0.975)
_MANY_SEQUENCES = 500  # from here on the bootstrap needs no widening


class Interval(NamedTuple):
    low: float
    high: float


class Variance(NamedTuple):
    """An estimated variance, and the degrees of freedom of that estimate."""

    value: float
    freedom: float


def resample_weights(sequences: int, resamples: int) -> np.ndarray:
    """Return how often each resample draws each sequence. Every run gets the same draws, which pairs the runs."""
    # RandomState's stream is frozen across numpy versions, so records made years apart stay paired.
    random = np.random.RandomState(SEED)
    draws = [np.bincount(random.randint(sequences, size=sequences), minlength=sequences) for _ in range(resamples)]
    return np.array(draws, np.float64).reshape(resamples, sequences)


def widened(value: float, resampled: np.ndarray, draws: np.ndarray, sizes: np.ndarray) -> tuple[np.ndarray, float]:
    """Spread a figure's resampled values about it, so that 1.96 standard deviations make a true 95% interval.

    A bootstrap of few sequences, or of a few large ones among small ones, varies too little, and its spread is itself
    uncertain. Both effects are computed for a weighted mean of sequences that differ at random (the correction of Bell
    and McCaffrey). They depend on the labels alone, so all runs on one test split are widened alike and stay paired.

    `draws` is (resamples, sequences). `sizes` is (classes, sequences): the boxes that the figure rests on, or one
    row of images. Returns the values and their degrees of freedom, or no values and 0 if nothing can vary.
    """
    used = sizes.any(0)
    draws, sizes = draws[:, used], sizes[:, used]
    if len(draws) < 2 or (np.count_nonzero(sizes, axis=1) < 2).all():
        return np.zeros(0), 0
    factor, freedom = 1.0, float(len(draws) - 1)
    if used.sum() < _MANY_SEQUENCES:
        shares, drawn_shares = _shares(np.ones((1, used.sum())), sizes)[0], _shares(draws, sizes)
        covariance = np.cov(drawn_shares, rowvar=False)
        if (spread := np.trace(covariance)) < 1e-12:
            return np.zeros(0), 0
        freedom = round(float(spread**2 / (covariance**2).sum()), 2)
        factor = math.sqrt(shares @ shares / spread)
    return value + (resampled - resampled.mean()) * factor * student_t(freedom) / _NORMAL, freedom


def _shares(draws: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Return each sequence's weight in a mean over classes, for each resample. An undrawn class keeps its weights."""
    shares = np.zeros(draws.shape)
    for boxes in sizes:
        drawn = np.where((draws @ boxes > 0)[:, None], draws * boxes, boxes)
        shares += drawn / drawn.sum(1, keepdims=True)
    return shares / len(sizes)


@lru_cache(1024)
def student_t(freedom: float) -> float:
    """Return the half-width of Student's 95% interval, in standard deviations, for degrees of freedom from 1 up."""
    if freedom > 1000:
        return _NORMAL
    # With t = sqrt(freedom) * tan(angle), the density is proportional to cos(angle) ** (freedom - 1).
    edges = np.linspace(0, math.pi / 2, 4001)
    mass = np.cumsum(np.cos((edges[:-1] + edges[1:]) / 2) ** (freedom - 1))
    return math.sqrt(freedom) * math.tan(np.interp(0.95 * mass[-1], mass, edges[1:]))


def margin(*parts: Variance) -> float:
    """Return half of the 95% interval of a figure with these independent sources of variance (Welch's method)."""
    total = sum(part.value for part in parts)
    if not total:
        return 0.0
    reciprocal = sum((part.value / total) ** 2 / part.freedom for part in parts if part.value)
    return student_t(1 / reciprocal if reciprocal else math.inf) * math.sqrt(total)


def sampling_variance(
    metric: str, scores: Sequence[Mapping[str, Any]], minus: Sequence[Mapping[str, Any]] = ()
) -> Variance | None:
    """Return the variance that the choice of test sequences gives to the mean of `scores`, less the mean of `minus`.

    Each is a result of `score` on the same test split. None means that one of them has no resamples of the metric.
    """
    if not all(len(each["resampled"].get(metric, ())) for each in (*scores, *minus)):
        return None
    values = _difference(*([each["resampled"][metric] for each in part] for part in (scores, minus)))
    # The records of release 0.1 resampled single images, and were not widened.
    freedom = min(each.get("freedom", {}).get(metric, math.inf) for each in (*scores, *minus))
    return Variance(float(values.var(ddof=1)) * (_NORMAL / student_t(freedom)) ** 2, freedom)


def intervals(result: Mapping[str, Any]) -> dict[str, Interval]:
    """Return the interval of each figure of a result of `score` that has resamples.

    Figures near a bound vary more away from it than towards it. So AP's interval is symmetric in its log odds, and a
    count error's in its cube root.
    """
    found = {}
    for name, values in result["resampled"].items():
        if values:
            value, steps = result["metrics"][name], np.array([-1, 1]) * _NORMAL * np.std(values, ddof=1)
            if name in ("mae", "rmse"):
                bounds = value * (1 + steps / (3 * value or 1)).clip(0) ** 3
            elif 0 < value < 100:
                log_odds = math.log(value / (100 - value)) + steps * 100 / (value * (100 - value))
                # Next to a bound, the log odds would stretch a narrow interval over the whole range.
                bounds = (50 + 50 * np.tanh(log_odds / 2)).clip(*(value + 2 * steps))
            else:
                bounds = (value + steps).clip(0, 100)
            found[name] = Interval(*bounds.round(3).tolist())
    return found


def interval(runs: Sequence[Sequence[float]], level: float = 0.95) -> Interval:
    """Return the interval of a metric's mean over runs. Each run is the metric's "resampled" list from `score`."""
    return difference(runs, (), level)


def difference(runs_a: Sequence[Sequence[float]], runs_b: Sequence[Sequence[float]], level: float = 0.95) -> Interval:
    """Return the paired interval of the mean of `runs_a` less the mean of `runs_b`, all scored on the same images."""
    values = _difference(runs_a, runs_b)
    half = NormalDist().inv_cdf((1 + level) / 2) * values.std(ddof=1)
    return Interval(float(values.mean() - half), float(values.mean() + half))


def _difference(runs_a: Sequence[Sequence[float]], runs_b: Sequence[Sequence[float]]) -> np.ndarray:
    lengths = {len(run) for run in (*runs_a, *runs_b)}
    if len(lengths) != 1:
        raise ReproError(f"an interval needs runs with the same number of resamples; found {sorted(lengths)}")
    if min(lengths) < 2:
        raise ReproError("an interval needs resamples, of a test split with at least two sequences")
    return np.mean(runs_a, 0) - (np.mean(runs_b, 0) if len(runs_b) else 0)
