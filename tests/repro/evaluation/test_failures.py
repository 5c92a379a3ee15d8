"""Misses and false alarms, their causes, and the files that show them."""

import csv
from collections import Counter

import cv2
import numpy as np
import pytest

from repro import ReproError
from repro.data.dataset import Dataset, Detections, Sample
from repro.data.load import load_dataset
from repro.evaluation.detections_file import write_detections
from repro.evaluation.failure_report import FILES
from repro.evaluation.failures import find_failures


def squares(*lefts):
    return np.float32([[left, 10, left + 20, 30] for left in lefts]).reshape(-1, 4)


def case(protocol="plain"):
    """Cars at 0, 100, 200, 300 and 400, a bus at 500, a difficult car at 600, and an ignored region at 700."""
    boxes, labels = squares(*range(0, 700, 100)), np.array([1, 1, 1, 1, 1, 2, 1])
    sample = Sample("a", None, (900, 50), boxes, labels, np.arange(7) == 6, np.float32([[690, 0, 750, 50]]))
    rows = [(0, 1, 0.9), (1, 1, 0.8), (100, 1, 0.3), (212, 1, 0.7), (400, 2, 0.6), (500, 2, 0.9), (600, 1, 0.9)]
    lefts, labels, scores = zip(*rows, (700, 1, 0.9), (800, 2, 0.95), strict=True)
    found = Detections(squares(*lefts), np.array(labels), np.float32(scores))
    return find_failures(Dataset("d", ("car", "bus"), [], [sample], protocol), [found], 0.5)


@pytest.mark.parametrize("protocol", ["plain", "voc", "visdrone"])
def test_each_failure_has_its_cause_and_the_worst_come_first(protocol):
    failures = case(protocol)
    assert [(miss.box[0], miss.cause) for miss in failures.misses] == [
        (200, "IoU only 0.25"),
        (300, "not detected"),
        (400, "taken for bus"),
        (100, "score only 0.30"),
    ]
    assert [(alarm.box[0], alarm.cause) for alarm in failures.false_alarms] == [
        (800, "no label here"),
        (1, "duplicate"),
        (212, "IoU only 0.25"),
        (400, "labelled car"),
    ]
    assert failures.confusion == {(1, 1): 1, (2, 2): 1, (1, 2): 1, (1, 0): 3, (0, 1): 2, (0, 2): 1}
    assert failures.objects == [(1, 20, True), *[(1, 20, False)] * 4, (2, 20, True)]


def test_a_protocol_without_classes_confuses_none():
    assert case("uavdt").confusion == {(1, 1): 3, (1, 0): 3, (0, 1): 3}


@pytest.mark.parametrize("share", [0, 0.5, 1])
def test_the_command_writes_every_file(share, small_voc, uav_repro, tmp_path):
    dataset, file, out = load_dataset(small_voc), tmp_path / "found.json", tmp_path / "out"
    kept = [int(share * len(sample.boxes)) for sample in dataset.test]
    found = [Detections(s.boxes[:n], s.labels[:n], np.ones(n)) for s, n in zip(dataset.test, kept, strict=True)]
    write_detections(file, [sample.id for sample in dataset.test], found, dataset.classes)
    assert uav_repro("eval", "--data", small_voc, "--detections", file, "--out", out).exit_code == 0
    assert all(cv2.imread(str(out / name)).std() > 0 for name in FILES if name.endswith(".png"))
    listed = Counter((row["kind"], row["image_id"]) for row in csv.DictReader((out / "failures.csv").open()))
    assert listed == Counter({("miss", s.id): len(s.boxes) - n for s, n in zip(dataset.test, kept, strict=True)})


def test_a_users_file_is_not_replaced(small_voc, uav_repro, tmp_path):
    (tmp_path / "confusion.png").write_text("mine")
    with pytest.raises(ReproError, match="not from an earlier `eval`"):
        uav_repro("eval", "--data", small_voc, "--detections", tmp_path / "found.json", "--out", tmp_path)
    assert (tmp_path / "confusion.png").read_text() == "mine"
