"""Max pooling, and the gradient through a 2x2 one and through a ReLU."""

import math
from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor

from converters.fast.cpu import machine, memory
from converters.fast.cpu.kernel import Kernel, Launch, remembered
from converters.fast.cpu.language import Code, Pointer, Value
from converters.fast.cpu.tiles import Images, clear
from converters.layers.pooling import pooled_size
from converters.layers.registry import Shape


def first_largest(code: Code, values: Sequence[Value]) -> tuple[Value, Value]:
    """Lane by lane, the largest value and the index of the first that has it."""
    best, choice = values[0], code.full(0)
    for index, value in enumerate(values[1:], 1):
        choice = (value > best).choose(code.full(index), choice)
        best = best.at_least(value)
    return best, choice


@Kernel
def _pool(
    code: Code,
    ragged: bool,
    record: bool,
    kernel: int,
    *,
    x: Pointer,
    y: Pointer,
    choices: Pointer,
    height: Value,
    width: Value,
    channels: Value,
    rows: Value,
    columns: Value,
    stride: Value,
    pad: Value,
) -> None:
    """A task is one row of the output."""
    for offset in code.loop(channels, code.lanes):
        (code.scratch + offset).store(code.full(-math.inf))
    source = Images(x, height, width, channels)
    for column in code.loop(columns):
        top, left = code.task % rows * stride - pad, column * stride - pad
        window = source.window(code.task // rows, top, left, kernel, code.integer(1), code.scratch)
        pixel = (code.task * columns + column) * channels
        for offset, mask in code.vectors(channels, ragged):
            best, choice = first_largest(code, [(address + offset).load(mask) for row in window for address in row])
            (y + pixel + offset).store(best, mask)
            if record:
                (choices + pixel + offset).store(choice, mask)


@remembered
def _prepare_pool(
    shape: Shape, kernel: int, stride: int, pad: int, record: bool
) -> tuple[Launch, tuple[int, int, int, int]]:
    batch, channels, height, width = shape
    rows, columns = pooled_size((height, width), (kernel, kernel), (stride, stride), (pad, pad))
    if min(rows, columns) < 1:
        raise ValueError(f"a bottom of {height} x {width} is too small for the kernel")
    launch = _pool.prepare(
        machine.is_ragged(channels),
        record,
        kernel,
        tasks=batch * rows,
        scratch=channels,
        height=height,
        width=width,
        channels=channels,
        rows=rows,
        columns=columns,
        stride=stride,
        pad=pad,
    )
    return launch, (batch, channels, rows, columns)


def max_pool(x: Tensor, kernel: int = 2, stride: int = 2, pad: int = 0, record: bool = False) -> tuple[Tensor, Tensor]:
    """The pooled image, its size rounded up as in Caffe, and with `record` which of its window each value is."""
    launch, shape = _prepare_pool(x.shape, kernel, stride, pad, record)
    y = memory.image(*shape)
    choices = torch.empty_like(y) if record else y
    launch(x=memory.channels_last(x), y=y, choices=choices)
    return y, choices


@Kernel
def _route(
    code: Code,
    ragged: bool,
    relu: bool,
    pool: bool,
    *,
    gradient: Pointer,
    y: Pointer,
    choices: Pointer,
    routed: Pointer,
    sums: Pointer,
    height: Value,
    width: Value,
    channels: Value,
) -> None:
    """A task is one image."""
    size = 2 if pool else 1
    rows, columns = height.ceil_divide(size), width.ceil_divide(size)
    totals, discarded = code.scratch, code.scratch + channels.ceil_divide(code.lanes) * code.lanes
    clear(code, totals, channels)
    target = Images(routed, height, width, channels)
    for row in code.loop(rows):
        for column in code.loop(columns):
            window = target.window(code.task, row * size, column * size, size, code.integer(1), discarded)
            pixel = ((code.task * rows + row) * columns + column) * channels
            for offset, mask in code.vectors(channels, ragged):
                value = (gradient + pixel + offset).load(mask)
                if relu:
                    value = ((y + pixel + offset).load(mask) > 0).choose(value, 0)
                (totals + offset).store((totals + offset).load() + value)
                choice = (choices + pixel + offset).load(mask) if pool else code.full(0)
                for i, j in product(range(size), repeat=2):
                    (window[i][j] + offset).store(choice.equals(i * size + j).choose(value, 0), mask)
    for offset, mask in code.vectors(channels, ragged):
        (sums + code.task * channels + offset).store((totals + offset).load(), mask)


@remembered
def _prepare_route(batch: int, channels: int, height: int, width: int, relu: bool, pool: bool) -> Launch:
    sizes = {"height": height, "width": width, "channels": channels}
    return _route.prepare(
        machine.is_ragged(channels), relu, pool, tasks=batch, scratch=2 * (channels + memory.LINE), **sizes
    )


def route_gradient(
    gradient: Tensor, size: tuple[int, int], rectified: Tensor | None, choices: Tensor | None
) -> tuple[Tensor, Tensor]:
    """The gradient before a ReLU that gave `rectified` and a pooling that made `choices`, and each channel's sum.

    Either may be None. `size` is the height and width before them.
    """
    shape = (gradient.shape[0], gradient.shape[1], *size)
    routed, sums = memory.image(*shape), torch.empty(shape[:2], dtype=torch.float32)
    launch = _prepare_route(*shape, rectified is not None, choices is not None)
    launch(gradient=memory.channels_last(gradient), y=rectified, choices=choices, routed=routed, sums=sums)
    return routed, sums.sum(0)
