"""Lowering max and average pooling. Of the windowed ones, only 2x2 max pooling has a backward pass."""

from typing import Any

from torch import nn

from converters.fast.cpu import memory
from converters.fast.cpu.builder import Builder, require
from converters.fast.cpu.kernels import channelwise, elementwise
from converters.fast.cpu.kernels.direct import Window
from converters.fast.cpu.kernels.elementwise import apply, sum_pixels
from converters.fast.cpu.lowering.registry import lowers
from converters.fast.cpu.memory import Image
from converters.fast.passes.fusion import is_halving_pool
from converters.layers import pooling


def _pool(builder: Builder, x: Image, method: Any, window: Window, ceil: bool) -> Image:
    size = pooling.pooled_size(x.size, window.kernel, window.stride, window.pad, ceil)
    require(min(size) > 0)
    if method == "AVE" and window.kernel == x.size and window.pad == (0, 0):
        return _mean(builder, None, x)
    return channelwise.slide(builder, method, x, memory.image((*x.shape[:2], *size)), window)


def halve(builder: Builder, x: Image) -> Image:
    """Lower a 2x2 max pooling with stride 2."""
    y = _pool(builder, x, "MAX", Window((2, 2), (2, 2)), ceil=True)
    builder.derive(y, x, lambda dy: channelwise.halving_pool_gradient(builder, x, dy))
    return y


def _window(layer: nn.MaxPool2d | nn.AvgPool2d) -> Window:
    sizes = (layer.kernel_size, layer.stride, layer.padding)
    return Window(*((size, size) if isinstance(size, int) else tuple(size) for size in sizes))


def _is_narrow(layer: nn.MaxPool2d | nn.AvgPool2d) -> bool:
    return _window(layer).kernel[1] <= channelwise.MAX_TAPS


@lowers(nn.MaxPool2d, suits=_is_narrow, backward=is_halving_pool, heavy=True)
def _max_pool(builder: Builder, layer: nn.MaxPool2d, x: Image) -> Image:
    return halve(builder, x) if is_halving_pool(layer) else _pool(builder, x, "MAX", _window(layer), layer.ceil_mode)


@lowers(nn.AvgPool2d, suits=_is_narrow, backward=False, heavy=True)
def _average_pool(builder: Builder, layer: nn.AvgPool2d, x: Image) -> Image:
    return _pool(builder, x, "AVE", _window(layer), ceil=False)


@lowers(pooling.Pooling, suits=lambda layer: layer.kernel[1] <= channelwise.MAX_TAPS, backward=False, heavy=True)
def _pooling(builder: Builder, layer: pooling.Pooling, x: Image) -> Image:
    return _pool(builder, x, layer.method, Window(layer.kernel, layer.stride, layer.pad), layer.ceil)


@lowers(pooling.GlobalPooling, suits=lambda layer: layer.method == "AVE")
def _mean(builder: Builder, layer: object, x: Image) -> Image:
    share = builder.filled(1 / (x.shape[2] * x.shape[3]), (1, x.channels, 1, 1))
    y = apply(builder, elementwise.multiply, sum_pixels(builder, elementwise.identity, x), share)
    builder.derive(y, x, lambda dy: apply(builder, elementwise.multiply, dy, share).expand(x.shape))
    return y
