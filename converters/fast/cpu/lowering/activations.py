"""Lowering activations, on their own or as the epilogue of another kernel."""

import math

from torch import nn

from converters.fast.cpu import memory
from converters.fast.cpu.builder import Builder
from converters.fast.cpu.kernels import elementwise
from converters.fast.cpu.kernels.elementwise import apply
from converters.fast.cpu.kernels.epilogue import Epilogue
from converters.fast.cpu.lowering.registry import lowers
from converters.fast.cpu.memory import Image
from converters.layers import activation

ACTIVATIONS = (nn.ReLU, nn.ReLU6, nn.Hardtanh, nn.LeakyReLU, nn.PReLU, activation.SharedPReLU)


def activation_epilogue(builder: Builder, module: nn.Module | None, channels: int) -> Epilogue:
    """Return the epilogue that applies one of ACTIVATIONS, or none."""
    if isinstance(module, nn.Hardtanh):  # ReLU6 is one
        return Epilogue(floor=module.min_val, ceiling=module.max_val)
    if isinstance(module, nn.LeakyReLU):
        return Epilogue(slope=builder.filled(module.negative_slope, (1, channels, 1, 1)))
    if isinstance(module, nn.PReLU | activation.SharedPReLU):
        (slope,) = builder.blobs(lambda: [module.weight], "slope")
        builder.forward_only(slope)
        return Epilogue(slope=builder.vector(slope, channels))
    return Epilogue() if module is None else Epilogue(floor=0)


def derive_epilogue(builder: Builder, y: Image, sums: Image, epilogue: Epilogue, bias: Image | None = None) -> None:
    """State the backward pass from y to the `sums` that the epilogue made it of, and to the epilogue's own inputs."""

    def through_relu(dy: Image) -> Image:
        if bias not in builder.variables:
            return elementwise.apply(builder, elementwise.relu_gradient, dy, y)
        passed = memory.image(y.shape)
        builder.pixel_sums[passed] = elementwise.sum_pixels(builder, elementwise.relu_gradient, dy, y, keep=passed)
        return passed

    builder.derive(
        sums, bias, lambda dy: builder.pixel_sums.get(dy) or elementwise.sum_pixels(builder, elementwise.identity, dy)
    )
    builder.derive(sums, epilogue.residual, lambda dy: dy)
    if epilogue.slope or epilogue.ceiling < math.inf or epilogue.floor not in (0, -math.inf):
        builder.forward_only(sums)
    builder.derive(y, sums, through_relu if epilogue.floor == 0 else lambda dy: dy)


@lowers(*ACTIVATIONS, backward=lambda module: type(module) is nn.ReLU)
def _activation(builder: Builder, module: nn.Module, x: Image) -> Image:
    epilogue = activation_epilogue(builder, module, x.channels)
    y = apply(builder, elementwise.identity, x, activation=epilogue)
    derive_epilogue(builder, y, x, epilogue)
    return y


@lowers(nn.Sigmoid)
def _sigmoid(builder: Builder, module: nn.Sigmoid, x: Image) -> Image:
    y = apply(builder, elementwise.sigmoid, x)
    builder.derive(y, x, lambda dy: apply(builder, elementwise.sigmoid_gradient, dy, y))
    return y


@lowers(activation.Exp)
def _exp(builder: Builder, layer: activation.Exp, x: Image) -> Image:
    scale = builder.filled(layer.scale, x.shape)
    y = apply(builder, elementwise.exponential, x, scale, builder.filled(layer.shift, x.shape))
    builder.derive(y, x, lambda dy: apply(builder, elementwise.exponential_gradient, dy, y, scale))
    return y
