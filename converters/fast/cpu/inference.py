"""Inference steps that run on the native kernels."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from converters.fast.cpu import first_layer
from converters.fast.cpu.convolution import convolve
from converters.fast.cpu.geometry import Geometry, geometry_of, inference_scheme, square_pooling
from converters.fast.cpu.normalize import normalize
from converters.fast.cpu.packing import Filters, pack
from converters.fast.cpu.pooling import max_pool
from converters.fast.cpu.schemes import Scheme
from converters.fast.passes.fusion import Convolution
from converters.fast.passes.plan import Plan
from converters.layers.normalization import Normalize


class PackedConvolution:
    """Its filters are packed for a scheme when an input size first calls for that scheme."""

    def __init__(self, fused: Convolution, geometry: Geometry) -> None:
        self.fused, self.geometry = fused, geometry
        self.weight, self.bias = fused.weights()
        self.channels = fused.members[0].in_channels, sum(fused.widths)
        self.pools = fused.pool and geometry.can_pool
        self.packed: dict[Scheme, Filters] = {}

    def __call__(self, x: Tensor) -> Tensor | tuple[Tensor, ...]:
        fused, geometry = self.fused, self.geometry
        batch, _, height, width = x.shape
        size = geometry.output_size(height, width)
        scheme = inference_scheme(geometry, batch, size, self.channels, self.pools)
        if scheme not in self.packed:
            self.packed[scheme] = pack(self.weight, scheme, outputs_first=not geometry.transposed)
        y, _ = convolve(
            x, self.packed[scheme], self.bias, size, geometry.pad, geometry.dilation, fused.relu, self.pools
        )
        return fused.split(max_pool(y)[0] if fused.pool and not self.pools else y)


class ImageConvolution:
    def __init__(self, fused: Convolution, geometry: Geometry) -> None:
        self.fused, self.geometry = fused, geometry
        weight, bias = fused.weights()
        self.filters, self.bias = first_layer.arrange(weight), weight.new_zeros(len(weight)) if bias is None else bias

    def __call__(self, x: Tensor) -> Tensor | tuple[Tensor, ...]:
        self.geometry.output_size(*x.shape[2:])  # refuses a bottom that is too small
        y = first_layer.convolve(first_layer.padded(x, self.geometry.pad), self.filters, self.bias, self.fused.relu)
        return self.fused.split(max_pool(y)[0] if self.fused.pool else y)


@dataclass(eq=False)
class MaxPooling:
    window: tuple[int, int, int]

    def __call__(self, x: Tensor) -> Tensor:
        return max_pool(x.float(), *self.window)[0]


@dataclass(eq=False)
class ChannelNormalize:
    layer: Normalize

    def __call__(self, x: Tensor) -> Tensor:
        by_pixel = x.ndim == 4 and (not self.layer.across_spatial or x.shape[2:] == (1, 1))
        return normalize(x, self.layer.weight, self.layer.eps) if by_pixel else self.layer(x)


@dataclass(eq=False)
class ShortSoftmax:
    """Over a short last axis. With that axis in front, torch vectorises over the others."""

    def __call__(self, x: Tensor) -> Tensor:
        return x.movedim(-1, 0).contiguous().softmax(0).movedim(0, -1)


@torch.no_grad()
def use_native_kernels(plan: Plan) -> None:
    for step in plan.steps:
        operation = step.operation
        if isinstance(operation, Convolution) and (geometry := geometry_of(operation.members[0])):
            on_image = geometry.suits_first_layer(operation.members[0].in_channels)
            step.operation = (ImageConvolution if on_image else PackedConvolution)(operation, geometry)
        elif window := square_pooling(operation):
            step.operation = MaxPooling(window)
        elif isinstance(operation, Normalize):
            step.operation = ChannelNormalize(operation)
        elif isinstance(operation, nn.Softmax):
            shape = step.node.shapes[0]
            if operation.dim == len(shape) - 1 >= 2 and shape[-1] < 16:
                step.operation = ShortSoftmax()
