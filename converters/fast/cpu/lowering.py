"""Lowering: for each kind of step, the function that adds its kernels to a schedule, and their derivatives."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, product
from typing import Any, NamedTuple, TypeVar

from torch import Tensor, nn

from converters.fast.cpu import convolution, machine, memory
from converters.fast.cpu.builder import Builder, require
from converters.fast.cpu.convolution import derive_epilogue
from converters.fast.cpu.kernels import batch_norm, channelwise, copies, elementwise, normalize
from converters.fast.cpu.kernels.direct import Window
from converters.fast.cpu.kernels.elementwise import apply, sum_pixels
from converters.fast.cpu.kernels.epilogue import Epilogue
from converters.fast.cpu.memory import Axes, Image
from converters.fast.passes.folding import affine_terms
from converters.fast.passes.fusion import Convolution, Rectified, ScaledNorm, is_halving_pool
from converters.fast.passes.heads import Heads
from converters.layers import activation, arithmetic, linear, normalization, pooling, shape
from converters.layers.affine_batch_norm import NvidiaBatchNorm, PspBatchNorm, SegNetBatchNorm

F = TypeVar("F", bound=Callable[..., Any])
ACTIVATIONS = (nn.ReLU, nn.ReLU6, nn.Hardtanh, nn.LeakyReLU, nn.PReLU, activation.SharedPReLU)


class Lowering(NamedTuple):
    lower: Callable[..., Image | Sequence[Image]]  # takes the builder, the step's operation and its bottoms
    suits: Callable[[Any, bool], object]  # takes the operation, and whether it needs a backward pass
    heavy: bool  # it gains enough to be worth copying its bottoms in and its tops out


LOWERINGS: dict[type, Lowering] = {}


def _lowers(
    *kinds: type, suits: Callable[[Any, bool], object] = lambda *_: True, heavy: bool = False
) -> Callable[[F], F]:
    def register(lower: F) -> F:
        LOWERINGS.update(dict.fromkeys(kinds, Lowering(lower, suits, heavy)))
        return lower

    return register


def _forward_only(operation: object, backward: bool) -> bool:
    return not backward


@dataclass(eq=False)
class Fused:
    """An operation with what its kernel's epilogue takes over: the sum with a second bottom, and an activation."""

    operation: Any
    activation: nn.Module | None = None
    sparse: bool = False  # the gradient of its top is nearly all zeros


def _epilogue(builder: Builder, module: nn.Module | None, channels: int) -> Epilogue:
    """Describe an activation."""
    if isinstance(module, nn.Hardtanh):  # ReLU6 is one
        return Epilogue(floor=module.min_val, ceiling=module.max_val)
    if isinstance(module, nn.LeakyReLU):
        return Epilogue(slope=builder.filled(module.negative_slope, (1, channels, 1, 1)))
    if isinstance(module, nn.PReLU | activation.SharedPReLU):
        (slope,) = builder.blobs(lambda: [module.weight], "slope")
        builder.forward_only(slope)
        return Epilogue(slope=builder.vector(slope, channels))
    return Epilogue() if module is None else Epilogue(floor=0)


@_lowers(Fused)
def _fused(builder: Builder, fused: Fused, x: Image, *others: Image) -> Image | Sequence[Image]:
    operation = fused.operation
    if isinstance(operation, Convolution):
        epilogue = _epilogue(builder, fused.activation, sum(operation.widths))
        return _convolution(
            builder, operation, x, epilogue._replace(residual=others[0] if others else None), fused.sparse
        )
    if isinstance(operation, linear.InnerProduct):
        outputs = operation.weight.shape[int(operation.transpose)]
        return _inner_product(builder, operation, x, _epilogue(builder, fused.activation, outputs))
    return _affine(builder, operation, x, epilogue=_epilogue(builder, fused.activation, x.channels))


_NO_EPILOGUE = Epilogue()


@_lowers(Convolution, suits=convolution.suits, heavy=True)
def _convolution(
    builder: Builder, fused: Convolution, x: Image, epilogue: Epilogue = _NO_EPILOGUE, sparse: bool = False
) -> list[Image]:
    y, pooled = convolution.convolution(
        builder, fused, x, epilogue._replace(floor=0) if fused.relu else epilogue, sparse
    )
    return _split(builder, _halve(builder, y) if fused.pool and not pooled else y, fused.widths)


@_lowers(linear.InnerProduct, suits=lambda layer, backward: layer.axis == 1 and not backward, heavy=True)
def _inner_product(builder: Builder, layer: linear.InnerProduct, x: Image, epilogue: Epilogue = _NO_EPILOGUE) -> Image:
    return convolution.inner_product(builder, layer, x, epilogue)


@_lowers(*ACTIVATIONS, suits=lambda module, backward: type(module) is nn.ReLU or not backward)
def _activation(builder: Builder, module: nn.Module, x: Image) -> Image:
    epilogue = _epilogue(builder, module, x.channels)
    y = apply(builder, elementwise.identity, x, activation=epilogue)
    derive_epilogue(builder, y, x, epilogue)
    return y


@_lowers(nn.Sigmoid)
def _sigmoid(builder: Builder, module: nn.Sigmoid, x: Image) -> Image:
    y = apply(builder, elementwise.sigmoid, x)
    builder.derive(y, x, lambda dy: apply(builder, elementwise.sigmoid_gradient, dy, y))
    return y


@_lowers(activation.Exp)
def _exp(builder: Builder, layer: activation.Exp, x: Image) -> Image:
    scale = builder.filled(layer.scale, x.shape)
    y = apply(builder, elementwise.exponential, x, scale, builder.filled(layer.shift, x.shape))
    builder.derive(y, x, lambda dy: apply(builder, elementwise.exponential_gradient, dy, y, scale))
    return y


@_lowers(activation.Power, suits=lambda layer, backward: layer.power == 1)
def _linear_power(builder: Builder, layer: activation.Power, x: Image) -> Image:
    return _multiply_add(builder, x, builder.filled(layer.scale, x.shape), builder.filled(layer.shift, x.shape))


def _multiply_add(
    builder: Builder,
    x: Image,
    factor: Image,
    term: Image | None,
    epilogue: Epilogue = _NO_EPILOGUE,
    blobs: Sequence[Image | None] = (),
) -> Image:
    """Return x * factor + term. Those two may lack the pixels' axes; their gradients go to their `blobs`, if given."""
    formula, operands = (elementwise.multiply_add, [factor, term]) if term else (elementwise.multiply, [factor])
    y = apply(builder, formula, x, *operands, activation=epilogue)
    sums, (factor_source, term_source) = y[:], blobs or (factor, term)
    reduce = apply if factor.shape == x.shape and not blobs else sum_pixels
    builder.derive(sums, x, lambda dy: apply(builder, elementwise.multiply, dy, factor))
    builder.derive(sums, factor_source, lambda dy: reduce(builder, elementwise.multiply, dy, x))
    builder.derive(sums, term_source, lambda dy: sum_pixels(builder, elementwise.identity, dy) if blobs else dy)
    derive_epilogue(builder, y, sums, epilogue)
    return y


def _terms(operation: Any) -> Sequence[Tensor]:
    """Return the factor and term of each channel, or nothing if the step has changed to the batch's statistics."""
    if not isinstance(operation, ScaledNorm):
        return affine_terms(operation) or ()
    norm, scale = affine_terms(operation.norm), affine_terms(operation.scale)
    return (norm[0] * scale[0], norm[1] * scale[0] + scale[1]) if norm and scale else ()


@_lowers(normalization.BatchNorm, suits=lambda layer, _: affine_terms(layer))
@_lowers(
    PspBatchNorm, SegNetBatchNorm, NvidiaBatchNorm, suits=lambda layer, backward: not backward and affine_terms(layer)
)
def _affine(builder: Builder, operation: Any, x: Image, epilogue: Epilogue = _NO_EPILOGUE) -> Image:
    """Lower a step that is one factor and one term for each channel."""
    blobs = builder.blobs(lambda: _terms(operation))
    require(blobs and blobs[0].channels == x.channels)
    factor, term = (builder.vector(blob, x.channels) for blob in blobs)
    return _multiply_add(builder, x, factor, term, epilogue, blobs)


@_lowers(
    arithmetic.Scale,
    suits=lambda layer, _: affine_terms(layer) or (layer.weight is layer.bias is None and layer.axis == 0),
)
def _scale(builder: Builder, layer: arithmetic.Scale, x: Image, *factor: Image) -> Image:
    if not factor:
        return _affine(builder, layer, x)
    require(factor[0].shape in (x.shape, (*x.shape[:2], 1, 1)))
    return _multiply_add(builder, x, factor[0], None)


@_lowers(arithmetic.Axpy)
def _axpy(builder: Builder, layer: arithmetic.Axpy, factor: Image, x: Image, term: Image) -> Image:
    require(factor.shape == (*x.shape[:2], 1, 1) and term.shape == x.shape)
    return _multiply_add(builder, x, factor, term)


@_lowers(
    ScaledNorm, suits=lambda fused, _: fused.norm.uses_stored_statistics or fused.scale.bias is not None, heavy=True
)
def _scaled_norm(builder: Builder, fused: ScaledNorm, x: Image) -> Image:
    norm, scale = fused.norm, fused.scale
    if norm.uses_stored_statistics:
        y = _affine(builder, fused, x, Epilogue(floor=0) if fused.relu else Epilogue())
        return _halve(builder, y) if fused.pool else y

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


def _eltwise_suits(layer: arithmetic.Eltwise, backward: bool) -> bool:
    return layer.operation != "MAX" or not backward


@_lowers(arithmetic.Eltwise, suits=_eltwise_suits)
def _eltwise(builder: Builder, layer: arithmetic.Eltwise, *bottoms: Image, last: Epilogue = _NO_EPILOGUE) -> Image:
    require(len({x.shape for x in bottoms}) == 1)
    if layer.coefficients:
        pairs = zip(bottoms, layer.coefficients, strict=True)
        bottoms = tuple(x if c == 1 else _multiply_add(builder, x, builder.filled(c, x.shape), None) for x, c in pairs)
    y = bottoms[0]
    for count, x in enumerate(bottoms[1:], 2):
        earlier, epilogue = y, last if count == len(bottoms) else _NO_EPILOGUE
        if layer.operation == "PROD":
            y = _multiply_add(builder, earlier, x, None, epilogue)
            continue
        y = apply(
            builder,
            elementwise.add if layer.operation == "SUM" else elementwise.maximum,
            earlier,
            x,
            activation=epilogue,
        )
        builder.derive_many([sums := y[:]], [earlier, x], lambda dy: [dy, dy])
        derive_epilogue(builder, y, sums, epilogue)
    if layer.operation == "MAX":
        builder.forward_only(y)
    return y


@_lowers(Rectified, suits=lambda fused, backward: _eltwise_suits(fused.eltwise, backward))
def _rectified(builder: Builder, fused: Rectified, *bottoms: Image) -> Image:
    return _eltwise(builder, fused.eltwise, *bottoms, last=Epilogue(floor=0))


def _pool(builder: Builder, x: Image, method: Any, window: Window, ceil: bool) -> Image:
    size = pooling.pooled_size(x.size, window.kernel, window.stride, window.pad, ceil)
    require(min(size) > 0)
    if method == "AVE" and window.kernel == x.size and window.pad == (0, 0):
        return _mean(builder, None, x)
    return channelwise.slide(builder, method, x, memory.image((*x.shape[:2], *size)), window)


def _halve(builder: Builder, x: Image) -> Image:
    y = _pool(builder, x, "MAX", Window((2, 2), (2, 2)), ceil=True)
    builder.derive(y, x, lambda dy: channelwise.halving_pool_gradient(builder, x, dy))
    return y


def _pair(value: int | Sequence[int]) -> Axes:
    return (value, value) if isinstance(value, int) else tuple(value)


def _max_pool_suits(layer: nn.MaxPool2d, backward: bool) -> bool:
    return is_halving_pool(layer) or (not backward and _pair(layer.kernel_size)[1] <= channelwise.MAX_TAPS)


@_lowers(nn.MaxPool2d, suits=_max_pool_suits, heavy=True)
def _max_pool(builder: Builder, layer: nn.MaxPool2d, x: Image) -> Image:
    if is_halving_pool(layer):
        return _halve(builder, x)
    builder.forward_only(x)
    window = Window(*map(_pair, (layer.kernel_size, layer.stride, layer.padding)))
    return _pool(builder, x, "MAX", window, layer.ceil_mode)


@_lowers(
    pooling.Pooling, suits=lambda layer, backward: layer.kernel[1] <= channelwise.MAX_TAPS and not backward, heavy=True
)
def _pooling(builder: Builder, layer: pooling.Pooling, x: Image) -> Image:
    builder.forward_only(x)
    return _pool(builder, x, layer.method, Window(layer.kernel, layer.stride, layer.pad), layer.ceil)


@_lowers(
    nn.AvgPool2d,
    suits=lambda layer, backward: _pair(layer.kernel_size)[1] <= channelwise.MAX_TAPS and not backward,
    heavy=True,
)
def _average_pool(builder: Builder, layer: nn.AvgPool2d, x: Image) -> Image:
    builder.forward_only(x)
    return _pool(builder, x, "AVE", Window(*map(_pair, (layer.kernel_size, layer.stride, layer.padding))), False)


@_lowers(pooling.GlobalPooling, suits=lambda layer, _: layer.method == "AVE")
def _mean(builder: Builder, layer: object, x: Image) -> Image:
    share = builder.filled(1 / (x.shape[2] * x.shape[3]), (1, x.channels, 1, 1))
    y = apply(builder, elementwise.multiply, sum_pixels(builder, elementwise.identity, x), share)
    builder.derive(y, x, lambda dy: apply(builder, elementwise.multiply, dy, share).expand(x.shape))
    return y


@_lowers(
    normalization.Normalize,
    suits=lambda layer, backward: layer.weight.ndim or not (backward and layer.weight.requires_grad),
)
def _normalize(builder: Builder, layer: normalization.Normalize, x: Image) -> Image:
    require(not layer.across_spatial or x.size == (1, 1))
    (blob,) = builder.blobs(lambda: [layer.weight])
    if blob.channels < x.channels:
        builder.forward_only(blob)
    scale = builder.vector(blob, x.channels)
    y = normalize.normalize(builder, x, scale, layer.eps)
    builder.derive_many([y], [x, blob], lambda dy: normalize.normalize_gradient(builder, x, dy, scale, layer.eps))
    return y


@_lowers(
    normalization.LRN,
    suits=lambda layer, backward: layer.across_channels and layer.beta == 0.75 and layer.size < 32 and not backward,
    heavy=True,
)
def _local_response(builder: Builder, layer: normalization.LRN, x: Image) -> Image:
    builder.forward_only(x)
    return normalize.local_response(builder, x, layer.size, layer.alpha, layer.k)


def _channel_ranges(widths: Sequence[int]) -> list[slice]:
    return [slice(stop - width, stop) for width, stop in zip(widths, accumulate(widths), strict=True)]


def _join(builder: Builder, parts: Sequence[Image]) -> Image:
    """Concatenate channels. A part that fills whole vectors is written straight to its place by its own kernel."""
    require(len({(x.shape[0], x.size) for x in parts}) == 1)
    y, lanes = memory.image((parts[0].shape[0], sum(x.channels for x in parts), *parts[0].size)), machine.lanes()
    for x, channels in zip(parts, _channel_ranges([x.channels for x in parts]), strict=True):
        if channels.start % lanes or channels.stop % lanes or not x.move_into(y[:, channels]):
            copies.copy(builder, x, y[:, channels])
    return y


def _split(builder: Builder, x: Image, widths: Sequence[int]) -> list[Image]:
    if len(widths) == 1:
        return [x]
    tops = [x[:, channels] for channels in _channel_ranges(widths)]
    builder.derive_many(tops, [x], lambda *gradients: [_join(builder, gradients)])
    return tops


@_lowers(shape.Concat, suits=lambda layer, _: layer.axis == 1)
def _concat(builder: Builder, layer: shape.Concat, *bottoms: Image) -> Image:
    y, ranges = _join(builder, bottoms), _channel_ranges([x.channels for x in bottoms])
    builder.derive_many([y], bottoms, lambda dy: [dy[:, channels] for channels in ranges])
    return y


@_lowers(Heads)
def _heads(builder: Builder, heads: Heads, *maps: Image) -> Image:
    require(len({x.shape[0] for x in maps}) == 1)
    rows = 1 if heads.one_row else maps[0].shape[0]
    ranges = _channel_ranges([math.prod(x.shape) // rows for x in maps])

    def parts(flat: Image) -> list[Image]:
        return [flat[:, values].unflatten(x.shape) for x, values in zip(maps, ranges, strict=True)]

    y = memory.image((rows, ranges[-1].stop, 1, 1))
    for x, part in zip(maps, parts(y), strict=True):
        copies.copy(builder, x, part)
    builder.derive_many([y], maps, parts)
    return y


@_lowers(shape.Slice, suits=lambda layer, _: layer.axis == 1)
def _slice(builder: Builder, layer: shape.Slice, x: Image) -> list[Image]:
    return _split(builder, x, layer.sizes(x.channels))


@_lowers(shape.Split)
def _copies(builder: Builder, layer: shape.Split, x: Image) -> list[Image]:
    return [x] * layer.copies


@_lowers(nn.Dropout, suits=lambda layer, _: not layer.training)
def _unchanged(builder: Builder, layer: nn.Module, x: Image) -> Image:
    require(not layer.training)
    return x


@_lowers(nn.Flatten, suits=lambda layer, _: (layer.start_dim, layer.end_dim) == (1, 3))
def _flatten_vector(builder: Builder, layer: nn.Flatten, x: Image) -> Image:
    require(x.size == (1, 1))
    return x


@_lowers(shape.Crop, suits=lambda layer, _: layer.axis == 2)
def _crop(builder: Builder, layer: shape.Crop, x: Image, like: Image) -> Image:
    rows, columns = (slice(start, start + length) for start, length in zip(layer.offsets, like.size, strict=True))
    y = x[:, :, rows, columns]
    require(y.size == like.size)
    builder.derive(y, x, lambda dy: copies.framed(builder, dy, layer.offsets, x.size))
    return y


@_lowers(shape.CropCenter, suits=_forward_only)
def _crop_center(builder: Builder, layer: shape.CropCenter, x: Image) -> Image:
    builder.forward_only(x)
    y = x[tuple(slice(margin, -margin or None) for margin in layer.margins)]
    require(min(y.shape) > 0)
    return y


@_lowers(shape.ShuffleChannel, suits=_forward_only)
def _shuffle(builder: Builder, layer: shape.ShuffleChannel, x: Image) -> Image:
    builder.forward_only(x)
    require(x.channels % layer.groups == 0)
    y = memory.image(x.shape)
    for group, channels in enumerate(_channel_ranges([x.channels // layer.groups] * layer.groups)):
        copies.copy(builder, x[:, channels], y[:, group :: layer.groups])
    return y


@_lowers(nn.Upsample, suits=lambda layer, backward: layer.scale_factor <= 8 and not backward)
def _upsample(builder: Builder, layer: nn.Upsample, x: Image) -> Image:
    builder.forward_only(x)
    scale = int(layer.scale_factor)  # type: ignore[arg-type]
    y = memory.image((*x.shape[:2], x.shape[2] * scale, x.shape[3] * scale))
    for row, column in product(range(scale), repeat=2):
        copies.copy(builder, x, y[:, :, row::scale, column::scale])
    return y
