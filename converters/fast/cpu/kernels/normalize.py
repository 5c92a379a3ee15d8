"""Normalisation across the channels of each pixel: SSD's L2 normalisation with its gradient, and LRN."""

from collections.abc import Callable

from converters.fast.cpu import memory
from converters.fast.cpu.kernel import Kernel
from converters.fast.cpu.language import Code, Images, Pointer, Real, Value, Variable, round_up
from converters.fast.cpu.machine import LINE
from converters.fast.cpu.memory import Image, row_tasks
from converters.fast.cpu.schedule import Schedule


def _dot(code: Code, a: Pointer, b: Pointer, channels: Value) -> Value:
    """Return the dot product of two pixels in every lane."""
    total, whole = Variable(code.full(0)), channels // code.lanes * code.lanes
    for channel in code.vectors(whole):
        total.set((a + channel).load().multiply_add((b + channel).load(), total.get()))
    with code.when(whole < channels):
        mask = code.first_lanes(channels - whole)
        total.set((a + whole).load(mask).multiply_add((b + whole).load(mask), total.get()))
    return total.get().reduce(Value.__add__)


def _for_row(code: Code, width: Value, slot: int, compute: Callable[[Value], Value]) -> Callable[[Value], Value]:
    """Compute one number for each pixel of a row beforehand, so that their long latencies overlap."""
    numbers = code.scratch + width * slot
    for column in code.loop(width):
        (numbers + column).store(compute(column).first())
    return lambda column: (numbers + column).scalar().broadcast()


def _inverse_norms(code: Code, x: Images, image: Value, row: Value, eps: Real) -> Callable[[Value], Value]:
    def inverse_norm(column: Value) -> Value:
        pixel = x.pixel(image, row, column)
        return code.full(1) / (_dot(code, pixel, pixel, x.channels) + eps.broadcast()).sqrt()

    return _for_row(code, x.width, 0, inverse_norm)


@Kernel
def _normalize(code: Code, *, x: Images, y: Images, scale: Pointer, eps: Real) -> None:
    for image, row in code.rows(x):
        inverse = _inverse_norms(code, x, image, row, eps)
        for column in code.loop(x.width):
            source, target, factor = x.pixel(image, row, column), y.pixel(image, row, column), inverse(column)
            for channel in code.vectors(x.channels):
                (target + channel).store((source + channel).load() * factor * (scale + channel).load())


def normalize(schedule: Schedule, x: Image, scale: Image, eps: float) -> Image:
    """Divide each pixel by its L2 norm, and multiply it by the (1, C, 1, 1) scale."""
    y = memory.image(x.shape)
    schedule.launch(_normalize, tasks=row_tasks(x.shape), scratch=x.shape[3], x=x, y=y, scale=scale, eps=eps)
    return y


@Kernel
def _normalize_gradient(
    code: Code, *, x: Images, dy: Images, dx: Images, scale: Pointer, sums: Images, eps: Real
) -> None:
    """As in Caffe, the scale is applied after the projection."""
    own = sums.pixel(code.task, code.integer(0))
    code.fill(own, x.channels)
    for image, row in code.rows(x):
        inverse = _inverse_norms(code, x, image, row, eps)
        dot = _for_row(
            code, x.width, 1, lambda j: _dot(code, x.pixel(image, row, j), dy.pixel(image, row, j), x.channels)
        )
        for column in code.loop(x.width):
            source, arriving, target = (each.pixel(image, row, column) for each in (x, dy, dx))
            factor = inverse(column)
            along = dot(column) * factor * -1
            for channel in code.vectors(x.channels):
                unit, gradient = (source + channel).load() * factor, (arriving + channel).load()
                (own + channel).add(unit * gradient)
                (target + channel).store(unit.multiply_add(along, gradient) * factor * (scale + channel).load())


def normalize_gradient(schedule: Schedule, x: Image, dy: Image, scale: Image, eps: float) -> tuple[Image, Image]:
    """Return the gradient of x, and parts of (parts, C, 1, 1) that add up to that of the scale."""
    tasks = row_tasks(x.shape)
    dx, sums = memory.image(x.shape), memory.image((tasks, x.channels, 1, 1))
    schedule.launch(
        _normalize_gradient, tasks=tasks, scratch=2 * x.shape[3], x=x, dy=dy, dx=dx, scale=scale, sums=sums, eps=eps
    )
    return dx, sums


@Kernel
def _local_response(code: Code, size: int, *, x: Images, y: Images, pitch: Value, factor: Real, k: Real) -> None:
    """The squares of a row go to the scratch memory, `pitch` apart, with zeros between the pixels."""
    squares = code.scratch + round_up(size // 2, LINE)
    code.fill(code.scratch, pitch * x.width + round_up(size // 2, LINE))
    for image, row in code.rows(x):
        for column in code.loop(x.width):
            for channel in code.vectors(x.channels):
                value = (x.pixel(image, row, column) + channel).load(code.first_lanes(x.channels - channel))
                (squares + column * pitch + channel).store(value * value)
        for column in code.loop(x.width):
            for channel in code.vectors(x.channels):
                first, *others = ((squares + column * pitch + channel + (i - size // 2)).load() for i in range(size))
                root = sum(others, first).multiply_add(factor.broadcast(), k.broadcast()).sqrt()
                value = (x.pixel(image, row, column) + channel).load() / (root * root.sqrt())
                (y.pixel(image, row, column) + channel).store(value)


def local_response(schedule: Schedule, x: Image, size: int, alpha: float, k: float) -> Image:
    """Apply LRN across channels with Caffe's default beta of 0.75, which takes two square roots and no power."""
    y, margin = memory.image(x.shape), round_up(size // 2, LINE)
    pitch = round_up(x.channels, LINE) + margin
    numbers = {"pitch": pitch, "factor": alpha / size, "k": k}
    schedule.launch(
        _local_response, size, tasks=row_tasks(x.shape), scratch=pitch * x.shape[3] + margin, x=x, y=y, **numbers
    )
    return y
