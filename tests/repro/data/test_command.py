import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
import typer

from repro.anchors import SETTING_R
from repro.commands.data import data
from repro.data.coverage import best_anchor_overlaps
from repro.data.drawing import PALETTE, draw_boxes
from repro.data.images import read_image
from repro.errors import ReproError
from repro.evaluation.overlap import ious
from tests.repro.data.layouts import write, write_voc


def test_report_of_a_clean_set(tmp_path, capsys):
    content = {"train": {"a": [("car", 0, 0, 4, 2)], "b": []}, "test": {"c": [("car", 1, 1, 1.25, 2)]}}
    data(write_voc(tmp_path / "set", content), sheet=tmp_path / "sheet.png")
    printed = capsys.readouterr().out
    assert re.search(r"train +2 +1 +1 .*\n test +1 +0 +1 ", printed)
    assert re.search(r"car +1 +1 .* 50%", printed)
    assert "No problems found." in printed
    assert read_image(tmp_path / "sheet.png").shape == (244, 3 * 484, 3)


def test_report_names_every_problem(tmp_path, capsys):
    car = ("car", 1, 1, 9, 9)
    content = {"train": {"a": [car, ("car", 9, 1, 1, 9), ("cra", 1, 1, 9, 9)], "b": [], "d": []}, "test": {"c": [car]}}
    images = write_voc(tmp_path, content) / "JPEGImages"
    write(tmp_path / "classes.txt", "car\nbus\n")
    write(tmp_path / "attributes.csv", "image,sequence\na,one\nc,one\n")
    write(images / "b.jpg", b"")
    write(images / "d.jpg", (images / "d.jpg").read_bytes()[:1000])
    shutil.copy(images / "a.jpg", images / "c.jpg")
    with pytest.raises(typer.Exit):
        data(tmp_path)
    printed = capsys.readouterr().out
    for words in (
        "empty or inverted: 1",
        "unlisted class 'cra': 1",
        "both sides of the split: 1 (first: one)",
        "same pixels as a training image: 1 (first: c is a)",
        "classes without test boxes: bus",
        "b.jpg: unreadable image",
        "d.jpg: unreadable image",
    ):
        assert words in printed


def test_the_sheet_never_replaces_an_image_of_the_set(tmp_path):
    with pytest.raises(ReproError, match="is an image of the data set"):
        data(write_voc(tmp_path), sheet=tmp_path / "JPEGImages/a.jpg")


def test_reading_and_scoring_leave_torch_alone(tmp_path):
    code = (
        "import sys, pathlib, repro.commands.data as command; assert 'cv2' not in sys.modules;"
        "command.data(pathlib.Path(sys.argv[1])); import repro.evaluation.score; assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code, write_voc(tmp_path)], capture_output=True).returncode == 0


def test_best_anchor_equals_a_search_through_all_anchors():
    anchors = [
        [x - half * ratio**0.5, y - half / ratio**0.5, x + half * ratio**0.5, y + half / ratio**0.5]
        for level in SETTING_R
        for half, centres in [(level.size / 2, np.arange(level.stride / 2, 128, level.stride))]
        for ratio in level.ratios
        for x in centres
        for y in centres
    ]
    boxes = np.sort(np.random.default_rng(0).uniform(0, 128, (50, 2, 2)), axis=1).reshape(-1, 4)
    np.testing.assert_allclose(best_anchor_overlaps(boxes, 128, SETTING_R), ious(boxes, np.array(anchors)).max(1))


def test_boxes_are_drawn_in_their_class_colour():
    image = np.zeros((60, 80, 3), np.uint8)
    drawn = draw_boxes(image, np.array([[10, 30, 50, 500]]), [2], ["bus 0.9"])
    assert tuple(drawn[40, 10]) == tuple(drawn[59, 30]) == PALETTE[1]
    assert drawn[20:30].any() and not drawn[40, 30].any()
