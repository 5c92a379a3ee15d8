"""A run's scale comes from its boxes, and its schedule keeps its shape at any length."""

from dataclasses import replace

import numpy as np
import pytest

from converters.formats import pb, read_prototxt
from repro import Detector
from repro.data.dataset import Dataset, Sample
from repro.detection.network import Network
from repro.errors import ReproError
from repro.recipe import MEAN
from repro.run_folder import RunFolder
from repro.training.caffe_job import caffe_job
from repro.training.job import Setup
from repro.training.train import open_solver, train


def frames(count, size, side):
    """Black frames with ten white squares each."""
    starts = np.array([(x, y) for x in range(1, 6) for y in (1, 3)]) * np.array(size) // 7
    boxes, ones = np.float32(np.hstack([starts, starts + side])), np.ones(10, int)

    def read():
        image = np.zeros((size[1], size[0], 3), np.uint8)
        for left, top in starts:
            image[top : top + side, left : left + side] = 255
        return image

    return [Sample(f"{size}{n}", read, size, boxes, ones, ones == 0, np.zeros((0, 4))) for n in range(count)]


def job(samples, net="setting-r", profile="demo", **changes):
    return Setup(Dataset("squares", ["square"], samples, samples[:1]), profile, changes=changes).job(net, 0)


@pytest.mark.parametrize("net", ["setting-r", "ganet-baseline"])
@pytest.mark.parametrize(("size", "side"), [((1920, 1080), 60), ((1920, 1080), 15), ((900, 130), 16), ((420, 420), 58)])
def test_objects_train_at_the_recipes_size_and_are_not_squashed(net, size, side, tmp_path):
    made = job(frames(4, size, side), net)
    assert made.info.preprocessing.trained.size == pytest.approx(29, rel=0.01)
    feed, sides = open_solver(made, RunFolder(tmp_path)).feed, []
    for batch in map(feed, range(6)):
        for image, _, _, *corners, _ in batch["label"][0, 0].tolist():
            left, top, right, bottom = np.multiply(corners, 96)
            if image >= 0 and min(left, top) > 0 and max(right, bottom) < 96:
                sides.append((right - left, bottom - top))
                pixels = batch["data"][int(image), 0] * 64 + MEAN[0]
                assert pixels[int(top + bottom) // 2, int(left + right) // 2] > 90
    assert np.median(sides, 0) == pytest.approx([29, 29], rel=0.15)


def test_a_few_larger_frames_get_a_zoom_of_their_own():
    steps = job(frames(20, (1920, 1080), 58) + frames(9, (3840, 2160), 116)).info.preprocessing
    assert (steps.resize, steps.trained.frames) == (0.5, ((1920, 1080, 1), (3840, 2160, 0.5)))


def test_size_sets_the_longer_side():
    made = job(frames(4, (1920, 1080), 60), size=576)
    assert made.info.preprocessing.resize == 0.3 and "dim: 576" in made.files["deploy.prototxt"]
    assert made.info.key != job(frames(4, (1920, 1080), 60)).info.key


def test_the_paper_profile_warps_as_the_paper_does():
    samples = frames(4, (1920, 1080), 60)
    steps = job(samples, profile="paper").info.preprocessing
    assert steps.size == (320, 320) and steps.window((1920, 1080), 1).tolist() == [1920, 1080]
    assert steps.window((800, 450), 1).tolist() == [1920, 1080]  # a smaller frame is padded, not stretched
    assert job(samples, profile="paper", size=512).info.preprocessing.size == (512, 512)
    with pytest.raises(ReproError, match="a multiple of 32, such as 480"):
        job(samples, profile="paper", size=500)


def test_a_shortened_run_still_lowers_its_rate(tmp_path):
    samples = frames(4, (640, 480), 30)
    assert "stepsize: 120\n" in job(samples, "ganet", "paper", iterations=1200).files["solver.prototxt"]
    for name, text in job(samples, profile="paper", iterations=1200).files.items():
        (tmp_path / name).write_text(text)
    assert read_prototxt(tmp_path / "solver.prototxt", pb.SolverParameter()).stepvalue == [800, 1000]
    own = caffe_job(tmp_path / "solver.prototxt", Dataset("squares", ["square"], samples, samples), None, None, 120)
    assert "stepvalue: 80\nstepvalue: 100\n" in own.files["solver.prototxt"]


def test_a_net_that_has_learned_nothing_searches_no_zoom(scenes, tmp_path, monkeypatch):
    train(Setup(scenes, "demo", changes={"iterations": 1}).job("ganet-baseline", 0), RunFolder(tmp_path))
    passes, run = [], Network.__call__
    monkeypatch.setattr(Network, "__call__", lambda *arguments: passes.append(1) or run(*arguments))
    Detector.load(tmp_path)(scenes.test[0].read()[:200])
    assert len(passes) == 1


def test_a_runs_solver_on_other_data_has_that_datas_classes_and_scale(trained):
    samples = frames(4, (640, 480), 58)
    other = Dataset("squares", ["0"], samples, [replace(samples[0], id="test")])
    info = caffe_job(trained("bdig") / "solver.prototxt", other, None, None, 2).info
    assert (info.classes, info.preprocessing.size, info.preprocessing.resize) == (("0",), None, 0.5)
