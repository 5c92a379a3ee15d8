import os
from types import SimpleNamespace

import psutil
import pytest

from repro import resources
from repro.training.feed import share_resources

GB = 1 << 30


@pytest.fixture
def host(tmp_path, monkeypatch):
    """A machine of 64 cores and 256 GB. Call it with the process's cgroups and their files."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(psutil, "cpu_count", lambda logical: 32)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(total=256 * GB))
    monkeypatch.setattr(resources, "CGROUP_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(resources, "CGROUP_ROOT", tmp_path)

    def limit(membership, files):
        for name, content in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")

    return limit


V1 = "4:memory:/docker/abc\n3:cpuset:/\n2:cpu,cpuacct:/docker/abc\n0::/"
LIMITS = {
    "docker": ("0::/", {"cpu.max": "250000 100000", "memory.max": 8 * GB}, 3, 8),
    "docker without limits": ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 64, 256),
    "slurm, which limits the job above the task": (
        "0::/slurm/job_7/task_0",
        {"slurm/job_7/task_0/memory.max": "max", "slurm/job_7/memory.max": 16 * GB, "slurm/memory.max": 200 * GB},
        64,
        16,
    ),
    "docker on cgroup v1": (
        V1,
        {"cpu/cpu.cfs_quota_us": 400000, "cpu/cpu.cfs_period_us": 100000, "memory/memory.limit_in_bytes": 2 * GB},
        4,
        2,
    ),
    "cgroup v1 without limits": (
        V1,
        {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000, "memory/memory.limit_in_bytes": 2**63 - 4096},
        64,
        256,
    ),
}


@pytest.mark.parametrize("case", LIMITS)
def test_cgroup_limits(host, case):
    membership, files, cores, gigabytes = LIMITS[case]
    host(membership, files)
    assert (resources.usable_cores(), resources.usable_memory()) == (cores, gigabytes * GB)
    resources.fit_threads_to_quota()
    assert os.environ.get("OMP_NUM_THREADS") == (str(cores) if cores < 32 else None)


def test_a_system_without_cgroups_or_affinity(host, monkeypatch):
    monkeypatch.delattr(os, "sched_getaffinity")
    assert (resources.usable_cores(), resources.usable_memory()) == (os.cpu_count(), 256 * GB)


def test_workers_and_caches_fit_the_limits(host):
    assert share_resources(True) == (14, 1200 << 20)
    host("0::/", {"memory.max": 12 * GB})
    assert share_resources(True) == (5, 3 * GB // 5)
    os.environ["LOCAL_WORLD_SIZE"] = "4"
    assert share_resources(True) == (1, 3 * GB // 4)
    assert share_resources(False) == (0, 3 * GB // 4)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="this system has no CPU affinity")
def test_a_job_pinned_to_one_core_gets_no_workers():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert (resources.usable_cores(), share_resources(True)[0]) == (1, 0)
    finally:
        os.sched_setaffinity(0, allowed)
