"""Settings of the whole process. Only our commands change them: a library call leaves its host program alone."""

import atexit
import ctypes
import gc
import os
import platform


def process_rank() -> int:
    """The number of this process under torchrun, and otherwise 0."""
    return int(os.environ.get("RANK", 0))


def _keep_freed_memory() -> None:
    """Stop glibc from returning freed blocks to the system: faulting them in again costs a fifth of a step."""
    if platform.system() == "Linux" and hasattr(libc := ctypes.CDLL(None), "gnu_get_libc_version"):
        trim_threshold, most_mappings = -1, -4  # from malloc.h
        libc.mallopt(trim_threshold, 2**31 - 1)
        libc.mallopt(most_mappings, 0)


def tune_for_command() -> None:
    """Make the garbage collector and the allocator cheaper, in a process that runs one of our commands.

    Collecting reference cycles otherwise takes half the time of importing torch, or of reading labels.
    """
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    _keep_freed_memory()
