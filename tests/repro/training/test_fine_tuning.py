"""Training that starts from a run."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from converters import Net
from repro import Detector
from repro.data.load import load_dataset
from repro.detection.datasets import without_training_images
from repro.errors import ReproError
from repro.run_folder import RunFolder
from repro.training.fine_tuning import fine_tuning_job
from repro.training.job import Setup
from repro.training.snapshots import read_log
from repro.training.train import open_solver, train

FORMAT_1 = Path(__file__).parent / "format_1"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def starting_net(job, folder):
    solver = open_solver(job, RunFolder(folder))
    job.initialize(solver.net)
    return solver.net


def test_the_command_starts_where_the_run_ended_and_reports(trained, small_voc, uav_repro, tmp_path):
    start, before = RunFolder(trained("bdig")), contents(trained("bdig"))
    output = uav_repro("train", start.path, "--data", small_voc, "--iterations", 2, "--out", tmp_path).stdout
    assert read_log(RunFolder(tmp_path))[0].loss < read_log(start)[0].loss / 2
    assert "4 test images: mAP" in output and (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")
    assert contents(start.path) == before


def test_classes_of_the_same_name_keep_their_weights(trained, scenes, tmp_path):
    start = RunFolder(trained("bdig"))
    old_classes = start.read_info().classes
    other = scenes.map_samples(lambda sample: replace(sample, labels=sample.labels % 2 + 1))
    job = fine_tuning_job(start, replace(other, classes=("boat", f" {old_classes[2].upper()}")), {})
    old, new = Net(start.deploy, start.weights).params, starting_net(job, tmp_path).params
    heads = [name for name in old if name.startswith("P") and name.endswith("_mbox_conf")]
    assert len(heads) > 1 and Net(tmp_path / "deploy.prototxt").params[heads[0]][0].shape == new[heads[0]][0].shape
    for name in old:
        for before, after in zip(old[name], new[name], strict=True):
            if name in heads:
                before = before.unflatten(0, (-1, len(old_classes) + 1))
                before = torch.stack([before[:, 0], before[:, 1:].mean(1), before[:, 3]], 1).flatten(0, 1)
            torch.testing.assert_close(after, before)


def test_the_scale_comes_from_the_new_boxes_and_the_schedule_is_shorter(trained, scenes):
    start = RunFolder(trained("bdig"))
    halved = scenes.map_samples(lambda sample: replace(sample, boxes=sample.boxes / 2))
    info = fine_tuning_job(start, halved, {}).info
    assert info.preprocessing.resize == pytest.approx(2 * start.read_info().preprocessing.resize, rel=0.11)
    assert info.recipe.schedule.iterations == 125 and info.recipe.widths == start.read_info().recipe.widths


def test_the_first_runs_images_are_never_scored(trained, small_voc, tmp_path):
    dataset = load_dataset(small_voc)
    swapped = replace(dataset, train=dataset.test[:2], test=[*dataset.train, *dataset.test])
    train(fine_tuning_job(RunFolder(trained("bdig")), swapped, {"iterations": 1}), RunFolder(tmp_path))
    left = without_training_images(swapped, RunFolder(tmp_path)).test
    assert [sample.id for sample in left] == [sample.id for sample in dataset.test[2:]]


def test_a_run_of_format_1_is_fine_tuned_and_resumed(scenes, tmp_path):
    def stop(solver):
        if solver.iter == 2:
            raise KeyboardInterrupt

    job = fine_tuning_job(RunFolder(FORMAT_1), scenes, {"iterations": 4})
    broken, whole = RunFolder(tmp_path / "broken"), RunFolder(tmp_path / "whole")
    with pytest.raises(KeyboardInterrupt):
        train(replace(job, after_step=stop), broken, snapshot_seconds=0)
    train(fine_tuning_job(RunFolder(FORMAT_1), scenes, {"iterations": 4}), broken)
    train(job, whole)
    assert broken.weights.read_bytes() == whole.weights.read_bytes() and whole.read_info().preprocessing.trained
    # The old run lists no images, so its folder cannot be scored once that has changed.
    changed = replace(scenes, name=RunFolder(FORMAT_1).read_info().settings["data"], held_out=True)
    with pytest.raises(ReproError, match="does not list its training images"):
        without_training_images(changed, whole)


def test_a_users_own_net_gets_other_classes(scenes, small_voc, uav_repro, tmp_path):
    for name, text in Setup(scenes, "demo").job("ssd300", 0).files.items():
        (tmp_path / name).write_text(text.replace("mbox_conf", "scores"))
    options = ["--data", small_voc, "--iterations", 1, "--no-score"]
    uav_repro("train", tmp_path / "solver.prototxt", *options, "--out", tmp_path / "own")
    uav_repro("train", tmp_path / "own", *options, "--one-class", "--out", tmp_path / "tuned")
    detector = Detector.load(tmp_path / "tuned")
    assert detector.classes == ("vehicle",) and np.unique(detector(scenes.test[0].read(), 0).labels).tolist() == [1]


def test_what_cannot_work_is_refused(uav_repro, tmp_path):
    start = shutil.copytree(FORMAT_1, tmp_path / "run")
    for out in (start, start / "inside"):
        with pytest.raises(ReproError, match="name a new folder outside it"):
            uav_repro("train", start, "--out", out)
    with pytest.raises(ReproError, match="--profile does not apply"):
        uav_repro("train", start, "--profile", "gpu", "--out", tmp_path / "new")
    assert contents(start) == contents(FORMAT_1)
    (start / "weights.caffemodel").unlink()
    with pytest.raises(ReproError, match="has not ended"):
        uav_repro("train", start, "--out", tmp_path / "new")
