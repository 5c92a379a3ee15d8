"""scripts/setup.sh, with a stand-in for Python that records what pip is asked for."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the stand-in for Python is a shell script")

PYTHON = """#!/bin/sh
case "$*" in
    "-m venv"*) mkdir -p "$3/$FOLDER" && cp "$0" "$3/$FOLDER/$PROGRAM" ;;
    "-m pip install"*) shift 4; echo "$*" ;;
    "-c import torch") exit 1 ;;
esac
"""


@pytest.fixture
def set_up(tmp_path):
    """Sources the script in a checkout of its own, and returns the lines that it printed."""
    root, programs = tmp_path / "my checkout", tmp_path / "bin"
    shutil.copytree(Path(__file__).parents[1] / "scripts", root / "scripts")
    (root / "pyproject.toml").touch()
    programs.mkdir()
    for name, text in (("python3", "#!/bin/sh\nexit 49\n"), ("python", PYTHON)):  # as with the Microsoft Store's alias
        (programs / name).write_text(text)
        (programs / name).chmod(0o755)

    def run(**variables):
        environment = {"PATH": f"{programs}:{os.defpath}", "FOLDER": "bin", "PROGRAM": "python"} | variables
        command = ["bash", "-c", 'source scripts/setup.sh; echo "${PYTHON#"$ROOT"/}"']
        return subprocess.check_output(command, cwd=root, env=environment, text=True).splitlines()

    return run


def test_windows(set_up):
    printed = set_up(OSTYPE="msys", FOLDER="Scripts", PROGRAM="python.exe")
    assert printed[-2:] == ["--editable .", ".venv/Scripts/python.exe"]


def test_another_build_of_torch_replaces_the_installed_one_once(set_up):
    set_up()
    chosen = ["--force-reinstall --index-url file:///wheels torch", "--editable .", ".venv/bin/python"]
    assert set_up(TORCH_INDEX="file:///wheels") == chosen
    assert set_up(TORCH_INDEX="file:///wheels") == set_up() == [".venv/bin/python"]
    assert set_up(TORCH="torch==2.11.0")[0] == "--force-reinstall torch==2.11.0"
