"""Layers that move values without changing them."""

import math
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

from converters.formats.schema import Message
from converters.layers.registry import MANY, Layer, Shape, Translation, register_layer, regular


class Concat(nn.Module):
    def __init__(self, axis: int) -> None:
        super().__init__()
        self.axis = axis

    def forward(self, *bottoms: Tensor) -> Tensor:
        return torch.cat(bottoms, self.axis)


class Slice(nn.Module):
    """Cut at `points`, or without them into equal parts."""

    def __init__(self, axis: int, parts: int, points: tuple[int, ...]) -> None:
        super().__init__()
        self.axis, self.parts, self.points = axis, parts, points

    def sizes(self, length: int) -> list[int]:
        sizes = [b - a for a, b in pairwise([0, *self.points, length])] if self.points else [length // self.parts]
        if min(sizes) <= 0 or (not self.points and length % self.parts):
            raise ValueError(f"an axis of length {length} cannot be cut {self.points or f'into {self.parts} parts'}")
        return sizes if self.points else sizes * self.parts

    def forward(self, x: Tensor) -> Tensor | tuple[Tensor, ...]:
        return x if self.parts == 1 else x.split(self.sizes(int(x.shape[self.axis])), self.axis)


class Split(nn.Module):
    def __init__(self, copies: int) -> None:
        super().__init__()
        self.copies = copies

    def forward(self, x: Tensor) -> Tensor | tuple[Tensor, ...]:
        return x if self.copies == 1 else (x,) * self.copies


class Silence(nn.Module):
    def forward(self, *bottoms: Tensor) -> tuple[()]:
        return ()


class Reshape(nn.Module):
    """Replace the axes from `start` to `end` by `dims`, where 0 copies a size and -1 takes what is left."""

    def __init__(self, dims: tuple[int, ...], start: int, end: int) -> None:
        super().__init__()
        self.dims, self.start, self.end = dims, start, end

    def target(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        dims = [dim or shape[self.start + index] for index, dim in enumerate(self.dims)]
        return (*shape[: self.start], *dims, *shape[self.end :])

    def forward(self, x: Tensor) -> Tensor:
        return x.reshape(self.target(x.shape))


class Permute(nn.Module):
    def __init__(self, *order: int) -> None:
        super().__init__()
        self.order = order

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(self.order)


class Tile(nn.Module):
    def __init__(self, repeats: tuple[int, ...]) -> None:
        super().__init__()
        self.repeats = repeats

    def forward(self, x: Tensor) -> Tensor:
        return x.repeat(self.repeats)


class Crop(nn.Module):
    """Cut the first bottom to the second's size, on the axes from `axis` on."""

    def __init__(self, axis: int, offsets: tuple[int, ...]) -> None:
        super().__init__()
        self.axis, self.offsets = axis, offsets

    def forward(self, x: Tensor, like: Tensor) -> Tensor:
        for axis, offset in enumerate(self.offsets, self.axis):
            x = x.narrow(axis, offset, like.shape[axis])
        return x


class CropCenter(nn.Module):
    def __init__(self, margins: tuple[int, ...]) -> None:
        super().__init__()
        self.margins = margins

    def forward(self, x: Tensor) -> Tensor:
        return x[tuple(slice(margin, -margin or None) for margin in self.margins)]


class ShuffleChannel(nn.Module):
    def __init__(self, groups: int) -> None:
        super().__init__()
        self.groups = groups

    def forward(self, x: Tensor) -> Tensor:
        return x.reshape(x.shape[0], self.groups, -1, *x.shape[2:]).transpose(1, 2).flatten(1, 2)


class BatchReindex(nn.Module):
    def forward(self, x: Tensor, indices: Tensor) -> Tensor:
        return x.index_select(0, indices.long())


class Filter(nn.Module):
    """Keep the items of each bottom at which the last bottom is not 0."""

    def forward(self, *bottoms: Tensor) -> Tensor | tuple[Tensor, ...]:
        chosen = bottoms[-1].flatten().nonzero()[:, 0]
        tops = tuple(x.index_select(0, chosen) for x in bottoms[:-1])
        return tops[0] if len(tops) == 1 else tops


# Moving a value loses no precision.
_moving = partial(regular, needs_float32=False)


def _with_size(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _axis(layer: Layer, param: Message, old_field: str) -> int:
    layer.require(not (param.HasField("axis") and param.HasField(old_field)), f"give axis or {old_field}, not both")
    return layer.axis(getattr(param, old_field) if param.HasField(old_field) else param.axis)


@register_layer("Concat", bottoms=(1, MANY))
def concat(layer: Layer) -> Translation:
    axis = _axis(layer, layer.proto.concat_param, "concat_dim")
    fitting = len({(len(shape), _with_size(shape, axis, 0)) for shape in layer.shapes}) == 1
    layer.require(fitting, f"the bottoms may differ on axis {axis} only: {list(layer.shapes)}")
    shape = _with_size(layer.shape, axis, sum(shape[axis] for shape in layer.shapes))
    return _moving(partial(Concat, axis), [shape], shares_memory=len(layer.shapes) == 1)


@register_layer("Slice", tops=(1, MANY))
def slice_(layer: Layer) -> Translation:
    param, parts = layer.proto.slice_param, len(layer.proto.top)
    axis = _axis(layer, param, "slice_dim")
    layer.require(len(param.slice_point) in (0, parts - 1), f"{parts} tops need {parts - 1} slice_point")
    build = partial(Slice, axis, parts=parts, points=tuple(param.slice_point))
    shapes = [_with_size(layer.shape, axis, size) for size in build().sizes(layer.shape[axis])]
    return _moving(build, shapes, shares_memory=parts == 1, any_image_size=len(layer.shape) == 4 and axis == 1)


@register_layer("Split", tops=(1, MANY))
def split(layer: Layer) -> Translation:
    copies = len(layer.proto.top)
    return _moving(partial(Split, copies), [layer.shape] * copies, shares_memory=True)


@register_layer("Silence", bottoms=(1, MANY), tops=0)
def silence(layer: Layer) -> Translation:
    return _moving(partial(Silence), [])


@register_layer("Flatten")
def flatten(layer: Layer) -> Translation:
    start, end = layer.axis(layer.proto.flatten_param.axis), layer.axis(layer.proto.flatten_param.end_axis)
    layer.require(start <= end, "end_axis comes before axis")
    shape = (*layer.shape[:start], math.prod(layer.shape[start : end + 1]), *layer.shape[end + 1 :])
    return _moving(partial(nn.Flatten, start, end), [shape], shares_memory=True)


@register_layer("Reshape")
def reshape(layer: Layer) -> Translation:
    param, rank = layer.proto.reshape_param, len(layer.shape)
    dims = tuple(param.shape.dim)
    start = param.axis if param.axis >= 0 else rank + param.axis + 1
    end = rank if param.num_axes == -1 else start + param.num_axes
    cause = f"cannot reshape {layer.shape} by {dims}"
    layer.require(0 <= start <= end <= rank and min(dims, default=0) >= -1 and dims.count(-1) <= 1, cause)
    layer.require(0 not in dims[rank - start :], cause)
    build = partial(Reshape, dims, start, end)
    target = build().target(layer.shape)
    shape = tuple(math.prod(layer.shape) // -math.prod(target) if dim == -1 else dim for dim in target)
    layer.require(math.prod(shape) == math.prod(layer.shape), cause)
    copies_size = all(dims[axis - start :][:1] == (0,) for axis in range(max(start, 2), end))
    return _moving(build, [shape], shares_memory=True, any_image_size=-1 in dims or copies_size)


@register_layer("Permute")
def permute(layer: Layer) -> Translation:
    given, axes = list(layer.proto.permute_param.order), list(range(len(layer.shape)))
    order = given + [axis for axis in axes if axis not in given]
    layer.require(sorted(order) == axes, f"order {given} does not suit a bottom of shape {layer.shape}")
    shape = tuple(layer.shape[axis] for axis in order)
    return _moving(partial(Permute, *order), [shape], shares_memory=order == axes)


@register_layer("Tile")
def tile(layer: Layer) -> Translation:
    param = layer.proto.tile_param
    layer.require(param.tiles > 0, "tiles must be positive")
    axis = layer.axis(param.axis)
    repeats = _with_size((1,) * len(layer.shape), axis, param.tiles)
    return _moving(partial(Tile, repeats), [_with_size(layer.shape, axis, layer.shape[axis] * param.tiles)])


@register_layer("Crop", bottoms=2)
def crop(layer: Layer) -> Translation:
    param, (shape, like) = layer.proto.crop_param, layer.shapes
    axis = layer.axis(param.axis)
    count = len(shape) - axis
    offsets = tuple(param.offset) if len(param.offset) > 1 else tuple(param.offset or [0]) * count
    layer.require(len(offsets) == count, f"needs one offset, or one for each of {count} axes")
    fits = len(shape) == len(like) and all(like[i] + offset <= shape[i] for i, offset in enumerate(offsets, axis))
    layer.require(fits, f"cannot cut {like} from {shape} at offsets {offsets}")
    return _moving(partial(Crop, axis, offsets), [shape[:axis] + like[axis:]])


@register_layer("CropCenter", note="From waifu2x: crops `crop_size` from both ends of each axis.")
def crop_center(layer: Layer) -> Translation:
    margins = tuple(layer.proto.crop_center_param.crop_size)
    layer.require(len(margins) == len(layer.shape), "needs one crop_size for each axis")
    shape = tuple(size - 2 * margin for size, margin in zip(layer.shape, margins, strict=True))
    return _moving(partial(CropCenter, margins), [shape])


@register_layer("ShuffleChannel", note="From ShuffleNet.")
def shuffle_channel(layer: Layer) -> Translation:
    groups, channels = layer.proto.shuffle_channel_param.group, layer.shape[layer.axis(1)]
    layer.require(groups and channels % groups == 0, f"group {groups} does not divide {channels} channels")
    return _moving(partial(ShuffleChannel, groups), layer.shapes)


@register_layer("BatchReindex", bottoms=2)
def batch_reindex(layer: Layer) -> Translation:
    layer.require(len(layer.shapes[1]) == 1, "the indices must have one axis")
    return regular(partial(BatchReindex), [_with_size(layer.shape, layer.axis(0), layer.shapes[1][0])])


@register_layer("Filter", bottoms=(2, MANY), tops=(1, MANY))
def filter_(layer: Layer) -> Translation:
    *shapes, selector = layer.shapes
    fitting = all(shape[:1] == selector[:1] == (math.prod(selector),) for shape in shapes)
    layer.require(fitting, f"the last bottom needs one value for each item of the others: {list(layer.shapes)}")
    return Translation(partial(Filter), shapes, any_image_size=True)
