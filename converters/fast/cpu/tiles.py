"""Cutting images into tiles, and the parts that the convolution kernels share: transforms and products."""
# ruff: noqa: B023  (a kernel's loop body runs once in Python, so its closures cannot outlive their values)

from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from converters.fast.cpu.language import Code, Pointer, Value, Variable
from converters.fast.cpu.memory import LINE
from converters.fast.cpu.schemes import Matrix, Scheme
from converters.fast.cpu.transforms import transform

TILE_FIELDS = 5  # image; row and column of the first input; row and column of the first output
INPUT, OUTPUT = 1, 3  # where each corner is among those fields


def tile_starts(scheme: Scheme, outputs: int, dilation: int) -> np.ndarray:
    """Along one axis, each tile's first output. A dilated convolution is a plain one on each interleaved grid."""
    positions = np.arange(outputs)
    return positions[positions // dilation % scheme.tile == 0]


@lru_cache(maxsize=256)
def tile_table(scheme: Scheme, batch: int, height: int, width: int, pad: int, dilation: int) -> Tensor:
    """(tiles, TILE_FIELDS) for an output of this size."""
    starts = (tile_starts(scheme, size, dilation) for size in (height, width))
    image, *corner = np.meshgrid(np.arange(batch), *starts, indexing="ij")
    first_inputs = [start * scheme.step // scheme.tile - pad for start in corner]
    return torch.from_numpy(np.stack([image, *first_inputs, *corner], -1).reshape(-1, TILE_FIELDS).astype(np.int32))


class Images(NamedTuple):
    """A channels-last batch, as a kernel sees it."""

    start: Pointer
    height: Value
    width: Value
    channels: Value

    def window(
        self, image: Value, top: Value, left: Value, size: int, spacing: Value, outside: Pointer
    ) -> list[list[Pointer]]:
        """The addresses of a square of pixels. Those beyond the image get `outside`, so no branch is needed."""
        rows, columns = ([first + spacing * i for i in range(size)] for first in (top, left))
        column_inside = [(column > -1) & (column < self.width) for column in columns]
        window = []
        for row in rows:
            inside = (row > -1) & (row < self.height)
            line = self.start + (image * self.height + row) * self.width * self.channels
            pixels = zip(columns, column_inside, strict=True)
            window.append([(line + column * self.channels).where(inside & ok, outside) for column, ok in pixels])
        return window

    def prefetch(self, place: Sequence[Value], pixels: range, spacing: Value, first: Value, stop: Value) -> None:
        """Ask for some channels of a square of pixels, given as steps from `place`: image, row and column."""
        image, top, left = place
        origin = self.start + ((image * self.height + top) * self.width + left) * self.channels
        step = spacing * self.channels
        for channel in self.start.code.loop(stop, LINE, first):
            for i, j in product(pixels, repeat=2):
                (origin + channel + step * self.width * i + step * j).prefetch()


def new_inputs(scheme: Scheme) -> range:
    """Along one axis, the inputs of a tile that the tile before it has not read."""
    size = len(scheme.inputs[0])
    return range(max(size - scheme.step, 0), size)


def portion(code: Code, index: Value, parts: Value | int, count: Value) -> Iterator[Value]:
    """A loop over part `index` of the numbers below `count`."""
    return code.loop((index + 1) * count // parts, start=index * count // parts)


def corner(tile: Pointer, side: int) -> tuple[Value, Value, Value]:
    """Image, row and column of a tile's first INPUT or OUTPUT."""
    return tile.integer(), (tile + side).integer(), (tile + side + 1).integer()


def scatter_points(
    code: Code,
    matrix: Matrix,
    window: list[list[Pointer]],
    channels: Value,
    ragged: bool,
    target: Pointer,
    vector_stride: Value,
    upcoming: Sequence[Pointer] = (),
) -> None:
    """Transform one tile's window of pixels, a vector of channels at a time, and fetch the `upcoming` pixels."""
    for offset, mask in code.vectors(channels, ragged):
        for pixel in upcoming:
            (pixel + offset).prefetch()
        first = target + offset // code.lanes * vector_stride
        transform(
            matrix,
            lambda i, j: (window[i][j] + offset).load(mask),
            lambda i, j, value: (first + (i * len(matrix) + j) * code.lanes).store(value),
        )


def add_outer_product(sums: list[list[Variable]], scalars: Sequence[Pointer], vectors: Sequence[Pointer]) -> None:
    """One step of a matrix product whose block of sums stays in registers."""
    loaded = [vector.load() for vector in vectors]
    for row, scalar in zip(sums, scalars, strict=True):
        factor = scalar.scalar().spread()
        for total, vector in zip(row, loaded, strict=True):
            total.set(factor.multiply_add(vector, total.get()))


def clear(code: Code, start: Pointer, count: Value) -> None:
    for offset in code.loop(count, code.lanes):
        (start + offset).store(code.full(0))


def tile_stride(scheme: Scheme, lanes: int) -> int:
    """Floats that one vector of a tile takes at all points. An odd number of vectors spares the cache's sets."""
    return (scheme.points | 1) * lanes


def whole_vectors(count: int, lanes: int) -> int:
    return -(-count // lanes)


def panel_width(channels: int, lanes: int) -> int:
    """How many vectors of these channels one product works on. More need fewer loads, but must divide them."""
    return max(width for width in (1, 2, 3) if whole_vectors(channels, lanes) % width == 0)
