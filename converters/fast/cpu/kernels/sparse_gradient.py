"""The backward pass of a convolution whose top's gradient is nearly all zeros, as hard negative mining leaves it."""

from converters.fast.cpu import machine, memory
from converters.fast.cpu.kernel import Kernel
from converters.fast.cpu.language import Code, Images, Value
from converters.fast.cpu.memory import Axes, Image
from converters.fast.cpu.schedule import Schedule


@Kernel
def _backward(
    code: Code, *, x: Images, dy: Images, weight: Images, dx: Images, dw: Images, pad_top: Value, pad_left: Value
) -> None:
    """A task is a part of the batch, and has its own part of dw."""
    for output in code.loop(dw.height):
        for tap in code.loop(dw.width):
            code.fill(dw.pixel(code.task, output, tap), x.channels)

    def add_one_value(image: Value, top: Value, left: Value, output: Value, gradient: Value) -> None:
        for i in code.loop((x.height - top).at_most(weight.height), start=(top * -1).at_least(0)):
            for j in code.loop((x.width - left).at_most(weight.width), start=(left * -1).at_least(0)):
                source, target = x.pixel(image, top + i, left + j), dx.pixel(image, top + i, left + j)
                weights, sums = weight.pixel(output, i, j), dw.pixel(code.task, output, i * weight.width + j)
                for channel in code.vectors(x.channels):
                    for factor, total in ((weights + channel, target + channel), (source + channel, sums + channel)):
                        total.store(factor.load().multiply_add(gradient, total.load()))

    for image in code.share(x.batch):
        for row in code.loop(x.height):
            for column in code.loop(x.width):
                code.fill(dx.pixel(image, row, column), x.channels)
        for row in code.loop(dy.height):
            for column in code.loop(dy.width):
                for first in code.vectors(dy.channels):
                    values, count = dy.pixel(image, row, column) + first, dy.channels - first
                    with code.when((~values.load().equals(0) & code.first_lanes(count)).any()):
                        for lane in code.loop(count.at_most(code.lanes)):
                            with code.when(~(gradient := (values + lane).scalar()).equals(0)):
                                add_one_value(
                                    image, row - pad_top, column - pad_left, first + lane, gradient.broadcast()
                                )


def backward(schedule: Schedule, x: Image, dy: Image, weight: Image, pad: Axes) -> tuple[Image, Image]:
    """Return the gradient of x, and that of the weight as parts of (parts, inputs, outputs, taps).

    The convolution has no stride or dilation, and its inputs fill whole vectors.
    """
    assert x.channels % machine.lanes() == 0
    parts, dx = min(schedule.threads, x.shape[0]), memory.image(x.shape)
    dw = memory.image((parts, x.channels, dy.channels, weight.shape[2] * weight.shape[3]))
    schedule.launch(_backward, tasks=parts, x=x, dy=dy, weight=weight, dx=dx, dw=dw, pad_top=pad[0], pad_left=pad[1])
    return dx, dw
