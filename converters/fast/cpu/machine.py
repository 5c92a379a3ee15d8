"""The vector unit of the host's processor."""

from functools import cache
from typing import NamedTuple

from llvmlite import binding

LINE = 16  # floats in a cache line


class VectorUnit(NamedTuple):
    lanes: int  # floats in a register
    registers: int


@cache
def features() -> str:
    """Return LLVM's list of the processor's instruction sets."""
    try:
        return str(binding.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot list them on every system; the processor's name then implies them
        return ""


@cache
def vector_unit() -> VectorUnit:
    listed = features().split(",")
    if "+avx512f" in listed:
        return VectorUnit(16, 32)
    if "+avx" in listed:
        return VectorUnit(8, 16)
    return VectorUnit(4, 16 if "+sse2" in listed else 32)


def lanes() -> int:
    return vector_unit().lanes
