import json
import re

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from converters.layers.detection_evaluate import DetectionEvaluate
from repro.errors import ReproError
from repro.evaluation.average_precision import average_precision
from repro.evaluation.intervals import difference, interval, resample_weights
from repro.evaluation.score import score
from tests.repro.evaluation.cases import cell, dataset, found, random_case, sample


def metrics(samples, detections, protocol="plain", **options):
    return score(dataset(samples, protocol), detections, **options)["metrics"]


def test_values_worked_out_by_hand():
    # True, stray, a second find of the first box, true: precision 1 up to recall 1/4, then 1/2 up to 1/2.
    detections = [found([cell(0), cell(9), cell(0), cell(1)], [0.9, 0.8, 0.7, 0.4]), found([], [])]
    result = score(dataset([sample([cell(0), cell(1)]), sample([cell(0), cell(1)])]), detections)
    eleven = round(100 * (3 * 1 + 3 * 0.5) / 11, 3)
    expected = {"map": 37.5, "map70": 37.5, "ap/car": 37.5, "map11": eleven, "ap11/car": eleven}
    assert result["metrics"] == expected | {"mae": 1.5, "rmse": round(2.5**0.5, 3)}
    assert result["curves"] == {"car": {"recall": [0.25, 0.5], "precision": [1, 0.5]}}
    assert (result["boxes"], result["images"], result["headline"]) == ({"car": 4, "bus": 0}, 2, "map")


def test_no_detections_score_zero():
    result = score(dataset([sample([cell(0)], light="day")]), [found([], [])], resamples=3)
    assert result["metrics"]["map11"] == result["metrics"]["map/light=day"] == 0
    assert result["resampled"]["mae"] == [1, 1, 1]


def test_a_box_of_another_class_is_not_found():
    result = metrics([sample([cell(0), cell(1)], [1, 2])], [found([cell(0), cell(1)], [0.9, 0.8], [1, 1])])
    assert (result["ap/car"], result["ap/bus"], result["map"]) == (100, 0, 50)


def test_a_difficult_box_is_neither_needed_nor_a_mistake():
    samples = [sample([cell(0), cell(1), cell(2)], difficult=[True, False, True])]
    result = metrics(samples, [found([cell(0), cell(0), cell(1)], [0.9, 0.8, 0.7])])
    assert (result["map"], result["mae"]) == (100, 0)


def test_voc_counts_the_last_pixel():
    case = [sample([[0, 0, 10, 10]])], [found([[0, 0, 10, 4.6]], [0.9])]  # IoU 0.46, or 5.6 / 11
    assert (metrics(*case, "plain")["map"], metrics(*case, "voc")["map"]) == (0, 100)


@pytest.mark.parametrize(
    ("protocol", "stray", "expected"),
    [
        ("uavdt", [101, 101, 199, 199], 100),
        ("uavdt", [100, 101, 199, 199], 50),  # touches the edge
        ("uavdt", [150, 120, 250, 180], 50),  # inside the two regions together, but neither alone
        ("plain", [60, 120, 140, 180], 100),
        ("plain", [50, 120, 140, 180], 50),
    ],
)
def test_ignored_regions(protocol, stray, expected):
    samples = [sample([cell(0)], ignore=[[100, 100, 200, 200], [190, 100, 300, 200]])]
    result = metrics(samples, [found([stray, cell(0)], [0.9, 0.8])], protocol)
    assert (result["map70"], result["mae"]) == (expected, expected == 50)


def test_uavdt_ignores_classes_and_splits_by_every_value():
    samples = [sample([cell(0)], [2], view="front|side"), sample([cell(0)], view="side"), sample([], view="bird")]
    result = score(dataset(samples, "uavdt"), [found([cell(0)], [0.9], [1]), found([], []), found([], [])])
    assert (result["headline"], result["boxes"]) == ("map70", {"vehicle": 2})
    by_view = {name: value for name, value in result["metrics"].items() if name.startswith("map70/")}
    assert by_view == {"map70/view=front": 100, "map70/view=side": 50}


def test_an_attribute_scores_as_its_images_alone():
    data, detections = random_case()
    whole, night = metrics(data.test, detections), metrics(data.test[1::3], detections[1::3])
    assert (whole["map/light=night"], whole["map70/light=night"]) == (night["map"], night["map70"])


def test_a_resample_scores_as_the_images_that_it_drew():
    data, detections = random_case()
    resampled = json.loads(json.dumps(score(data, detections, resamples=3), allow_nan=False))["resampled"]
    assert len(resampled) == 9
    for row, weights in enumerate(resample_weights(30, 3)):
        drawn = np.repeat(np.arange(30), weights.astype(int))
        expected = metrics([data.test[index] for index in drawn], [detections[index] for index in drawn])
        assert {name: values[row] for name, values in resampled.items()} == pytest.approx(
            {name: expected[name] for name in resampled}, abs=2e-3
        )


def test_resamples_never_change():
    assert resample_weights(5, 2).tolist() == [[1, 0, 0, 3, 1], [1, 1, 1, 1, 1]]


def test_a_paired_interval_sees_a_gain_that_separate_ones_hide():
    base = np.linspace(40, 60, 201)
    assert interval([base.tolist()]) == pytest.approx((40.5, 59.5))
    assert difference([(base + 1).tolist(), (base + 3).tolist()], [base.tolist()]) == pytest.approx((2, 2))
    with pytest.raises(ReproError, match="same number of resamples"):
        difference([[1, 2]], [[1]])


@pytest.mark.parametrize(
    ("detections", "message"),
    [([], "for 0 images"), ([found([cell(0)], [np.nan])], "not a finite"), ([found([cell(0)], [1], [3])], "label 3")],
)
def test_impossible_detections_are_refused(detections, message):
    with pytest.raises(ReproError, match=message):
        metrics([sample([cell(0)])], detections)


def test_against_pycocotools():
    data, detections = random_case()

    def rows(index, boxes, labels):
        sized = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).tolist()
        return [{"image_id": index, "category_id": int(k), "bbox": box} for box, k in zip(sized, labels, strict=True)]

    boxes = [row for index, each in enumerate(data.test) for row in rows(index, each.boxes, each.labels)]
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": index} for index in range(len(data.test))],
        "categories": [{"id": 1}, {"id": 2}],
        "annotations": [row | {"id": number, "area": 1, "iscrowd": 0} for number, row in enumerate(boxes, 1)],
    }
    truth.createIndex()
    results = [
        row | {"score": float(value)}
        for index, each in enumerate(detections)
        for row, value in zip(rows(index, each.boxes, each.labels), each.scores, strict=True)
    ]
    check = COCOeval(truth, truth.loadRes(results), "bbox")
    # With recall sampled finely, COCO's AP is the all-point one.
    check.params.iouThrs, check.params.recThrs = np.array([0.5, 0.7]), (np.arange(20_000) + 0.5) / 20_000
    check.params.areaRng, check.params.maxDets = [[0, 1e10]], [100]
    check.evaluate()
    check.accumulate()
    ours = metrics(data.test, detections)
    expected = 100 * check.eval["precision"].mean((1, 2, 3, 4))
    assert [ours["map"], ours["map70"]] == pytest.approx(expected, abs=0.01)
    assert ours["map"] > ours["map70"] > 5


def test_voc_protocol_against_the_caffe_layer():
    data, detections = random_case()
    scale = np.array([1000, 1000] * 2)
    layer = DetectionEvaluate(3, 0, 0.5, count_difficult=False, sizes=((1000, 1000),))
    truth = [
        [n, k, 0, *box / scale, 0] for n, s in enumerate(data.test) for box, k in zip(s.boxes, s.labels, strict=True)
    ]
    rows = [
        [n, k, value, *box / scale] for n, each in enumerate(detections) for box, k, value in zip(*each, strict=True)
    ]
    judged = layer(torch.tensor(rows, dtype=torch.float32), torch.tensor(truth, dtype=torch.float32))[0, 0].numpy()
    counts, ranked = judged[:2, 2], judged[2:][np.argsort(-judged[2:, 2])]
    expected = [100 * average_precision(*ranked[ranked[:, 1] == k, 3:].T, counts[k - 1], "11point") for k in (1, 2)]
    ours = metrics(data.test, detections, "voc")
    assert [ours["ap11/car"], ours["ap11/bus"]] == pytest.approx(expected, abs=1e-3)


def test_against_the_curves_of_the_bdig_net_authors(shared):
    text = (shared / "data/labels-only/xduav/Recall.txt").read_text()
    recalls = [np.array(part.split(), float) for part in re.split(r"label = \d+", text)[1:]]
    results = []
    for recall, boxes in zip(recalls, [6956, 550, 573, 1378, 425, 35], strict=True):
        # One box an image; a detection is true where the authors' recall rises.
        true = np.diff((recall * boxes).round(), prepend=0) > 0
        scores = np.linspace(1, 0, len(true))
        detections = [found([cell(0)], [value]) for value in scores[true]] + [found([], [])] * (boxes - true.sum())
        detections.append(found([cell(0)] * (~true).sum(), scores[~true]))
        results.append(metrics([sample([cell(0)])] * boxes + [sample([])], detections, "voc"))
    assert [round(each["map11"], 1) for each in results] == [90.8, 90.3, 90.8, 84.6, 79.0, 90.9]
    assert [round(each["map"], 1) for each in results] == [98.8, 97.5, 98.3, 87.1, 81.7, 95.0]
