import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import converters

ROOT = Path(__file__).parents[2]


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=ROOT, capture_output=True, text=True)


def test_help_imports_nothing_heavy():
    code = "import sys, repro.cli; print({'torch', 'cv2', 'numpy', 'matplotlib'} & set(sys.modules))"
    assert python("-c", code).stdout == "set()\n"


@pytest.mark.parametrize(
    "command", ["table", "train", "eval", "detect", "export", "data", "bench", "render", "prototxt"]
)
def test_help_shows_an_example(uav_repro, command):
    assert f"  uav-repro {command}" in uav_repro(command, "--help").stdout


def test_version(uav_repro):
    assert uav_repro("--version").stdout == f"uav-repro {converters.__version__}\n"


def test_an_error_is_one_line():
    result = python("-m", "repro", "data", "no such folder")
    assert result.returncode == 1
    assert result.stderr.count("\n") == 1 and "no such folder" in result.stderr


def test_the_scripts_leave_an_environment_that_is_not_theirs(tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    (tmp_path / ".venv").mkdir()
    (tmp_path / ".venv/mine").touch()
    result = subprocess.run(["bash", tmp_path / "scripts/reproduce_table4.sh"], capture_output=True, text=True)
    assert result.returncode == 1 and "has no working Python" in result.stderr
    assert (tmp_path / ".venv/mine").exists()
