import json

import pytest

from repro.errors import ReproError
from repro.evaluation.detections_file import read_detections, write_detections
from repro.evaluation.score import score
from tests.repro.evaluation.cases import dataset, random_case, sample

ROW = {"image_id": "7", "label": "bus", "bbox": [1, 2, 10, 20], "score": 0.5}


def read(tmp_path, rows):
    (path := tmp_path / "found.json").write_text(json.dumps(rows), encoding="utf-8-sig")
    return read_detections(path, dataset([sample([], name="6"), sample([], name="7")]))


def test_written_detections_score_the_same(tmp_path):
    data, detections = random_case()
    write_detections(path := tmp_path / "new/found.json", [each.id for each in data.test], detections, data.classes)
    assert score(data, read_detections(path, data)) == score(data, detections)


@pytest.mark.parametrize(
    "change", [{}, {"label": 2}, {"label": "2"}, {"label": "Bus"}, {"image_id": 7}, {"image_id": "7.JPG"}]
)
def test_spellings_of_a_row(tmp_path, change):
    empty, (boxes, labels, scores) = read(tmp_path, [ROW | change])
    assert (boxes.tolist(), labels.tolist(), scores.tolist()) == ([[1, 2, 11, 22]], [2], [0.5])
    assert empty.boxes.shape == (0, 4)


def test_a_file_without_rows(tmp_path):
    assert [each.boxes.shape for each in read(tmp_path, [])] == [(0, 4), (0, 4)]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (ROW | {"image_id": "8"}, "'8' is not a test image"),
        (ROW | {"label": "van"}, "unknown label 'van'; use one of car, bus, or 1 to 2"),
        (ROW | {"label": 0}, "unknown label 0"),
        (ROW | {"bbox": [1, 2, 3]}, "bbox must be"),
        (ROW | {"bbox": [1, 2, -3, 4]}, "bbox must be"),
        (ROW | {"score": None}, "expected a number"),
        ([1, 2], "has no image_id"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    with pytest.raises(ReproError, match=f"found.json, row 2: {message}"):
        read(tmp_path, [ROW, row])
