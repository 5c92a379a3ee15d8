"""Lowering the layers that multiply and add value by value."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from converters.fast.cpu.builder import Builder, require
from converters.fast.cpu.kernels import elementwise
from converters.fast.cpu.kernels.elementwise import apply, sum_pixels
from converters.fast.cpu.kernels.epilogue import NO_EPILOGUE, Epilogue
from converters.fast.cpu.lowering.activations import derive_epilogue
from converters.fast.cpu.lowering.registry import lowers
from converters.fast.cpu.memory import Image
from converters.fast.passes.folding import affine_terms
from converters.fast.passes.fusion import Rectified, ScaledNorm
from converters.layers import activation, arithmetic, normalization
from converters.layers.affine_batch_norm import NvidiaBatchNorm, PspBatchNorm, SegNetBatchNorm


def _multiply_add(
    builder: Builder,
    x: Image,
    factor: Image,
    term: Image | None,
    epilogue: Epilogue = NO_EPILOGUE,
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


@lowers(activation.Power, suits=lambda layer: layer.power == 1)
def _linear_power(builder: Builder, layer: activation.Power, x: Image) -> Image:
    return _multiply_add(builder, x, builder.filled(layer.scale, x.shape), builder.filled(layer.shift, x.shape))


def _terms(operation: Any) -> Sequence[Tensor]:
    """Return the factor and term of each channel, or nothing if the step has changed to the batch's statistics."""
    if not isinstance(operation, ScaledNorm):
        return affine_terms(operation) or ()
    norm, scale = affine_terms(operation.norm), affine_terms(operation.scale)
    return (norm[0] * scale[0], norm[1] * scale[0] + scale[1]) if norm and scale else ()


@lowers(PspBatchNorm, SegNetBatchNorm, NvidiaBatchNorm, suits=affine_terms, backward=False)
@lowers(normalization.BatchNorm, suits=affine_terms)
def affine(builder: Builder, operation: Any, x: Image, epilogue: Epilogue = NO_EPILOGUE) -> Image:
    """Lower a step that is one factor and one term for each channel."""
    blobs = builder.blobs(lambda: _terms(operation))
    require(blobs and blobs[0].channels == x.channels)
    factor, term = (builder.vector(blob, x.channels) for blob in blobs)
    return _multiply_add(builder, x, factor, term, epilogue, blobs)


@lowers(
    arithmetic.Scale,
    suits=lambda layer: affine_terms(layer) or (layer.weight is layer.bias is None and layer.axis == 0),
)
def _scale(builder: Builder, layer: arithmetic.Scale, x: Image, *factor: Image) -> Image:
    if not factor:
        return affine(builder, layer, x)
    require(factor[0].shape in (x.shape, (*x.shape[:2], 1, 1)))
    return _multiply_add(builder, x, factor[0], None)


@lowers(arithmetic.Axpy)
def _axpy(builder: Builder, layer: arithmetic.Axpy, factor: Image, x: Image, term: Image) -> Image:
    require(factor.shape == (*x.shape[:2], 1, 1) and term.shape == x.shape)
    return _multiply_add(builder, x, factor, term)


@lowers(arithmetic.Eltwise, backward=lambda layer: layer.operation != "MAX")
def _eltwise(builder: Builder, layer: arithmetic.Eltwise, *bottoms: Image, last: Epilogue = NO_EPILOGUE) -> Image:
    require(len({x.shape for x in bottoms}) == 1)
    if layer.coefficients:
        pairs = zip(bottoms, layer.coefficients, strict=True)
        bottoms = tuple(x if c == 1 else _multiply_add(builder, x, builder.filled(c, x.shape), None) for x, c in pairs)
    y = bottoms[0]
    for count, x in enumerate(bottoms[1:], 2):
        earlier, epilogue = y, last if count == len(bottoms) else NO_EPILOGUE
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
    return y


@lowers(Rectified, backward=lambda fused: fused.eltwise.operation != "MAX")
def _rectified(builder: Builder, fused: Rectified, *bottoms: Image) -> Image:
    return _eltwise(builder, fused.eltwise, *bottoms, last=Epilogue(floor=0))
