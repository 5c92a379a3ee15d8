"""`Region`: connected steps that run as one native call, and as one more for their backward pass."""

import math
import threading
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from converters.fast.cpu import machine, memory
from converters.fast.cpu.builder import Builder, Getter, require
from converters.fast.cpu.kernels.copies import copy
from converters.fast.cpu.lowering import LOWERINGS
from converters.fast.cpu.memory import Axes, Image, WorkspacePool
from converters.fast.cpu.schedule import Schedule
from converters.graph.execution import Program, Step

MAX_SCHEDULES = 64  # for each region; the least recently used input shape makes room
_LOCK = threading.Lock()  # so that two threads never pack the same filters


class Output(NamedTuple):
    rank: int
    final: bool  # it is an output of the net
    shape_only: bool  # its readers look at nothing else, so its values stay in the region


class _Layout(NamedTuple):
    """All that a schedule assumes about a tensor."""

    shape: Axes
    strides: Axes
    requires_grad: bool = False

    def argument(self, schedule: Schedule) -> Image:
        return schedule.argument((*self.shape, 1, 1)[:4], (*self.strides, 0, 0)[:4])

    def new(self) -> Tensor:
        return memory.result(self.shape, self.strides)


def _layouts(tensors: Sequence[Tensor], differentiable: bool) -> tuple[Any, ...]:
    return tuple((memory.checked(x).shape, x.stride(), differentiable and x.requires_grad) for x in tensors)


def _dense_layout(shape: Axes, rank: int, requires_grad: bool, planar: bool = False) -> _Layout:
    _, channels, height, width = shape
    strides = (height * width, width, 1) if planar else (1, width * channels, channels)
    return _Layout(shape[:rank], (channels * height * width, *strides)[:rank], requires_grad)


def _fetch(getters: Sequence[Getter]) -> list[Tensor]:
    return [x for getter in getters for x in getter() if x is not None]


class _Compiled:
    """A region's schedule for bottoms of certain layouts.

    Its arguments are the bottoms, the blobs and the tops. The backward pass, which follows the forward one in the same
    schedule, also takes the tops' gradients, the bottoms', and one flat tensor for those of all blobs.
    """

    def __init__(self, region: "Region", bottoms: Sequence[_Layout], differentiable: bool) -> None:
        builder = Builder(None if region.training else region.constants)
        values = {}
        for value, layout in zip(region.plain.inputs.values(), bottoms, strict=True):
            require(len(layout.shape) in (2, 4) and min(layout.shape) > 0)
            values[value] = _copied_in(builder, layout)
            if layout.requires_grad:
                builder.variables.add(values[value])
        sources = list(values.values())
        for builder.owner, step in enumerate(region.steps):
            lowering, own_bottoms = LOWERINGS[type(step.operation)], [values[value] for value in step.reads]
            if not lowering.has_backward(step.operation):
                builder.forward_only(*own_bottoms)
            tops = lowering.lower(builder, step.operation, *own_bottoms)
            values.update(zip(step.writes, [tops] if isinstance(tops, Image) else tops, strict=True))
        self.getters, self.blob_layouts = builder.getters, _layouts(_fetch(builder.getters), differentiable)

        self.tops: list[_Layout] = []
        for value, (rank, final, shape_only) in region.outputs.items():
            top = values[value]
            # PyTorch is slow on a few channels that come last.
            layout = _dense_layout(top.shape, rank, top in builder.variables, planar=final or top.channels <= 4)
            self.tops.append(_Layout(layout.shape, (0,) * rank) if shape_only else layout)
            target = self.tops[-1].argument(builder)
            if not shape_only:
                copy(builder, top, target)
        self.forward_launches = builder.launches
        self.differentiable = differentiable and any(top.requires_grad for top in self.tops)
        if self.differentiable:
            self._add_backward(builder, sources, [values[value] for value in region.outputs])
        self.schedule = builder.finish()

    def _add_backward(self, builder: Builder, bottoms: list[Image], tops: list[Image]) -> None:
        gradients: dict[Image, Image] = {}
        for top, layout in zip(tops, self.tops, strict=True):
            if layout.requires_grad:
                builder.accumulate(gradients, top, _copied_in(builder, layout))
        flat, targets, self.flat_size = builder.argument((), ()).buffer, {}, 0
        for blob in builder.blob_images:
            if blob in builder.variables:
                targets[blob] = replace(flat, offset=self.flat_size)
                self.flat_size += math.prod(blob.shape)
        reached = builder.backward(gradients, targets)
        self.blob_offsets = [targets[blob].offset if blob in reached else None for blob in builder.blob_images]
        self.bottom_gradients = [_dense_layout(x.shape, 4, False) if x in gradients else None for x in bottoms]
        for bottom, wanted in zip(bottoms, self.bottom_gradients, strict=True):
            if wanted:
                copy(builder, gradients[bottom], wanted.argument(builder))


def _copied_in(builder: Builder, layout: _Layout) -> Image:
    given = layout.argument(builder)
    return copy(builder, given, memory.image(given.shape, dense=given.channels < machine.lanes()))


class _Differentiated(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, compiled: _Compiled, pool: WorkspacePool, *tensors: Tensor) -> tuple[Tensor, ...]:
        ctx.compiled, ctx.pool, ctx.workspace = compiled, pool, pool.take(compiled.schedule.size)
        tops = [layout.new() for layout in compiled.tops]
        compiled.schedule.run(ctx.workspace, [*tensors, *tops], stop=compiled.forward_launches)
        ctx.tensors = tensors
        ctx.mark_non_differentiable(
            *(top for top, layout in zip(tops, compiled.tops, strict=True) if not layout.requires_grad)
        )
        ctx.set_materialize_grads(False)
        return tuple(tops)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *arriving: Tensor | None) -> tuple[Tensor | None, ...]:
        compiled, tensors, workspace, ctx.workspace = ctx.compiled, ctx.tensors, ctx.workspace, None
        if workspace is None:
            raise RuntimeError("the tuned path overwrites its activations going backward, so it can do that only once")
        given = [_laid_out(x, top) for x, top in zip(arriving, compiled.tops, strict=True) if top.requires_grad]
        flat = memory.result([compiled.flat_size], [1])
        of_bottoms = [layout and layout.new() for layout in compiled.bottom_gradients]
        # The tops are not read again, so any tensor holds their places.
        arguments = [*tensors, *[flat] * len(arriving), *given, flat, *(x for x in of_bottoms if x is not None)]
        compiled.schedule.run(workspace, arguments, start=compiled.forward_launches)
        ctx.pool.give_back(workspace)
        of_blobs = [
            None if offset is None else flat.as_strided(shape, strides, offset)
            for offset, (shape, strides, _) in zip(compiled.blob_offsets, compiled.blob_layouts, strict=True)
        ]
        pairs = zip(of_bottoms, tensors, strict=False)
        return None, None, *(x if x is None else x.view(bottom.shape) for x, bottom in pairs), *of_blobs


def _laid_out(gradient: Tensor | None, layout: _Layout) -> Tensor:
    if gradient is None:
        return layout.new().zero_()
    return memory.checked(gradient) if gradient.stride() == layout.strides else layout.new().copy_(gradient)


@dataclass(eq=False)
class Region:
    """Takes and returns tensors like `plain`, the same steps in PyTorch, which stands in where the kernels cannot."""

    plain: Program
    steps: list[Step]  # as they are lowered
    outputs: dict[int, Output]
    pool: WorkspacePool
    training: bool
    constants: dict[Hashable, Any] = field(default_factory=dict)
    schedules: dict[Hashable, _Compiled] = field(default_factory=dict)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts without schedules, since they hold addresses."""
        return Region, (self.plain, self.steps, self.outputs, self.pool, self.training)

    def _compiled(self, key: tuple[Any, ...], anew: bool = False) -> _Compiled | None:
        """Return the schedule for a key, or None if the kernels cannot take such bottoms."""
        with _LOCK:
            compiled = self.schedules.pop(key, None)
            if compiled is None or anew:
                try:
                    compiled = _Compiled(self, [_Layout(tuple(shape), *rest) for shape, *rest in key[0]], key[1])
                except ValueError:
                    return None
            self.schedules[key] = compiled
            if len(self.schedules) > MAX_SCHEDULES:
                del self.schedules[next(iter(self.schedules))]
            return compiled

    def __call__(self, *bottoms: Tensor) -> Sequence[Tensor]:
        differentiable = self.training and torch.is_grad_enabled()
        if any(x.dtype is not torch.float32 for x in bottoms):
            return self.plain(*bottoms)
        key = (_layouts(bottoms, differentiable), differentiable, torch.get_num_threads())
        compiled, blobs = self._compiled(key), []
        if compiled and self.training:
            blobs = _fetch(compiled.getters)
            if _layouts(blobs, differentiable) != compiled.blob_layouts:  # such as when a layer has been frozen
                compiled = self._compiled(key, anew=True)
                blobs = _fetch(compiled.getters) if compiled else []
        if compiled is None:
            return self.plain(*bottoms)
        if compiled.differentiable:
            return _Differentiated.apply(compiled, self.pool, *bottoms, *blobs)
        tops, workspace = [layout.new() for layout in compiled.tops], self.pool.take(compiled.schedule.size)
        compiled.schedule.run(workspace, [*bottoms, *blobs, *tops], stop=compiled.forward_launches)
        self.pool.give_back(workspace)
        return tops
