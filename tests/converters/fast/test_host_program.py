"""The tuned paths leave the program that calls them as it was."""

import subprocess
import sys

import pytest

PROGRAM = """
import sys, torch
from converters import Net, Solver

def resident_megabytes():
    return int(open("/proc/self/statm").read().split()[1]) / 256

x = torch.zeros(1, 3, 8, 8)
Net(sys.argv[1]).optimized()(data=x)
Solver(sys.argv[2], tuned=True).step(data=x)
before = resident_megabytes()
block = bytearray(b"x") * 200_000_000
del block
print(resident_megabytes() - before)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_freed_memory_still_returns_to_the_system(trunk_file, make_solver):
    kept = subprocess.check_output([sys.executable, "-c", PROGRAM, trunk_file, make_solver().path])
    assert float(kept) < 20
