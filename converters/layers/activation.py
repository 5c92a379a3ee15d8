"""Layers that act on each value alone, and Softmax."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from converters.layers.fillers import filler_or
from converters.layers.registry import Layer, Translation, register_layer, regular


class Power(nn.Module):
    """Computes (shift + scale * x) ** power."""

    def __init__(self, power: float = 1.0, scale: float = 1.0, shift: float = 0.0) -> None:
        super().__init__()
        self.power, self.scale, self.shift = power, scale, shift

    def forward(self, x: Tensor) -> Tensor:
        if self.power == 0 or self.scale == 0:
            return x * 0 + torch.full_like(x, self.shift) ** self.power
        y = x * self.scale + self.shift
        return y if self.power == 1 else y**self.power


class Exp(nn.Module):
    def __init__(self, scale: float, shift: float) -> None:
        super().__init__()
        self.scale, self.shift = scale, shift

    def forward(self, x: Tensor) -> Tensor:
        return torch.exp(x * self.scale + self.shift)


class Log(nn.Module):
    def __init__(self, scale: float, shift: float, log_base: float) -> None:
        super().__init__()
        self.scale, self.shift, self.log_base = scale, shift, log_base

    def forward(self, x: Tensor) -> Tensor:
        return torch.log(x * self.scale + self.shift) / self.log_base


class AbsVal(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.abs()


class Threshold(nn.Module):
    def __init__(self, threshold: float) -> None:
        super().__init__()
        self.threshold = threshold

    def forward(self, x: Tensor) -> Tensor:
        return (x > self.threshold).to(x.dtype)


class Swish(nn.Module):
    def __init__(self, beta: float) -> None:
        super().__init__()
        self.beta = beta

    def forward(self, x: Tensor) -> Tensor:
        return x * torch.sigmoid(self.beta * x)


class SharedPReLU(nn.Module):
    """PReLU with one slope for all channels, which Caffe stores as a scalar."""

    def __init__(self) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.tensor(0.25))

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.prelu(x, self.weight.reshape(1))


@register_layer("ReLU")
def relu(layer: Layer) -> Translation:
    slope = layer.proto.relu_param.negative_slope
    in_place = layer.proto.top == layer.proto.bottom
    build: partial[Any] = partial(nn.LeakyReLU, slope) if slope else partial(nn.ReLU)
    return regular(build, layer.shapes, backward_reads_top=in_place, needs_float32=False)


@register_layer("ReLU6", note="From the MobileNet forks.")
def relu6(layer: Layer) -> Translation:
    layer.refuse(layer.proto.relu_param, "negative_slope")
    return regular(partial(nn.ReLU6), layer.shapes)


@register_layer("Clip")
def clip(layer: Layer) -> Translation:
    param = layer.proto.clip_param
    layer.require(param.min < param.max, "clip_param needs min < max")
    return regular(partial(nn.Hardtanh, param.min, param.max), layer.shapes)


@register_layer("PReLU")
def prelu(layer: Layer) -> Translation:
    param = layer.proto.prelu_param
    channels = layer.shape[layer.axis(1)]
    build: partial[Any] = partial(SharedPReLU) if param.channel_shared else partial(nn.PReLU, channels)
    return regular(build, layer.shapes, [filler_or(param, "filler", 0.25)])


@register_layer("ELU")
def elu(layer: Layer) -> Translation:
    return regular(partial(nn.ELU, layer.proto.elu_param.alpha), layer.shapes, backward_reads_top=True)


@register_layer("Sigmoid")
def sigmoid(layer: Layer) -> Translation:
    return regular(partial(nn.Sigmoid), layer.shapes, backward_reads_top=True)


@register_layer("TanH")
def tanh(layer: Layer) -> Translation:
    return regular(partial(nn.Tanh), layer.shapes, backward_reads_top=True)


@register_layer("Swish")
def swish(layer: Layer) -> Translation:
    return regular(partial(Swish, layer.proto.swish_param.beta), layer.shapes, backward_reads_top=True)


@register_layer("BNLL")
def bnll(layer: Layer) -> Translation:
    return regular(partial(nn.Softplus), layer.shapes)


@register_layer("AbsVal")
def absval(layer: Layer) -> Translation:
    return regular(partial(AbsVal), layer.shapes)


@register_layer("Threshold")
def threshold(layer: Layer) -> Translation:
    return regular(partial(Threshold, layer.proto.threshold_param.threshold), layer.shapes, discrete=True)


@register_layer("Power")
def power(layer: Layer) -> Translation:
    param = layer.proto.power_param
    return regular(partial(Power, power=param.power, scale=param.scale, shift=param.shift), layer.shapes)


@register_layer("Exp")
def exp(layer: Layer) -> Translation:
    param = layer.proto.exp_param
    factor = _log_base(layer, param.base)
    return regular(partial(Exp, param.scale * factor, param.shift * factor), layer.shapes, backward_reads_top=True)


@register_layer("Log")
def log(layer: Layer) -> Translation:
    param = layer.proto.log_param
    layer.require(param.base != 1, "base cannot be 1")
    return regular(partial(Log, param.scale, param.shift, _log_base(layer, param.base)), layer.shapes)


def _log_base(layer: Layer, base: float) -> float:
    layer.require(base == -1 or base > 0, "base must be positive, or -1 for e")
    return 1.0 if base == -1 else math.log(base)


@register_layer("Softmax")
def softmax(layer: Layer) -> Translation:
    axis = layer.axis(layer.proto.softmax_param.axis)
    return regular(partial(nn.Softmax, dim=axis), layer.shapes, backward_reads_top=True)
