"""The cores and the memory that this process may use, which a container or a cluster job limits."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

CGROUP_MEMBERSHIP, CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def usable_cores() -> int:
    """Count the cores that this process is allowed to run on, or those that its CPU quota pays for if fewer."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*_cgroup_limits("", "cpu.max"), *_cgroup_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([allowed, *(math.ceil(quota / period) for quota, period in quotas)])


def usable_memory() -> int:
    """Return the machine's memory in bytes, or the limit on this process if that is lower."""
    limits = [*_cgroup_limits("", "memory.max"), *_cgroup_limits("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *(limit for (limit,) in limits)])


def fit_threads_to_quota() -> None:
    """Call this before importing torch, which would start a thread for every core of a container's host."""
    if usable_cores() < (psutil.cpu_count(logical=False) or 0):
        os.environ.setdefault("OMP_NUM_THREADS", str(usable_cores()))


def _cgroup_limits(controller: str, *files: str) -> Iterator[list[int]]:
    """Yield the numbers in these files for the process's control group, and for each above it, that sets a limit.

    `controller` names a hierarchy of cgroup v1, and is empty for cgroup v2.
    """
    for line in CGROUP_MEMBERSHIP.read_text().splitlines() if CGROUP_MEMBERSHIP.exists() else ():
        _, controllers, name = line.split(":", 2)
        if controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            for level in (group, *group.parents):
                folder = CGROUP_ROOT / controller / level
                with suppress(OSError, ValueError):  # "max" or -1 stands for no limit
                    numbers = [int(word) for file in files for word in (folder / file).read_text().split()]
                    if min(numbers) > 0:
                        yield numbers
