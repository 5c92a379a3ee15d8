"""Settings for the whole process that spare it work."""

import atexit
import ctypes
import gc
import os
import platform
from functools import cache


def process_rank() -> int:
    """The number of this process under torchrun, and otherwise 0."""
    return int(os.environ.get("RANK", 0))


@cache
def keep_freed_memory() -> None:
    """Stop glibc from returning freed blocks to the system: faulting them in again costs a fifth of a step."""
    if platform.system() == "Linux" and hasattr(libc := ctypes.CDLL(None), "gnu_get_libc_version"):
        trim_threshold, most_mappings = -1, -4  # from malloc.h
        libc.mallopt(trim_threshold, 2**31 - 1)
        libc.mallopt(most_mappings, 0)


def tune_for_command() -> None:
    """For a process of our own. Searching for cycles takes half the time of importing torch, or of reading labels."""
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    keep_freed_memory()
