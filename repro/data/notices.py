"""What a reader left out or had to decide, counted by reason."""

from collections import Counter


class Notices:
    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.first: dict[str, object] = {}

    def add(self, reason: str, where: object, count: int = 1) -> None:
        if count:
            self.counts[reason] += count
            self.first.setdefault(reason, where)

    def lines(self) -> list[str]:
        return [f"{reason}: {count:,} (first: {self.first[reason]})" for reason, count in self.counts.items()]
