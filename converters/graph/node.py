"""A translated layer, as a graph holds it."""

from dataclasses import dataclass

from torch import Tensor, nn

from converters.formats import Message, pb
from converters.layers.registry import Layer, Shape, Translation


@dataclass(frozen=True, eq=False)
class Node:
    """A layer with its module and the names of its blobs. The module is None where the tops are inputs of the net."""

    layer: Layer
    translation: Translation
    module: nn.Module | None
    bottoms: tuple[str, ...]
    tops: tuple[str, ...]
    shapes: tuple[Shape, ...]  # of the tops
    loss_weights: tuple[float, ...]  # of the tops

    @property
    def name(self) -> str:
        return self.layer.proto.name

    @property
    def type(self) -> str:
        return self.layer.proto.type

    @property
    def blobs(self) -> list[Tensor]:
        """The layer's weights and statistics, in Caffe's order."""
        return [] if self.module is None else list(self.module.state_dict(keep_vars=True).values())

    def param_spec(self, index: int) -> Message:
        """The `param` block of a blob, or an empty one where the prototxt has none."""
        specs = self.layer.proto.param
        return specs[index] if index < len(specs) else pb.ParamSpec()
