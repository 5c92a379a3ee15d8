"""`eval`, `detect` and `Detector`, on nets trained for a few seconds."""

import csv
import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch

from repro import Detector, ReproError
from repro.detection.pipeline import parallel_map, prefetch


def rows(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


@pytest.mark.parametrize("net", ["bdig", "ganet"])
def test_a_trained_net_finds_vehicles_and_its_detections_score_the_same(net, trained, small_voc, uav_repro, tmp_path):
    file = tmp_path / "found.json"
    direct = json.loads(uav_repro("eval", trained(net), "--data", small_voc, "--detections", file, "--json").stdout)
    assert direct["metrics"]["map"] > 25
    assert direct["intervals"]["map"][0] < direct["intervals"]["map"][1]
    options = ["--one-class"] * (net == "ganet")
    again = json.loads(uav_repro("eval", "--data", small_voc, "--detections", file, "--json", *options).stdout)
    assert again["metrics"]["map"] == pytest.approx(direct["metrics"]["map"], abs=0.01)


def test_eval_does_not_overwrite_other_detections(trained, small_voc, uav_repro, tmp_path):
    (tmp_path / "theirs.json").write_text("[]")
    with pytest.raises(ReproError, match="other detections"):
        uav_repro("eval", trained("ganet"), "--data", small_voc, "--detections", tmp_path / "theirs.json")
    assert (tmp_path / "theirs.json").read_text() == "[]"


def test_a_folder_with_clashing_stems_and_a_broken_file(trained, scenes, uav_repro, tmp_path):
    source, out = tmp_path / "in", tmp_path / "out"
    (source / "sub").mkdir(parents=True)
    names = ["=1+1.png", "a.JPG", "a.png", "sub/a.png"]
    for name, sample in zip(names, scenes.test, strict=True):
        cv2.imwrite(str(source / name), sample.read())
    (source / "a0.jpg").write_text("not an image")
    result = uav_repro("detect", trained("bdig"), source, "--out", out, "--attention")
    assert result.exit_code == 1 and "a0.jpg" in result.stderr
    assert all((out / kind / f"{name}.jpg").exists() for name in names for kind in ("boxes", "attention"))
    counts, found = rows(out / "counts.csv"), json.loads((out / "detections.json").read_text())
    assert [row["file"] for row in counts] == ["'=1+1.png", *names[1:]]
    assert sum(int(row["total"]) for row in counts) == len(found) == len(rows(out / "detections.csv")) > 0
    assert int(counts[2]["total"]) == len(Detector.load(trained("bdig"))(source / "a.png").boxes)


def test_a_video(trained, scenes, uav_repro, tmp_path):
    writer = cv2.VideoWriter(str(tmp_path / "flight.avi"), cv2.VideoWriter.fourcc(*"MJPG"), 4, (320, 320))
    for sample in scenes.train:
        writer.write(sample.read())
    writer.release()
    assert uav_repro("detect", trained("ganet"), tmp_path / "flight.avi", "--out", tmp_path / "out").exit_code == 0
    counts = rows(tmp_path / "out/counts.csv")
    assert [float(row["seconds"]) for row in counts] == [index / 4 for index in range(12)]
    assert all(int(row["vehicle"]) for row in counts)
    assert cv2.VideoCapture(str(tmp_path / "out/boxes/flight.avi.mp4")).get(cv2.CAP_PROP_FRAME_COUNT) == 12
    assert (tmp_path / "out/counts.png").exists()

    whole = (tmp_path / "flight.avi").read_bytes()
    (tmp_path / "flight.avi").write_bytes(whole[: len(whole) // 2])
    result = uav_repro("detect", trained("ganet"), tmp_path / "flight.avi", "--out", tmp_path / "out")
    assert result.exit_code == 1 and "breaks off" in result.stderr


def test_inputs_and_other_files_are_never_overwritten(trained, small_voc, uav_repro):
    images = small_voc / "JPEGImages"
    for out, cause in ((images, "holds the input"), (small_voc / "Annotations", "not empty")):
        with pytest.raises(ReproError, match=cause):
            uav_repro("detect", trained("ganet"), images, "--out", out)


def test_a_caffe_deploy_net_with_its_weights(trained, small_voc, uav_repro, tmp_path):
    for name in ("deploy.prototxt", "weights.caffemodel"):
        shutil.copy(trained("bdig") / name, tmp_path)
    image, options = (
        small_voc / "JPEGImages/test0.png",
        ["--scale", 1 / 64, "--labels", trained("bdig") / "labelmap.prototxt"],
    )
    uav_repro("detect", tmp_path / "deploy.prototxt", image, "--out", tmp_path / "a", "--threshold", 0.3, *options)
    own = Detector.load(trained("bdig"), zoom=1)
    own.preprocessing = replace(own.preprocessing, resize=1)
    found, expected = rows(tmp_path / "a/detections.csv"), own(image, 0.3)
    assert [row["label"] for row in found] == [own.classes[label - 1] for label in expected.labels] != []
    assert [float(row["x"]) for row in found] == pytest.approx(expected.boxes[:, 0], abs=0.01)


@pytest.mark.parametrize("net", ["bdig", "ganet"])
def test_a_tiny_image(trained, scenes, net):
    detector, sample = Detector.load(trained(net)), scenes.train[0]
    for width, height in ((3, 1), (1, 900)):
        boxes = detector(np.full((height, width, 3), 90, np.uint8), threshold=0).boxes
        assert ((boxes >= 0) & (boxes <= [width, height] * 2)).all() and (boxes[:, 2:] > boxes[:, :2]).all()
    detector.zoom, hits = 1, 0
    for box in sample.boxes:  # each vehicle in a cut that is little larger than itself
        left, top, right, bottom = (box + np.array([-12, -12, 12, 12])).clip(0).astype(int)
        boxes = detector(sample.read()[top:bottom, left:right], threshold=0.05).boxes + [left, top] * 2
        hits += any(np.abs(found - box).max() < 10 for found in boxes)
    assert hits >= len(sample.boxes) / 2


def test_reading_ahead_is_bounded_and_stops_when_abandoned():
    made = []
    stream = prefetch((made.append(index) for index in range(1000)), depth=2)
    next(stream)
    stream.close()
    assert len(made) <= 5


@pytest.mark.parametrize("net", ["bdig", "ganet"])
def test_a_runs_prototxt_keeps_the_runs_preprocessing(net, trained, small_voc, uav_repro, tmp_path):
    run, image = trained(net), small_voc / "JPEGImages/test0.png"
    uav_repro(
        "detect", run / "deploy.prototxt", image, "--weights", run / "weights.caffemodel", "--out", tmp_path / "a"
    )
    uav_repro("detect", run, image, "--out", tmp_path / "b")
    assert rows(tmp_path / "a/detections.csv") == rows(tmp_path / "b/detections.csv") != []


@pytest.mark.parametrize("name", ["broken.mp4", "broken.jpg"])
def test_an_unreadable_source_leaves_earlier_results_alone(name, trained, small_voc, uav_repro, tmp_path):
    uav_repro("detect", trained("ganet"), small_voc / "JPEGImages", "--out", tmp_path / "out", "--no-draw")
    before = {file: file.read_bytes() for file in (tmp_path / "out").iterdir()}
    (tmp_path / name).write_text("not a picture")
    with pytest.raises(ReproError, match="nothing in it could be read"):
        uav_repro("detect", trained("ganet"), tmp_path / name, "--out", tmp_path / "out")
    assert {file: file.read_bytes() for file in (tmp_path / "out").iterdir()} == before


@pytest.mark.parametrize("net", ["bdig", "ganet"])
def test_a_stream_gives_what_single_calls_give(net, trained, scenes):
    detector, images = Detector.load(trained(net)), [sample.read() for sample in scenes.train]
    for image, (same, found) in zip(images, detector.stream(iter(images)), strict=True):
        assert same is image and len(found.boxes)
        np.testing.assert_allclose(found.boxes, detector(image).boxes, atol=1e-2)


@pytest.mark.parametrize(("total", "items", "each"), [(2, 9, 1), (8, 9, 2), (5, 9, 5), (8, 1, 8), (8, 3, 4)])
def test_threads_are_shared_out_and_given_back(total, items, each, request):
    before = torch.get_num_threads()
    request.addfinalizer(lambda: torch.set_num_threads(before))
    torch.set_num_threads(total)
    shares = parallel_map(lambda item: (item, torch.get_num_threads()), range(items), 4)
    assert list(shares) == [(item, each) for item in range(items)]
    with ThreadPoolExecutor(1) as later:
        assert later.submit(torch.get_num_threads).result() == torch.get_num_threads() == total


def test_results_before_a_fault_still_arrive():
    def items():
        yield from range(3)
        raise ReproError("broke off")

    arrived = []
    with pytest.raises(ReproError, match="broke off"):
        arrived.extend(parallel_map(str, items(), 4))
    assert arrived == ["0", "1", "2"]
