"""Layers that combine blobs value by value, or reduce them."""

import math
from functools import partial, reduce

import torch
from torch import Tensor, nn

from converters.formats.schema import Message, enum_name
from converters.layers.fillers import filler_or
from converters.layers.registry import MANY, Layer, Shape, Translation, register_layer, regular


class Eltwise(nn.Module):
    def __init__(self, operation: str, coefficients: tuple[float, ...] = ()) -> None:
        super().__init__()
        self.operation, self.coefficients = operation, coefficients

    def forward(self, *bottoms: Tensor) -> Tensor:
        if any(x.shape != bottoms[0].shape for x in bottoms[1:]):
            raise ValueError(f"the bottoms differ in shape: {[tuple(x.shape) for x in bottoms]}")
        if self.operation == "MAX":
            # In Caffe's gradient, the second bottom wins a tie with the first, and later bottoms lose their ties.
            first = torch.where(bottoms[0] > bottoms[1], bottoms[0], bottoms[1])
            return reduce(lambda best, x: torch.where(x > best, x, best), bottoms[2:], first)
        if self.coefficients:
            bottoms = tuple(x * factor for x, factor in zip(bottoms, self.coefficients, strict=True))
        return reduce(torch.mul if self.operation == "PROD" else torch.add, bottoms)


def align(operand: Tensor, x: Tensor, axis: int) -> Tensor:
    """Reshape `operand` so that it broadcasts against `x`, with its first axis on `axis`."""
    if operand.ndim == 0:
        return operand
    if operand.shape != x.shape[axis : axis + operand.ndim]:
        raise ValueError(f"shape {tuple(operand.shape)} does not match {tuple(x.shape)} from axis {axis} on")
    return operand.reshape(*operand.shape, *[1] * (x.ndim - axis - operand.ndim))


class Scale(nn.Module):
    """Multiplies by a learned weight (or by a second bottom, if `learned` is false), and may add a bias."""

    def __init__(self, shape: tuple[int, ...], axis: int = 1, bias: bool = False, learned: bool = True) -> None:
        super().__init__()
        self.axis = axis
        self.weight = nn.Parameter(torch.ones(shape)) if learned else None
        self.bias = nn.Parameter(torch.zeros(shape)) if bias else None

    def forward(self, x: Tensor, *factor: Tensor) -> Tensor:
        y = x * align(factor[0] if self.weight is None else self.weight, x, self.axis)
        return y if self.bias is None else y + align(self.bias, x, self.axis)


class Bias(nn.Module):
    def __init__(self, shape: tuple[int, ...], axis: int = 1, learned: bool = True) -> None:
        super().__init__()
        self.axis = axis
        self.bias = nn.Parameter(torch.zeros(shape)) if learned else None

    def forward(self, x: Tensor, *term: Tensor) -> Tensor:
        return x + align(term[0] if self.bias is None else self.bias, x, self.axis)


class Axpy(nn.Module):
    def forward(self, a: Tensor, x: Tensor, y: Tensor) -> Tensor:
        return a.reshape(*x.shape[:2], 1, 1) * x + y


class Reduction(nn.Module):
    def __init__(self, operation: str, axis: int, coefficient: float) -> None:
        super().__init__()
        self.operation, self.axis, self.coefficient = operation, axis, coefficient

    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(self.axis)
        terms = rows.abs() if self.operation == "ASUM" else rows * rows if self.operation == "SUMSQ" else rows
        return (terms.mean(-1) if self.operation == "MEAN" else terms.sum(-1)) * self.coefficient


class ArgMax(nn.Module):
    def __init__(self, top_k: int, values: bool, axis: int | None) -> None:
        super().__init__()
        self.top_k, self.values, self.axis = top_k, values, axis

    def forward(self, x: Tensor) -> Tensor:
        rows, axis = (x.reshape(x.shape[0], 1, -1), 2) if self.axis is None else (x, self.axis)
        # Among equal values Caffe lists the highest index first.
        ranked = rows.flip(axis).sort(dim=axis, descending=True, stable=True)
        values, from_end = (part.narrow(axis, 0, self.top_k) for part in ranked)
        indices = (rows.shape[axis] - 1 - from_end).to(x.dtype)
        if self.axis is not None:
            return values if self.values else indices
        top = torch.cat([indices, values], 1) if self.values else indices
        return top.reshape(*top.shape, *[1] * (x.ndim - 3))


class Parameter(nn.Module):
    def __init__(self, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(shape))

    def forward(self) -> Tensor:
        return self.weight.clone()


@register_layer("Eltwise", bottoms=(2, MANY))
def eltwise(layer: Layer) -> Translation:
    param = layer.proto.eltwise_param
    operation = enum_name(param, "operation")
    layer.require(len(set(layer.shapes)) == 1, f"the bottoms differ in shape: {list(layer.shapes)}")
    layer.require(len(param.coeff) in (0, len(layer.shapes)), "needs one coeff for each bottom")
    layer.require(operation != "PROD" or not param.coeff, "PROD takes no coeff")
    coefficients = {"coefficients": tuple(param.coeff)} if param.coeff and operation == "SUM" else {}
    return regular(partial(Eltwise, operation, **coefficients), [layer.shape], needs_float32=False)


def _operand(layer: Layer, param: Message) -> tuple[Shape, int]:
    """The shape of a Scale's or Bias's operand, and the axis at which it starts."""
    if len(layer.shapes) == 2:
        shape = layer.shapes[1]
        axis = layer.axis(param.axis) if shape else 0
        layer.require(layer.shape[axis : axis + len(shape)] == shape, f"{shape} does not match {layer.shape} at {axis}")
        return shape, axis
    axis = layer.axis(param.axis) if param.num_axes else 0
    layer.require(-1 <= param.num_axes <= len(layer.shape) - axis, f"num_axes does not suit the bottom {layer.shape}")
    return layer.shape[axis : None if param.num_axes == -1 else axis + param.num_axes], axis


@register_layer("Scale", bottoms=(1, 2))
def scale(layer: Layer) -> Translation:
    param = layer.proto.scale_param
    shape, axis = _operand(layer, param)
    learned = len(layer.shapes) == 1
    fillers = [filler_or(param, "filler", 1), param.bias_filler] if learned else [param.bias_filler]
    build = partial(Scale, shape, axis=axis, bias=param.bias_term, learned=learned)
    return regular(
        build, [layer.shape], fillers, any_image_size=axis + len(shape) <= 2 or not (learned or param.bias_term)
    )


@register_layer("Bias", bottoms=(1, 2))
def bias(layer: Layer) -> Translation:
    param = layer.proto.bias_param
    shape, axis = _operand(layer, param)
    learned = len(layer.shapes) == 1
    build = partial(Bias, shape, axis=axis, learned=learned)
    return regular(build, [layer.shape], [param.filler], any_image_size=axis + len(shape) <= 2 or not learned)


@register_layer("Axpy", bottoms=3, note="From SENet: a * x + y.")
def axpy(layer: Layer) -> Translation:
    a, x, y = layer.shapes[0], layer.image_shape(1), layer.shapes[2]
    layer.require(x == y and a in (x[:2], (*x[:2], 1, 1)), f"the bottoms do not fit a * x + y: {list(layer.shapes)}")
    return regular(partial(Axpy), [x])


@register_layer("Reduction")
def reduction(layer: Layer) -> Translation:
    param = layer.proto.reduction_param
    axis = layer.axis(param.axis)
    return regular(partial(Reduction, enum_name(param, "operation"), axis, param.coeff), [layer.shape[:axis]])


@register_layer("ArgMax")
def argmax(layer: Layer) -> Translation:
    param = layer.proto.argmax_param
    axis = layer.axis(param.axis) if param.HasField("axis") else None
    if axis is None:
        choices = math.prod(layer.shape[1:])
        shape = (layer.shape[0], 1 + param.out_max_val, param.top_k, *[1] * (len(layer.shape) - 3))
    else:
        choices, shape = layer.shape[axis], (*layer.shape[:axis], param.top_k, *layer.shape[axis + 1 :])
    layer.require(0 < param.top_k <= choices, f"top_k must be between 1 and {choices}")
    return regular(partial(ArgMax, param.top_k, values=param.out_max_val, axis=axis), [shape], discrete=True)


@register_layer("Parameter", bottoms=0)
def parameter(layer: Layer) -> Translation:
    shape = tuple(layer.proto.parameter_param.shape.dim)
    return regular(partial(Parameter, shape), [shape])
