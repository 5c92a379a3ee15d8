"""BatchNorm on the batch's statistics with its Scale, ReLU and 2x2 max pooling: two passes forward, and two back.

The first pass leaves two sums a channel for each task, and every task of the second adds them up for itself. The tasks
follow from the shape alone, so the sums do not depend on the number of threads.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from converters.fast.cpu import memory
from converters.fast.cpu.kernel import Kernel
from converters.fast.cpu.kernels.channelwise import first_largest, pooled_pixels
from converters.fast.cpu.language import Code, Images, Pointer, Real, Value, Variable, ceil_divide, round_up
from converters.fast.cpu.machine import LINE
from converters.fast.cpu.memory import Image
from converters.fast.cpu.schedule import Schedule

_RUN = 8  # pixels that are taken together for each vector of channels


class Blobs(NamedTuple):
    """The layers' own blobs. The running sums of the last three are updated in place."""

    weight: Pointer
    bias: Pointer
    mean_sum: Pointer
    variance_sum: Pointer
    weight_sum: Pointer  # the layer's `count`


class _Statistics(NamedTuple):
    """What the forward pass keeps of each channel. The result is (x - mean) * gain + bias."""

    mean: Value
    inverse_deviation: Value
    gain: Value
    bias: Value


def _columns(table: Images, part: Value | int, count: int) -> list[Pointer]:
    """A table is an image of (parts, C, 1, count)."""
    code = table.start.code
    return [table.pixel(code.integer(part), code.integer(0), index) for index in range(count)]


def _statistics(table: Images, channel: Value) -> _Statistics:
    return _Statistics(*((column + channel).load() for column in _columns(table, 0, 4)))


def _totals(code: Code, sums: Images, channel: Value) -> list[Value]:
    totals = [Variable(code.full(0)) for _ in range(2)]
    for part in code.loop(sums.batch):
        for total, column in zip(totals, _columns(sums, part, 2), strict=True):
            total.set(total.get() + (column + channel).load())
    return [total.get() for total in totals]


def _runs(code: Code, y: Images) -> Iterator[tuple[Value, Value, Value, Iterator[Value]]]:
    """Loop over this task's part of y as (image, row, channel, a loop over some columns).

    What belongs to the channel thus stays in registers for a while, and memory is still read nearly in order.
    """
    for image, row in code.rows(y):
        for first in code.loop(y.width, _RUN):
            for channel in code.vectors(y.channels):
                yield image, row, channel, code.loop((first + _RUN).at_most(y.width), start=first)


def _stream(place: Pointer) -> Value:
    """Load a vector and ask for what comes 4 KB later, which the processor's own prefetching does too late."""
    (place + 1024).prefetch()
    return place.load()


def _normalized(
    code: Code, sources: list[Pointer], channel: Value, statistics: _Statistics
) -> tuple[list[Value], Value, Value]:
    """Return a window's values less their mean, the largest of their results, and the index of that."""
    centred = [_stream(source + channel) - statistics.mean for source in sources]
    return centred, *first_largest(code, [value.multiply_add(statistics.gain, statistics.bias) for value in centred])


def _cleared_sums(code: Code, sums: Images) -> list[Pointer]:
    columns = _columns(sums, code.task, 2)
    for column in columns:
        code.fill(column, sums.channels)
    return columns


@Kernel
def _sum_values(code: Code, *, x: Images, sums: Images) -> None:
    """Values are taken less the first pixel's, so that a large mean does not cancel the variance's digits."""
    own = _cleared_sums(code, sums)
    for image, row, channel, columns in _runs(code, x):
        origin, total, squares = (x.start + channel).load(), Variable(code.full(0)), Variable(code.full(0))
        for column in columns:
            value = _stream(x.pixel(image, row, column) + channel) - origin
            total.set(total.get() + value)
            squares.set(value.multiply_add(value, squares.get()))
        for place, value in zip(own, (total.get(), squares.get()), strict=True):
            (place + channel).add(value)


def _scratch_table(code: Code, table: Images) -> Images:
    return table._replace(start=code.scratch, column_stride=round_up(table.channels, LINE))


@Kernel
def _normalize(
    code: Code,
    relu: bool,
    pool: bool,
    *,
    x: Images,
    y: Images,
    sums: Images,
    table: Images,
    blobs: Blobs,
    eps: Real,
    fraction: Real,
) -> None:
    size, own = (x.batch * x.height * x.width).to_float().broadcast(), _scratch_table(code, table)
    for channel in code.vectors(x.channels):
        mask = code.first_lanes(x.channels - channel)
        offset, square = (total / size for total in _totals(code, sums, channel))
        mean, variance = offset + (x.start + channel).load(), (square - offset * offset).at_least(0)
        inverse = code.full(1) / (variance + eps.broadcast()).sqrt()
        numbers = _Statistics(
            mean, inverse, inverse * (blobs.weight + channel).load(mask), (blobs.bias + channel).load(mask)
        )
        for place, number in zip(_columns(own, 0, 4), numbers, strict=True):
            (place + channel).store(number)
        with code.when(code.task.equals(0)):
            for place, number in zip(_columns(table, 0, 4), numbers, strict=True):
                (place + channel).store(number)
            unbiased = variance * size / (size - 1).at_least(1)
            for running, number in ((blobs.mean_sum + channel, mean), (blobs.variance_sum + channel, unbiased)):
                running.store(running.load(mask).multiply_add(fraction.broadcast(), number), mask)
    with code.when(code.task.equals(0)):
        blobs.weight_sum.store(blobs.weight_sum.scalar() * fraction + 1)
    for image, row, channel, columns in _runs(code, y):
        statistics = _statistics(own, channel)
        for column in columns:
            _, value, _ = _normalized(code, pooled_pixels(x, image, row, column, 1 + pool), channel, statistics)
            target = y.pixel(image, row, column) + channel
            (target + 1024).prefetch()
            target.store(value.at_least(0) if relu else value)


@Kernel
def _sum_gradients(code: Code, relu: bool, pool: bool, *, x: Images, dy: Images, sums: Images, table: Images) -> None:
    own = _cleared_sums(code, sums)
    for image, row, channel, columns in _runs(code, dy):
        statistics, total, products = _statistics(table, channel), Variable(code.full(0)), Variable(code.full(0))
        for column in columns:
            sources = pooled_pixels(x, image, row, column, 1 + pool)
            (chosen, *others), value, choice = _normalized(code, sources, channel, statistics)
            for index, other in enumerate(others, 1):
                chosen = choice.equals(index).choose(other, chosen)
            arriving = _stream(dy.pixel(image, row, column) + channel)
            arriving = (value > 0).choose(arriving, 0) if relu else arriving
            total.set(total.get() + arriving)
            products.set(arriving.multiply_add(chosen, products.get()))
        for place, value in zip(own, (total.get(), products.get()), strict=True):
            (place + channel).add(value)


@Kernel
def _propagate(
    code: Code,
    relu: bool,
    pool: bool,
    *,
    x: Images,
    dy: Images,
    dx: Images,
    sums: Images,
    table: Images,
    dw: Pointer,
    db: Pointer,
) -> None:
    """dx is gain * dy plus a linear function of x, whose constant and slope come from the sums."""
    size = (x.batch * x.height * x.width).to_float().broadcast()
    constants, slopes = _columns(_scratch_table(code, table), 0, 2)
    for channel in code.vectors(x.channels):
        (total, product), (_, inverse, gain, _) = _totals(code, sums, channel), _statistics(table, channel)
        (constants + channel).store(total * gain / size * -1)
        (slopes + channel).store(product * inverse * inverse * gain / size * -1)
        with code.when(code.task.equals(0)):
            (dw + channel).store(product * inverse)
            (db + channel).store(total)
    for image, row, channel, columns in _runs(code, dy):
        statistics, constant, slope = (
            _statistics(table, channel),
            (constants + channel).load(),
            (slopes + channel).load(),
        )
        for column in columns:
            sources, targets = (pooled_pixels(each, image, row, column, 1 + pool) for each in (x, dx))
            centred, value, choice = _normalized(code, sources, channel, statistics)
            arriving = _stream(dy.pixel(image, row, column) + channel) * statistics.gain
            arriving = (value > 0).choose(arriving, 0) if relu else arriving
            # Backwards, so that of a pixel taken twice the first, which has the gradient, is written last.
            for index in reversed(range(len(centred))):
                own = choice.equals(index).choose(arriving, 0)
                (targets[index] + channel).store(centred[index].multiply_add(slope, constant) + own)


class BatchNormPasses:
    """Adds the forward pass to a schedule, which leaves its result in `y`. `backward` adds the other pass."""

    def __init__(
        self, schedule: Schedule, x: Image, blobs: Blobs, eps: float, fraction: float, relu: bool, pool: bool
    ) -> None:
        batch, channels, height, width = x.shape
        self.schedule, self.x, self.settings = schedule, x, (relu, pool)
        self.y = memory.image((batch, channels, ceil_divide(height, 1 + pool), ceil_divide(width, 1 + pool)))
        self.tasks = min(max(batch * channels * height * width >> 14, 1), 32)
        self.table, sums = memory.image((1, channels, 1, 4)), memory.image((self.tasks, channels, 1, 2))
        self.shared: dict[str, Any] = {
            "tasks": self.tasks,
            "scratch": 4 * round_up(channels, LINE),
            "x": x,
            "table": self.table,
        }
        schedule.launch(_sum_values, sums=sums, **self.shared)
        schedule.launch(
            _normalize, relu, pool, y=self.y, sums=sums, blobs=blobs, eps=eps, fraction=fraction, **self.shared
        )

    def backward(self, dy: Image) -> tuple[Image, Image, Image]:
        """Return the gradients of x, the weight and the bias."""
        channels = self.x.channels
        dx, sums = memory.image(self.x.shape), memory.image((self.tasks, channels, 1, 2))
        dw, db = (memory.image((1, channels, 1, 1)) for _ in range(2))
        self.schedule.launch(_sum_gradients, *self.settings, dy=dy, sums=sums, **self.shared)
        self.schedule.launch(_propagate, *self.settings, dy=dy, dx=dx, sums=sums, dw=dw, db=db, **self.shared)
        return dx, dw, db
