"""What a translation gets and gives, and the table of all translations."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, TypeAlias, TypeVar

from torch import nn

from converters.errors import CaffeError, TooLarge, nearest
from converters.formats.schema import Message
from converters.limits import MAX_LIVE_VALUES

Shape: TypeAlias = tuple[int, ...]
Count: TypeAlias = int | tuple[int, float]  # exactly so many, or a range with both ends included
MANY = math.inf


@dataclass(frozen=True)
class Layer:
    """One layer of a prototxt, as its translation sees it."""

    proto: Message  # the LayerParameter
    shapes: Sequence[Shape]  # of the bottoms, at the net's declared input size
    phase: str
    path: Path  # the prototxt

    @property
    def shape(self) -> Shape:
        return self.shapes[0]

    def block(self, name: str) -> dict[str, Any]:
        """A param block that the schema lacks, named in `register_layer`. A field given several times is a list."""
        return next((json.loads(field.json) for field in self.proto.unknown_field if field.name == name), {})

    def error(self, cause: str, line: int = 0) -> CaffeError:
        where, kind = f"{self.path}:{line}" if line else self.path, repr(self.proto.type)[1:-1]
        return CaffeError(f"{where}: layer {self.proto.name!r} ({kind}): {cause}")

    def require(self, condition: object, cause: str) -> None:
        if not condition:
            raise self.error(cause)

    def refuse(self, message: Message, *fields: str) -> None:
        """Stop if one of these fields, which we do not implement, departs from its default."""
        for name in fields:
            self.require(getattr(message, name) == getattr(type(message)(), name), f"{name} is not supported")

    def require_room(self, item: Sequence[int]) -> None:
        """For a tensor, of this shape for each item of the batch, that the module makes on the way."""
        self.require_within(math.prod(item), MAX_LIVE_VALUES, f"a tensor of {tuple(item)}")

    def require_within(self, values: int, limit: int, subject: str) -> None:
        if values > limit:
            raise TooLarge(str(self.error(f"{subject} would hold {values:,} values; the limit is {limit:,}")))

    def axis(self, axis: int) -> int:
        """An axis of the first bottom, counted from the front."""
        self.require(-len(self.shape) <= axis < len(self.shape), f"a bottom of shape {self.shape} has no axis {axis}")
        return axis % len(self.shape)

    def image_shape(self, bottom: int = 0) -> Shape:
        shape = self.shapes[bottom]
        self.require(len(shape) == 4, f"needs a bottom of shape (N, C, H, W), not {shape}")
        return shape


@dataclass(frozen=True)
class Translation:
    """A layer in PyTorch.

    `build` is a module class with literal arguments, so that one description serves `Net` and generated source.
    The module takes the bottoms and returns a tensor, or a tuple with one for each top. Its state_dict holds the
    layer's blobs in Caffe's order. It uses nothing but torch, the standard library and its
    sibling definitions, and reports bad input by ValueError.
    """

    build: partial[Any] | None  # None for a layer whose tops are inputs of the net
    shapes: Sequence[Shape] | None = None  # of the tops; None finds them by running the module on zeros
    fillers: Sequence[Message] = ()  # one for each blob; blobs beyond them start at 0
    flops: int = 0  # two for each multiply-add, at the declared size
    shares_memory: bool = False  # in Caffe the tops are views of the first bottom
    backward_reads_top: bool = False  # Caffe's gradient depends on what the top holds at that time


Translate: TypeAlias = Callable[[Layer], Translation | partial[Any] | nn.Module]
T = TypeVar("T", bound=Translate)


@dataclass(frozen=True)
class LayerType:
    translate: Translate
    bottoms: Count
    tops: Count
    loss: bool
    blocks: Sequence[str]
    note: str


LAYER_TYPES: dict[str, LayerType] = {}

# Types of Caffe's own that we do not translate.
REFUSED_TYPES = {
    "HDF5Output": "it only writes its bottoms to a file; remove it, and they become outputs",
    "InfogainLoss": "forks differ on whether it takes scores or probabilities",
}


def register_layer(
    *names: str, bottoms: Count = 1, tops: Count = 1, loss: bool = False, blocks: Sequence[str] = (), note: str = ""
) -> Callable[[T], T]:
    """Register a callable from `Layer` to a `Translation`, or simply to `partial(Module, ...)`, under these type names.

    It may also return a module, which serves `Net` and ONNX but cannot be written as source. A `Python` layer is
    registered as "module.layer", after its python_param. `loss` gives the first top weight 1. `blocks` names the
    type's own param blocks, for `Layer.block`. `note` is its remark in the table of layers.
    """

    def register(translate: T) -> T:
        LAYER_TYPES.update(dict.fromkeys(names, LayerType(translate, bottoms, tops, loss, blocks, note)))
        return translate

    return register


def find_type(layer: Layer) -> LayerType:
    proto = layer.proto
    name = f"{proto.python_param.module}.{proto.python_param.layer}" if proto.type == "Python" else proto.type
    if name not in LAYER_TYPES:
        for plugin in entry_points(group="converters.layers"):
            plugin.load()
    if name not in LAYER_TYPES:
        cause = f"unknown layer type; the nearest known is {nearest(name, LAYER_TYPES)!r}"
        if proto.type == "Python":
            cause = "a Python layer needs a PyTorch module in its place"
        elif name in REFUSED_TYPES:
            cause = f"not supported: {REFUSED_TYPES[name]}"
        raise layer.error(f"{cause}; add your own with converters.register_layer({name!r}) and --plugin")
    kind = LAYER_TYPES[name]
    for field in proto.unknown_field:
        if field.name not in kind.blocks:
            raise layer.error(
                f"the field {field.name} is not supported; the nearest known is {field.nearest}", field.line
            )
    # Caffe makes up the top of a loss that names none.
    top_count = len(proto.top) or int(kind.loss)
    for noun, allowed, given in (("bottom", kind.bottoms, len(proto.bottom)), ("top", kind.tops, top_count)):
        low, high = (allowed, allowed) if isinstance(allowed, int) else allowed
        layer.require(low <= given <= high, f"takes {describe_count(allowed)} {noun}(s), not {given}")
    return kind


def describe_count(count: Count) -> str:
    if isinstance(count, int):
        return str(count)
    return f"{count[0]} or more" if count[1] == MANY else f"{count[0]} to {count[1]}"
