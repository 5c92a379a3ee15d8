"""Dividing a plan into regions that run on the kernels, and steps between them that run in PyTorch."""

from collections.abc import Callable
from dataclasses import asdict

from torch import Tensor, nn

from converters.fast.cpu.lowering import LOWERINGS
from converters.fast.cpu.lowering.fused import fuse_epilogues
from converters.fast.cpu.memory import WorkspacePool
from converters.fast.cpu.multibox_loss import NativeMultiBoxLoss
from converters.fast.cpu.region import Output, Region
from converters.fast.cpu.runner import kernels_work
from converters.fast.passes.fusion import Convolution, ScaledNorm
from converters.fast.passes.heads import Heads, fuse_heads
from converters.fast.passes.plan import Plan, readers_of
from converters.graph.execution import Program, Step
from converters.layers import linear, shape
from converters.layers.multibox_loss import MultiBoxLoss
from converters.layers.normalization import Normalize
from converters.layers.prior_box import PriorBox


def _short_softmax(x: Tensor) -> Tensor:
    """Take the softmax over a short last axis. With that axis in front, torch vectorises over the others."""
    return x.movedim(-1, 0).contiguous().softmax(0).movedim(0, -1)


def _learns(step: Step) -> bool:
    modules = [step.node.module]
    if isinstance(step.operation, Convolution | ScaledNorm):
        modules = [*step.operation.members] if isinstance(step.operation, Convolution) else [step.operation.scale]
    return any(blob.requires_grad for module in modules if module is not None for blob in module.parameters())


def _has_lowering(step: Step, plan: Plan, training: bool, backward: bool) -> bool:
    operation, lowering = step.operation, LOWERINGS.get(type(step.operation))
    if not lowering or any(len(plan.shapes[value]) not in (2, 4) for value in (*step.reads, *step.writes)):
        return False
    if isinstance(operation, nn.Flatten) or (isinstance(operation, Normalize) and operation.across_spatial):
        fits = plan.shapes[step.reads[0]][2:] == (1, 1)
    elif isinstance(operation, ScaledNorm):
        fits = training or operation.norm.uses_stored_statistics
    else:
        fits = not (training and isinstance(operation, linear.InnerProduct))
    return fits and bool(lowering.suits(operation) and (not backward or lowering.has_backward(operation)))


def _native_steps(plan: Plan, training: bool) -> set[Step]:
    """Find the steps that have a lowering, with a backward pass if a gradient will flow through them."""
    native, variables = set(), set[int]()
    for step in plan.steps:
        if backward := training and (_learns(step) or not variables.isdisjoint(step.reads)):
            variables.update(step.writes)
        if _has_lowering(step, plan, training, backward):
            native.add(step)
    return native


def _sparse_values(plan: Plan) -> set[int]:
    """Find the values whose gradient comes only from the few priors that a MultiBoxLoss matches or mines."""
    readers, sparse = readers_of(plan.steps), set[int]()

    def keeps_sparse(step: Step) -> bool:
        if isinstance(step.operation, MultiBoxLoss):
            return step.operation.negative_ratio is not None
        kinds = (Heads, shape.Permute, shape.Concat, shape.Reshape, nn.Flatten, nn.Softmax)
        return step.operation is Tensor.detach or (isinstance(step.operation, kinds) and sparse.issuperset(step.writes))

    for step in reversed(plan.steps):
        sparse.update(value for value in step.writes if readers[value] and all(map(keeps_sparse, readers[value])))
    return sparse


def _take_ready(steps: list[Step], known: set[int], fits: Callable[[Step], bool]) -> list[Step]:
    """Remove and return the steps that fit and need only known values or each other's. Their values become known."""
    taken = []
    for step in steps:
        if fits(step) and known.issuperset(step.reads):
            taken.append(step)
            known.update(step.writes)
    gone = set(taken)
    steps[:] = [step for step in steps if step not in gone]
    return taken


def use_native_kernels(plan: Plan, training: bool) -> None:
    """Replace the steps that the kernels take by as few regions as the steps between them allow."""
    if not kernels_work():
        return
    fuse_heads(plan)
    native, sparse, readers = _native_steps(plan, training), _sparse_values(plan), readers_of(plan.steps)
    for step in plan.of_type(MultiBoxLoss):
        if isinstance(step.operation, MultiBoxLoss) and NativeMultiBoxLoss.suits(step.operation):
            step.operation = NativeMultiBoxLoss(**asdict(step.operation))
    for step in plan.of_type(nn.Softmax):
        *outer, length = plan.shapes[step.reads[0]]
        if isinstance(step.operation, nn.Softmax) and step.operation.dim == len(outer) >= 2 and length < 16:
            step.operation = _short_softmax
    remaining, known, plan.steps, shared_pool = plan.steps, set(plan.inputs.values()), [], WorkspacePool()
    while remaining:
        plan.steps += _take_ready(
            remaining, known, lambda step: step not in native or not LOWERINGS[type(step.operation)].heavy
        )
        if not (inside := _take_ready(remaining, known, native.__contains__)):
            continue
        members, written = set(inside), [value for step in inside for value in step.writes]
        reads = list(dict.fromkeys(value for step in inside for value in step.reads if value not in written))
        outputs = {}
        for value in written:
            others = [step.operation for step in readers[value] if step not in members]
            if (final := value in plan.outputs.values()) or others:
                shape_only = not final and all(type(other) is PriorBox for other in others)
                outputs[value] = Output(len(plan.shapes[value]), final, shape_only)
        plain = Program(inside, {str(value): value for value in reads}, {str(value): value for value in outputs})
        # In training, each region holds its workspace until its backward pass.
        pool = WorkspacePool() if training else shared_pool
        region = Region(plain, fuse_epilogues(inside, set(outputs), sparse), outputs, pool, training)
        plan.steps.append(Step(region, reads, list(outputs), inside[0].node))
