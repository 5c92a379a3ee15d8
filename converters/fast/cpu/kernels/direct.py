"""Convolution as the direct sum, for any window and stride, and the gradient of its weights."""

from collections.abc import Callable
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

from converters.fast.cpu import machine, memory
from converters.fast.cpu.kernel import Kernel
from converters.fast.cpu.kernels.copies import framed
from converters.fast.cpu.kernels.epilogue import Epilogue, EpilogueCode
from converters.fast.cpu.kernels.packing import FilterLayout, Filters
from converters.fast.cpu.kernels.products import add_outer_product, block_rows, block_sizes, panel_vectors
from converters.fast.cpu.kernels.tiles import advance
from converters.fast.cpu.language import Code, Images, Pointer, Value, Variable, ceil_divide, round_up
from converters.fast.cpu.machine import LINE
from converters.fast.cpu.memory import Axes, Image
from converters.fast.cpu.schedule import Schedule

_ENTRY = 6  # floats that a pixel's three addresses take in the table
_SMALL_FILTERS = 6144  # floats
_CACHED_INPUTS = 32_768  # floats of a block's input, which every panel reads again


class Window(NamedTuple):
    """The geometry of a convolution or pooling, as (rows, columns) each. `pad` is that before the first pixel."""

    kernel: Axes
    stride: Axes = (1, 1)
    pad: Axes = (0, 0)
    dilation: Axes = (1, 1)

    def reach(self, size: Axes) -> Axes:
        """Return the size of the padded input that an output of this size reads."""
        axes = zip(size, self.kernel, self.stride, self.dilation, strict=True)
        return tuple((length - 1) * stride + (taps - 1) * dilation + 1 for length, taps, stride, dilation in axes)


class _Taps(NamedTuple):
    rows: Value
    columns: Value
    row_stride: Value
    column_stride: Value
    row_dilation: Value
    column_dilation: Value


def _block_pixels(vectors: int) -> int:
    """Return the pixels whose sums are in the registers at once. The addresses of more would not fit them."""
    return min(block_rows(vectors), 8)


def _list_pixels(code: Code, first: Value, count: Value, images: list[Images]) -> None:
    """Write the addresses of `count` output pixels in each of three images to a table in the scratch memory."""
    height, width = images[1].height, images[1].width
    for line in code.loop(ceil_divide(first + count, width), start=first // width):
        starts = [each.pixel(line // height, line % height) for each in images]
        before = line * width - first
        for column in code.loop((count - before).at_most(width), start=(before * -1).at_least(0)):
            for field, (start, each) in enumerate(zip(starts, images, strict=True)):
                (code.scratch + (before + column) * _ENTRY + 2 * field).store_pointer(
                    start + column * each.column_stride
                )


def _anchors(x: Images, taps: _Taps) -> Images:
    """View x so that each pixel of the output has its window's first pixel at the same row and column."""
    return x._replace(row_stride=x.row_stride * taps.row_stride, column_stride=x.column_stride * taps.column_stride)


def _sum_windows(
    code: Code,
    unroll: int,
    sums: list[list[Variable]],
    x: Images,
    pixels: list[Pointer],
    taps: _Taps,
    filters: Pointer,
    ahead: tuple[Pointer, Value] | None = None,
) -> None:
    """Add the products of some windows with one panel. Meanwhile fetch from `ahead`, so many floats for each input."""
    lanes, vectors = code.lanes, len(sums[0])
    for i in code.loop(taps.rows):
        for j in code.loop(taps.columns):
            shift = i * taps.row_dilation * x.row_stride + j * taps.column_dilation * x.column_stride
            for channel in code.loop(x.channels, unroll):
                row = (i * taps.columns + j) * x.channels + channel
                for step in range(unroll):
                    if ahead and step % (2 * LINE // lanes) == 0:
                        (ahead[0] + (row + step) * ahead[1]).prefetch()
                    weights = filters + row * (vectors * lanes) + step * vectors * lanes
                    scalars = [pixel + (shift + channel) + step for pixel in pixels]
                    add_outer_product(sums, scalars, [weights + vector * lanes for vector in range(vectors)])


def _store(
    code: Code,
    sums: list[list[Variable]],
    channels: list[Value],
    epilogue: EpilogueCode,
    target: Callable[[int], Pointer],
    residual: Callable[[int], Pointer],
) -> None:
    """Finish and store a block of sums. `target` and `residual` give the pixel of each of its rows."""
    values, vectors = [total.get() for row in sums for total in row], len(channels)
    finished = epilogue.apply(code, values, channels * len(sums), lambda index: residual(index // vectors))
    for row in range(len(sums)):
        pixel = target(row)
        for channel, value in zip(channels, finished[row * vectors :], strict=False):
            (pixel + channel).store(value)


@Kernel
def _convolve(
    code: Code,
    vectors: int,
    unroll: int,
    *,
    x: Images,
    y: Images,
    filters: Pointer,
    epilogue: EpilogueCode,
    taps: _Taps,
    block: Value,
    shares: Value,
) -> None:
    """A task is a block of pixels, which may run over the ends of rows, and one of `shares` parts of the outputs."""
    lanes, panel, rows = code.lanes, vectors * code.lanes, _block_pixels(vectors)
    matrices = FilterLayout(taps.rows * taps.columns, x.channels, code.integer(panel), spaced=False)
    first_pixel = code.task // shares * block
    count = (y.batch * y.height * y.width - first_pixel).at_most(block)
    _list_pixels(code, first_pixel, count, [_anchors(x, taps), y, epilogue.residual])
    # The next panel may be as far away as main memory, so fetching it is spread over all of this one's work.
    pace = ceil_divide(code.integer(panel), ceil_divide(count, rows))

    for index in code.share(ceil_divide(y.channels, panel), code.task % shares, shares):
        channels = [index * panel + vector * lanes for vector in range(vectors)]
        biases = [epilogue.load_bias(code, channel) for channel in channels]
        for first in code.loop(count, rows):
            ahead = filters + matrices.offset(index + 1) + matrices.points * x.channels * (first // rows * pace)
            for size in block_sizes(code, rows, count - first):
                # Rows beyond the last pixel repeat it.
                entries = [code.scratch + (first + row).at_most(count - 1) * _ENTRY for row in range(size)]
                for field, images in ((2, y), (4, epilogue.residual)):
                    with code.when(images.start.is_given()):
                        for entry, channel in product(entries, channels[:: LINE // lanes]):
                            ((entry + field).load_pointer() + channel).prefetch()
                sums = [[Variable(bias) for bias in biases] for _ in entries]
                pixels = [entry.load_pointer() for entry in entries]
                _sum_windows(code, unroll, sums, x, pixels, taps, filters + matrices.offset(index), (ahead, pace))
                _store(
                    code,
                    sums,
                    channels,
                    epilogue,
                    lambda row: (entries[row] + 2).load_pointer(),
                    lambda row: (entries[row] + 4).load_pointer(),
                )


@Kernel
def _convolve_rows(
    code: Code,
    vectors: int,
    unroll: int,
    *,
    x: Images,
    y: Images,
    filters: Pointer,
    epilogue: EpilogueCode,
    taps: _Taps,
) -> None:
    """A task is some rows. With filters so small that they stay in the first-level cache, this has less overhead."""
    panel, rows = vectors * code.lanes, _block_pixels(vectors)
    matrices = FilterLayout(taps.rows * taps.columns, x.channels, code.integer(panel), spaced=False)
    for image, row in code.rows(y):
        for start in code.loop(y.width, rows):
            column = start.at_most(y.width - rows)  # the last block overlaps the one before it

            def pixel_of(images: Images) -> Callable[[int], Pointer]:
                return lambda index: images.pixel(image, row, column) + images.column_stride * index

            for index in code.loop(ceil_divide(y.channels, panel)):
                channels = [index * panel + vector * code.lanes for vector in range(vectors)]
                biases = [epilogue.load_bias(code, channel) for channel in channels]
                sums = [[Variable(bias) for bias in biases] for _ in range(rows)]
                pixels = list(map(pixel_of(_anchors(x, taps)), range(rows)))
                _sum_windows(code, unroll, sums, x, pixels, taps, filters + matrices.offset(index))
                _store(code, sums, channels, epilogue, pixel_of(y), pixel_of(epilogue.residual))


def _blocking(pixels: int, inputs: int, panels: int, rows: int, threads: int) -> tuple[int, int]:
    """Choose the pixels in a block, and the number of shares into which the outputs are cut."""
    largest = min(max(_CACHED_INPUTS // inputs, 10 * rows), 192)
    blocks = ceil_divide(pixels, largest)
    # With few pixels the threads divide the filters, and otherwise the pixels.
    shares = min(ceil_divide(threads, blocks), panels) if blocks < threads else 1
    blocks = round_up(blocks, ceil_divide(threads, shares))
    return round_up(ceil_divide(pixels, blocks), rows), shares


def _rows_as_taps(x: Image, window: Window) -> tuple[Image, Window]:
    """Where a few channels lie densely, a row of taps is one piece of memory: make it one tap of more channels."""
    rows, columns = window.kernel
    if x.channels >= machine.lanes() or x.locate()[2][3] != x.channels or window.dilation[1] > 1:
        return x, window
    return replace(x, shape=(x.shape[0], x.channels * columns, *x.size)), window._replace(kernel=(rows, 1))


def convolve(schedule: Schedule, x: Image, filters: Filters, y: Image, window: Window, epilogue: Epilogue) -> None:
    """Convolve x into y, whose size decides the padding after the last pixel."""
    if all(window.kernel):  # a phase of a deconvolution may have no taps
        x, window = _rows_as_taps(framed(schedule, x, window.pad, window.reach(y.size)), window)
    inputs, vectors, width = x.channels, panel_vectors(y.channels), y.shape[3]
    rows = _block_pixels(vectors)
    # With that many sums, a longer loop body makes LLVM spill registers.
    unroll = next(unroll for unroll in ((2, 1) if rows * vectors > 16 else (4, 3, 1)) if inputs % unroll == 0)
    taps = _Taps(*window.kernel, *window.stride, *window.dilation)  # type: ignore[arg-type]
    arguments: dict[str, Any] = {"x": x, "y": y, "filters": filters.values, "epilogue": epilogue, "taps": taps}
    if filters.values.size <= _SMALL_FILTERS and round_up(width, rows) <= 1.1 * width:
        schedule.launch(_convolve_rows, vectors, unroll, tasks=memory.row_tasks(y.shape), **arguments)
        return
    pixels, panels = y.shape[0] * y.shape[2] * width, ceil_divide(y.channels, vectors * machine.lanes())
    block, shares = _blocking(pixels, inputs * max(window.kernel[0], 1), panels, rows, schedule.threads)
    tasks = ceil_divide(pixels, block) * shares
    schedule.launch(
        _convolve, vectors, unroll, tasks=tasks, scratch=block * _ENTRY, block=block, shares=shares, **arguments
    )


@Kernel
def _weight_gradient(
    code: Code, vectors: int, *, x: Images, dy: Images, result: Images, taps: _Taps, shares: Value, chunk: Value
) -> None:
    """A task is a part of dy's rows, with a result of its own, and one of `shares` parts of the outputs.

    The result is (parts, inputs, outputs, taps). `chunk` rows are multiplied while they are in the cache.
    """
    lanes, rows = code.lanes, block_rows(vectors)
    part, lines = code.task // shares, dy.batch * dy.height
    start, stop = part * lines // result.batch, (part + 1) * lines // result.batch
    for first_line in code.loop(stop, chunk, start):
        for tap in code.loop(result.width):
            shifted = x.pixel(
                code.integer(0), tap // taps.columns * taps.row_dilation, tap % taps.columns * taps.column_dilation
            )
            for channel in code.loop(x.channels, vectors * lanes):
                for group in code.share(ceil_divide(dy.channels, rows), code.task % shares, shares):
                    sums = [[Variable(code.full(0)) for _ in range(vectors)] for _ in range(rows)]
                    image, row = Variable(first_line // dy.height), Variable(first_line % dy.height)
                    for _ in code.loop((stop - first_line).at_most(chunk)):
                        source = x._replace(start=shifted + channel).pixel(image.get(), row.get() * taps.row_stride)
                        gradient = dy.pixel(image.get(), row.get()) + group * rows
                        for column in code.loop(dy.width):
                            add_outer_product(
                                sums,
                                [gradient + column * dy.column_stride + output for output in range(rows)],
                                [
                                    source + column * (x.column_stride * taps.column_stride) + v * lanes
                                    for v in range(vectors)
                                ],
                            )
                        advance(row, dy.height, image)
                    for output, vector in product(range(rows), range(vectors)):
                        place = result.pixel(part, group * rows + output, tap) + channel + vector * lanes
                        place.store(sums[output][vector].get() + (first_line > start).choose(place.load(), 0))


def weight_gradient(schedule: Schedule, x: Image, dy: Image, window: Window) -> Image:
    """Return parts that add up to the weights' gradient, as an image of (parts, inputs, outputs, taps).

    Several taps may have become one of more inputs, which leaves the order in memory as it is.
    """
    x, window = _rows_as_taps(framed(schedule, x, window.pad, window.reach(dy.size)), window)
    vectors = panel_vectors(x.channels)
    rows, (batch, outputs, height, width) = block_rows(vectors), dy.shape
    shares = min(schedule.threads, ceil_divide(outputs, 64))
    parts = min(ceil_divide(schedule.threads, shares), batch * height)
    result = memory.image((parts, x.channels, round_up(outputs, rows), window.kernel[0] * window.kernel[1]))
    taps = _Taps(*window.kernel, *window.stride, *window.dilation)  # type: ignore[arg-type]
    chunk = ceil_divide(128, width)
    schedule.launch(
        _weight_gradient,
        vectors,
        tasks=parts * shares,
        x=x,
        dy=dy,
        result=result,
        taps=taps,
        shares=shares,
        chunk=chunk,
    )
    return result[:, :, :outputs]
