"""Worker processes, which a GPU's feed uses, run here beside the CPU."""

import multiprocessing
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import partial

import psutil
import pytest
import torch

from converters import Solver
from repro.data.images import read_image
from repro.errors import ReproError
from repro.families import NETS, recipe_of
from repro.families.files import net_files
from repro.training import workers
from repro.training.feed import batch_feed


@pytest.fixture
def feed_of(scenes, tmp_path):
    def make(name, count, samples=scenes.train):
        recipe = recipe_of(name, "demo").changed(iterations=100)
        for file, text in net_files(name, NETS[name], recipe, scenes.classes).items():
            (tmp_path / file).write_text(text)
        feed = batch_feed(Solver(tmp_path / "solver.prototxt"), samples, recipe.augmentation)
        feed.workers = count
        return feed

    return make


def assert_same(feed, numbers):
    batches = [feed(number) for number in numbers]  # kept while the workers go on
    torch.testing.assert_close(batches, [feed.batches[number] for number in numbers], rtol=0, atol=0)


@pytest.mark.parametrize(("name", "count"), [("bdig", 2), ("ganet", 1)])
def test_workers_give_the_same_batches_as_bytes(feed_of, name, count):
    feed, others = feed_of(name, count), multiprocessing.active_children()
    feed.stride = 2
    assert_same(feed, range(75, 91, 2))  # into the last stage, whose crops are larger
    assert feed.pool.take(pinned=False)[0].dtype == torch.uint8
    assert len(multiprocessing.active_children()) == len(others) + count
    del feed
    assert multiprocessing.active_children() == others


@pytest.mark.slow
def test_training_goes_on_when_workers_die_or_hang(feed_of, monkeypatch):
    feed = feed_of("bdig", 2)
    assert_same(feed, [0])
    feed.pool.processes[1].kill()
    with pytest.warns(UserWarning, match="it died.*going on with 1 workers"):
        assert_same(feed, range(1, 8))
    stopped = psutil.Process(feed.pool.processes[0].pid)
    stopped.suspend()
    monkeypatch.setattr(workers, "PATIENCE_SECONDS", 0.2)
    with pytest.warns(UserWarning, match="no answer.*going on with 0 workers"):
        assert_same(feed, range(8, 12))
    assert not stopped.is_running()


@pytest.mark.slow
def test_a_bad_image_gives_its_own_error_and_a_jump_restarts(feed_of, scenes, tmp_path):
    feed = feed_of("bdig", 1, list(scenes.train))
    assert_same(feed, [5])
    (tmp_path / "bad.jpg").write_text("not an image")
    feed.batches.samples[:] = [replace(each, read=partial(read_image, tmp_path / "bad.jpg")) for each in scenes.train]
    feed.batches.cache.clear()
    with pytest.raises(ReproError, match=r"^\S*bad\.jpg: [^\n]*$"):
        feed(2)


IN_A_CONTAINER = """
import pickle, shutil, sys, torch
feed = pickle.load(sys.stdin.buffer)
assert shutil.disk_usage("/dev/shm").total < feed.batches.most_bytes
for number in range(4):
    assert torch.equal(feed(number)["data"], feed.batches[number]["data"])
print(feed.workers, feed.pool.take(pinned=False)[0].dtype)
"""


@pytest.mark.slow
def test_a_dev_shm_smaller_than_one_batch(feed_of):
    # The tmpfs is mounted in a namespace of this command's own.
    private = ["unshare", "--mount", "--propagation", "private", "sh", "-c"]
    private += ['mount -t tmpfs -o size=64k tmpfs /dev/shm && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"], capture_output=True).returncode:
        pytest.skip("needs Linux and the right to make a mount namespace")
    command = [*private, sys.executable, "-c", IN_A_CONTAINER]
    done = subprocess.run(command, input=pickle.dumps(feed_of("bdig", 1)), stdout=subprocess.PIPE, timeout=300)
    assert done.stdout.split() == [b"1", b"torch.uint8"]
