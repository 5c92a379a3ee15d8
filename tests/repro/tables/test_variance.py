"""The intervals of differences, on simulated scores of two nets that are equally good."""

import numpy as np
import pytest

from repro.evaluation.intervals import Variance, resample_weights, widened
from repro.tables.comparison import verdict
from repro.tables.variance import Difference, paired_difference

# The standard deviation of each source of chance in one net's score: the sequence's (which suits one net better), the
# training images' (one value for each fold), the run's, and the run's luck on one sequence.
SOURCES = {
    "sequences": (3, 0, 0.2, 0.5),
    "seeds": (0.5, 0, 2, 0.5),
    "luck": (0.3, 0, 0.1, 4),
    "training images": (1, 1, 0.5, 1),
    "all": (2, 0.3, 0.7, 2),
}


def simulated_pair(rng, folds, seeds, sequences, sources):
    """Both nets' scores. A score is a mean over sequences of unequal size, and is resampled as `score` does it."""
    by_sequence, by_fold, by_run, luck = sources
    nets, draws = ([], []), resample_weights(sequences, 50)
    for _ in range(folds):
        sizes = rng.integers(1, 6, sequences)
        shared = rng.normal(60, 10, sequences) + rng.normal(0, 3, (seeds, 1))  # pairing takes these out
        weights = draws * sizes / (draws @ sizes)[:, None]
        unit = weights[:, 0]
        spread, freedom = widened(0, unit, draws, sizes[None])  # the widening is one factor for all scores of a fold
        for net in nets:
            values = shared + rng.normal(0, by_sequence, sequences) + rng.normal(0, by_fold)
            values = values + rng.normal(0, by_run, (seeds, 1)) + rng.normal(0, luck, (seeds, sequences))
            net.append(
                [
                    {
                        "metrics": {"map": row @ sizes / sizes.sum()},
                        "resampled": {"map": weights @ row * spread.std() / unit.std() if freedom else []},
                        "freedom": {"map": freedom},
                    }
                    for row in values
                ]
            )
    return nets


def coverage(folds, seeds, sequences, sources, trials):
    """The share of intervals that hold zero."""
    rng = np.random.default_rng(0)
    found = (paired_difference(*simulated_pair(rng, folds, seeds, sequences, sources), "map") for _ in range(trials))
    return np.mean([abs(each.value) <= each.margin for each in found])


@pytest.mark.parametrize(
    ("folds", "seeds", "sequences", "sources"),
    [
        (4, 2, 10, "all"),
        (4, 2, 10, "seeds"),
        (4, 2, 10, "sequences"),
        (4, 1, 10, "all"),
        (4, 2, 1, "all"),
        (1, 4, 12, "seeds"),
    ],
)
def test_intervals_hold_zero_about_95_times_in_100(folds, seeds, sequences, sources):
    assert 0.91 <= coverage(folds, seeds, sequences, SOURCES[sources], 200) < 1


def test_pairing_takes_out_what_both_rows_share():
    ours, theirs = simulated_pair(np.random.default_rng(0), 4, 3, 10, (0.3, 0, 0.1, 0.3))
    shifted = [fold[1:] + fold[:1] for fold in theirs]
    assert 3 * paired_difference(ours, theirs, "map").margin < paired_difference(ours, shifted, "map").margin


def difference(value, data=0.01, training=0.24):
    """With the defaults, its margin is 0.98."""
    return Difference(value, Variance(data, 1e6), Variance(training, 1e6), seeds=2, folds=4)


@pytest.mark.parametrize(
    ("value", "gain", "expected"),
    [
        (2, 2.5, ("supported", "")),
        (2, None, ("supported", "")),
        (2, 8, ("supported", "but smaller than the paper's")),
        (-2, 2.5, ("contradicted", "")),
        (0.5, 2.5, ("smaller than the paper's", "")),
        # 1.96 * sqrt(0.01 + 0.24 * 2 / seeds) is below 0.5 from 9 seeds on, and below 0.7 from 5 on.
        (0.5, None, ("undecided", "about 36 runs a row would decide it")),
        (0.5, 1.2, ("undecided", "about 20 runs a row would decide it")),
        (0.1, 0.2, ("undecided", "with this data, even 4,000 runs a row would not decide it")),
    ],
)
def test_verdicts(value, gain, expected):
    assert verdict(difference(value), gain) == expected
