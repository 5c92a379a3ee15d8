"""Applying a formula to every value of some images, and summing its results over each image's pixels.

A formula is a named function from vectors to a vector, in the kernel language. Each compiles to a kernel of its own.
"""

from collections.abc import Callable
from inspect import signature
from typing import Any, TypeAlias

from converters.fast.cpu import memory
from converters.fast.cpu.kernel import Kernel
from converters.fast.cpu.kernels.epilogue import NO_EPILOGUE, Epilogue, EpilogueCode
from converters.fast.cpu.language import Code, Images, Value, Variable, ceil_divide
from converters.fast.cpu.memory import Image, row_tasks
from converters.fast.cpu.schedule import Schedule

Formula: TypeAlias = Callable[..., Value]
_SUMMED_TOGETHER = 32  # channels in one task


def _operands(formula: Formula, *images: Images) -> tuple[Images, ...]:
    return images[: len(signature(formula).parameters)]


@Kernel
def _apply(code: Code, formula: Formula, *, a: Images, b: Images, c: Images, y: Images, epilogue: EpilogueCode) -> None:
    for image, row in code.rows(y):
        for column in code.loop(y.width):
            pixels = [x.pixel(image, row, column) for x in _operands(formula, a, b, c)]
            for channel in code.vectors(y.channels):
                value = formula(*((pixel + channel).load() for pixel in pixels))
                (y.pixel(image, row, column) + channel).store(*epilogue.apply(code, [value], [channel]))


def _arguments(operands: tuple[Image, ...]) -> dict[str, Any]:
    return dict(zip("abc", (*(x.expand(operands[0].shape) for x in operands), None, None), strict=False))


def apply(schedule: Schedule, formula: Formula, *operands: Image, activation: Epilogue = NO_EPILOGUE) -> Image:
    """Return the formula of up to three images, and then the activation. The others broadcast to the first's shape."""
    y = memory.image(operands[0].shape)
    schedule.launch(_apply, formula, tasks=row_tasks(y.shape), y=y, epilogue=activation, **_arguments(operands))
    return y


@Kernel
def _sum_pixels(
    code: Code, formula: Formula, keep: bool, *, a: Images, b: Images, c: Images, y: Images, sums: Images
) -> None:
    """A task is some channels of one image. Each row is summed on its own first, which keeps the rounding small."""
    chunks, zero = ceil_divide(a.channels, _SUMMED_TOGETHER), code.integer(0)
    image, first = code.task // chunks, code.task % chunks * _SUMMED_TOGETHER
    count, totals = (a.channels - first).at_most(_SUMMED_TOGETHER), sums.pixel(image, zero) + first
    code.fill(totals, count)
    for row in code.loop(a.height):
        for offset in code.vectors(count):
            total, channel = Variable(code.full(0)), first + offset
            for column in code.loop(a.width):
                value = formula(*((x.pixel(image, row, column) + channel).load() for x in _operands(formula, a, b, c)))
                total.set(total.get() + value)
                if keep:
                    (y.pixel(image, row, column) + channel).store(value)
            (totals + offset).add(total.get())


def sum_pixels(schedule: Schedule, formula: Formula, *operands: Image, keep: Image | None = None) -> Image:
    """Return the formula's sums over each image's pixels as (N, C, 1, 1). Its values themselves go to `keep`."""
    batch, channels = operands[0].shape[:2]
    sums, tasks = memory.image((batch, channels, 1, 1)), batch * ceil_divide(channels, _SUMMED_TOGETHER)
    schedule.launch(_sum_pixels, formula, keep is not None, tasks=tasks, y=keep, sums=sums, **_arguments(operands))
    return sums


def identity(x: Value) -> Value:
    return x


def add(a: Value, b: Value) -> Value:
    return a + b


def multiply(a: Value, b: Value) -> Value:
    return a * b


def maximum(a: Value, b: Value) -> Value:
    return a.at_least(b)


def multiply_add(a: Value, factor: Value, term: Value) -> Value:
    return a.multiply_add(factor, term)


def exponential(x: Value, scale: Value, shift: Value) -> Value:
    return x.multiply_add(scale, shift).exp()


def exponential_gradient(dy: Value, y: Value, scale: Value) -> Value:
    return dy * y * scale


def sigmoid(x: Value) -> Value:
    return x.code.full(1) / ((x * -1).exp() + 1)


def sigmoid_gradient(dy: Value, y: Value) -> Value:
    return dy * y * (y.code.full(1) - y)


def relu_gradient(dy: Value, y: Value) -> Value:
    return (y > 0).choose(dy, 0)
