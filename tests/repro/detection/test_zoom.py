"""Footage at another scale than the training frames is detected as well as they are."""

import json
import re
import shutil
from dataclasses import replace
from functools import cache

import cv2
import numpy as np
import pytest

from repro import Detector, ReproError
from repro.data.load import as_one_class, load_dataset
from repro.detection.detector import as_vehicles
from repro.detection.zoom import Look, Plan, ZoomFinder
from repro.detection.zoom_following import History, thumbnail
from repro.evaluation.score import score
from repro.families import Found
from repro.preprocessing import Preprocessing, TrainedScale

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def trained(uav_repro, tmp_path_factory):
    """Gives the demo's run of a net. One that has barely learned takes anything for a vehicle, at any zoom."""

    @cache
    def run_of(net):
        folder = tmp_path_factory.mktemp(net)
        uav_repro("train", net, "--out", folder)
        return folder

    return run_of


def resized(sample, factor):
    size = tuple(round(side * factor) for side in sample.size)
    image = cv2.resize(sample.read(), size, interpolation=cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC)
    return replace(sample, read=lambda: image, size=size, boxes=sample.boxes * factor)


def mosaic(parts, columns):
    side, labels = parts[0].size[0], np.concatenate([part.labels for part in parts])
    rows = [parts[start : start + columns] for start in range(0, len(parts), columns)]
    image = np.vstack([np.hstack([part.read() for part in row]) for row in rows])
    boxes = [part.boxes + np.float32(divmod(index, columns)[::-1] * 2) * side for index, part in enumerate(parts)]
    whole = replace(parts[0], read=lambda: image, size=image.shape[1::-1], boxes=np.vstack(boxes))
    return replace(whole, labels=labels, difficult=labels == 0)


def average_precision(detector, scenes, samples):
    found = list(map(as_vehicles, detector.detect_all(samples)))
    return score(as_one_class(replace(scenes, test=samples)), found)["metrics"]["map"]


CHANGES = {
    "smaller": lambda parts: [resized(part, 0.6) for part in parts],
    "sharper": lambda parts: [resized(part, 3) for part in parts],
    "wider": lambda parts: [mosaic(parts, 4)],
    "a strip": lambda parts: [mosaic(parts, 8)],
    "higher, in the same frame": lambda parts: [resized(mosaic(parts[at : at + 4], 2), 0.5) for at in (0, 4)],
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("net", ["bdig", "ganet"])
def test_other_footage_scores_like_the_training_frames(net, change, trained, scenes):
    detector, parts = Detector.load(trained(net)), scenes.train[:8]
    # Even at the best zoom, the demo's GANet loses up to 14 points on scenes that were shrunk, and so blurred.
    expected = average_precision(detector, scenes, parts)
    assert average_precision(detector, scenes, CHANGES[change](parts)) > expected - (8 if net == "bdig" else 22)


@pytest.mark.parametrize("net", ["bdig", "ganet"])
def test_frames_like_the_training_ones_are_rarely_searched(net, trained, monkeypatch):
    detector, samples, searches, search = Detector.load(trained(net)), load_dataset(None).test, [], ZoomFinder._search
    monkeypatch.setattr(ZoomFinder, "_search", lambda *arguments: searches.append(1) or search(*arguments))
    detector.detect_all(samples)
    assert len(searches) <= 0.05 * len(samples) and detector.zooms_used[(320, 320), 1] >= 0.9 * len(samples)


def test_the_zoom_follows_a_climbing_camera(trained, scenes):
    ground = mosaic(scenes.train[:9], 3).read()
    sides = np.geomspace(200, 900, 150).astype(int)
    frames = [cv2.resize(ground[:side, :side], (480, 480), interpolation=cv2.INTER_AREA) for side in sides]
    detector = Detector.load(trained("bdig"))
    counts = [len(found.boxes) for _, found in detector.stream(iter(frames))]
    zooms = [zoom for _, zoom in detector.zooms_used]
    assert min(zooms) < 0.75 and max(zooms) > 1.4
    at_known_zoom = Detector.load(trained("bdig"), zoom=900 / 480)(frames[-1])
    assert counts[-1] >= 0.8 * len(at_known_zoom.boxes) > 20


def zoom_found(scores, plan, spread=(0.75, 1.33)):
    """The zoom for a frame in which the net finds nothing, except for boxes of these scores at zoom 8."""
    trained = TrainedScale(22, spread, ())
    steps = Preprocessing((0,), 1, None, resize=1 / 3, trained=trained)

    def detect(zoom, sampled):
        ones = np.ones(len(scores) * (zoom > 5), int)
        return Found(np.outer(ones, [0, 0, 66 / zoom, 66 / zoom]), ones, np.array(scores[: len(ones)]), ones), True

    return ZoomFinder(detect, (800, 450), steps, trained, 0.5, 0).best(plan).zoom


def test_only_sure_boxes_show_that_a_frame_needs_enlarging():
    unknown = Plan(1, likely=False, search_if_unsure=True, search_if_empty=False)
    assert zoom_found([1.0] * 15, unknown) == zoom_found([1.0] * 2, unknown) == 8
    assert zoom_found([1.0] * 15 + [0.45] * 25, unknown) == 1


def test_an_empty_frame_of_the_training_size_keeps_its_zoom():
    known = Plan(1, likely=True, search_if_unsure=True, search_if_empty=False)
    assert zoom_found([1.0] * 15, known) == 8
    assert zoom_found([1.0] * 2, known) == zoom_found([1.0] * 15, known, spread=(0.4, 3.4)) == 1


def test_empty_frames_are_searched_ever_more_rarely(scenes):
    steps = Preprocessing((0,), 1, None, trained=TrainedScale(20, (0.75, 1.33), ((640, 480, 1),)))
    nothing = Look(1, Found(*[np.zeros(0)] * 4), True, 0, 0, 0, 1)
    history, searched = History.empty(steps, (640, 480)), []
    field = thumbnail(np.zeros((480, 640, 3), np.uint8))
    for index in range(200):
        searched += [index] * (history.plan(field).search_if_unsure)
        history = history.after(nothing, field, steps.trained.spread)
    assert searched == [0, 1, 2, 4, 8, 16, 32, 64, 128, 192]
    assert history.plan(thumbnail(scenes.test[0].read())).search_if_unsure  # another place may have another scale


def test_detect_prints_the_zoom_and_takes_one_by_hand(trained, scenes, uav_repro, tmp_path):
    cv2.imwrite(str(tmp_path / "large.png"), resized(scenes.train[0], 3).read())
    found = uav_repro("detect", trained("bdig"), tmp_path / "large.png", "--out", tmp_path / "a")
    assert 0.24 < float(re.search(r"zoom (\S+) on 1 frame\(s\) of 960x960", found.stderr)[1]) < 0.51
    by_hand = uav_repro("detect", trained("bdig"), tmp_path / "large.png", "--out", tmp_path / "b", "--zoom", 0.7)
    assert "zoom 0.70 " in by_hand.stderr
    for zoom in ("0", "-1", "nan", "1e9"):
        with pytest.raises(ReproError, match="the zoom must be"):
            uav_repro("detect", trained("bdig"), tmp_path / "large.png", "--out", tmp_path / "c", "--zoom", zoom)


def car_park(detector, scenes, columns, rows):
    """Copies of a vehicle that the detector is sure of, each in a cell of 48 pixels."""
    for sample in scenes.train:
        for box in sample.boxes[(sample.boxes[:, 2:] - sample.boxes[:, :2]).max(1) < 40]:
            cell = cv2.getRectSubPix(sample.read(), (48, 48), tuple(box.reshape(2, 2).mean(0).round() - 0.5))
            small = detector(np.tile(cell, (6, 6, 1)), detector.threshold * 0.8)
            if len(small.scores) == 36 and small.scores.min() > detector.threshold * 1.2:
                return np.tile(cell, (rows, columns, 1))
    pytest.fail("the net is sure of no vehicle")


@pytest.mark.parametrize("net", ["bdig", "ganet"])
@pytest.mark.parametrize(("columns", "rows"), [(30, 15), (30, 30), (100, 50)])
def test_a_full_car_park_is_counted(net, columns, rows, trained, scenes):
    detector = Detector.load(trained(net), zoom=1)
    detector.preprocessing = replace(detector.preprocessing, resize=1)
    found = as_vehicles(detector(car_park(detector, scenes, columns, rows)))
    assert len(found.boxes) == pytest.approx(columns * rows, rel=0.02)


def test_a_lower_threshold_in_the_call_is_not_capped_either(trained, scenes):
    detector = Detector.load(trained("bdig"), zoom=1)
    image, usual = car_park(detector, scenes, 20, 15), detector.threshold
    in_the_call = detector(image, threshold=0.011)
    assert detector.threshold == usual
    detector.threshold = 0.011
    assert len(in_the_call.boxes) == len(detector(image).boxes) > 500


def test_a_users_prototxt_keeps_its_caps_and_says_so(trained, small_voc, uav_repro, tmp_path):
    shutil.copy(trained("bdig") / "weights.caffemodel", tmp_path)
    text, image = (trained("bdig") / "deploy.prototxt").read_text(), small_voc / "JPEGImages/trainval0.png"
    counts = {}
    for cap in ("name:", "keep_top_k: 500", " top_k: 1000"):
        (tmp_path / "deploy.prototxt").write_text(text.replace(cap, re.sub(r"\d+", "2", cap)))
        options = ["--scale", 1 / 64, "--threshold", 0.2, "--out", tmp_path / "out"]
        said = uav_repro("detect", tmp_path / "deploy.prototxt", image, *options).stderr
        counts[cap] = len(json.loads((tmp_path / "out/detections.json").read_text()))
        assert ("keep_top_k was reached" in said) == (cap != "name:")
    assert counts["keep_top_k: 500"] == 2 and counts[" top_k: 1000"] < counts["name:"]
