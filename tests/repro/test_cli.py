import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)


def test_help_imports_nothing_heavy():
    code = "import sys, repro.cli; print({'torch', 'cv2', 'numpy', 'matplotlib'} & set(sys.modules))"
    assert python("-c", code).stdout == "set()\n"


@pytest.mark.parametrize("command", ["table", "train", "eval", "detect", "data", "bench", "render", "prototxt"])
def test_help_shows_an_example(uav_repro, command):
    assert f"  uav-repro {command}" in uav_repro(command, "--help").stdout


def test_an_error_is_one_line():
    result = python("-m", "repro", "data", "no such folder")
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1 and "no such folder" in result.stderr
