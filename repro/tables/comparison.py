"""Comparing two rows of a section, and the verdict on a claim."""

from typing import NamedTuple

import numpy as np

from repro.evaluation.intervals import Variance
from repro.tables.records import Section
from repro.tables.table import Claim, Row, Table
from repro.tables.variance import MOST_SEEDS, Difference, Scores, paired_difference, unpaired_difference

SUPPORTED, CONTRADICTED, SMALLER, UNDECIDED = "supported", "contradicted", "smaller than the paper's", "undecided"
VERDICTS = (SUPPORTED, CONTRADICTED, SMALLER, UNDECIDED)
NOT_MEASURED, UNFINISHED = "not measured", "unfinished"
_SPLITS = 40  # of one net's seeds, when it is compared with itself


class Finding(NamedTuple):
    """What one section says about one claim."""

    claim: Claim
    text: str  # the claim's, with a note if it was tested on simulated images
    metric: str
    difference: Difference | None
    verdict: str
    detail: str = ""


def seed_spread(section: Section, paper: str, metric: str) -> Variance:
    """Return how much one run's figure varies with the seed, pooled over the section's nets of one paper."""
    nets = [net for net, records in section.records.items() if records[0]["paper"] == paper]
    groups = [[s["metrics"][metric] for s in fold] for net in nets for fold in section.scores(Row("", net), metric)]
    freedom = sum(len(group) - 1 for group in groups)
    return Variance(sum(float(np.var(group)) * len(group) for group in groups) / max(freedom, 1), freedom)


def paired_scores(section: Section, row: Row, base: Row, metric: str) -> tuple[Scores, Scores]:
    """Return both rows' scores for the seeds that both have."""
    seeds = set(section.seeds(row.net)) & set(section.seeds(base.net))
    return section.scores(row, metric, seeds), section.scores(base, metric, seeds)


def compare(section: Section, row: Row, base: Row, metric: str) -> Difference | None:
    """Return the figure of `row` minus that of `base`, or None if either was not measured."""
    ours, theirs = paired_scores(section, row, base, metric)
    if not ours or len(ours) != len(theirs):
        return None
    can_pair = section.conditions.paired and (section.conditions.folds > 1 or len(ours[0]) > 1)
    if can_pair or row.net == base.net:
        return paired_difference(ours, theirs, metric)
    first, second = (seed_spread(section, section.records[each.net][0]["paper"], metric) for each in (row, base))
    return unpaired_difference(section.scores(row, metric), section.scores(base, metric), metric, (first, second))


def judge(section: Section, table: Table, claim: Claim) -> Finding:
    rows, metric, text = (table.rows[claim.better], table.rows[claim.worse]), section.metric(table), claim.text
    if claim.simulated and section.scores(rows[0], f"{metric}/simulated={claim.simulated}"):
        metric, text = f"{metric}/simulated={claim.simulated}", f"{text} (simulated {claim.simulated})"
    elif claim.subset:
        metric = f"{table.metric}/{claim.subset}"
    difference = compare(section, *rows, metric)
    done, planned = section.progress({row.net for row in rows})
    if done < planned:  # a verdict that is read early, and often, is too often wrong
        return Finding(claim, text, metric, difference, UNFINISHED, f"{done} of {planned} runs")
    if difference is None:
        return Finding(claim, text, metric, None, NOT_MEASURED)
    return Finding(claim, text, metric, difference, *verdict(difference, claim.least_gain))


def findings(section: Section, table: Table) -> list[Finding]:
    return [judge(section, table, claim) for claim in table.claims]


def verdict(difference: Difference, gain: float | None) -> tuple[str, str]:
    """Return one of VERDICTS and a remark on it. `gain` is the paper's, if known."""
    value, margin = difference.value, difference.margin
    if not difference.with_seeds:
        return UNDECIDED, "needs a second seed"
    below_gain = gain is not None and value + margin < gain
    if value - margin > 0:
        return SUPPORTED, f"but {SMALLER}" * below_gain
    if value + margin < 0:
        return CONTRADICTED, ""
    if below_gain:
        return SMALLER, ""
    if difference.training is None:
        return UNDECIDED, "a second seed would show how many runs it needs"
    # If the difference stays what it is, the interval must shrink until it leaves out zero or the paper's gain.
    if seeds := difference.seeds_for(max(abs(value), gain - value if gain else 0)):
        return UNDECIDED, f"about {seeds * difference.folds:,} runs a row would decide it"
    return UNDECIDED, f"with this data, even {MOST_SEEDS * difference.folds:,} runs a row would not decide it"


def against_itself(section: Section, net: str, metric: str) -> list[Difference]:
    """Compare one half of a net's seeds with the other half, for many random splits. The true difference is zero."""
    scores, half = section.scores(Row("", net), metric), len(section.seeds(net)) // 2
    if half * len(scores) < 2:
        return []
    random, found = np.random.RandomState(0), []
    for _ in range(_SPLITS):
        mixed = [[fold[index] for index in random.permutation(len(fold))] for fold in scores]
        found.append(paired_difference([fold[:half] for fold in mixed], [fold[-half:] for fold in mixed], metric))
    return [each for each in found if each]
