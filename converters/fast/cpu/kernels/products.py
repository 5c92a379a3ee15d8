"""The inner loop of every matrix product, and the shape of its block of sums in the registers."""

from collections.abc import Iterator, Sequence

from converters.fast.cpu import machine
from converters.fast.cpu.language import Code, Pointer, Value, Variable, ceil_divide, round_up


def panel_vectors(channels: int) -> int:
    """Choose how many vectors of these channels, a panel, one product takes. Wider panels need fewer loads."""
    vectors = ceil_divide(channels, machine.lanes())
    widths = (3, 2, 1) if machine.vector_unit().registers > 16 else (2, 3, 1)
    return next(width for width in widths if vectors % width == 0)


def block_rows(vectors: int) -> int:
    """Return the most rows of a product with a panel. Their sums fill up to three quarters of the registers."""
    return min(machine.vector_unit().registers * 3 // 4 // vectors, 12)


def row_step(rows: int) -> int:
    """A last, partial block of rows is rounded up to a multiple of this."""
    return rows // (2 if rows % 3 else 3)


def block_sizes(code: Code, rows: int, remaining: Value) -> Iterator[int]:
    """Emit the caller's loop body for a few numbers of rows, of which the smallest that holds `remaining` runs."""
    step = row_step(rows)
    needed = round_up(remaining.at_most(rows), step)
    for size in range(rows, 0, -step):
        with code.when(needed.equals(size)):
            yield size


def add_outer_product(sums: list[list[Variable]], scalars: Sequence[Pointer], vectors: Sequence[Pointer]) -> None:
    """Add scalars[i] * vectors[j] to sums[i][j]."""
    loaded = [vector.load() for vector in vectors]
    for row, scalar in zip(sums, scalars, strict=True):
        factor = scalar.scalar().broadcast()
        for total, vector in zip(row, loaded, strict=True):
            total.set(factor.multiply_add(vector, total.get()))
