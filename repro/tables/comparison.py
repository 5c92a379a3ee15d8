"""The difference between two rows, with an interval that covers the test sample and the spread over seeds."""

import math
from typing import NamedTuple

import numpy as np

from repro.families import NETS, family_of
from repro.tables.records import Section
from repro.tables.table import Claim, Row, Table

# Student's t at 97.5%, by degrees of freedom. In between it is nearly linear in their reciprocal.
_T = {
    1e9: 1.960,
    30: 2.042,
    15: 2.131,
    10: 2.228,
    8: 2.306,
    6: 2.447,
    5: 2.571,
    4: 2.776,
    3: 3.182,
    2: 4.303,
    1: 12.706,
}


class Difference(NamedTuple):
    value: float
    margin: float  # half of the 95% interval
    with_seeds: bool  # false where no net has a second seed, and the interval covers the test sample only

    def __str__(self) -> str:
        return f"{self.value:+.1f} ± {self.margin:.1f}".replace("-0.0", "+0.0") + "†" * (not self.with_seeds)


class Spread(NamedTuple):
    variance: float
    freedom: int


def pooled(groups: list[list[float]]) -> Spread:
    freedom = sum(len(group) - 1 for group in groups if group)
    squares = sum(float(np.var(group)) * len(group) for group in groups if group)
    return Spread(squares / max(freedom, 1), freedom)


def seed_spread(section: Section, paper: str, metric: str) -> Spread:
    """Return how much a run's figure varies with the seed, pooled over the section's nets of one paper."""
    runs = [records for net, records in section.records.items() if net in NETS and family_of(net).paper == paper]
    return pooled([[record["score"]["metrics"][metric] for record in records] for records in runs])


def compare(section: Section, row: Row, base: Row, metric: str) -> Difference | None:
    """Return the figure of `row` minus that of `base`, or None if either was not measured."""
    ours, theirs = section.scores(row), section.scores(base)
    if not ours or not theirs or not all(len(score["resampled"].get(metric, ())) for score in ours + theirs):
        return None
    values = [np.array([score["metrics"][metric] for score in scores]) for scores in (ours, theirs)]
    resampled = [np.mean([score["resampled"][metric] for score in scores], 0) for scores in (ours, theirs)]
    if row.net == base.net:
        # Both rows score the same weights, so only their difference varies with the seed.
        variance, freedom = pooled([(values[0] - values[1]).tolist()])
        between_seeds = variance / len(ours)
    else:
        spreads = [seed_spread(section, family_of(each.net).paper, metric) for each in (row, base)]
        freedom = min(spread.freedom for spread in spreads)
        between_seeds = spreads[0].variance / len(ours) + spreads[1].variance / len(theirs) if freedom else 0
    total = float(np.var(resampled[0] - resampled[1], ddof=1)) + between_seeds
    # Welch and Satterthwaite: a variance from few seeds is itself uncertain, in proportion to its share.
    reciprocal = (between_seeds / total) ** 2 / freedom if freedom and total else 0
    factor = float(np.interp(reciprocal, [1 / degrees for degrees in _T], list(_T.values())))
    return Difference(float(values[0].mean() - values[1].mean()), factor * math.sqrt(total), freedom > 0)


def judge(section: Section, table: Table, claim: Claim) -> tuple[Difference | None, str]:
    metric = f"{table.metric}/{claim.subset}" if claim.subset else table.metric
    difference = compare(section, table.rows[claim.better], table.rows[claim.worse], metric)
    if difference is None:
        return None, "not measured"
    if abs(difference.value) <= difference.margin:
        return difference, "within noise"
    if not difference.with_seeds:
        return difference, "needs more seeds"
    return difference, "supported" if difference.value > 0 else "contradicted"
