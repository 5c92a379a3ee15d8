"""Winograd convolution with its epilogue and pooling. A block of tiles goes through every stage while in the cache."""

from functools import lru_cache
from itertools import product
from typing import Generic

from converters.fast.cpu import machine
from converters.fast.cpu.kernel import Kernel
from converters.fast.cpu.kernels.epilogue import Epilogue, EpilogueCode
from converters.fast.cpu.kernels.packing import FilterLayout, Filters
from converters.fast.cpu.kernels.products import add_outer_product, block_rows, block_sizes, panel_vectors, row_step
from converters.fast.cpu.kernels.schemes import Scheme
from converters.fast.cpu.kernels.tiles import (
    CHUNK,
    Corner,
    Grid,
    GridCode,
    PointLayout,
    prefetch_tile,
    read_corner,
    row_of_pixels,
    tiles_along,
    transform_columns,
    transform_tile,
    worth_prefetching,
)
from converters.fast.cpu.kernels.transforms import multiply
from converters.fast.cpu.language import Code, Images, Number, Pointer, Value, Variable, ceil_divide, round_up
from converters.fast.cpu.machine import LINE
from converters.fast.cpu.memory import Axes, Image
from converters.fast.cpu.schedule import Schedule

_CACHED_FILTERS = 400_000  # floats of packed filters that stay in the caches
_ONE_SPAN, _SPAN = 128, 64  # up to so many outputs are summed at once; more of them, in spans of the second number


class _Scratch(Generic[Number]):
    """The offsets of the parts of a thread's scratch memory, and its size.

    If one span holds all outputs, the points are needed only once. The sums of each point then overwrite the point
    before it, which is still in the first-level cache. Otherwise the sums lie `apart` (1, not 0) from the points.
    """

    def __init__(self, scheme: Scheme, block: Number, inputs: Number, span: Number, apart: Number) -> None:
        self.point_layout: PointLayout[Number] = PointLayout(scheme, block, inputs)
        self.sum_layout: PointLayout[Number] = PointLayout(scheme, block, span)
        self.zeros = 0  # read in place of pixels outside the input
        self.discarded = CHUNK  # written in place of pixels outside the output
        self.corners: Number = round_up(span, LINE) + self.discarded  # of this block's tiles and the next one's
        self.points: Number = self.corners + round_up(block * 6, LINE) + LINE
        self.sums: Number = self.points - LINE + apart * self.point_layout.size
        self.size: Number = self.points + self.point_layout.size + self.sum_layout.size


def _multiply(
    code: Code,
    unroll: int,
    layout: PointLayout[Value],
    points: Pointer,
    tiles: Value,
    filters: Pointer,
    next_filters: Pointer,
    sums: list[Pointer],
) -> None:
    """At one point, multiply (tiles, inputs) by (inputs, a panel). `sums` has the place of each vector of the panel."""
    lanes, vectors, stride = code.lanes, len(sums), layout.tile_stride
    panel, rows = vectors * lanes, block_rows(vectors)
    # The next filters may be as far away as main memory, so fetching them is spread over all of this work.
    pace = ceil_divide(code.integer(panel), ceil_divide(tiles, rows))
    for first in code.loop(tiles, rows):
        ahead = next_filters + layout.channels * (first // rows * pace)
        for size in block_sizes(code, rows, tiles - first):
            block = [[Variable(code.full(0)) for _ in sums] for _ in range(size)]
            for channel in code.loop(layout.channels, unroll):
                scalars, weights = points + layout.offset(channel, first), filters + channel * panel
                for step in range(unroll):
                    if step % (LINE // lanes) == 0:
                        (ahead + (channel + step) * pace).prefetch()
                    if lanes == LINE:  # narrower vectors leave no load to spare for fetching the next point's tiles
                        (scalars + (channel % LINE + step) * stride + LINE).prefetch()
                    add_outer_product(
                        block,
                        [scalars + (step + row * stride) for row in range(size)],
                        [weights + (step * panel + vector * lanes) for vector in range(vectors)],
                    )
            for row, vector in product(range(size), range(vectors)):
                (sums[vector] + first * stride + row * stride).store(block[row][vector].get())


def _finish_tile(
    code: Code,
    scheme: Scheme,
    pool: bool,
    y: Images,
    size: tuple[Value, Value],
    corner: Corner,
    spacing: Value,
    epilogue: EpilogueCode,
    channels: tuple[Value, Value],
    layout: PointLayout[Value],
    sums: Pointer,
    discarded: Pointer,
) -> None:
    """Transform one tile's sums for a range of channels to its outputs. `size` is that of y before pooling."""
    first, count = channels
    factor = 2 if pool else 1
    for channel in code.vectors(count):
        transform_columns(code, scheme.outputs, scheme.side, sums + layout.offset(channel))
    pooled = Corner(corner.image, corner.row // factor, corner.column // factor)
    for row in code.loop(ceil_divide(y.height - pooled.row, spacing).at_most(scheme.tile // factor)):
        places = list(row_of_pixels(y._replace(start=y.start + first), pooled, row, scheme.tile // factor, spacing))
        pixels = [pixel.where(inside, discarded) for pixel, inside in places]

        def residual_pixel(index: int) -> Pointer:
            column = (pooled.column + spacing * index).at_most(y.width - 1)
            return epilogue.residual.pixel(pooled.image, pooled.row + row * spacing, column)

        def outputs(line: Value, channel: Value) -> list[Value]:
            points = sums + layout.offset(channel, point=line * scheme.side)
            return multiply(scheme.outputs, [(points + index * LINE).load() for index in range(scheme.side)])

        for channel in code.vectors(count):
            values = outputs(row * factor, channel)
            if pool:  # a window that overhangs the image takes its first row or column twice
                below = outputs((row * 2 + 1).at_most(size[0] - 1 - corner.row), channel)
                values = [upper.at_least(lower) for upper, lower in zip(values, below, strict=True)]
                values = [
                    (corner.column + (j + 1) < size[1]).choose(values[j].at_least(values[j + 1]), values[j])
                    for j in range(0, scheme.tile, 2)
                ]
            bias = epilogue.load_bias(code, first + channel)
            values = [value + bias for value in values]
            values = epilogue.apply(code, values, [first + channel] * len(values), residual_pixel)
            for pixel, value in zip(pixels, values, strict=True):
                (pixel + channel).store(value)


@Kernel
def _convolve(
    code: Code,
    scheme: Scheme,
    vectors: int,
    unroll: int,
    pool: bool,
    *,
    x: Images,
    y: Images,
    filters: Pointer,
    epilogue: EpilogueCode,
    grid: GridCode,
    height: Value,
    width: Value,
    block: Value,
    span: Value,
    shares: Value,
    apart: Value,
    prefetch: Value,
) -> None:
    """A task is one block of tiles and one of `shares` parts of the outputs, which it takes `span` panels at a time."""
    panel, factor = vectors * code.lanes, 2 if pool else 1
    scratch = _Scratch(scheme, block, x.channels, span * panel, apart)
    zeros, corners, points, sums = (
        code.scratch + offset for offset in (scratch.zeros, scratch.corners, scratch.points, scratch.sums)
    )
    matrices = FilterLayout(code.integer(scheme.points), x.channels, code.integer(panel), spaced=True)
    first_tile, share, panels = code.task // shares * block, code.task % shares, ceil_divide(y.channels, panel)
    remaining = x.batch * grid.rows * grid.columns - first_tile
    count, upcoming = remaining.at_most(block), (remaining - block).at_most(block).at_least(0) * prefetch

    code.fill(zeros, code.integer(CHUNK))
    grid.list_corners(code, scheme, first_tile, count + upcoming, corners)
    for tile in code.loop(count):
        corner, target = grid.input_corner(read_corner(corners, tile)), points + tile * scratch.point_layout.tile_stride
        transform_tile(code, scheme.inputs, x, corner, grid.dilation, zeros, scratch.point_layout, target)

    stop = (share + 1) * panels // shares
    for first_panel in code.loop(stop, span, share * panels // shares):
        own_panels, first_output = (stop - first_panel).at_most(span), first_panel * panel
        results = y._replace(start=y.start + first_output, channels=own_panels * panel)
        for point in code.loop(scheme.points):
            # While the products keep the arithmetic busy, fetch where the results go and the next block's pixels.
            for tile in code.share(count * prefetch, point, scheme.points):
                image, row, column = read_corner(corners, tile)
                corner, side = Corner(image, row // factor, column // factor), scheme.tile // factor
                prefetch_tile(code, results, corner, side, range(side), grid.dilation)
            for tile in code.share((first_panel + span < stop).choose(code.integer(0), upcoming), point, scheme.points):
                corner = grid.input_corner(read_corner(corners, block + tile))
                prefetch_tile(code, x, corner, scheme.side, range(scheme.taps - 1, scheme.side), grid.dilation)
            for index in code.loop(own_panels):
                matrix = filters + matrices.offset(first_panel + index, point)
                following = (matrix + matrices.offset(code.integer(1))).where(
                    index + 1 < own_panels, filters + matrices.offset(first_panel, point + 1)
                )
                channels = [index * panel + vector * code.lanes for vector in range(vectors)]
                totals = [sums + scratch.sum_layout.offset(channel, point=point) for channel in channels]
                _multiply(code, unroll, scratch.point_layout, points + point * LINE, count, matrix, following, totals)
        for tile in code.loop(count):
            _finish_tile(
                code,
                scheme,
                pool,
                y,
                (height, width),
                read_corner(corners, tile),
                grid.dilation,
                epilogue,
                (first_output, results.channels),
                scratch.sum_layout,
                sums + tile * scratch.sum_layout.tile_stride,
                code.scratch + scratch.discarded,
            )


@lru_cache(maxsize=1024)
def _blocking(
    tiles: int, points: int, inputs: int, panel: int, panels: int, rows: int, threads: int
) -> tuple[int, int]:
    """Choose the tiles in a block, and the number of shares into which the outputs are cut."""
    # Every block reads all the filters. While they fit the cache that is cheap, and small blocks stay there too.
    largest = 12 if points * inputs * panels * panel <= _CACHED_FILTERS else 30
    largest *= 2 if machine.lanes() == LINE else 1  # wider vectors use up the filters faster

    def time(blocking: tuple[int, int]) -> float:
        """The unit is one tile's product with one panel. Loading a panel costs 8, and transforming a tile 1/2."""
        block, shares = blocking
        tasks = ceil_divide(tiles, block) * shares
        return ceil_divide(tasks, threads) * (ceil_divide(panels, shares) * (min(block, tiles) + 8) + block / 2)

    return min(product(range(rows, largest + 1, row_step(rows)), range(1, min(panels, threads) + 1)), key=time)


def convolve(
    schedule: Schedule,
    x: Image,
    filters: Filters,
    y: Image,
    pad: Axes,
    dilation: int,
    epilogue: Epilogue,
    unpooled: Axes | None = None,
) -> None:
    """Convolve x into y with stride 1. Given the size `unpooled` of the result, y is its 2x2 max pooling.

    Pooling needs tiles of an even size and no dilation.
    """
    scheme, (height, width), vectors = filters.scheme, unpooled or y.size, panel_vectors(y.channels)
    assert scheme is not None
    grid = Grid(tiles_along(scheme, height, dilation), tiles_along(scheme, width, dilation), dilation, *pad)
    tiles, panel = x.shape[0] * grid.rows * grid.columns, vectors * machine.lanes()
    panels = ceil_divide(y.channels, panel)
    block, shares = _blocking(tiles, scheme.points, x.channels, panel, panels, block_rows(vectors), schedule.threads)
    own_panels = ceil_divide(panels, shares)
    span = own_panels if own_panels * panel <= _ONE_SPAN else ceil_divide(_SPAN, panel)
    apart = int(span < own_panels)
    schedule.launch(
        _convolve,
        scheme,
        vectors,
        1 if x.channels % 4 else 4,
        unpooled is not None,
        tasks=ceil_divide(tiles, block) * shares,
        scratch=_Scratch(scheme, block, x.channels, span * panel, apart).size,
        x=x,
        y=y,
        filters=filters.values,
        epilogue=epilogue,
        grid=grid,
        height=height,
        width=width,
        block=block,
        span=span,
        shares=shares,
        apart=apart,
        prefetch=worth_prefetching(x, y),
    )
