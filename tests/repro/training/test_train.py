"""Training loses nothing, whatever stops it."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from converters import Net
from converters.formats import pb, read_prototxt
from repro import Detector
from repro.errors import ReproError
from repro.families.files import net_of_folder
from repro.run_folder import RunFolder
from repro.training.job import Setup
from repro.training.snapshots import latest_snapshot, read_log
from repro.training.train import open_solver, train

ROOT = Path(__file__).parents[3]


def job(scenes, iterations=6, seed=0, **changes):
    return Setup(scenes, "demo", changes={"iterations": iterations, **changes}).job("ganet", seed)


def test_killed_runs_end_with_the_weights_of_an_unbroken_one(small_voc, tmp_path):
    def start(name):
        options = ["--data", small_voc, "--profile", "demo", "--iterations", "40", "--snapshot-seconds", "0"]
        command = [sys.executable, "-m", "repro", "train", "bdig", *options, "--out", tmp_path / name]
        heed_ctrl_c = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
        return subprocess.Popen(command, cwd=ROOT, env=os.environ | {"OMP_NUM_THREADS": "1"}, preexec_fn=heed_ctrl_c)

    broken, whole = RunFolder(tmp_path / "broken"), start("whole")
    for iteration, delay, stop in ((2, 0, signal.SIGKILL), (11, 0.013, signal.SIGINT), (23, 0.031, signal.SIGKILL)):
        process = start("broken")
        while process.poll() is None and not (broken.log.exists() and len(read_log(broken)) >= iteration):
            time.sleep(0.002)
        time.sleep(delay)
        process.send_signal(stop)
        assert process.wait() != 0 and not broken.finished
    assert start("broken").wait() == whole.wait() == 0
    unbroken = RunFolder(tmp_path / "whole")
    assert broken.weights.read_bytes() == unbroken.weights.read_bytes()
    assert [row[:3] for row in read_log(broken)] == [row[:3] for row in read_log(unbroken)]
    assert {path.name for path in broken.path.iterdir()} == {path.name for path in unbroken.path.iterdir()}


def test_a_full_disk_leaves_the_last_snapshot_whole(scenes, tmp_path, monkeypatch):
    write = Path.write_bytes

    def until_full(path, content):
        if path.suffix == ".solverstate" and len(read_log(run)) == 4:
            write(path, content[:100])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    run, other = RunFolder(tmp_path / "run"), RunFolder(tmp_path / "other")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space left"):
        patch.setattr(Path, "write_bytes", until_full)
        train(job(scenes), run, snapshot_seconds=0)
    assert latest_snapshot(run).stem == "snapshot_iter_3"
    train(job(scenes), run)
    train(job(scenes), other)
    assert run.weights.read_bytes() == other.weights.read_bytes()


def stopped_run(scenes, folder):
    """A run that was stopped just after its snapshot of iteration 4."""

    def stop(solver):
        if solver.iter == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        train(replace(job(scenes), after_step=stop), RunFolder(folder), snapshot_seconds=0)
    return RunFolder(folder)


def zero_a_block(path):
    content = path.read_bytes()
    start, length = len(content) // 2, min(len(content) // 4, 512)
    path.write_bytes(content[:start] + bytes(length) + content[start + length :])
    assert path.read_bytes() != content


@pytest.fixture(scope="module")
def unbroken_weights(scenes, tmp_path_factory):
    run = RunFolder(tmp_path_factory.mktemp("unbroken"))
    train(job(scenes), run)
    return run.weights.read_bytes()


def as_release_0_1(folder):
    for path in {*folder.glob("*.sha256"), *folder.glob("*_3.*")}:
        path.unlink()


@pytest.mark.parametrize(
    ("change", "resumes_from"),
    [
        (lambda folder: zero_a_block(folder / "snapshot_iter_4.caffemodel"), 3),
        (lambda folder: zero_a_block(folder / "snapshot_iter_4.solverstate"), 3),
        (lambda folder: (folder / "snapshot_iter_4.solverstate").write_bytes(b""), 3),
        (lambda folder: (folder / "snapshot_iter_4.caffemodel").unlink(), 3),
        (lambda folder: zero_a_block(folder.parent / "log.csv"), 4),
        (lambda folder: (folder / "snapshot_iter_4 (1).solverstate").write_text("a failed copy"), 4),
        (lambda folder: (folder / "snapshot_iter_4.solverstate").rename(folder / "snapshot_iter_4 2.solverstate"), 4),
        (lambda folder: (folder / "snapshot_iter_best.solverstate").touch(), 4),
        (as_release_0_1, 4),
    ],
)
def test_a_run_resumes_from_its_latest_intact_snapshot(
    change, resumes_from, scenes, unbroken_weights, tmp_path, capsys
):
    run, steps = stopped_run(scenes, tmp_path), []
    assert sorted(path.stem for path in run.snapshots.iterdir()) == ["snapshot_iter_3"] * 3 + ["snapshot_iter_4"] * 3
    change(run.snapshots)
    train(replace(job(scenes), after_step=lambda solver: steps.append(solver.iter)), run, snapshot_seconds=0)
    assert steps[0] == resumes_from + 1 and run.weights.read_bytes() == unbroken_weights
    assert ("iteration 4 is damaged" in capsys.readouterr().err) == (resumes_from == 3)


def test_a_run_whose_snapshots_are_all_damaged_is_not_overwritten(scenes, tmp_path):
    run = stopped_run(scenes, tmp_path)
    for path in run.snapshots.glob("*.caffemodel"):
        zero_a_block(path)
    with pytest.raises(ReproError, match="every snapshot is damaged"):
        train(job(scenes), run)
    run.log.write_bytes(bytes(100))
    with pytest.raises(ReproError, match="other settings"):
        train(job(scenes, seed=1), run)
    assert len(list(run.snapshots.iterdir())) == 6


def test_a_folder_with_only_a_file_managers_files_is_empty(scenes, tmp_path):
    for name in (".DS_Store", "Thumbs.db", "desktop.ini"):
        (tmp_path / name).touch()
    train(job(scenes, iterations=1), RunFolder(tmp_path))
    assert RunFolder(tmp_path).finished


def test_a_loss_that_is_not_finite_stops_the_run(scenes, tmp_path):
    def spoil(solver):
        if solver.iter == 3:
            solver.net.params["score_logit"][1].data.fill_(float("nan"))

    run = RunFolder(tmp_path)
    with pytest.raises(ReproError, match=r"not finite at iteration 4: the learning rate.*snapshot_iter_3.caffemodel"):
        train(replace(job(scenes), after_step=spoil), run, snapshot_seconds=0)
    kept = Net(run.deploy, run.snapshots / "snapshot_iter_3.caffemodel")
    assert all(blob.isfinite().all() for blobs in kept.params.values() for blob in blobs)


def test_a_second_run_on_one_folder_is_refused(scenes, tmp_path):
    with RunFolder(tmp_path).locked(), pytest.raises(ReproError, match="another process"):
        train(job(scenes), RunFolder(tmp_path))


def test_a_folder_with_other_content_is_left_alone(scenes, trained, tmp_path):
    (tmp_path / "train.prototxt").write_text("mine")
    with pytest.raises(ReproError, match="not empty"):
        train(job(scenes), RunFolder(tmp_path))
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    with pytest.raises(ReproError, match="other settings"):
        train(job(scenes), RunFolder(trained("ganet")))


def test_a_run_that_never_started_gives_way(scenes, tmp_path):
    def no_weights(net):
        raise ReproError("cannot download")

    with pytest.raises(ReproError, match="cannot download"):
        train(replace(job(scenes, seed=1), initialize=no_weights), RunFolder(tmp_path))
    train(job(scenes), RunFolder(tmp_path))
    assert RunFolder(tmp_path).read_info().settings["seed"] == 0


@pytest.mark.parametrize("net", ["setting-r", "ganet"])
def test_an_edited_copy_of_a_row_trains_by_its_solver(net, scenes, small_voc, uav_repro, tmp_path):
    for name, text in Setup(scenes, "demo").job(net, 0).files.items():
        (tmp_path / name).write_text(text.replace("conv1_1", "first"))
    uav_repro("train", tmp_path / "solver.prototxt", "--data", small_voc, "--iterations", 2, "--out", tmp_path / "run")
    detector = Detector.load(tmp_path / "run")
    assert "first" in detector.net.params and len(detector.classes) == (1 if net == "ganet" else 6)
    size = None if net == "ganet" else (320, 320)
    assert (detector.preprocessing.scale, detector.preprocessing.size) == (1 / 64, size)


def test_the_key_follows_data_and_settings(scenes):
    moved = replace(scenes.train[0], boxes=scenes.train[0].boxes + 1)
    edited = replace(scenes, train=[moved, *scenes.train[1:]])
    jobs = [job(scenes), job(edited), job(scenes, seed=1), job(scenes, iterations=7), job(scenes, batch=2)]
    assert len({each.info.key for each in jobs}) == len(jobs)
    assert job(scenes).info.key == jobs[0].info.key


def test_a_run_folder_of_a_later_format_is_refused(trained, tmp_path):
    run = RunFolder(shutil.copytree(trained("ganet"), tmp_path / "run"))
    run.info_file.write_text(json.dumps(json.loads(run.info_file.read_text()) | {"format": 99}))
    with pytest.raises(ReproError, match="newer release"):
        Detector.load(run.path)


def test_a_caffe_job_with_an_lmdb_runs_unchanged(uav_repro, tmp_path):
    """The job's paths start at the root of its tree, as Caffe's examples do."""
    shutil.copytree(ROOT / "tests/converters/recordings/annotated_data", tmp_path / "data")
    (tmp_path / "models").mkdir()
    body = """
        layer { name: "data" type: "AnnotatedData" top: "data" top: "label"
          transform_param { mean_value: 110 scale: 0.01 resize_param { height: 32 width: 32 } }
          data_param { source: "data/lmdb" batch_size: 4 backend: LMDB }
          annotated_data_param { label_map_file: "data/labelmap.prototxt" } }
        layer { name: "prior" type: "PriorBox" bottom: "data" bottom: "data" top: "prior"
          prior_box_param { min_size: 12 } }
    """
    for name, outputs in (("loc", 4), ("conf", 7)):
        body += f"""
        layer {{ name: "{name}" type: "Convolution" bottom: "data" top: "{name}0"
          convolution_param {{ num_output: {outputs} kernel_size: 3 pad: 1 }} }}
        layer {{ name: "{name}1" type: "Permute" bottom: "{name}0" top: "{name}1"
          permute_param {{ order: [0, 2, 3] }} }}
        layer {{ name: "{name}2" type: "Flatten" bottom: "{name}1" top: "{name}" }}"""
    heads = 'bottom: "loc" bottom: "conf" bottom: "prior"'
    (tmp_path / "models/train.prototxt").write_text(
        f'{body} layer {{ name: "loss" type: "MultiBoxLoss" {heads} bottom: "label" top: "loss" '
        "multibox_loss_param { num_classes: 7 } }"
    )
    (tmp_path / "models/test.prototxt").write_text(
        f'{body} layer {{ name: "out" type: "DetectionOutput" {heads} top: "out" detection_output_param {{ '
        'num_classes: 7 keep_top_k: 20 } } layer { name: "eval" type: "DetectionEvaluate" bottom: "out" '
        'bottom: "label" top: "eval" detection_evaluate_param { num_classes: 7 } }'
    )
    (tmp_path / "models/solver.prototxt").write_text(
        'train_net: "models/train.prototxt" test_net: "models/test.prototxt" test_iter: 1 test_interval: 5 snapshot: 5 '
        'max_iter: 10 base_lr: 0.01 lr_policy: "fixed" eval_type: "detection" ap_version: "11point"'
    )
    run = RunFolder(tmp_path / "run")
    assert (
        "Iteration 10, test net 0: eval = 0."
        in uav_repro("train", tmp_path / "models/solver.prototxt", "--out", run.path).output
    )
    log = read_log(run)
    assert log[-1].loss < log[0].loss
    assert (run.path / "weights_iter_5.caffemodel").exists()
    assert len(Detector.load(run.path)(tmp_path / "data/images/0.jpg", threshold=-9).boxes)


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_run_folder_opens(version, scenes):
    run = RunFolder(Path(__file__).parent / f"format_{version}")
    assert json.loads(run.info_file.read_text())["format"] == version and run.read_info().one_class
    detector = Detector.load(run.path)
    assert (detector.classes, detector.preprocessing.scale, len(read_log(run))) == (("vehicle",), 1 / 64, 25)
    assert detector(scenes.test[0].read(), threshold=0).boxes.shape[1] == 4


def test_a_training_split_without_boxes_is_named(small_voc, uav_repro, tmp_path):
    data = shutil.copytree(small_voc, tmp_path / "data")
    for file in data.glob("Annotations/trainval*"):
        file.write_text("<annotation/>")
    with pytest.raises(ReproError, match="the training split has no boxes"):
        uav_repro("train", "bdig", "--data", data, "--profile", "demo", "--out", tmp_path / "run")
    report = uav_repro("data", data)
    assert report.exit_code == 1 and "the training split has no boxes" in report.stdout


def test_a_folder_of_prototxts_stands_for_its_net_until_it_is_edited(uav_repro, tmp_path):
    folder = shutil.copytree(Path(__file__).parents[3] / "prototxt/bdig", tmp_path / "bdig")
    assert net_of_folder(folder) == "bdig"
    (folder / "solver.prototxt").write_text((folder / "solver.prototxt").read_text().replace("0.001", "0.002"))
    with pytest.raises(ReproError, match=r"name its solver\.prototxt"):
        uav_repro("train", folder, "--out", tmp_path / "run")


@pytest.mark.parametrize(("net", "option"), [("bdig", "--resnet"), ("ganet-resnet50", "--vgg")])
def test_weights_of_the_other_backbone_are_refused(net, option, uav_repro, tmp_path):
    with pytest.raises(ReproError, match=f"{option} does not apply to {net}"):
        uav_repro("train", net, option, "weights.caffemodel", "--out", tmp_path / "run")


def test_the_warm_up_applies_although_the_solver_file_cannot_state_it(scenes, tmp_path):
    solver, rates = open_solver(job(scenes, iterations=40), RunFolder(tmp_path)), []
    for _ in range(3):
        solver.step()
        rates.append(solver.rate)
    assert not read_prototxt(tmp_path / "solver.prototxt", pb.SolverParameter()).HasField("rampup_interval")
    assert rates == pytest.approx([solver.param.base_lr * i / 10 for i in range(3)])
