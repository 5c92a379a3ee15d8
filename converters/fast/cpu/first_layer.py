"""3x3 convolution of an image with a few channels, as the plain sum. Winograd's transforms would cost more here."""

import math
from itertools import product

import torch
from torch import Tensor, nn

from converters.fast.cpu import machine, memory
from converters.fast.cpu.kernel import Kernel, Launch, remembered
from converters.fast.cpu.language import Code, Pointer, Value, Variable
from converters.fast.cpu.tiles import add_outer_product

MAX_CHANNELS = 3
_RUN = 8  # pixels computed together


def padded(x: Tensor, pad: int) -> Tensor:
    """With its margin of zeros, and on the right enough more for a whole last run."""
    batch, channels, height, width = memory.checked(x).shape
    result = memory.image(batch, channels, height + 2 * pad, width + 2 * pad + _RUN).zero_()
    result[:, :, pad : pad + height, pad : pad + width] = x
    return result


@Kernel
def _convolve_image(
    code: Code,
    inputs: int,
    ragged: bool,
    *,
    x: Pointer,
    y: Pointer,
    filters: Pointer,
    bias: Pointer,
    relu: Value,
    height: Value,
    width: Value,
    outputs: Value,
) -> None:
    """A task is one row of the output. The filters are (3, 3, inputs, outputs in whole vectors)."""
    line, stride = (width + 2 + _RUN) * inputs, outputs.ceil_divide(code.lanes) * code.lanes
    floor = (relu > 0).choose(code.full(0), -math.inf)
    top = x + (code.task + code.task // height * 2) * line
    for column in code.loop(width, _RUN):
        for output, mask in code.vectors(outputs, ragged):
            shift = (bias + output).load(mask)
            sums = [[Variable(shift)] for _ in range(_RUN)]
            for row in code.loop(3):
                for tap in range(3 * inputs):
                    pixels = [top + row * line + column * inputs + (i * inputs + tap) for i in range(_RUN)]
                    add_outer_product(sums, pixels, [filters + (row * (3 * inputs) + tap) * stride + output])
            for i, (total,) in enumerate(sums):
                with code.when(column + i < width):
                    (y + (code.task * width + column + i) * outputs + output).store(total.get().at_least(floor), mask)


def arrange(weight: Tensor) -> Tensor:
    """Filters for `convolve`."""
    return nn.functional.pad(weight.permute(2, 3, 1, 0), (0, -len(weight) % machine.vector_unit().lanes)).contiguous()


@remembered
def _prepare(batch: int, inputs: int, outputs: int, height: int, width: int, relu: bool) -> Launch:
    sizes = {"height": height, "width": width, "outputs": outputs}
    return _convolve_image.prepare(inputs, machine.is_ragged(outputs), tasks=batch * height, relu=relu, **sizes)


def convolve(x: Tensor, filters: Tensor, bias: Tensor, relu: bool) -> Tensor:
    """`x` comes from `padded`."""
    batch, inputs, height, width = x.shape
    height, width, outputs = height - 2, width - 2 - _RUN, bias.numel()
    if inputs != filters.shape[2]:
        raise ValueError(f"expected {filters.shape[2]} channels, and the bottom has {inputs}")
    y = memory.image(batch, outputs, height, width)
    _prepare(batch, inputs, outputs, height, width, relu)(x=x, y=y, filters=filters, bias=bias)
    return y


@Kernel
def _image_weight_gradient(
    code: Code,
    inputs: int,
    ragged: bool,
    *,
    x: Pointer,
    gradient: Pointer,
    result: Pointer,
    height: Value,
    width: Value,
    outputs: Value,
) -> None:
    """A task is one image, and has its own (3, 3, inputs, outputs) result."""
    line, taps = (width + 2 + _RUN) * inputs, 3 * inputs
    together = 3 if machine.vector_unit().registers > 3 * taps else 1  # rows of the filter whose sums fit the registers
    for row in code.loop(height):
        upstream = gradient + (code.task * height + row) * width * outputs
        for output, mask in code.vectors(outputs, ragged):
            for first in code.loop(3, together):
                top = x + (code.task * (height + 2) + row + first) * line
                sums = {place: Variable(code.full(0)) for place in product(range(together), range(taps))}
                for column in code.loop(width):
                    arriving = (upstream + column * outputs + output).load(mask)
                    for (i, tap), total in sums.items():
                        pixel = (top + line * i + column * inputs + tap).scalar().spread()
                        total.set(pixel.multiply_add(arriving, total.get()))
                for (i, tap), total in sums.items():
                    place = result + ((code.task * 3 + first + i) * taps + tap) * outputs + output
                    place.store(place.load(mask) + total.get(), mask)


def weight_gradient(x: Tensor, gradient: Tensor) -> Tensor:
    """`x` comes from `padded`."""
    batch, outputs, height, width = gradient.shape
    result = torch.zeros(batch, 3, 3, x.shape[1], outputs, dtype=torch.float32)
    sizes = {"height": height, "width": width, "outputs": outputs}
    launch = _image_weight_gradient.prepare(x.shape[1], machine.is_ragged(outputs), tasks=batch, **sizes)
    launch(x=x, gradient=memory.channels_last(gradient), result=result)
    return result.sum(0).permute(3, 2, 0, 1)
