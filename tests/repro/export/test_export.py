"""`uav-repro export`, against `Detector`."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import onnx
import pytest
import torch

from converters import Net
from converters.export.onnx_model import export_onnx
from converters.export.tracing import trace
from repro import Detector
from repro.detection.network import input_blob
from repro.errors import ReproError
from repro.evaluation.overlap import ious
from repro.export.checking import check
from repro.export.model import OnnxDetector, build_model
from repro.export.pixels import net_input
from repro.preprocessing import Preprocessing, TrainedScale, halved
from repro.run_folder import RunFolder
from tests.converters.support import run_onnx

ROOT = Path(__file__).parents[3]


@pytest.fixture(scope="module", params=["bdig", "ganet"])
def exported(request, trained, small_voc, uav_repro, tmp_path_factory):
    """A run, and the file that it was exported to."""
    folder = tmp_path_factory.mktemp("export") / "exported"
    uav_repro("export", trained(request.param), "--data", small_voc, "--out", folder)
    return RunFolder(trained(request.param)), folder / "model.onnx"


def test_the_lines_in_the_docs_give_the_detectors_boxes(exported, scenes):
    run, path = exported
    lines = re.search(r"```python\n(.*?)```", (ROOT / "docs/exporting.md").read_text(), re.DOTALL)[1]
    assert len(lines.splitlines()) <= 10
    cv2.imwrite(str(frame := path.parents[1] / "frame.jpg"), scenes.test[0].read())
    alone = "import sys; sys.modules.update(repro=None, converters=None, torch=None)\n"
    printed = subprocess.check_output([sys.executable, "-c", alone + lines], cwd=frame.parent, text=True)
    rows = [line.split() for line in printed.splitlines()]
    detector = Detector.load(run.path, zoom=1, exact=True)
    boxes, labels, scores = detector(frame)
    assert len(boxes) > 2 and [row[0] for row in rows] == [detector.classes[label - 1] for label in labels]
    np.testing.assert_allclose(np.array([row[1:] for row in rows], float), np.c_[scores, boxes], atol=0.1)


def test_the_file_is_standard_and_takes_any_size(exported):
    run, path = exported
    onnx.checker.check_model(model := onnx.load(path))
    metadata, info = {entry.key: json.loads(entry.value) for entry in model.metadata_props}, run.read_info()
    assert (metadata["threshold"], metadata["preprocessing"]["scale"]) == (info.count_threshold, 1 / 64)
    for shape in ((1, 1, 3), (7, 301, 3)):
        boxes, labels, scores = OnnxDetector(model, ())(np.full(shape, 110, np.uint8))
        assert boxes.shape == (len(labels), 4) and (scores > info.count_threshold).all()


def test_no_cap_lowers_a_count(trained, scenes, tmp_path):
    run = RunFolder(shutil.copytree(trained("bdig"), tmp_path / "run"))
    run.deploy.write_text(re.sub(r"top_k: \d+", "top_k: 2", run.deploy.read_text()))
    info, image = run.read_info(), scenes.train[0].read()
    found = OnnxDetector(build_model(run, len(info.classes), info.preprocessing, 1), ())(image)
    counted = Detector.load(trained("bdig"), zoom=1, exact=True)(image).boxes
    assert len(counted) > 2 and (ious(counted, found.boxes).max(1) > 0.9).all()


def test_a_model_that_differs_is_refused(exported, scenes):
    run, path = exported
    with pytest.raises(ReproError, match="agree on only"):
        check(OnnxDetector(onnx.load(path), ()), Detector.load(run.path, zoom=0.5, exact=True), scenes.test[:1], "run")


@pytest.mark.parametrize(
    ("changes", "zoom", "factors"),
    [({}, None, (0.6, 0.18)), ({}, 2, (1.2, 1.2)), ({"size": (96, 64), "resize": 1, "trained": None}, None, (1, 1))],
)
def test_preprocessing_is_the_detectors(changes, zoom, factors):
    trained = TrainedScale(20, (1, 1), ((500, 300, 0.3),))
    steps = replace(Preprocessing((104, 117, 123), 0.5, None, resize=0.6, multiple=32, trained=trained), **changes)
    sample = {"image": torch.zeros(70, 90, 3, dtype=torch.uint8)}
    model = trace(lambda x: {"input": net_input(x, steps, zoom)[0]}, sample, {"image": {0: "height", 1: "width"}})
    for (width, height), factor in zip([(131, 45), (511, 301)], factors, strict=True):
        image = np.random.default_rng(0).integers(256, size=(height, width, 3), dtype=np.uint8)
        size = steps.size or (round(width * factor), round(height * factor))
        actual = run_onnx(model.SerializeToString(), {"image": torch.tensor(image)})["input"]
        np.testing.assert_allclose(actual, input_blob(halved(image, factor)[0], size, steps), atol=steps.scale)


def test_int8_is_smaller_and_about_as_good(exported, small_voc, uav_repro, tmp_path):
    run, path = exported
    output = uav_repro("export", run.path, "--int8", "--data", small_voc, "--out", tmp_path).stdout
    before, after = map(float, re.findall(r"mAP\D*(?:11-point\D*)?([\d.]+);", output))
    assert before > 10 and after > 0.7 * before and "times as long" in output
    assert (tmp_path / "model.onnx").stat().st_size < 0.7 * path.stat().st_size
    with pytest.raises(ReproError, match="needs --data"):
        uav_repro("export", run.path, "--int8", "--out", tmp_path)


def test_ganets_whole_deploy_net_converts(trained, scenes, tmp_path):
    run = RunFolder(trained("ganet"))
    net, x = Net(run.deploy, run.weights), Detector.load(run.path, exact=True).prepare(scenes.test[0].read())
    assert export_onnx(net, tmp_path / "net.onnx").free_axes == ["height", "width"]
    expected, actual = net(x), run_onnx(tmp_path / "net.onnx", {"data": x.contiguous()})
    assert len(expected["votes"]) > 2
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], atol=2e-3)
