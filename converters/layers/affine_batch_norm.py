"""The batch normalisations of other forks, which hold their own scale and bias."""

from collections.abc import Sequence
from functools import partial

import torch
from torch import Tensor, nn

from converters.formats.blobs import Blob
from converters.formats.schema import enum_name, pb
from converters.layers.arithmetic import Scale
from converters.layers.fillers import filler_or
from converters.layers.registry import Layer, Translation, register_layer, regular


class PspBatchNorm(nn.Module):
    """PSPNet's BN. Its four blobs are (1, C, 1, 1): slope, bias, mean and variance."""

    mean: Tensor
    variance: Tensor

    def __init__(self, channels: int, eps: float, momentum: float, frozen: bool) -> None:
        super().__init__()
        self.eps, self.momentum, self.frozen = eps, momentum, frozen
        self.weight = nn.Parameter(torch.ones(1, channels, 1, 1))
        self.bias = nn.Parameter(torch.zeros(1, channels, 1, 1))
        self.register_buffer("mean", torch.zeros(1, channels, 1, 1))
        self.register_buffer("variance", torch.ones(1, channels, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = (self.weight.detach(), self.bias.detach()) if self.frozen else (self.weight, self.bias)
        mean, variance = self.mean, self.variance
        if self.training and not self.frozen:
            variance, mean = torch.var_mean(x, (0, 2, 3), correction=0, keepdim=True)
            self.mean.lerp_(mean.detach(), 1 - self.momentum)
            self.variance.lerp_(variance.detach(), 1 - self.momentum)
        return (x - mean) * (weight * torch.rsqrt(variance + self.eps)) + bias


class SegNetBatchNorm(nn.Module):
    """SegNet's BN stores no statistics. It uses the batch's if `normalizes`, and otherwise only scales and shifts.

    Further tops give the batch's mean and variance.
    """

    def __init__(self, channels: int, normalizes: bool, tops: int = 1) -> None:
        super().__init__()
        self.normalizes, self.tops = normalizes, tops
        self.weight = nn.Parameter(torch.ones(1, channels, 1, 1))
        self.bias = nn.Parameter(torch.zeros(1, channels, 1, 1))

    def forward(self, x: Tensor) -> Tensor | tuple[Tensor, ...]:
        if not self.normalizes:
            return x * self.weight + self.bias
        mean = x.mean((0, 2, 3), keepdim=True)
        variance = (x - mean).square().mean((0, 2, 3), keepdim=True)
        y = (x - mean) * (self.weight * torch.rsqrt(variance + 1e-9)) + self.bias
        return y if self.tops == 1 else (y, mean.detach(), variance.detach())[: self.tops]


class NvidiaBatchNorm(nn.Module):
    """NVCaffe's BatchNorm with scale_bias. Its blobs are mean, variance, an unused number, scale and bias."""

    mean: Tensor
    variance: Tensor

    def __init__(self, channels: int, eps: float, fraction: float) -> None:
        super().__init__()
        self.eps, self.fraction, self.updates = eps, fraction, 0
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("variance", torch.zeros(channels))
        self.register_buffer("unused", torch.ones(1))
        self.affine = Scale((channels,), bias=True)  # a submodule, so that its blobs come after the buffers

    def forward(self, x: Tensor) -> Tensor:
        weight, bias = self.affine.weight, self.affine.bias
        if not self.training:
            return nn.functional.batch_norm(x, self.mean, self.variance, weight, bias, eps=self.eps)
        variance, mean = torch.var_mean(x.detach(), (0, *range(2, x.ndim)), correction=0)
        # The first two batches replace the statistics, and eps is stored with the variance.
        share, self.updates = 1 - self.fraction if self.updates > 1 else 1, self.updates + 1
        self.mean.lerp_(mean, share)
        self.variance.lerp_(variance + self.eps, share)
        return nn.functional.batch_norm(x, None, None, weight, bias, training=True, eps=self.eps)


def _from_digits(stored: Sequence[Blob | None]) -> Sequence[Blob | None]:
    """DIGITS and early NVCaffe stored scale and bias first, and gave the blobs four axes."""
    blobs = [Blob(blob.values.reshape(-1)) for blob in stored if blob is not None]
    if len(blobs) != 5:
        return stored
    return blobs[2:] + blobs[:2] if blobs[4].values.size < blobs[2].values.size else blobs


def nvidia_batch_norm(layer: Layer) -> Translation:
    param, channels = layer.proto.batch_norm_param, layer.shape[layer.axis(1)]
    build = partial(NvidiaBatchNorm, channels, eps=max(param.eps, 1e-5), fraction=param.moving_average_fraction)
    statistics = [pb.FillerParameter(value=value) for value in (0, 0, 1)]
    fillers = [*statistics, filler_or(param, "scale_filler", 1), param.bias_filler]
    return regular(build, layer.shapes, fillers, adapt_blobs=_from_digits)


@register_layer(
    "BN", tops=(1, 3), note="SegNet's and ENet's if it has `bn_mode`, `scale_filler` or `shift_filler`; else PSPNet's."
)
def bn(layer: Layer) -> Translation:
    param, channels, tops = layer.proto.bn_param, layer.image_shape()[1], len(layer.proto.top)
    if any(map(param.HasField, ("bn_mode", "scale_filler", "shift_filler"))):
        normalizes = enum_name(param, "bn_mode") == "LEARN"
        shapes = [layer.shape, *[(1, channels, 1, 1)] * (tops - 1) * normalizes]
        build = partial(SegNetBatchNorm, channels, normalizes=normalizes, tops=tops)
        return regular(build, shapes, [param.scale_filler, param.shift_filler])
    return regular(
        partial(PspBatchNorm, channels, eps=param.eps, momentum=param.momentum, frozen=param.frozen),
        layer.shapes,
        [param.slope_filler, param.bias_filler, pb.FillerParameter(), pb.FillerParameter(value=float(param.frozen))],
    )
