"""What a reader left out or had to decide, counted by reason, and the files that it could not read."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import TypeVar

from repro.errors import ReproError

Item = TypeVar("Item")
Built = TypeVar("Built")


class Notices:
    """Collects one line for each reason, with its count and its first case, and every fault in full."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.first: dict[str, object] = {}
        self.faults: list[str] = []

    def add(self, reason: str, where: object, count: int = 1) -> None:
        if count:
            self.counts[reason] += count
            self.first.setdefault(reason, where)

    def lines(self) -> list[str]:
        return [f"{reason}: {count:,} (first: {self.first[reason]})" for reason, count in self.counts.items()]

    def build_each(self, build: Callable[[Item], Built], items: Iterable[Item] | None) -> list[Built]:
        """Build each item, and note a fault instead of stopping at it, so that `uav-repro data` can name them all."""
        built = []
        for item in items or ():
            try:
                built.append(build(item))
            except ReproError as error:
                self.faults.append(str(error))
        return built
