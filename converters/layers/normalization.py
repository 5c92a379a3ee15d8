"""Layers that rescale values by their statistics."""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from converters.formats.schema import enum_name, optional
from converters.layers.affine_batch_norm import nvidia_batch_norm
from converters.layers.fillers import filler_or
from converters.layers.registry import Layer, Translation, register_layer, regular


class BatchNorm(nn.Module):
    """Caffe's BatchNorm: no affine part, and statistics kept as running sums with their total weight."""

    mean_sum: Tensor
    variance_sum: Tensor
    count: Tensor

    def __init__(
        self, channels: int, eps: float = 1e-5, fraction: float = 0.999, use_global_stats: bool | None = None
    ) -> None:
        super().__init__()
        self.eps, self.fraction, self.use_global_stats = eps, fraction, use_global_stats
        self.register_buffer("mean_sum", torch.zeros(channels))
        self.register_buffer("variance_sum", torch.zeros(channels))
        self.register_buffer("count", torch.zeros(1))

    @property
    def uses_stored_statistics(self) -> bool:
        return not self.training if self.use_global_stats is None else self.use_global_stats

    def statistics(self) -> tuple[Tensor, Tensor]:
        factor = torch.where(self.count == 0, 0, 1 / self.count)
        return self.mean_sum * factor, self.variance_sum * factor

    def forward(self, x: Tensor, weight: Tensor | None = None, bias: Tensor | None = None) -> Tensor:
        """`weight` and `bias` let a following Scale layer run in the same pass."""
        if x.ndim == 1:
            return self.forward(x[:, None], weight, bias)[:, 0]
        if self.uses_stored_statistics:
            return nn.functional.batch_norm(x, *self.statistics(), weight, bias, eps=self.eps)
        # With momentum 1, these two receive the batch's mean and unbiased variance.
        mean, variance = torch.zeros_like(self.mean_sum), torch.zeros_like(self.variance_sum)
        single = x.numel() == x.shape[1]  # torch refuses a single value in each channel, so it is given twice
        y = nn.functional.batch_norm(
            torch.cat([x, x]) if single else x, mean, variance, weight, bias, True, 1, self.eps
        )
        self.mean_sum.mul_(self.fraction).add_(mean)
        self.variance_sum.mul_(self.fraction).add_(variance)
        self.count.mul_(self.fraction).add_(1)
        return y[:1] if single else y


class NormalizeGradient(torch.autograd.Function):
    """Normalize with Caffe's gradient, which is the true derivative only while all channels have the same scale."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, scale: Tensor, axes: tuple[int, ...], eps: float) -> Tensor:
        inverse_norm = torch.rsqrt((x * x).sum(axes, keepdim=True) + eps)
        unit = x * inverse_norm
        ctx.save_for_backward(unit, inverse_norm, scale)
        ctx.axes = axes
        return unit * scale

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None, None]:
        unit, inverse_norm, scale = ctx.saved_tensors
        product = gradients[0] * unit
        projected = torch.addcmul(gradients[0], unit, product.sum(ctx.axes, keepdim=True), value=-1)
        return projected.mul_(inverse_norm).mul_(scale), product.sum_to_size(scale.shape), None, None


class Normalize(nn.Module):
    """L2 normalisation over the channels, or the whole image, times a learned scale."""

    def __init__(self, scale_shape: tuple[int, ...], across_spatial: bool, eps: float) -> None:
        super().__init__()
        self.across_spatial, self.eps = across_spatial, eps
        self.weight = nn.Parameter(torch.ones(scale_shape))

    def forward(self, x: Tensor) -> Tensor:
        axes = tuple(range(1, x.ndim)) if self.across_spatial else (1,)
        return NormalizeGradient.apply(x, self.weight.reshape(-1, *[1] * (x.ndim - 2)).to(x.dtype), axes, self.eps)


class LRN(nn.Module):
    def __init__(self, size: int, alpha: float, beta: float, k: float, across_channels: bool) -> None:
        super().__init__()
        self.size, self.alpha, self.beta, self.k, self.across_channels = size, alpha, beta, k, across_channels

    def forward(self, x: Tensor) -> Tensor:
        half = self.size // 2
        if self.across_channels:
            squares = nn.functional.pad(x * x, (0, 0, 0, 0, half, half))
            mean = sum(squares[:, i : i + x.shape[1]] for i in range(self.size)) / self.size
        else:
            mean = nn.functional.avg_pool2d(nn.functional.pad(x * x, [half] * 4), self.size, stride=1)
        return x * (self.k + self.alpha * mean) ** -self.beta


class MVN(nn.Module):
    def __init__(self, across_channels: bool, normalize_variance: bool, eps: float) -> None:
        super().__init__()
        self.across_channels, self.normalize_variance, self.eps = across_channels, normalize_variance, eps

    def forward(self, x: Tensor) -> Tensor:
        rows = x.reshape(*x.shape[: 1 if self.across_channels else 2], -1)
        centred = rows - rows.mean(-1, keepdim=True)
        if self.normalize_variance:
            # Caffe's gradient is that of a division by sqrt(variance), evaluated with std + eps in its place.
            variance = (centred * centred).mean(-1, keepdim=True)
            divisor = variance.detach().sqrt() + self.eps
            centred = centred / (divisor + (variance - variance.detach()) / (2 * divisor))
        return centred.reshape(x.shape)


@register_layer("BatchNorm", note="With NVCaffe's `scale_bias`.")
def batch_norm(layer: Layer) -> Translation:
    param = layer.proto.batch_norm_param
    if param.scale_bias or param.HasField("scale_filler") or param.HasField("bias_filler"):
        return nvidia_batch_norm(layer)
    channels = layer.shape[1] if len(layer.shape) > 1 else 1
    fraction, stored = param.moving_average_fraction, optional(param, "use_global_stats")
    build = partial(BatchNorm, channels, eps=param.eps, fraction=fraction, use_global_stats=stored)
    return regular(build, layer.shapes)


@register_layer("Normalize", note="With Caffe's gradient, which is not the derivative.")
def normalize(layer: Layer) -> Translation:
    param = layer.proto.norm_param
    channels = layer.shape[layer.axis(1)]
    build = partial(Normalize, () if param.channel_shared else (channels,), param.across_spatial, eps=param.eps)
    return regular(build, layer.shapes, [filler_or(param, "scale_filler", 1)], needs_float32=False)


@register_layer("LRN")
def lrn(layer: Layer) -> Translation:
    param = layer.proto.lrn_param
    layer.require(param.local_size % 2 and param.local_size < 4096, "local_size must be odd and below 4096")
    across = enum_name(param, "norm_region") == "ACROSS_CHANNELS"
    layer.require_room([n + param.local_size * ((i == 0) == across) for i, n in enumerate(layer.image_shape()[1:])])
    build = partial(LRN, param.local_size, param.alpha, param.beta, k=param.k if across else 1, across_channels=across)
    return regular(build, [layer.image_shape()])


@register_layer("MVN")
def mvn(layer: Layer) -> Translation:
    param = layer.proto.mvn_param
    layer.axis(0 if param.across_channels else 1)
    return regular(partial(MVN, param.across_channels, param.normalize_variance, param.eps), layer.shapes)
