"""Winograd's minimal filtering (Lavin and Gray, 2016): a tile of a convolution from products at a few points.

Along one axis, a tile of outputs is `outputs @ ((weights @ w) * (inputs @ x))`; in two dimensions each matrix acts on
both axes. There are fewer points than the direct sum has products.
"""

from dataclasses import dataclass, field
from functools import cache
from typing import TypeAlias

import numpy as np

Matrix: TypeAlias = tuple[tuple[float, ...], ...]

# Pairs near 1 keep the powers small: F(4, 3) has a quarter of the rounding error that 0, 1, -1, 2, -2 give.
# F(5, 3) has twice that error. F(6, 3) has four times, which on photographs brings a softmax to 8e-5 off `Net`'s.
_POINTS = {
    4: (0, 1, -1),
    6: (0, 0.625, -0.625, 1.5, -1.5),
    7: (0.3125, -0.3125, 0.875, -0.875, 1.6875, -1.6875),
    8: (0, 0.5, -0.5, 1, -1, 2, -2),
}


@dataclass(frozen=True, eq=False)
class Scheme:
    """The three matrices of F(tile, taps)."""

    name: str
    inputs: Matrix = field(repr=False)  # points x inputs of a tile
    weights: Matrix = field(repr=False)  # points x taps
    outputs: Matrix = field(repr=False)  # outputs of a tile x points

    @property
    def side(self) -> int:
        """The number of points along one axis, which is also that of a tile's inputs."""
        return len(self.inputs)

    @property
    def points(self) -> int:
        return self.side**2

    @property
    def taps(self) -> int:
        return len(self.weights[0])

    @property
    def tile(self) -> int:
        return len(self.outputs)


def transposed(matrix: Matrix) -> Matrix:
    return tuple(zip(*matrix, strict=True))


def _matrix(values: np.ndarray) -> Matrix:
    return tuple(map(tuple, values.tolist()))


@cache
def winograd(tile: int, taps: int) -> Scheme:
    """Build F(tile, taps) after Cook and Toom: evaluate at the points and at infinity, multiply, and interpolate."""
    size = tile + taps - 1
    points = np.array(_POINTS[size], float)
    others = [np.delete(points, index) for index in range(size - 1)]
    inputs = np.array([np.pad(np.poly(roots)[::-1], (0, size - 1 - len(roots))) for roots in (*others, points)])
    divisors = [np.prod(point - roots) for point, roots in zip(points, others, strict=True)]

    def powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(points, count, increasing=True), np.eye(count)[-1]])

    weights = powers(taps) / np.array([*divisors, 1])[:, None]
    return Scheme(f"winograd {tile} {taps}", _matrix(inputs), _matrix(weights), _matrix(powers(tile).T))
