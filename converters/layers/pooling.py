"""Pooling with Caffe's output sizes and divisors."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from converters.formats.schema import Message, enum_name
from converters.layers.registry import Layer, Translation, register_layer, regular
from converters.layers.window import compact, per_axis

Pair = tuple[int, ...]


def pooled_size(size: Pair, kernel: Pair, stride: Pair, pad: Pair, ceil: bool = True) -> Pair:
    sizes = []
    for n, k, s, p in zip(size, kernel, stride, pad, strict=True):
        out = (n + 2 * p - k + (s - 1 if ceil else 0)) // s + 1
        # If either axis is padded, Caffe drops on both axes a last window that would start beyond the input.
        sizes.append(out - 1 if any(pad) and (out - 1) * s >= n + p else out)
    return tuple(sizes)


def pool(x: Tensor, method: str, kernel: Pair, stride: Pair, pad: Pair, ceil: bool = True) -> Tensor:
    size = (int(x.shape[2]), int(x.shape[3]))
    out = pooled_size(size, kernel, stride, pad, ceil)
    after = [(o - 1) * s + k - n - p for o, s, k, n, p in zip(out, stride, kernel, size, pad, strict=True)]
    margins = (pad[1], after[1], pad[0], after[0])
    if method == "MAX":
        return nn.functional.max_pool2d(nn.functional.pad(x, margins, value=torch.finfo(x.dtype).min), kernel, stride)
    # The divisor counts the declared padding, but not what the last window overhangs beyond it.
    rows, columns = (
        torch.tensor([min(k, n + 2 * p - i * s) / k for i in range(o)], dtype=x.dtype, device=x.device)
        for o, s, k, n, p in zip(out, stride, kernel, size, pad, strict=True)
    )
    return nn.functional.avg_pool2d(nn.functional.pad(x, margins), kernel, stride) / (rows[:, None] * columns)


class Pooling(nn.Module):
    def __init__(self, method: str, kernel: Pair, stride: Pair, pad: Pair, ceil: bool = True) -> None:
        super().__init__()
        self.method, self.kernel, self.stride, self.pad, self.ceil = method, kernel, stride, pad, ceil

    def forward(self, x: Tensor) -> Tensor:
        return pool(x, self.method, self.kernel, self.stride, self.pad, self.ceil)


class GlobalPooling(nn.Module):
    def __init__(self, method: str) -> None:
        super().__init__()
        self.method = method

    def forward(self, x: Tensor) -> Tensor:
        # max, not amax: among equal values only the first takes the gradient.
        return x.flatten(2).max(2).values[..., None, None] if self.method == "MAX" else x.mean((2, 3), keepdim=True)


class SpatialPyramidPooling(nn.Module):
    def __init__(self, method: str, height: int) -> None:
        super().__init__()
        self.method, self.height = method, height

    def forward(self, x: Tensor) -> Tensor:
        levels = [pool(x, self.method, *pyramid_window(x.shape[2:], level)) for level in range(self.height)]
        return levels[0] if self.height == 1 else torch.cat([level.flatten(1) for level in levels], 1)


def pyramid_window(size: Pair, level: int) -> tuple[Pair, Pair, Pair]:
    """The kernel, stride and padding that cut each axis into 2 ** level bins."""
    kernel = tuple(math.ceil(int(n) / 2**level) for n in size)
    return kernel, kernel, tuple((k * 2**level - int(n) + 1) // 2 for k, n in zip(kernel, size, strict=True))


def _method(layer: Layer, param: Message) -> str:
    layer.require(enum_name(param, "pool") != "STOCHASTIC", "pool: STOCHASTIC is not supported")
    return enum_name(param, "pool")


@register_layer("Pooling", note="MAX and AVE; `ceil_mode: false` and `round_mode: FLOOR` round down.")
def pooling(layer: Layer) -> Translation:
    param = layer.proto.pooling_param
    method = _method(layer, param)
    batch, channels, *size = layer.image_shape()
    stride, pad = per_axis(layer, param, "stride", 2, 1), per_axis(layer, param, "pad", 2, 0)
    if param.global_pooling:
        layer.require(stride == (1, 1) and pad == (0, 0), "global_pooling takes no stride or pad")
        shape = (batch, channels, 1, 1)
        return regular(partial(GlobalPooling, method), [shape], needs_float32=False, fixed_size_tops=True)
    kernel = per_axis(layer, param, "kernel_size", 2, None)
    layer.require(pad[0] < kernel[0] and pad[1] < kernel[1], "pad must be smaller than the kernel")
    ceil = param.ceil_mode and enum_name(param, "round_mode") == "CEIL"
    out = pooled_size(tuple(size), kernel, stride, pad, ceil)
    layer.require(min(out) > 0, f"a bottom of shape {layer.shape} is too small for the kernel")
    layer.require_room([channels, *((o - 1) * s + k for o, s, k in zip(out, stride, kernel, strict=True))])
    shapes, sizes = (
        [(batch, channels, *out)],
        dict[str, Any](kernel_size=compact(kernel), stride=compact(stride), padding=compact(pad)),
    )
    # Within these bounds, torch's own layers agree with Caffe at every input size.
    if all(2 * p <= k and s <= k for k, s, p in zip(kernel, stride, pad, strict=True)):
        if method == "MAX":
            return regular(partial(nn.MaxPool2d, **sizes, ceil_mode=ceil), shapes, needs_float32=False)
        if stride == (1, 1):
            return regular(partial(nn.AvgPool2d, **sizes), shapes)
    return Translation(partial(Pooling, method, kernel=kernel, stride=stride, pad=pad, ceil=ceil), shapes)


@register_layer("SPP")
def spatial_pyramid_pooling(layer: Layer) -> Translation:
    param = layer.proto.spp_param
    batch, channels, *size = layer.image_shape()
    layer.require(0 < param.pyramid_height <= min(size).bit_length(), f"pyramid_height does not suit {layer.shape}")
    windows = [pyramid_window(tuple(size), level) for level in range(param.pyramid_height)]
    bins = sum(math.prod(pooled_size(tuple(size), *window)) for window in windows)
    shape = (batch, channels, 1, 1) if param.pyramid_height == 1 else (batch, channels * bins)
    return Translation(partial(SpatialPyramidPooling, _method(layer, param), param.pyramid_height), [shape])
