"""Systems on which the CPU's kernels cannot be built, or have no OpenMP team, each simulated in a new process."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

SYSTEMS = {
    "no executable memory": (
        "binding.check_jit_execution = Mock(side_effect=OSError(13, 'no executable memory'))",
        r"cannot be built here \(.*no executable memory\)",
    ),
    "old llvmlite": ("llvmlite.__version__ = '0.44.0'", r"llvmlite 0.44.0 is too old; run `pip install -U llvmlite`"),
    "no OpenMP": (
        "load = ctypes.CDLL; ctypes.CDLL = lambda f, **k: object() if f == torch._C.__file__ else load(f, **k)",
        None,
    ),
}
PROGRAM = """
import ctypes, llvmlite, numpy, torch
from unittest.mock import Mock
from llvmlite import binding
{system}
from converters import Net, Solver
torch.set_num_threads(2)
inputs, expected = dict(numpy.load("solver_refinedet/inputs.npz")), numpy.load("solver_refinedet/outputs.npz")["loss"]
solver = Solver("solver_refinedet/solver.prototxt", "solver_refinedet/weights.caffemodel", tuned=True)
numpy.testing.assert_allclose([solver.step(**inputs) for _ in expected], expected, rtol=1e-3)
net, image = Net({trunk!r}, phase="TRAIN"), torch.randn(4, 3, 21, 18)
net(data=image)  # gives BatchNorm its statistics
torch.testing.assert_close(net.eval().optimized()(data=image), net(data=image), rtol=1e-3, atol=1e-3)
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", SYSTEMS)
def test_the_result_is_right_and_a_slower_path_is_announced_once(name, trunk_file):
    (system, notice), tests = SYSTEMS[name], Path(__file__).parents[2]
    program = PROGRAM.format(system=system, trunk=str(trunk_file))
    environment = os.environ | {"PYTHONPATH": str(tests.parent)}
    done = subprocess.run(
        [sys.executable, "-c", program], cwd=tests / "converters/recordings", env=environment, capture_output=True
    )
    printed = done.stderr.decode()
    assert done.returncode == 0, printed
    assert len(re.findall(notice or "kernels", printed)) == bool(notice)
