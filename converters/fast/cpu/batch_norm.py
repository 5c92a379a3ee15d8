"""BatchNorm on the batch's statistics with its Scale, ReLU and 2x2 max pooling: two passes forward, and two back.

The first pass leaves two sums a channel for each task, and every task of the second adds them up for itself.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torch import Tensor

from converters.fast.cpu import machine, memory
from converters.fast.cpu.kernel import Kernel, remembered
from converters.fast.cpu.language import Code, Pointer, Real, Value, Variable
from converters.fast.cpu.pooling import first_largest
from converters.fast.cpu.tiles import clear, portion
from converters.layers.registry import Shape

# The forward pass leaves a table for the backward pass: the mean, inverse deviation, gain and bias of each channel.
_INVERSE_DEVIATION, _GAIN = 1, 2
_partial_sums = memory.Reused()


class _Pixel(NamedTuple):
    """One vector of channels at one position of the result."""

    channel: Value
    mask: Value | None
    result: Value  # its offset in the result
    sources: list[Value]  # the offsets of the values that it comes from


def _pixels(code: Code, ragged: bool, pool: bool, sizes: Sequence[Value]) -> Iterator[_Pixel]:
    """A loop over this task's rows of the result."""
    parts, batch, height, width, channels = sizes
    step = 2 if pool else 1
    rows, columns = height.ceil_divide(step), width.ceil_divide(step)
    for row in portion(code, code.task, parts, batch * rows):
        # A window that overhangs the image takes its first row or column twice.
        lines = [row // rows * height + (row % rows * step + i).at_most(height - 1) for i in range(step)]
        for column in code.loop(columns):
            places = [line * width + (column * step + j).at_most(width - 1) for line in lines for j in range(step)]
            for channel, mask in code.vectors(channels, ragged):
                result = (row * columns + column) * channels + channel
                yield _Pixel(channel, mask, result, [place * channels + channel for place in places])


def _rows(code: Code, table: Pointer, channels: Value, count: int) -> list[Pointer]:
    """The rows of a table that has a whole number of vectors in each."""
    return [table + channels.ceil_divide(code.lanes) * (code.lanes * index) for index in range(count)]


def _own_sums(code: Code, partial: Pointer, channels: Value) -> list[Pointer]:
    length = channels.ceil_divide(code.lanes) * (2 * code.lanes)
    clear(code, partial + code.task * length, length)
    return _rows(code, partial + code.task * length, channels, 2)


def _stream(place: Pointer, mask: Value | None) -> Value:
    """A load that asks for what comes 4 KB later, which the processor's own prefetching does too late."""
    (place + 1024).prefetch()
    return place.load(mask)


def _add(place: Pointer, value: Value) -> None:
    place.store(place.load() + value)


def _totals(code: Code, partial: Pointer, parts: Value, channels: Value) -> list[Value]:
    totals, length = [Variable(code.full(0)) for _ in range(2)], channels.ceil_divide(code.lanes) * (2 * code.lanes)
    for part in code.loop(parts):
        for total, row in zip(totals, _rows(code, partial + part * length, channels, 2), strict=True):
            total.set(total.get() + row.load())
    return [total.get() for total in totals]


def _normalized(
    code: Code, x: Pointer, table: Pointer, channels: Value, at: _Pixel
) -> tuple[list[Value], Value, Value]:
    """The pixel's sources less their mean, the largest of their results, and which that is."""
    mean, _, gain, bias = ((row + at.channel).load() for row in _rows(code, table, channels, 4))
    centred = [_stream(x + source, at.mask) - mean for source in at.sources]
    return centred, *first_largest(code, [value.multiply_add(gain, bias) for value in centred])


@Kernel
def _sum_values(
    code: Code,
    ragged: bool,
    *,
    x: Pointer,
    partial: Pointer,
    parts: Value,
    batch: Value,
    height: Value,
    width: Value,
    channels: Value,
) -> None:
    """Values are taken less the first pixel's, so that a large mean does not cancel the variance's digits."""
    sums, squares = _own_sums(code, partial, channels)
    for at in _pixels(code, ragged, False, (parts, batch, height, width, channels)):
        value = _stream(x + at.result, at.mask) - (x + at.channel).load(at.mask)
        _add(sums + at.channel, value)
        _add(squares + at.channel, value * value)


@Kernel
def _normalize(
    code: Code,
    ragged: bool,
    relu: bool,
    pool: bool,
    *,
    x: Pointer,
    y: Pointer,
    partial: Pointer,
    table: Pointer,
    weight: Pointer,
    bias: Pointer,
    mean_sum: Pointer,
    variance_sum: Pointer,
    count: Pointer,
    values: Real,
    eps: Real,
    fraction: Real,
    parts: Value,
    batch: Value,
    height: Value,
    width: Value,
    channels: Value,
) -> None:
    size, kept = values.spread(), fraction.spread()
    for channel, mask in code.vectors(channels, ragged):
        offset, square = (total / size for total in _totals(code, partial + channel, parts, channels))
        mean, variance = offset + (x + channel).load(mask), (square - offset * offset).at_least(0)
        inverse = code.full(1) / code.intrinsic("sqrt", variance + eps.spread())
        numbers = (mean, inverse, inverse * (weight + channel).load(mask), (bias + channel).load(mask))
        for row, number in zip(_rows(code, code.scratch + channel, channels, 4), numbers, strict=True):
            row.store(number)
        with code.when(code.task.equals(0)):
            for row, number in zip(_rows(code, table + channel, channels, 4), numbers, strict=True):
                row.store(number)
            for running, number in ((mean_sum, mean), (variance_sum, variance * size / (size - 1).at_least(1))):
                (running + channel).store((running + channel).load(mask).multiply_add(kept, number), mask)
    with code.when(code.task.equals(0)):
        count.store(count.scalar() * fraction + 1)
    for at in _pixels(code, ragged, pool, (parts, batch, height, width, channels)):
        _, value, _ = _normalized(code, x, code.scratch, channels, at)
        (y + at.result + 1024).prefetch()
        (y + at.result).store(value.at_least(0) if relu else value, at.mask)


@Kernel
def _sum_gradients(
    code: Code,
    ragged: bool,
    relu: bool,
    pool: bool,
    *,
    x: Pointer,
    gradient: Pointer,
    partial: Pointer,
    table: Pointer,
    parts: Value,
    batch: Value,
    height: Value,
    width: Value,
    channels: Value,
) -> None:
    sums, products = _own_sums(code, partial, channels)
    for at in _pixels(code, ragged, pool, (parts, batch, height, width, channels)):
        (chosen, *others), value, choice = _normalized(code, x, table, channels, at)
        for index, other in enumerate(others, 1):
            chosen = choice.equals(index).choose(other, chosen)
        arriving = _stream(gradient + at.result, at.mask)
        arriving = (value > 0).choose(arriving, 0) if relu else arriving
        _add(sums + at.channel, arriving)
        _add(products + at.channel, arriving * chosen)


@Kernel
def _spread_gradients(
    code: Code,
    ragged: bool,
    relu: bool,
    pool: bool,
    *,
    x: Pointer,
    gradient: Pointer,
    partial: Pointer,
    table: Pointer,
    of_x: Pointer,
    of_weight: Pointer,
    of_bias: Pointer,
    values: Real,
    parts: Value,
    batch: Value,
    height: Value,
    width: Value,
    channels: Value,
) -> None:
    rows, (constants, slopes) = _rows(code, table, channels, 4), _rows(code, code.scratch, channels, 2)
    for channel, mask in code.vectors(channels, ragged):
        total, product = _totals(code, partial + channel, parts, channels)
        inverse, gain = ((rows[index] + channel).load() for index in (_INVERSE_DEVIATION, _GAIN))
        share = gain / values.spread() * -1
        (constants + channel).store(total * share)
        (slopes + channel).store(product * inverse * inverse * share)
        with code.when(code.task.equals(0)):
            (of_weight + channel).store(product * inverse, mask)
            (of_bias + channel).store(total, mask)
    for at in _pixels(code, ragged, pool, (parts, batch, height, width, channels)):
        centred, value, choice = _normalized(code, x, table, channels, at)
        gain, constant, slope = ((row + at.channel).load() for row in (rows[_GAIN], constants, slopes))
        arriving = _stream(gradient + at.result, at.mask) * gain
        arriving = (value > 0).choose(arriving, 0) if relu else arriving
        # Backwards, so that of a value taken twice the first, which has the gradient, is written last.
        for index in reversed(range(len(centred))):
            own = choice.equals(index).choose(arriving, 0)
            (of_x + at.sources[index]).store(centred[index].multiply_add(slope, constant) + own, at.mask)


class Passes:
    """The kernels for one shape of bottom."""

    def __init__(self, shape: Shape, eps: float, fraction: float, relu: bool, pool: bool) -> None:
        batch, channels, height, width = self.shape = shape
        self.pool, self.row = pool, channels + memory.LINE
        # The parts follow from the size alone, so the sums do not depend on the number of threads.
        self.parts = max(min(math.prod(shape) >> 15, 64), 1)
        sizes = {"parts": self.parts, "batch": batch, "height": height, "width": width, "channels": channels}
        numbers = dict(sizes, values=batch * height * width, eps=eps, fraction=fraction)
        ragged = machine.is_ragged(channels)
        self.sum_values = _sum_values.prepare(ragged, tasks=self.parts, scratch=0, **numbers)
        self.normalize, self.sum_gradients, self.spread_gradients = (
            kernel.prepare(ragged, relu, pool, tasks=self.parts, scratch=4 * self.row, **numbers)
            for kernel in (_normalize, _sum_gradients, _spread_gradients)
        )

    def forward(self, x: Tensor, weight: Tensor, bias: Tensor, **running: Tensor) -> tuple[Tensor, Tensor]:
        """The result, and a table for `backward`. It updates the layer's mean_sum, variance_sum and count."""
        batch, channels, height, width = self.shape
        y, table = memory.image(batch, channels, height, width, self.pool), x.new_empty(4 * self.row)
        partial = _partial_sums(self.parts * 2 * self.row)
        self.sum_values(x=x, partial=partial)
        self.normalize(x=x, y=y, partial=partial, table=table, weight=weight, bias=bias, **running)
        return y, table

    def backward(self, x: Tensor, table: Tensor, gradient: Tensor, overwrite: bool) -> tuple[Tensor, Tensor, Tensor]:
        """The gradients of x, the weight and the bias. With `overwrite`, the first takes the memory of x."""
        batch, channels, height, width = self.shape
        of_x = x if overwrite else memory.image(batch, channels, height, width)
        of_weight, of_bias = x.new_empty(channels), x.new_empty(channels)
        partial = _partial_sums(self.parts * 2 * self.row)
        given = {"x": x, "table": table, "gradient": memory.channels_last(gradient), "partial": partial}
        self.sum_gradients(**given)
        self.spread_gradients(of_x=of_x, of_weight=of_weight, of_bias=of_bias, **given)
        return of_x, of_weight, of_bias


passes = remembered(Passes)
