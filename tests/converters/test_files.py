"""A file is replaced whole or not at all, and scratch files do not outlive their writers for good."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from converters.export.folder import staged
from converters.files import WriteError, replacing, write_atomically

WRITER = """
import sys
from pathlib import Path
from converters.files import replacing, scratch_path
with replacing(Path(sys.argv[1], "slow.txt")) as file, scratch_path(Path(sys.argv[1])) as folder:
    file.write_text("slow")
    (folder / "inner").mkdir(parents=True)
    print(flush=True)
    input()
"""


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.fixture
def writer(tmp_path):
    """Another process, which is halfway through writing into the folder."""
    command, pipe = [sys.executable, "-c", WRITER, tmp_path], subprocess.PIPE
    with subprocess.Popen(command, cwd=Path(__file__).parents[2], stdin=pipe, stdout=pipe) as process:
        process.stdout.readline()
        yield process


def test_a_running_writers_scratch_files_are_left_alone(writer, tmp_path):
    before = names(tmp_path)
    write_atomically(tmp_path / "other.txt", "")
    assert names(tmp_path) == [*before, "other.txt"]
    writer.communicate(b"\n")
    assert names(tmp_path) == ["other.txt", "slow.txt"] and (tmp_path / "slow.txt").read_text() == "slow"


@pytest.mark.parametrize("whole_folder", [False, True])
def test_the_next_write_removes_what_a_killed_writer_left(writer, whole_folder, tmp_path):
    writer.kill()
    writer.wait()
    (tmp_path / ".partial-0123abcd.csv").touch()  # release 0.1.0 kept no locks
    (tmp_path / ".partial-results.txt").touch()  # the user's own
    if whole_folder:
        with staged(tmp_path, overwrite=False) as scratch:
            (scratch / "other.txt").touch()
    else:
        write_atomically(tmp_path / "other.txt", "")
    assert names(tmp_path) == [".partial-results.txt", "other.txt"]


def test_threads_write_into_one_folder_at_once(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda number: write_atomically(tmp_path / f"{number}.txt", str(number)), range(100)))
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {f"{n}.txt": str(n) for n in range(100)}


def test_a_failed_write_keeps_the_old_file(tmp_path):
    write_atomically(tmp_path / "a.txt", "good")
    with pytest.raises(WriteError, match=r"a\.txt: cannot be written: full"), replacing(tmp_path / "a.txt") as scratch:
        scratch.write_text("ha")
        raise OSError(28, "full")
    assert names(tmp_path) == ["a.txt"] and (tmp_path / "a.txt").read_text() == "good"
