"""Multiplying vectors by a small constant matrix, in as few operations as its zeros and symmetries allow."""

from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np

from converters.fast.cpu.kernels.schemes import Matrix
from converters.fast.cpu.language import Value


def _add_multiple(total: Value, factor: float, value: Value) -> Value:
    return total + value if factor == 1 else total - value if factor == -1 else value.multiply_add(factor, total)


def _dot(coefficients: np.ndarray, values: Sequence[Value]) -> Value:
    # Starting from a coefficient of 1 saves a multiplication.
    terms = [(float(factor), value) for factor, value in zip(coefficients, values, strict=True) if factor]
    (factor, first), *others = sorted(terms, key=lambda term: term[0] != 1)
    total = first if factor == 1 else first * factor
    for factor, value in others:
        total = _add_multiple(total, factor, value)
    return total


def _twins(rows: np.ndarray) -> list[tuple[int, int]]:
    """Find the pairs of rows that differ in some signs only, as those of the points p and -p do."""
    pairs = combinations(range(len(rows)), 2)
    return [(a, b) for a, b in pairs if (abs(rows[a]) == abs(rows[b])).all() and (rows[a] != rows[b]).any()]


def multiply(matrix: Matrix, operands: Sequence[Value]) -> list[Value]:
    """Return matrix @ operands, where each operand is a vector of channels."""
    rows, values = np.array(matrix), list(operands)
    for a, b in _twins(rows.T):
        values[a], values[b] = values[a] + values[b], values[a] - values[b]
        rows[:, a], rows[:, b] = (rows[:, a] + rows[:, b]) / 2, (rows[:, a] - rows[:, b]) / 2
    shared = {}
    for a, b in _twins(rows):
        even, odd = (rows[a] + rows[b]) / 2, (rows[a] - rows[b]) / 2
        factor = float(odd[odd != 0][0])
        common, opposed = _dot(even, values), _dot(odd / factor, values)
        shared[a], shared[b] = _add_multiple(common, factor, opposed), _add_multiple(common, -factor, opposed)
    return [shared[index] if index in shared else _dot(row, values) for index, row in enumerate(rows)]


def transform(matrix: Matrix, read: Callable[[int, int], Value], write: Callable[[int, int, Value], None]) -> None:
    """Apply the matrix to both axes of a square of vectors."""
    size = len(matrix[0])
    columns = [multiply(matrix, [read(i, j) for i in range(size)]) for j in range(size)]
    for i in range(len(matrix)):
        for j, value in enumerate(multiply(matrix, [column[i] for column in columns])):
            write(i, j, value)
