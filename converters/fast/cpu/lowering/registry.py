"""The table of lowerings."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from converters.fast.cpu.memory import Image

F = TypeVar("F", bound=Callable[..., Any])
Test: TypeAlias = Callable[[Any], object]  # of a step's operation


class Lowering(NamedTuple):
    lower: Callable[..., Image | Sequence[Image]]  # takes the builder, the step's operation and its bottoms
    suits: Test
    has_backward: Test
    heavy: bool  # it gains enough to be worth copying its bottoms in and its tops out


LOWERINGS: dict[type, Lowering] = {}


def lowers(
    *kinds: type, suits: Test = lambda _: True, backward: Test | bool = True, heavy: bool = False
) -> Callable[[F], F]:
    """Register a function as the lowering of those operations of these exact types that it `suits`."""

    def register(lower: F) -> F:
        has_backward = backward if callable(backward) else lambda _: backward
        LOWERINGS.update(dict.fromkeys(kinds, Lowering(lower, suits, has_backward, heavy)))
        return lower

    return register
