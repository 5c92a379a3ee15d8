"""Training steps that run on the native kernels, forward and backward."""

from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from converters.fast.cpu import batch_norm, first_layer, memory, schemes
from converters.fast.cpu.convolution import convolve
from converters.fast.cpu.geometry import Geometry, geometry_of, square_pooling, training_scheme
from converters.fast.cpu.matching import match_boxes
from converters.fast.cpu.packing import pack
from converters.fast.cpu.pooling import max_pool, route_gradient
from converters.fast.cpu.weight_gradient import weight_gradient
from converters.fast.passes.fusion import Convolution, ScaledNorm, is_halving_pool
from converters.fast.passes.plan import Plan
from converters.layers.multibox_loss import MultiBoxLoss

_filters = memory.Reused()  # each pass packs its filters anew, so all share one buffer


class _Convolve(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, relu: bool, pool: bool
    ) -> Tensor:
        x = memory.channels_last(x)
        size = geometry.output_size(*x.shape[2:])
        scheme = training_scheme(geometry, x.shape[0], size)
        filters = pack(weight, scheme, outputs_first=not geometry.transposed, allocate=_filters)
        y, choices = convolve(x, filters, bias, size, geometry.pad, geometry.dilation, relu, pool, record=pool)
        ctx.save_for_backward(x, weight, y if relu else None, choices if pool else None)
        ctx.geometry, ctx.scheme, ctx.size = geometry, scheme, size
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, rectified, choices = ctx.saved_tensors
        taps, stride, pad, dilation, transposed = ctx.geometry
        needs_x, needs_weight, needs_bias = ctx.needs_input_grad[:3]
        of_x = of_weight = of_bias = None
        if rectified is not None or choices is not None or needs_bias:
            gradient, of_bias = route_gradient(gradient, ctx.size, rectified, choices)
        gradient = memory.channels_last(gradient)
        # Backwards, a deconvolution is a strided convolution, and a convolution one with its filters turned round.
        scheme = schemes.direct(taps, stride) if transposed else ctx.scheme
        if needs_weight:
            bottom, top = (gradient, x) if transposed else (x, gradient)
            of_weight = weight_gradient(bottom, top, scheme, pad, dilation)
        if needs_x:
            filters = pack(weight, scheme, outputs_first=transposed, flip=not transposed, allocate=_filters)
            margin = 0 if transposed else dilation * (taps - 1) - pad
            of_x, _ = convolve(gradient, filters, None, x.shape[2:], margin, dilation)
        return of_x, of_weight, of_bias if needs_bias else None, None, None, None


class _ConvolveImage(torch.autograd.Function):
    """For a bottom that needs no gradient."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None, geometry: Geometry, relu: bool) -> Tensor:
        ctx.size = geometry.output_size(*x.shape[2:])
        x = first_layer.padded(x, geometry.pad)
        y = first_layer.convolve(
            x, first_layer.arrange(weight), x.new_zeros(len(weight)) if bias is None else bias, relu
        )
        ctx.save_for_backward(x, y if relu else None)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, rectified = ctx.saved_tensors
        needs_bias, of_bias = ctx.needs_input_grad[2], None
        if rectified is not None or needs_bias:
            gradient, of_bias = route_gradient(gradient, ctx.size, rectified, None)
        return None, first_layer.weight_gradient(x, gradient), of_bias if needs_bias else None, None, None


class _Normalize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, fused: ScaledNorm, owns_bottom: bool) -> Tensor:
        ctx.owns_bottom = owns_bottom
        x, norm = memory.channels_last(x), fused.norm
        ctx.passes = batch_norm.passes(x.shape, norm.eps, norm.fraction, fused.relu, fused.pool)
        y, ctx.table = ctx.passes.forward(x, weight, bias, **norm._buffers)
        ctx.save_for_backward(x)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x,) = ctx.saved_tensors
        if ctx.owns_bottom:
            torch.autograd.graph.increment_version(x)  # so that a second backward pass fails loudly
        return *ctx.passes.backward(x.detach(), ctx.table, gradient, ctx.owns_bottom), None, None


class _Pool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        y, ctx.choices = max_pool(x, record=ctx.needs_input_grad[0])
        ctx.size = x.shape[2:]
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return route_gradient(gradient, ctx.size, None, ctx.choices)[0]


@dataclass(eq=False)
class NativeConvolution:
    fused: Convolution
    geometry: Geometry

    def __call__(self, x: Tensor) -> Tensor | tuple[Tensor, ...]:
        fused, geometry, pools = self.fused, self.geometry, False
        if geometry.suits_first_layer(x.shape[1]) and not x.requires_grad:
            y = _ConvolveImage.apply(x, *fused.weights(), geometry, fused.relu)
        else:
            pools = fused.pool and geometry.can_pool
            y = _Convolve.apply(x, *fused.weights(), geometry, fused.relu, pools)
        return fused.split(_Pool.apply(y) if fused.pool and not pools else y)


@dataclass(eq=False)
class NativeNorm:
    fused: ScaledNorm
    owns_bottom: bool  # nothing else reads it, forward or backward

    def __call__(self, x: Tensor) -> Tensor:
        weight, bias = self.fused.scale.weight, self.fused.scale.bias
        if weight is None or bias is None or self.fused.norm.uses_stored_statistics:
            return self.fused(x)
        if x.ndim != 4 or x.shape[1] != weight.shape[0] or not x.numel():
            return self.fused(x)
        return _Normalize.apply(x, weight, bias, self.fused, self.owns_bottom)


@dataclass(eq=False)
class NativePooling:
    module: nn.Module
    window: tuple[int, int, int]

    def __call__(self, x: Tensor) -> Tensor:
        if not x.requires_grad:
            return max_pool(x, *self.window)[0]
        return _Pool.apply(x) if is_halving_pool(self.module) else self.module(x)


class NativeMultiBoxLoss(MultiBoxLoss):
    def match(self, boxes: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
        return match_boxes(boxes, anchors, self.overlap_threshold)


def use_native_kernels(plan: Plan) -> None:
    fed_by_convolution = set()
    for step in plan.steps:
        operation = step.operation
        if isinstance(operation, Convolution):
            if not operation.relu:
                fed_by_convolution.add(plan.sole_reader(step))
            geometry = geometry_of(operation.members[0])
            if geometry and (geometry.stride == 1 or geometry.transposed):
                step.operation = NativeConvolution(operation, geometry)
        elif isinstance(operation, ScaledNorm):
            step.operation = NativeNorm(operation, step in fed_by_convolution)
        elif type(operation) is MultiBoxLoss and not operation.ignore_cross_boundary:
            step.operation = NativeMultiBoxLoss(**asdict(operation))
        elif isinstance(operation, nn.MaxPool2d) and (window := square_pooling(operation)):
            step.operation = NativePooling(operation, window)
