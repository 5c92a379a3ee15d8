"""Windows that slide over each channel on its own: depthwise convolution and deconvolution, and pooling."""

from collections.abc import Sequence
from itertools import product
from typing import Literal, NamedTuple

import torch

from converters.fast.cpu import memory
from converters.fast.cpu.kernel import Kernel
from converters.fast.cpu.kernels.direct import Window
from converters.fast.cpu.kernels.epilogue import NO_EPILOGUE, Epilogue, EpilogueCode
from converters.fast.cpu.language import Code, Images, Pointer, Value, Variable, round_up
from converters.fast.cpu.machine import LINE
from converters.fast.cpu.memory import Image, row_tasks
from converters.fast.cpu.schedule import Schedule

Method = Literal["convolution", "deconvolution", "MAX", "AVE"]
MAX_TAPS = 64  # along a row, where the kernel is unrolled
_LOWEST = torch.finfo(torch.float32).min  # what Caffe's max pooling gives for a window wholly in the padding


class _Axis(NamedTuple):
    taps: Value
    stride: Value
    pad: Value
    dilation: Value


def _counted_taps(axis: _Axis, output: Value, length: Value) -> Value:
    """Caffe's average counts the declared padding, but not what a last window overhangs beyond it."""
    return (length + axis.pad * 2 - output * axis.stride).at_most(axis.taps).to_float()


@Kernel
def _slide(
    code: Code,
    method: Method,
    horizontal: tuple[int, int, int, int],
    pixels: int,
    *,
    x: Images,
    y: Images,
    weight: Images,
    epilogue: EpilogueCode,
    vertical: _Axis,
) -> None:
    """A task is some rows of y, which it takes `pixels` at a time so that each input is loaded once for them all."""
    taps, stride, pad, dilation = horizontal
    transposed, neutral = method == "deconvolution", _LOWEST if method == "MAX" else 0
    # For each input column, counted from the block's own, the (output pixel, tap) that it goes into.
    uses: dict[int, list[tuple[int, int]]] = {}
    for pixel, tap in product(range(pixels), range(taps)):
        if not transposed:
            uses.setdefault(pixel * stride - pad + tap * dilation, []).append((pixel, tap))
        elif (pixel + pad - tap * dilation) % stride == 0:
            uses.setdefault((pixel + pad - tap * dilation) // stride, []).append((pixel, tap))
    outside, discarded = code.scratch, code.scratch + round_up(x.channels, LINE)
    code.fill(outside, x.channels, neutral)

    def block(image: Value, row: Value, column: Value, rows: list[Value], at_edge: bool) -> None:
        left = column // stride if transposed else column * stride
        first_tap, stop_tap, tap_step, first_row, row_step = rows
        for channel in code.vectors(x.channels):
            start = code.full(neutral) if method in ("MAX", "AVE") else epilogue.load_bias(code, channel)
            totals, line = [Variable(start) for _ in range(pixels)], Variable(first_row)
            for i in code.loop(stop_tap, tap_step, first_tap):
                source = x.pixel(image, line.get(), left) + channel
                line.set(line.get() + row_step)
                for offset, targets in sorted(uses.items()):
                    place = source + x.column_stride * offset
                    value = (place.where((left + offset).is_index_of(x.width), outside) if at_edge else place).load()
                    for pixel, tap in targets:
                        total = totals[pixel].get()
                        if method in ("MAX", "AVE"):
                            totals[pixel].set(total.at_least(value) if method == "MAX" else total + value)
                        else:
                            factor = (weight.pixel(code.integer(0), i, tap) + channel).load()
                            totals[pixel].set(value.multiply_add(factor, total))
            values = [total.get() for total in totals]
            if method == "AVE":
                across = _Axis(*map(code.integer, horizontal))
                counts = [_counted_taps(across, column + pixel, x.width) for pixel in range(pixels)]
                values = [
                    v / (n * _counted_taps(vertical, row, x.height)).broadcast()
                    for v, n in zip(values, counts, strict=True)
                ]
            elif method != "MAX":
                values = epilogue.apply(code, values, [channel] * pixels)
            for pixel, value in enumerate(values):
                place = y.pixel(image, row, column) + channel + y.column_stride * pixel
                (place.where(column + pixel < y.width, discarded) if at_edge else place).store(value)

    for image, row in code.rows(y):
        if transposed:  # without dilation, tap i comes from the input row (row + pad - i) / stride
            top = row + vertical.pad
            first_row = (top // vertical.stride).at_most(x.height - 1)
            rows = [
                top - first_row * vertical.stride,
                (top + 1).at_most(vertical.taps),
                vertical.stride,
                first_row,
                code.integer(-1),
            ]
        else:
            top = row * vertical.stride - vertical.pad
            first_tap, stop_tap = (
                ((limit - top).at_least(0) + vertical.dilation - 1) // vertical.dilation
                for limit in (code.integer(0), x.height)
            )
            rows = [
                first_tap,
                stop_tap.at_most(vertical.taps),
                code.integer(1),
                top + first_tap * vertical.dilation,
                vertical.dilation,
            ]
        for column in code.loop(y.width, pixels):
            left = column // stride if transposed else column * stride
            inside = (left + min(uses) > -1) & (left + max(uses) < x.width) & (column + (pixels - 1) < y.width)
            for at_edge in (False, True):
                with code.when(~inside if at_edge else inside):
                    block(image, row, column, rows, at_edge)


def slide(
    schedule: Schedule,
    method: Method,
    x: Image,
    y: Image,
    window: Window,
    weight: Image | None = None,
    epilogue: Epilogue = NO_EPILOGUE,
) -> Image:
    """Fill y and return it. The weight is (1, C, H, W), and the epilogue may not have a residual."""
    vertical, horizontal = zip(*window, strict=True)
    taps, stride = horizontal[:2]
    if method == "deconvolution":
        pixels = round_up(8, stride)
    else:
        pixels = min((8, 7, 5), key=lambda count: round_up(y.shape[3], count) * (1 + 2 / count)) if taps <= 5 else 2
    schedule.launch(
        _slide,
        method,
        horizontal,
        pixels,
        tasks=row_tasks(y.shape),
        scratch=round_up(x.channels, LINE) + LINE,
        x=x,
        y=y,
        weight=weight,
        epilogue=epilogue,
        vertical=_Axis(*vertical),  # type: ignore[arg-type]
    )
    return y


def first_largest(code: Code, values: Sequence[Value]) -> tuple[Value, Value]:
    """Return, lane by lane, the largest value and the index of the first that has it."""
    best, choice = values[0], code.full(0)
    for index, value in enumerate(values[1:], 1):
        choice = (value > best).choose(code.full(index), choice)
        best = best.at_least(value)
    return best, choice


def pooled_pixels(x: Images, image: Value, row: Value, column: Value, side: int) -> list[Pointer]:
    """Return the pixels of a 2x2 (or 1x1) pooling window. One that overhangs takes its first row or column twice."""
    rows, columns = (
        [start * side, (start * side + 1).at_most(length - 1)][:side]
        for start, length in ((row, x.height), (column, x.width))
    )
    return [x.pixel(image, *place) for place in product(rows, columns)]


@Kernel
def _unpool(code: Code, *, x: Images, dy: Images, dx: Images) -> None:
    for image, row in code.rows(dy):
        for column in code.loop(dy.width):
            sources, targets = (pooled_pixels(each, image, row, column, 2) for each in (x, dx))
            for channel in code.vectors(x.channels):
                _, choice = first_largest(code, [(source + channel).load() for source in sources])
                gradient = (dy.pixel(image, row, column) + channel).load()
                # Backwards, so that of a pixel taken twice the first, which has the gradient, is written last.
                for index in reversed(range(4)):
                    (targets[index] + channel).store(choice.equals(index).choose(gradient, 0))


def halving_pool_gradient(schedule: Schedule, x: Image, dy: Image) -> Image:
    """Return the gradient of the bottom x of a 2x2 max pooling with stride 2."""
    dx = memory.image(x.shape)
    schedule.launch(_unpool, tasks=row_tasks(dy.shape), x=x, dy=dy, dx=dx)
    return dx
