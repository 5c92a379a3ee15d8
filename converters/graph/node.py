"""A translated layer, as a net holds it."""

from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from converters.formats.schema import Message, pb
from converters.layers.registry import Layer, Shape, Translation

# What a module raises on bottoms that do not suit it.
RUN_ERRORS = (ValueError, RuntimeError, IndexError, ArithmeticError)


@dataclass(eq=False)
class Node:
    """A translated layer. Its module is None where its tops are inputs of the net."""

    layer: Layer
    translation: Translation
    module: nn.Module | None
    bottoms: list[str]
    tops: list[str]
    shapes: list[Shape]  # of the tops
    loss_weights: list[float]

    @property
    def name(self) -> str:
        return self.layer.proto.name

    @property
    def type(self) -> str:
        return self.layer.proto.type

    @property
    def blobs(self) -> list[Tensor]:
        return [] if self.module is None else list(self.module.state_dict(keep_vars=True).values())

    def param_spec(self, index: int) -> Message:
        specs = self.layer.proto.param
        return specs[index] if index < len(specs) else pb.ParamSpec()


def as_tuple(tops: Tensor | Sequence[Tensor]) -> tuple[Tensor, ...]:
    return (tops,) if isinstance(tops, Tensor) else tuple(tops)
