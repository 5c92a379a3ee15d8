"""Convolution, Deconvolution and Im2col."""

import math
from functools import partial
from itertools import product
from typing import Any

import torch
from torch import Tensor, nn

from converters.formats.schema import Message
from converters.layers.registry import MANY, Layer, Shape, Translation, register_layer, regular
from converters.layers.window import Window, compact, per_axis

_CONVOLUTIONS = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}
_DECONVOLUTIONS = {1: nn.ConvTranspose1d, 2: nn.ConvTranspose2d, 3: nn.ConvTranspose3d}


class EachBottom(nn.Module):
    """Applies one convolution to several bottoms, or to a bottom with more than one batch axis."""

    def __init__(self, kind: type[nn.Module], axis: int, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        self.axis = axis
        self.convolution = kind(*args, **kwargs)

    def forward(self, *bottoms: Tensor) -> Tensor | tuple[Tensor, ...]:
        tops = []
        for x in bottoms:
            y = self.convolution(x.reshape(-1, *x.shape[self.axis :]))
            tops.append(y.reshape(*x.shape[: self.axis], *y.shape[1:]))
        return tops[0] if len(tops) == 1 else tuple(tops)


class Im2col(nn.Module):
    def __init__(self, kernel: Shape, dilation: Shape, pad: Shape, stride: Shape) -> None:
        super().__init__()
        self.window = Window(kernel, dilation, pad, stride)

    def forward(self, x: Tensor) -> Tensor:
        kernel, dilation, pad, stride = self.window
        size = self.window.output_size(x.shape[2:])
        x = nn.functional.pad(x, [margin for p in reversed(pad) for margin in (p, p)])
        taps = [
            [slice(i * d, i * d + (n - 1) * s + 1, s) for i in range(k)]
            for k, d, s, n in zip(kernel, dilation, stride, size, strict=True)
        ]
        return torch.stack([x[tap] for tap in product([slice(None)], [slice(None)], *taps)], 2).flatten(1, 2)


def _window(layer: Layer, param: Message, axes: int) -> Window:
    defaults = {"kernel_size": None, "dilation": 1, "pad": 0, "stride": 1}
    window = Window(*(per_axis(layer, param, field, axes, default) for field, default in defaults.items()))
    layer.require_room([n + 2 * p for n, p in zip(layer.shape[-axes:], window.pad, strict=True)])
    return window


@register_layer("Convolution", "Deconvolution", bottoms=(1, MANY), tops=(1, MANY), note="One to three spatial axes.")
@register_layer("NdConvolution", bottoms=(1, MANY), tops=(1, MANY), note="From C3D (video-caffe).")
@register_layer("ConvolutionDepthwise", note="Convolution with one group for each channel.")
@register_layer("DepthwiseConvolution", note="Another fork's name for Convolution.")
def convolution(layer: Layer) -> Translation:
    param = layer.proto.convolution_param
    transposed = layer.proto.type == "Deconvolution"
    axis = layer.axis(param.axis)
    channels, *size = layer.shape[axis:]
    layer.require(len(size) in _CONVOLUTIONS, f"needs 1 to 3 spatial axes, and the bottom is {layer.shape}")
    layer.require(len(set(layer.shapes)) == 1, f"the bottoms differ in shape: {list(layer.shapes)}")
    kernel, dilation, pad, stride = window = _window(layer, param, len(size))
    groups = channels if layer.proto.type == "ConvolutionDepthwise" else param.group
    layer.require(param.num_output, "num_output must be positive")
    layer.require(
        groups and channels % groups == param.num_output % groups == 0,
        f"{groups} groups do not divide {channels} input and {param.num_output} output channels",
    )

    out = window.output_size(size, transposed)
    layer.require(min(out) > 0, f"a bottom of shape {layer.shape} is too small for the kernel")

    options = {"stride": (stride, 1), "padding": (pad, 0), "dilation": (dilation, 1), "groups": ((groups,), 1)}
    keywords: dict[str, Any] = {
        name: compact(sizes) for name, (sizes, default) in options.items() if compact(sizes) != default
    }
    if not param.bias_term:
        keywords["bias"] = False
    kind: Any = (_DECONVOLUTIONS if transposed else _CONVOLUTIONS)[len(size)]
    head: tuple[Any, ...] = (kind,) if axis == len(layer.shapes) == 1 else (EachBottom, kind, axis)
    positions = math.prod(layer.shape[:axis]) * math.prod(size if transposed else out) * len(layer.shapes)
    return regular(
        partial(head[0], *head[1:], channels, param.num_output, compact(kernel), **keywords),
        [(*layer.shape[:axis], param.num_output, *out)] * len(layer.shapes),
        [param.weight_filler, param.bias_filler],
        flops=2 * positions * channels // groups * param.num_output * math.prod(kernel),
    )


@register_layer("Im2col")
def im2col(layer: Layer) -> Translation:
    param = layer.proto.convolution_param
    layer.refuse(param, "axis")
    batch, channels, *size = layer.shape
    layer.require(size, f"needs a spatial axis, and the bottom is {layer.shape}")
    window = _window(layer, param, len(size))
    shape = (batch, channels * math.prod(window.kernel), *window.output_size(size))
    return regular(partial(Im2col, *window), [shape])
