"""Compiled kernels on disk."""

import pytest
import torch

from converters.fast.cpu import cache, compiler, runner
from converters.fast.cpu.kernel import Kernel
from converters.fast.cpu.kernels import matching
from converters.fast.cpu.language import Pointer
from converters.fast.cpu.schedule import run_now


@Kernel
def fill(code, value, *, target: Pointer):
    (target + code.task).store(code.full(value).first())


@pytest.fixture
def start(monkeypatch, tmp_path):
    """Runs the kernel as a new process would, and tells whether that compiled it."""
    runner.kernels_work()  # loads the loop that runs them, once for the process
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    compiled, compile_, new_engine = [], compiler._compile, compiler._engine.__wrapped__
    monkeypatch.setattr(compiler, "_compile", lambda module: compiled.append(module) or compile_(module))

    def run(value=2.0):
        engine = new_engine()
        monkeypatch.setattr(compiler, "_engine", lambda: engine)
        monkeypatch.setattr(compiler, "_ADDRESSES", {})
        monkeypatch.setattr(fill, "_addresses", {})
        compiled.clear()
        run_now(fill, value, tasks=3, target=(target := torch.zeros(4)))
        assert target.tolist() == [value] * 3 + [0]
        return bool(compiled)

    return run


def test_a_second_start_compiles_nothing(start):
    assert [start(), start(), start(3.0)] == [True, False, True]


def test_a_damaged_file_is_replaced(start):
    start()
    (file,) = cache.cache_folder().iterdir()
    file.write_bytes(file.read_bytes()[:-20])
    assert [start(), start()] == [True, False]


def test_it_works_where_nothing_can_be_written(start, tmp_path):
    (tmp_path / "cache").write_text("a file in the folder's place")
    assert [start(), start()] == [True, True]


def test_the_least_recently_used_kernels_make_room(start, monkeypatch):
    start(1.0)
    (file,) = cache.cache_folder().iterdir()
    monkeypatch.setattr(cache, "MAX_BYTES", 2.5 * file.stat().st_size)
    assert [start(2.0), start(1.0), start(3.0)] == [True, False, True]
    assert len(list(cache.cache_folder().iterdir())) == 2
    assert [start(1.0), start(2.0)] == [False, True]


def test_a_constant_from_another_package_is_part_of_the_key(monkeypatch):
    digest = cache.source_digest.__wrapped__
    before = digest(matching.__name__)
    monkeypatch.setattr(matching, "TOUCHING", 0.5)
    assert digest(matching.__name__) != before


def test_the_source_of_a_helper_is_part_of_the_key(monkeypatch, tmp_path):
    digest = cache.source_digest.__wrapped__
    before = digest(matching.__name__)
    (tmp_path / "boxes.py").write_text("# edited")
    monkeypatch.setattr("converters.layers.boxes.__file__", str(tmp_path / "boxes.py"))
    assert digest(matching.__name__) != before
