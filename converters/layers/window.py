"""The kernel size, stride, padding and dilation of convolutions and poolings."""

from collections.abc import Sequence
from typing import NamedTuple

from converters.formats.schema import Message
from converters.layers.registry import Layer, Shape


def per_axis(layer: Layer, param: Message, field: str, axes: int, default: int | None) -> Shape:
    """Read a size for each axis. It may be given once, once for each axis, as _h and _w, or as C3D's _shape."""
    value, stem = getattr(param, field), field.removesuffix("_size")
    given = ([value] if param.HasField(field) else []) if isinstance(value, int) else list(value)
    pair, shape = [f"{stem}_h", f"{stem}_w"], f"{stem}_shape"
    if field != "dilation" and any(param.HasField(name) for name in pair):
        layer.require(axes == 2 and not given, f"give either {field} or, in two dimensions, {' and '.join(pair)}")
        given = [getattr(param, name) for name in pair]
    if field != "dilation" and param.HasField(shape):
        layer.require(not given, f"give either {field} or {shape}")
        given = list(getattr(param, shape).dim)
    if not given and default is not None:
        given = [default]
    layer.require(len(given) in (1, axes), f"{field} must be given once, or once for each of {axes} axes")
    layer.require(min(given) >= (field != "pad"), f"{field} must be positive on every axis")
    return tuple(given * (axes // len(given)))


class Window(NamedTuple):
    kernel: Shape
    dilation: Shape
    pad: Shape
    stride: Shape

    def output_size(self, size: Sequence[int], transposed: bool = False) -> list[int]:
        reach = [d * (k - 1) + 1 - 2 * p for k, p, d in zip(self.kernel, self.pad, self.dilation, strict=True)]
        axes = zip(size, self.stride, reach, strict=True)
        return [s * (n - 1) + r if transposed else (n - r) // s + 1 for n, s, r in axes]


def compact(sizes: Shape) -> int | Shape:
    """Shorten (3, 3) to 3, so that the written source reads naturally."""
    return sizes[0] if len(set(sizes)) == 1 else sizes
