"""L2 normalisation over the channels, with each channel's scale, in one pass."""

from torch import Tensor

from converters.fast.cpu import machine, memory
from converters.fast.cpu.kernel import Kernel, Launch, remembered
from converters.fast.cpu.language import Code, Pointer, Real, Value, Variable


@Kernel
def _normalize(
    code: Code, ragged: bool, *, x: Pointer, y: Pointer, scale: Pointer, width: Value, channels: Value, eps: Real
) -> None:
    """A task is one row."""
    for column in code.loop(width):
        pixel, squares = (code.task * width + column) * channels, Variable(code.full(0))
        for offset, mask in code.vectors(channels, ragged):
            value = (x + pixel + offset).load(mask)
            squares.set(value.multiply_add(value, squares.get()))
        inverse = code.full(1) / code.intrinsic("sqrt", squares.get().reduce(Value.__add__) + eps.spread())
        for offset, mask in code.vectors(channels, ragged):
            (y + pixel + offset).store((x + pixel + offset).load(mask) * inverse * (scale + offset).load(mask), mask)


@remembered
def _prepare(rows: int, width: int, channels: int, eps: float) -> Launch:
    return _normalize.prepare(machine.is_ragged(channels), tasks=rows, width=width, channels=channels, eps=eps)


def normalize(x: Tensor, scale: Tensor, eps: float) -> Tensor:
    batch, channels, height, width = x.shape
    y, launch = memory.image(batch, channels, height, width), _prepare(batch * height, width, channels, eps)
    launch(x=memory.channels_last(x), y=y, scale=scale.expand(channels).contiguous())
    return y
