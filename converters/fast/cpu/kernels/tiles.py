"""Cutting images into Winograd tiles, and transforming a block of tiles to the scheme's points."""

import math
from collections.abc import Iterator
from typing import Generic, NamedTuple

from converters.fast.cpu import machine
from converters.fast.cpu.kernels.schemes import Matrix, Scheme
from converters.fast.cpu.kernels.transforms import multiply
from converters.fast.cpu.language import Code, Images, Number, Pointer, Value, Variable, ceil_divide
from converters.fast.cpu.machine import LINE
from converters.fast.cpu.memory import Image

CHUNK = 4 * LINE  # channels that go through both axes of a transform together, and so stay in the first-level cache


def tiles_along(scheme: Scheme, length: int, dilation: int) -> int:
    """Count the tiles along an axis of the output. A dilated convolution is a plain one on each interleaved grid."""
    whole, rest = divmod(length, scheme.tile * dilation)
    return whole * dilation + min(rest, dilation)


class Grid(NamedTuple):
    """The tiles of a batch, and the padding before its first input."""

    rows: int
    columns: int
    dilation: int
    pad_top: int
    pad_left: int


class Corner(NamedTuple):
    """The image, row and column of a tile's first pixel."""

    image: Value
    row: Value
    column: Value


class GridCode(NamedTuple):
    """A `Grid` as a kernel's argument."""

    rows: Value
    columns: Value
    dilation: Value
    pad_top: Value
    pad_left: Value

    def list_corners(self, code: Code, scheme: Scheme, first: Value, count: Value, table: Pointer) -> None:
        """Write the output corners of `count` tiles to a table of three integers a tile."""
        line = first // self.columns
        image, row, column = map(Variable, (line // self.rows, line % self.rows, first % self.columns))
        for tile in code.loop(count):
            starts = [Variable(index.get() * scheme.tile) for index in (row, column)]
            with code.when(self.dilation > 1):
                for start, index in zip(starts, (row, column), strict=True):
                    start.set(start.get() - index.get() % self.dilation * (scheme.tile - 1))
            for field, value in enumerate((image, *starts)):
                (table + tile * 3 + field).store(value.get())
            advance(column, self.columns, row)
            wrap(row, self.rows, image)

    def input_corner(self, corner: Corner) -> Corner:
        return Corner(corner.image, corner.row - self.pad_top, corner.column - self.pad_left)


def wrap(index: Variable, length: Value, outer: Variable) -> None:
    """If an index has reached its length, set it to 0 and carry one to the outer index."""
    inside = index.get() < length
    outer.set(inside.choose(outer.get(), outer.get() + 1))
    index.set(inside.choose(index.get(), 0))


def advance(index: Variable, length: Value, outer: Variable) -> None:
    index.set(index.get() + 1)
    wrap(index, length, outer)


def read_corner(table: Pointer, tile: Value) -> Corner:
    return Corner(*((table + tile * 3 + field).integer() for field in range(3)))


class PointLayout(Generic[Number]):
    """A block of tiles at a scheme's points. The unit is a cache line of channels.

    A small block is (lines, tiles, points), which keeps a transform's accesses close together. A `wide` one would then
    have each line of a product on a page of its own, so it is (points, lines, tiles). Odd counts spread the lines over
    all sets of the cache. There is room for one more point than the scheme has.
    """

    def __init__(self, scheme: Scheme, wide: bool, tiles: Number, channels: Number) -> None:
        self.side, self.wide, lines = scheme.side, wide, ceil_divide(channels, LINE)
        self.tile_stride = LINE if wide else (scheme.points + 1 | 1) * LINE
        self.line_stride: Number = (tiles if wide else tiles | 1) * self.tile_stride
        self.point_stride: Number = (lines * tiles | 1) * LINE if wide else tiles * 0 + LINE
        self.size: Number = self.point_stride * (scheme.points + 1) if wide else lines * self.line_stride

    def offset(self, channel: Number, tile: Number | int = 0, point: Number | int = 0) -> Number:
        return channel // LINE * self.line_stride + channel % LINE + tile * self.tile_stride + self.point_stride * point


def row_of_pixels(x: Images, corner: Corner, row: Value, count: int, spacing: Value) -> Iterator[tuple[Pointer, Value]]:
    """Yield the address of each pixel in one row of a tile, and whether it lies inside the image."""
    line = corner.row + row * spacing
    first, width = x.pixel(corner.image, line, corner.column), line.is_index_of(x.height).choose(x.width, 0)
    for index in range(count):
        yield first + spacing * x.column_stride * index, (corner.column + spacing * index).is_index_of(width)


def transform_tile(
    code: Code,
    matrix: Matrix,
    x: Images,
    corner: Corner,
    spacing: Value,
    zeros: Pointer,
    layout: PointLayout[Value],
    target: Pointer,
) -> None:
    """Apply the matrix along a tile's rows and then, in place, along its columns. `zeros` holds CHUNK of them."""
    side, size = len(matrix), len(matrix[0])
    for first in code.loop(x.channels, CHUNK):
        count, chunk = (x.channels - first).at_most(CHUNK), target + layout.offset(first)
        for row in code.loop(size):
            places = list(row_of_pixels(x._replace(start=x.start + first), corner, row, size, spacing))
            pixels = [pixel.where(inside, zeros) for pixel, inside in places]
            for channel in code.vectors(count):
                points = chunk + layout.offset(channel, point=row * side)
                for index, value in enumerate(multiply(matrix, [(pixel + channel).load() for pixel in pixels])):
                    (points + layout.point_stride * index).store(value)
        for channel in code.vectors(count):
            transform_columns(code, matrix, layout, chunk + layout.offset(channel))


def transform_columns(code: Code, matrix: Matrix, layout: PointLayout[Value], points: Pointer) -> None:
    """Apply the matrix, in place, to each column of one vector's points."""
    side, stride = layout.side, layout.point_stride
    for column in code.loop(side):
        places = [points + column * stride + stride * (row * side) for row in range(side)]
        for place in (
            places if layout.wide else ()
        ):  # the next tile's points lie too far apart for the processor to foresee them
            (place + layout.tile_stride).prefetch()
        values = multiply(matrix, [place.load() for place in places[: len(matrix[0])]])
        for place, value in zip(places, values, strict=False):
            place.store(value)


def worth_prefetching(*images: Image) -> bool:
    """Narrow vectors are slow enough for the processor to fetch by itself, unless images come from main memory."""
    return machine.lanes() == LINE or sum(math.prod(image.shape) for image in images) > 1 << 22


def prefetch_tile(code: Code, x: Images, corner: Corner, rows: int, columns: range, spacing: Value) -> None:
    """Start to fetch some columns of a tile."""
    for row in code.loop(rows):
        first = x.pixel(corner.image, corner.row + row * spacing, corner.column)
        for channel in code.loop(x.channels, LINE):
            for column in columns:
                (first + channel + spacing * x.column_stride * column).prefetch()
