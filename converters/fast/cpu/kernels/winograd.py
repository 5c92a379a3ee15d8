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

_CACHED_FILTERS = 400_000  # floats of packed filters that stay in the nearer caches


class _Scratch(Generic[Number]):
    """The offsets of the parts of a thread's scratch memory, and its size.

    The sums of each point overwrite the inputs of the point before it, which are still in the cache.
    """

    def __init__(self, scheme: Scheme, wide: bool, block: Number, channels: Number) -> None:
        self.layout: PointLayout[Number] = PointLayout(scheme, wide, block, channels)
        self.zeros = 0  # read in place of pixels outside the input
        self.discarded = CHUNK  # written in place of pixels outside the output
        self.corners: Number = round_up(channels, LINE) + self.discarded  # of this block's tiles and the next one's
        self.sums: Number = self.corners + round_up(block * 6, LINE)
        self.points: Number = self.sums + self.layout.point_stride
        self.size: Number = self.sums + self.layout.size


def _multiply(
    code: Code,
    unroll: int,
    layout: PointLayout[Value],
    points: Pointer,
    size: tuple[Value, Value],
    filters: tuple[Pointer, Pointer],
    sums: list[Pointer],
    lines_ahead: tuple[Value, Value],
) -> None:
    """At one point, multiply a matrix of `size` (tiles, inputs) by one panel of filters.

    `sums` has the place of each vector of the panel. Meanwhile the second of `filters` is fetched, and a range of the
    next point's cache lines of inputs.
    """
    lanes, vectors, stride, (tiles, inputs) = code.lanes, len(sums), layout.tile_stride, size
    panel, rows = vectors * lanes, block_rows(vectors)
    # The next filters may be as far away as main memory, so fetching them is spread over all of this work.
    pace = ceil_divide(code.integer(panel), ceil_divide(tiles, rows))
    for first in code.loop(tiles, rows):
        ahead = filters[1] + inputs * (first // rows * pace)
        for line in code.loop(lines_ahead[1], start=lines_ahead[0]) if layout.wide else ():
            for row in range(rows):
                (points + layout.offset(line * LINE, first, 1) + row * stride).prefetch()
        for count in block_sizes(code, rows, tiles - first):
            block = [[Variable(code.full(0)) for _ in sums] for _ in range(count)]
            for channel in code.loop(inputs, unroll):
                scalars, weights = points + layout.offset(channel, first), filters[0] + channel * panel
                for step in range(unroll):
                    if step % (LINE // lanes) == 0:
                        (ahead + (channel + step) * pace).prefetch()
                    add_outer_product(
                        block,
                        [scalars + (step + row * stride) for row in range(count)],
                        [weights + (step * panel + vector * lanes) for vector in range(vectors)],
                    )
            for row, vector in product(range(count), range(vectors)):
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
        transform_columns(code, scheme.outputs, layout, sums + layout.offset(channel))
    pooled = Corner(corner.image, corner.row // factor, corner.column // factor)
    for row in code.loop(ceil_divide(y.height - pooled.row, spacing).at_most(scheme.tile // factor)):
        places = list(row_of_pixels(y._replace(start=y.start + first), pooled, row, scheme.tile // factor, spacing))
        pixels = [pixel.where(inside, discarded) for pixel, inside in places]

        def residual_pixel(index: int) -> Pointer:
            column = (pooled.column + spacing * index).at_most(y.width - 1)
            return epilogue.residual.pixel(pooled.image, pooled.row + row * spacing, column)

        def outputs(line: Value, channel: Value) -> list[Value]:
            points = sums + layout.offset(channel, point=line * scheme.side)
            return multiply(
                scheme.outputs, [(points + layout.point_stride * index).load() for index in range(scheme.side)]
            )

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
    wide: bool,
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
    shares: Value,
    prefetch: Value,
) -> None:
    """A task is one block of tiles and one of `shares` parts of the outputs. A panel is so many `vectors`."""
    panel, factor = vectors * code.lanes, 2 if pool else 1
    scratch = _Scratch(scheme, wide, block, x.channels.at_least(y.channels))
    layout, zeros, corners = scratch.layout, code.scratch + scratch.zeros, code.scratch + scratch.corners
    points, sums = code.scratch + scratch.points, code.scratch + scratch.sums
    matrices = FilterLayout(code.integer(scheme.points), x.channels, code.integer(panel), spaced=True)
    first_tile, share, all_panels = code.task // shares * block, code.task % shares, ceil_divide(y.channels, panel)
    first_panel = share * all_panels // shares
    panels = (share + 1) * all_panels // shares - first_panel
    results = y._replace(start=y.start + first_panel * panel, channels=panels * panel)
    remaining = x.batch * grid.rows * grid.columns - first_tile
    count, upcoming = remaining.at_most(block), (remaining - block).at_most(block).at_least(0) * prefetch

    code.fill(zeros, code.integer(CHUNK))
    grid.list_corners(code, scheme, first_tile, count + upcoming, corners)
    for tile in code.loop(count):
        corner = grid.input_corner(read_corner(corners, tile))
        transform_tile(code, scheme.inputs, x, corner, grid.dilation, zeros, layout, points + tile * layout.tile_stride)

    lines = ceil_divide(x.channels, LINE)
    pace = ceil_divide(lines, panels)
    for point in code.loop(scheme.points):
        # While the products keep the arithmetic busy, fetch where the results go and the next block's pixels.
        for tile in code.share(count * prefetch, point, scheme.points):
            image, row, column = read_corner(corners, tile)
            corner, side = Corner(image, row // factor, column // factor), scheme.tile // factor
            prefetch_tile(code, results, corner, side, range(side), grid.dilation)
        for tile in code.share(upcoming, point, scheme.points):
            corner = grid.input_corner(read_corner(corners, block + tile))
            prefetch_tile(code, x, corner, scheme.side, range(scheme.taps - 1, scheme.side), grid.dilation)
        for index in code.loop(panels):
            matrix, next_point = (
                filters + matrices.offset(first_panel + i, point + j) for i, j in ((index, 0), (0, 1))
            )
            following = (matrix + matrices.offset(code.integer(1))).where(index + 1 < panels, next_point)
            totals = [sums + layout.offset(index * panel + v * code.lanes, point=point) for v in range(vectors)]
            ahead = (index * pace, ((index + 1) * pace).at_most(lines))
            _multiply(
                code,
                unroll,
                layout,
                points + point * layout.point_stride,
                (count, x.channels),
                (matrix, following),
                totals,
                ahead,
            )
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
            (first_panel * panel, results.channels),
            layout,
            sums + tile * layout.tile_stride,
            code.scratch + scratch.discarded,
        )


@lru_cache(maxsize=1024)
def _blocking(
    tiles: int, points: int, inputs: int, panel: int, panels: int, rows: int, threads: int
) -> tuple[int, int]:
    """Choose the tiles in a block, and the number of shares into which the outputs are cut."""
    # Every block reads all the filters. While they fit the cache that is cheap, and small blocks stay there too.
    small, large = (24, 60) if machine.lanes() == LINE else (12, 36)  # wider vectors use up the filters faster
    largest = small if points * inputs * panels * panel <= _CACHED_FILTERS else large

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
    wide = max(x.channels, y.channels) > 128
    schedule.launch(
        _convolve,
        scheme,
        wide,
        vectors,
        1 if x.channels % 4 else 4,
        unpooled is not None,
        tasks=ceil_divide(tiles, block) * shares,
        scratch=_Scratch(scheme, wide, block, max(x.channels, y.channels)).size,
        x=x,
        y=y,
        filters=filters.values,
        epilogue=epilogue,
        grid=grid,
        height=height,
        width=width,
        block=block,
        shares=shares,
        prefetch=worth_prefetching(x, y),
    )
