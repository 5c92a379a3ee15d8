"""Lowering BatchNorm with its Scale, L2 normalisation and LRN."""

from collections.abc import Sequence

from torch import Tensor

from converters.fast.cpu.builder import Builder, require
from converters.fast.cpu.kernels import batch_norm, normalize
from converters.fast.cpu.kernels.epilogue import Epilogue
from converters.fast.cpu.lowering.arithmetic import affine
from converters.fast.cpu.lowering.pooling import halve
from converters.fast.cpu.lowering.registry import lowers
from converters.fast.cpu.memory import Image
from converters.fast.passes.fusion import ScaledNorm
from converters.layers import normalization


@lowers(ScaledNorm, suits=lambda fused: fused.norm.uses_stored_statistics or fused.scale.bias is not None, heavy=True)
def _scaled_norm(builder: Builder, fused: ScaledNorm, x: Image) -> Image:
    norm, scale = fused.norm, fused.scale
    if norm.uses_stored_statistics:
        y = affine(builder, fused, x, Epilogue(floor=0) if fused.relu else Epilogue())
        return halve(builder, y) if fused.pool else y

    def tensors() -> Sequence[Tensor | None]:
        return (
            ()
            if norm.uses_stored_statistics
            else (scale.weight, scale.bias, norm.mean_sum, norm.variance_sum, norm.count)
        )

    require(builder.training and x.channels == len(norm.mean_sum))
    blobs = batch_norm.Blobs(*builder.blobs(tensors))
    passes = batch_norm.BatchNormPasses(builder, x, blobs, norm.eps, norm.fraction, fused.relu, fused.pool)

    def gradients(dy: Image) -> Sequence[Image]:
        results = passes.backward(dy)
        builder.pixel_sums[results[0]] = builder.filled(0, (1, x.channels, 1, 1))  # the mean cancels any bias before it
        return results

    builder.derive_many([passes.y], [x, blobs.weight, blobs.bias], gradients)  # type: ignore[list-item]
    return passes.y


@lowers(normalization.Normalize, backward=lambda layer: layer.weight.ndim or not layer.weight.requires_grad)
def _normalize(builder: Builder, layer: normalization.Normalize, x: Image) -> Image:
    require(not layer.across_spatial or x.size == (1, 1))
    (blob,) = builder.blobs(lambda: [layer.weight])
    if blob.channels < x.channels:
        builder.forward_only(blob)
    scale = builder.vector(blob, x.channels)
    y = normalize.normalize(builder, x, scale, layer.eps)
    builder.derive_many([y], [x, blob], lambda dy: normalize.normalize_gradient(builder, x, dy, scale, layer.eps))
    return y


@lowers(
    normalization.LRN,
    suits=lambda layer: layer.across_channels and layer.beta == 0.75 and layer.size < 32,
    backward=False,
    heavy=True,
)
def _local_response(builder: Builder, layer: normalization.LRN, x: Image) -> Image:
    return normalize.local_response(builder, x, layer.size, layer.alpha, layer.k)
