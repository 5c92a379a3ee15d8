"""The difference between two nets' scores, and its variance. docs/reproducing.md gives the method."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from repro.evaluation.intervals import Variance, sampling_variance, student_t

# One net's results of `score`: for each fold, one for each seed.
Scores: TypeAlias = Sequence[Sequence[Mapping[str, Any]]]
MOST_SEEDS = 1000


@dataclass(frozen=True)
class Difference:
    """A difference in some metric, with the two parts of its variance."""

    value: float
    data: Variance  # from the choice of sequences; more seeds do not reduce it
    training: Variance | None  # from the seeds; None where one seed cannot tell it apart
    seeds: int
    folds: int = 1
    most_freedom: float = math.inf  # where both parts are cut from one estimate, its degrees of freedom

    @property
    def with_seeds(self) -> bool:
        """Whether the interval covers the chance in training. Folds are trained apart, so their spread includes it."""
        return self.training is not None or self.folds > 1

    @property
    def margin(self) -> float:
        """Half of the 95% interval."""
        total = summed([self.data, self.training or Variance(0, 1)])
        return student_t(min(total.freedom, self.most_freedom)) * math.sqrt(total.value)

    def seeds_for(self, margin: float) -> int | None:
        """Estimate how many seeds would bring the margin below this one. None means more than MOST_SEEDS."""
        assert self.training is not None
        value, freedom = self.training

        def reaches(seeds: int) -> bool:
            training = Variance(value * self.seeds / seeds, max(freedom, self.folds * (seeds - 1)))
            return replace(self, training=training).margin < margin

        return next(filter(reaches, range(self.seeds + 1, MOST_SEEDS + 1))) if reaches(MOST_SEEDS) else None

    def __str__(self) -> str:
        return f"{self.value:+.1f} ± {self.margin:.1f}".replace("-0.0", "+0.0") + "†" * (not self.with_seeds)


def summed(parts: Iterable[Variance]) -> Variance:
    """Add independent variances, with Welch and Satterthwaite's degrees of freedom."""
    parts = [part for part in parts if part.value]
    total = sum(part.value for part in parts)
    reciprocal = sum((part.value / total) ** 2 / part.freedom for part in parts)
    return Variance(total, 1 / reciprocal if reciprocal else math.inf)


def figures(scores: Scores, metric: str) -> np.ndarray:
    """Return the metric as (folds, seeds)."""
    return np.array([[score["metrics"][metric] for score in fold] for fold in scores])


def paired_difference(ours: Scores, theirs: Scores, metric: str) -> Difference | None:
    """Compare two nets run by run. Both have the same folds and seeds. None means that nothing shows a spread."""
    runs = figures(ours, metric) - figures(theirs, metric)
    (folds, seeds), value = runs.shape, float(runs.mean())
    by_seed = float(runs.var(1, ddof=1).mean()) / runs.size if seeds > 1 else 0
    by_fold = float(runs.mean(1).var(ddof=1)) / folds if folds > 1 else 0
    resampled = _resampled(ours, theirs, metric)
    if folds > 1 and (seeds == 1 or resampled is None):
        # The folds differ in their test sequences, their training images and their seeds: their spread has it all.
        training = Variance(min(by_seed, by_fold), math.inf) if seeds > 1 else None
        data = Variance(max(by_fold - by_seed, 0), math.inf)
        return Difference(value, data, training, seeds, folds, most_freedom=folds - 1)
    if resampled is None:
        return None
    if seeds == 1:
        return Difference(value, resampled, None, seeds)
    # A run's luck on single sequences shows in the resamples and also between the seeds. It must count once.
    singles = [_resampled(_of_seed(ours, seed), _of_seed(theirs, seed), metric) for seed in range(seeds)]
    luck = max(float(np.mean([each.value for each in singles if each])) - resampled.value, 0) / (seeds - 1)
    sequences = Variance(max(resampled.value - luck, 0), resampled.freedom)
    whole_runs = Variance(max(by_seed - luck, 0), folds * (seeds - 1))
    training = summed([Variance(luck, resampled.freedom), whole_runs])
    if folds == 1:  # a few runs can agree by chance, so only their own degrees of freedom are trusted
        training = training._replace(freedom=seeds - 1)
    # Where the folds differ by more than all that explains, their training images are the cause.
    training_images = Variance(max(by_fold - sequences.value - training.value, 0), folds - 1)
    return Difference(value, summed([sequences, training_images]), training, seeds, folds)


def unpaired_difference(
    ours: Scores, theirs: Scores, metric: str, spreads: tuple[Variance, Variance]
) -> Difference | None:
    """Compare two nets on one split. `spreads` are the variances of one run of each, known from other nets' seeds."""
    if (resampled := _resampled(ours, theirs, metric)) is None:
        return None
    counts, freedom = (len(ours[0]), len(theirs[0])), min(spread.freedom for spread in spreads)
    training = Variance(sum(spread.value / count for spread, count in zip(spreads, counts, strict=True)), freedom)
    value = float(figures(ours, metric).mean() - figures(theirs, metric).mean())
    return Difference(value, resampled, training if freedom else None, min(counts))


def _of_seed(scores: Scores, seed: int) -> Scores:
    return [[fold[seed]] for fold in scores]


def _resampled(ours: Scores, theirs: Scores, metric: str) -> Variance | None:
    """Return the variance that each fold's resamples give to the mean difference, or None if a fold has none."""
    parts = [sampling_variance(metric, *fold) for fold in zip(ours, theirs, strict=True)]
    if None in parts:
        return None
    return summed(Variance(part.value / len(parts) ** 2, part.freedom) for part in parts if part)
