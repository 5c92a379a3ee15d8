"""Lowering the layers that move values without changing them. Most become views, and cost nothing."""

import math
from collections.abc import Sequence
from itertools import accumulate, product

from torch import nn

from converters.fast.cpu import machine, memory
from converters.fast.cpu.builder import Builder, require
from converters.fast.cpu.kernels import copies
from converters.fast.cpu.lowering.registry import lowers
from converters.fast.cpu.memory import Image
from converters.fast.passes.heads import Heads
from converters.layers import shape


def _channel_ranges(widths: Sequence[int]) -> list[slice]:
    return [slice(stop - width, stop) for width, stop in zip(widths, accumulate(widths), strict=True)]


def _join(builder: Builder, parts: Sequence[Image]) -> Image:
    """Concatenate channels. A part that fills whole vectors is written straight to its place by its own kernel."""
    require(len({(x.shape[0], x.size) for x in parts}) == 1)
    y, lanes = memory.image((parts[0].shape[0], sum(x.channels for x in parts), *parts[0].size)), machine.lanes()
    for x, channels in zip(parts, _channel_ranges([x.channels for x in parts]), strict=True):
        if channels.start % lanes or channels.stop % lanes or not x.move_into(y[:, channels]):
            copies.copy(builder, x, y[:, channels])
    return y


def split(builder: Builder, x: Image, widths: Sequence[int]) -> list[Image]:
    """Cut the channels into views of these widths."""
    if len(widths) == 1:
        return [x]
    tops = [x[:, channels] for channels in _channel_ranges(widths)]
    builder.derive_many(tops, [x], lambda *gradients: [_join(builder, gradients)])
    return tops


@lowers(shape.Concat, suits=lambda layer: layer.axis == 1)
def _concat(builder: Builder, layer: shape.Concat, *bottoms: Image) -> Image:
    y, ranges = _join(builder, bottoms), _channel_ranges([x.channels for x in bottoms])
    builder.derive_many([y], bottoms, lambda dy: [dy[:, channels] for channels in ranges])
    return y


@lowers(Heads)
def _heads(builder: Builder, heads: Heads, *maps: Image) -> Image:
    require(len({x.shape[0] for x in maps}) == 1)
    rows = 1 if heads.one_row else maps[0].shape[0]
    ranges = _channel_ranges([math.prod(x.shape) // rows for x in maps])

    def parts(flat: Image) -> list[Image]:
        return [flat[:, values].unflatten(x.shape) for x, values in zip(maps, ranges, strict=True)]

    y = memory.image((rows, ranges[-1].stop, 1, 1))
    for x, part in zip(maps, parts(y), strict=True):
        copies.copy(builder, x, part)
    builder.derive_many([y], maps, parts)
    return y


@lowers(shape.Slice, suits=lambda layer: layer.axis == 1)
def _slice(builder: Builder, layer: shape.Slice, x: Image) -> list[Image]:
    return split(builder, x, layer.sizes(x.channels))


@lowers(shape.Split)
def _copies(builder: Builder, layer: shape.Split, x: Image) -> list[Image]:
    return [x] * layer.copies


@lowers(nn.Dropout, suits=lambda layer: not layer.training)
def _unchanged(builder: Builder, layer: nn.Module, x: Image) -> Image:
    require(not layer.training)
    return x


@lowers(nn.Flatten, suits=lambda layer: (layer.start_dim, layer.end_dim) == (1, 3))
def _flatten_vector(builder: Builder, layer: nn.Flatten, x: Image) -> Image:
    require(x.size == (1, 1))
    return x


@lowers(shape.Crop, suits=lambda layer: layer.axis == 2)
def _crop(builder: Builder, layer: shape.Crop, x: Image, like: Image) -> Image:
    rows, columns = (slice(start, start + length) for start, length in zip(layer.offsets, like.size, strict=True))
    y = x[:, :, rows, columns]
    require(y.size == like.size)
    builder.derive(y, x, lambda dy: copies.framed(builder, dy, layer.offsets, x.size))
    return y


@lowers(shape.CropCenter, backward=False)
def _crop_center(builder: Builder, layer: shape.CropCenter, x: Image) -> Image:
    y = x[tuple(slice(margin, -margin or None) for margin in layer.margins)]
    require(min(y.shape) > 0)
    return y


@lowers(shape.ShuffleChannel, backward=False)
def _shuffle(builder: Builder, layer: shape.ShuffleChannel, x: Image) -> Image:
    require(x.channels % layer.groups == 0)
    y = memory.image(x.shape)
    for group, channels in enumerate(_channel_ranges([x.channels // layer.groups] * layer.groups)):
        copies.copy(builder, x[:, channels], y[:, group :: layer.groups])
    return y


@lowers(nn.Upsample, suits=lambda layer: layer.scale_factor <= 8, backward=False)
def _upsample(builder: Builder, layer: nn.Upsample, x: Image) -> Image:
    scale = int(layer.scale_factor)  # type: ignore[arg-type]
    y = memory.image((*x.shape[:2], x.shape[2] * scale, x.shape[3] * scale))
    for row, column in product(range(scale), repeat=2):
        copies.copy(builder, x, y[:, :, row::scale, column::scale])
    return y
