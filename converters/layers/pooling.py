"""Pooling with Caffe's output sizes and divisors."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from converters.formats.schema import Message, enum_name
from converters.layers.registry import Layer, Translation, register_layer, regular
from converters.layers.window import compact, per_axis

Sizes = tuple[int, ...]


def pooled_size(size: Sizes, kernel: Sizes, stride: Sizes, pad: Sizes, ceil: bool = True) -> Sizes:
    sizes = []
    for n, k, s, p in zip(size, kernel, stride, pad, strict=True):
        out = (n + 2 * p - k + (s - 1 if ceil else 0)) // s + 1
        # If either axis is padded, Caffe drops on both axes a last window that would start beyond the input.
        sizes.append(out - 1 if any(pad) and (out - 1) * s >= n + p else out)
    return tuple(sizes)


def pool(x: Tensor, method: str, kernel: Sizes, stride: Sizes, pad: Sizes, ceil: bool = True) -> Tensor:
    size = tuple(map(int, x.shape[2:]))
    axes = list(zip(pooled_size(size, kernel, stride, pad, ceil), stride, kernel, size, pad, strict=True))
    margins = [margin for o, s, k, n, p in reversed(axes) for margin in (p, (o - 1) * s + k - n - p)]
    if method == "MAX":
        max_pool = nn.functional.max_pool2d if len(size) == 2 else nn.functional.max_pool3d
        return max_pool(nn.functional.pad(x, margins, value=torch.finfo(x.dtype).min), kernel, stride)
    # The divisor counts the declared padding, but not what the last window overhangs beyond it.
    counted = torch.ones((), dtype=x.dtype, device=x.device)
    for o, s, k, n, p in axes:
        spans = (n + 2 * p - s * torch.arange(o, device=x.device)).clamp(max=k)  # a CUDA graph cannot upload a list
        counted = counted[..., None] * (spans.to(x.dtype) / k)
    average_pool = nn.functional.avg_pool2d if len(size) == 2 else nn.functional.avg_pool3d
    return average_pool(nn.functional.pad(x, margins), kernel, stride) / counted


class Pooling(nn.Module):
    def __init__(self, method: str, kernel: Sizes, stride: Sizes, pad: Sizes, ceil: bool = True) -> None:
        super().__init__()
        self.method, self.kernel, self.stride, self.pad, self.ceil = method, kernel, stride, pad, ceil

    def forward(self, x: Tensor) -> Tensor:
        return pool(x, self.method, self.kernel, self.stride, self.pad, self.ceil)


class MaxPoolingWithMask(nn.MaxPool2d):
    """Also gives each maximum's position in its channel of the bottom, counted row by row."""

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:  # type: ignore[override]
        window = (self.kernel_size, self.stride, self.padding)
        values, positions = nn.functional.max_pool2d(x, *window, ceil_mode=self.ceil_mode, return_indices=True)
        return values, positions.to(x.dtype)


class GlobalPooling(nn.Module):
    def __init__(self, method: str) -> None:
        super().__init__()
        self.method = method

    def forward(self, x: Tensor) -> Tensor:
        if self.method == "AVE":
            return x.mean(tuple(range(2, x.ndim)), keepdim=True)
        # max, not amax: among equal values only the first takes the gradient.
        return x.flatten(2).max(2).values[(..., *[None] * (x.ndim - 2))]


class SpatialPyramidPooling(nn.Module):
    def __init__(self, method: str, height: int) -> None:
        super().__init__()
        self.method, self.height = method, height

    def forward(self, x: Tensor) -> Tensor:
        levels = [pool(x, self.method, *pyramid_window(x.shape[2:], level)) for level in range(self.height)]
        return levels[0] if self.height == 1 else torch.cat([level.flatten(1) for level in levels], 1)


def pyramid_window(size: Sizes, level: int) -> tuple[Sizes, Sizes, Sizes]:
    """The kernel, stride and padding that cut each axis into 2 ** level bins."""
    kernel = tuple(math.ceil(int(n) / 2**level) for n in size)
    return kernel, kernel, tuple((k * 2**level - int(n) + 1) // 2 for k, n in zip(kernel, size, strict=True))


def _method(layer: Layer, param: Message) -> str:
    layer.require(enum_name(param, "pool") != "STOCHASTIC", "pool: STOCHASTIC is not supported")
    return enum_name(param, "pool")


@register_layer(
    "Pooling", tops=(1, 2), note="MAX, with an optional mask top, and AVE. `ceil_mode` or `round_mode` may round down."
)
@register_layer("NdPooling", note="From C3D (video-caffe): two or three spatial axes.")
def pooling(layer: Layer) -> Translation:
    param = layer.proto.pooling_param
    method, masks = _method(layer, param), len(layer.proto.top) == 2
    in_3d = layer.proto.type == "NdPooling" and len(layer.shape) == 5
    batch, channels, *size = layer.shape if in_3d else layer.image_shape()
    stride, pad = per_axis(layer, param, "stride", len(size), 1), per_axis(layer, param, "pad", len(size), 0)
    layer.require(not masks or (method == "MAX" and not param.global_pooling), "only local MAX pooling has a mask top")
    if param.global_pooling:
        layer.require(max(stride) == 1 and not any(pad), "global_pooling takes no stride or pad")
        shape = (batch, channels, *[1] * len(size))
        return regular(partial(GlobalPooling, method), [shape], needs_float32=False, fixed_size_tops=True)
    kernel = per_axis(layer, param, "kernel_size", len(size), None)
    axes = list(zip(kernel, stride, pad, strict=True))
    layer.require(all(p < k for k, _, p in axes), "pad must be smaller than the kernel")
    skips = any(pad) and any(s > k and not p for k, s, p in axes)
    layer.require(
        not (skips and layer.proto.type == "NdPooling"), "a stride above the kernel needs padding on all axes or none"
    )
    ceil = param.ceil_mode and enum_name(param, "round_mode") == "CEIL"
    out = pooled_size(tuple(size), kernel, stride, pad, ceil)
    layer.require(min(out) > 0, f"a bottom of shape {layer.shape} is too small for the kernel")
    layer.require_room([channels, *((o - 1) * s + k for o, s, k in zip(out, stride, kernel, strict=True))])
    shapes = [(batch, channels, *out)]
    window: dict[str, Any] = {"kernel_size": compact(kernel), "stride": compact(stride), "padding": compact(pad)}
    # Within these bounds, torch's own layers agree with Caffe at every input size.
    in_torch = all(2 * p <= k and s <= k for k, s, p in axes)
    if masks:
        layer.require(in_torch, "a mask top needs a pad of at most half the kernel, and a stride of at most the kernel")
        return regular(partial(MaxPoolingWithMask, **window, ceil_mode=ceil), shapes * 2, discrete=True)
    if in_torch and method == "MAX":
        kind = nn.MaxPool3d if in_3d else nn.MaxPool2d
        return regular(partial(kind, **window, ceil_mode=ceil), shapes, needs_float32=False)
    if in_torch and stride == (1, 1):
        return regular(partial(nn.AvgPool2d, **window), shapes)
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
