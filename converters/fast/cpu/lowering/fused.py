"""Lowering convolutions, inner products and affine layers with the residual sum and activation that follow them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from torch import nn

from converters.fast.cpu.builder import Builder
from converters.fast.cpu.kernels.epilogue import NO_EPILOGUE, Epilogue
from converters.fast.cpu.lowering import convolution
from converters.fast.cpu.lowering.activations import ACTIVATIONS, activation_epilogue
from converters.fast.cpu.lowering.arithmetic import affine
from converters.fast.cpu.lowering.pooling import halve
from converters.fast.cpu.lowering.registry import lowers
from converters.fast.cpu.lowering.shapes import split
from converters.fast.cpu.memory import Image
from converters.fast.passes.folding import affine_terms
from converters.fast.passes.fusion import Convolution, Rectified, ScaledNorm
from converters.fast.passes.plan import readers_of
from converters.graph.execution import Step
from converters.layers import arithmetic, linear


@dataclass(eq=False)
class Fused:
    """An operation with what its kernel's epilogue takes over: the sum with a second bottom, and an activation."""

    operation: Any
    activation: nn.Module | None = None
    sparse: bool = False  # the gradient of its top is nearly all zeros


@lowers(Fused)
def _fused(builder: Builder, fused: Fused, x: Image, *others: Image) -> Image | Sequence[Image]:
    operation = fused.operation
    if isinstance(operation, Convolution):
        epilogue = activation_epilogue(builder, fused.activation, sum(operation.widths))
        return _convolution(
            builder, operation, x, epilogue._replace(residual=others[0] if others else None), fused.sparse
        )
    if isinstance(operation, linear.InnerProduct):
        outputs = operation.weight.shape[int(operation.transpose)]
        return _inner_product(builder, operation, x, activation_epilogue(builder, fused.activation, outputs))
    return affine(builder, operation, x, epilogue=activation_epilogue(builder, fused.activation, x.channels))


@lowers(Convolution, suits=convolution.suits, backward=convolution.has_backward, heavy=True)
def _convolution(
    builder: Builder, fused: Convolution, x: Image, epilogue: Epilogue = NO_EPILOGUE, sparse: bool = False
) -> list[Image]:
    y, pooled = convolution.convolution(
        builder, fused, x, epilogue._replace(floor=0) if fused.relu else epilogue, sparse
    )
    return split(builder, halve(builder, y) if fused.pool and not pooled else y, fused.widths)


@lowers(linear.InnerProduct, suits=lambda layer: layer.axis == 1, backward=False, heavy=True)
def _inner_product(builder: Builder, layer: linear.InnerProduct, x: Image, epilogue: Epilogue = NO_EPILOGUE) -> Image:
    return convolution.inner_product(builder, layer, x, epilogue)


def _has_free_epilogue(operation: object) -> bool:
    if isinstance(operation, Convolution):
        return not (operation.relu or operation.pool)
    if isinstance(operation, ScaledNorm):
        return operation.norm.uses_stored_statistics and not (operation.relu or operation.pool)
    return isinstance(operation, linear.InnerProduct) or affine_terms(operation) is not None


def _takes_residual(step: Step) -> bool:
    operation = cast(Fused, step.operation).operation
    return isinstance(operation, Convolution) and convolution.takes_residual(operation) and len(step.reads) == 1


def _is_sum_of_two(step: Step) -> bool:
    layer = step.operation.eltwise if isinstance(step.operation, Rectified) else step.operation
    is_sum = isinstance(layer, arithmetic.Eltwise) and layer.operation == "SUM" and set(layer.coefficients) <= {1}
    return is_sum and len(step.reads) == 2


def fuse_epilogues(steps: list[Step], exported: set[int], sparse: set[int]) -> list[Step]:
    """Merge residual sums and activations into the steps before them. A merged step takes the later one's place.

    The `exported` values are needed as they are, and the `sparse` ones have gradients that are nearly all zeros.
    """
    readers, result = readers_of(steps), list[Step]()
    extensible: dict[int, Step] = {}  # the fused steps whose sole reader may still join them, by the value they write
    for step in steps:
        operation: Any = step.operation
        before = [extensible[value] for value in step.reads if value in extensible]
        if _is_sum_of_two(step):
            before, last = (
                list(filter(_takes_residual, before)),
                nn.ReLU() if isinstance(operation, Rectified) else None,
            )
        else:
            before, last = before if isinstance(operation, ACTIVATIONS) else [], operation
        if before:
            result.remove(first := max(before, key=result.index))
            operation = replace(cast(Fused, first.operation), activation=last, sparse=False)
            step = Step(operation, [*first.reads, *set(step.reads).difference(first.writes)], step.writes, first.node)
        elif _has_free_epilogue(operation):
            operation = Fused(operation, sparse=sparse.issuperset(step.writes))
            step = replace(step, operation=operation)
        result.append(step)
        value, is_open = step.writes[0], isinstance(operation, Fused) and operation.activation is None
        if is_open and len(step.writes) == len(readers[value]) == 1 and value not in exported:
            extensible[value] = step
    return result
