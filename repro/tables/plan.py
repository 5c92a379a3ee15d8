"""Which runs some tables need. The plan is fixed, and recorded, before any of them is trained."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from repro.errors import ReproError
from repro.tables.catalog import TABLES
from repro.tables.table import Table


class Run(NamedTuple):
    net: str
    seed: int
    fold: int


def nets_of_large_gains() -> set[str]:
    """Return the nets in those claims, of any table, whose gain is large enough for a practical number of runs."""
    return {
        table.rows[index].net
        for table in TABLES.values()
        for claim in table.claims
        if (claim.least_gain or 0) >= table.paper.resolution
        for index in (claim.better, claim.worse)
    }


def planned_seeds(tables: Sequence[Table], seeds: int, more_seeds: int | None, only: Sequence[str]) -> dict[str, int]:
    """Return the number of seeds for each net."""
    nets = list(dict.fromkeys(row.net for table in tables for row in table.rows))
    if unknown := [name for name in only if name not in nets]:
        raise ReproError(f"--only {unknown[0]}: not a net of these tables; choose from {', '.join(nets)}")
    if more_seeds and more_seeds < seeds:
        raise ReproError(f"--more-seeds {more_seeds}: must be at least --seeds, which is {seeds}")
    more = nets_of_large_gains()
    return {net: more_seeds if more_seeds and net in more else seeds for net in nets if not only or net in only}


def shard_runs(seeds: Mapping[str, int], folds: int, shard: tuple[int, int]) -> list[Run]:
    """List the runs of shard (I, N), where I counts from 1. Every net's first seed comes before any second one."""
    runs = [
        Run(net, seed, fold)
        for seed in range(max(seeds.values()))
        for net in seeds
        for fold in range(folds)
        if seed < seeds[net]
    ]
    return runs[shard[0] - 1 :: shard[1]]
