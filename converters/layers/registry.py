"""The registry of layer types: each has a function from a prototxt's `Layer` to its `Translation` in PyTorch."""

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
Count: TypeAlias = int | tuple[int, float]  # of bottoms or tops: a number, or the least and the most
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
        """The fields of a param block that `register_layer` declared, by name. A repeated field is a list."""
        return next((json.loads(field.json) for field in self.proto.unknown_field if field.name == name), {})

    def error(self, cause: str, line: int = 0) -> CaffeError:
        where, kind = f"{self.path}:{line}" if line else self.path, repr(self.proto.type)[1:-1]
        return CaffeError(f"{where}: layer {self.proto.name!r} ({kind}): {cause}")

    def require(self, condition: object, cause: str) -> None:
        if not condition:
            raise self.error(cause)

    def refuse(self, message: Message, *fields: str) -> None:
        """Refuse the layer if one of these fields, which are not implemented, has other than its default value."""
        for name in fields:
            self.require(getattr(message, name) == getattr(type(message)(), name), f"{name} is not supported")

    def require_room(self, item: Sequence[int]) -> None:
        """Refuse the layer if a temporary tensor, of this shape for each item of the batch, would pass the limit."""
        self.require_within(math.prod(item), MAX_LIVE_VALUES, f"a tensor of {tuple(item)}")

    def require_within(self, values: int, limit: int, subject: str) -> None:
        if values > limit:
            raise TooLarge(str(self.error(f"{subject} would hold {values:,} values; the limit is {limit:,}")))

    def axis(self, axis: int) -> int:
        """Check that the first bottom has this axis, and turn a negative index into a positive one."""
        self.require(-len(self.shape) <= axis < len(self.shape), f"a bottom of shape {self.shape} has no axis {axis}")
        return axis % len(self.shape)

    def image_shape(self, bottom: int = 0) -> Shape:
        shape = self.shapes[bottom]
        self.require(len(shape) == 4, f"needs a bottom of shape (N, C, H, W), not {shape}")
        return shape


def _itself(value: Any) -> Any:
    return value


@dataclass(frozen=True)
class Translation:
    """A layer in PyTorch, and the traits that the exports and the tuned paths need to know of it.

    `build` is a module class with literal arguments, so that one description serves `Net` and the written source.
    The module takes the bottoms and returns a tensor, or a tuple with one for each top. Its state_dict holds the
    layer's blobs in Caffe's order. It imports nothing of this project but other layers' definitions, and raises
    ValueError on bad input. The defaults of the traits assume nothing of the module.
    """

    build: partial[Any] | None  # None for a layer whose tops are inputs of the net
    shapes: Sequence[Shape] | None = None  # of the tops; None finds them by running the module on zeros
    fillers: Sequence[Message] = ()  # one for each blob; further blobs start at 0
    flops: int = 0  # two for each multiply-add, at the declared size
    adapt_blobs: Callable[[Any], Any] = _itself  # from the layer's blobs in a weight file to those that it needs
    shares_memory: bool = False  # in Caffe, the tops are views of the first bottom
    backward_reads_top: bool = False  # Caffe computes the gradient from the top, so nothing may overwrite that
    static_shape: bool = False  # shapes alone decide its work, which stays on the device: a CUDA graph can replay it
    needs_float32: bool = True  # False if bfloat16 bottoms do no harm
    onnx_form: Callable[[Any], nn.Module] | None = _itself  # from its module to the one to trace; None if there is none
    any_image_size: bool = False  # its ONNX form is right at every height and width
    fixed_size_tops: bool = False  # its tops have the same shape at every height and width, as in global pooling
    discrete: bool = False  # it ranks or thresholds values, so a rounding error in a bottom can change the result


# For the many layers that are the same few tensor operations whatever their bottoms hold.
regular = partial(Translation, static_shape=True, any_image_size=True)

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
    "EvalDetection": "it only scores YOLOv2's boxes; choose the blob before it with --output",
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
    """Look the layer's type up, and check its fields and its numbers of bottoms and tops."""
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
    # Caffe adds a top to a loss that names none.
    top_count = len(proto.top) or int(kind.loss)
    for noun, allowed, given in (("bottom", kind.bottoms, len(proto.bottom)), ("top", kind.tops, top_count)):
        low, high = (allowed, allowed) if isinstance(allowed, int) else allowed
        layer.require(low <= given <= high, f"takes {describe_count(allowed)} {noun}(s), not {given}")
    return kind


def describe_count(count: Count) -> str:
    if isinstance(count, int):
        return str(count)
    return f"{count[0]} or more" if count[1] == MANY else f"{count[0]} to {count[1]}"
