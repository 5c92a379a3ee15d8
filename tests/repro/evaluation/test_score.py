import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from converters.layers.detection_evaluate import DetectionEvaluate
from repro.errors import ReproError
from repro.evaluation.average_precision import average_precision
from repro.evaluation.score import score
from repro.evaluation.summary import print_summary
from tests.repro.evaluation.cases import cell, dataset, found, random_case, sample


def metrics(samples, detections, protocol="plain", **options):
    return score(dataset(samples, protocol), detections, **options)["metrics"]


def test_values_worked_out_by_hand():
    # True, stray, a second find of the first box, true: precision 1 up to recall 1/4, then 1/2 up to 1/2.
    detections = [found([cell(0), cell(9), cell(0), cell(1)], [0.9, 0.8, 0.7, 0.4]), found([], [])]
    result = score(dataset([sample([cell(0), cell(1)]), sample([cell(0), cell(1)])]), detections)
    eleven = round(100 * (3 * 1 + 3 * 0.5) / 11, 3)
    expected = {"map": 37.5, "map70": 37.5, "ap/car": 37.5, "map11": eleven, "ap11/car": eleven}
    expected |= {"map_frequent": 37.5, "map70_frequent": 37.5, "map11_frequent": eleven, "map/object_size=small": 37.5}
    assert result["metrics"] == expected | {"mae": 1.5, "rmse": round(2.5**0.5, 3)}
    assert result["curves"] == {"car": {"recall": [0.25, 0.5], "precision": [1, 0.5]}}
    assert (result["boxes"], result["images"], result["headline"]) == ({"car": 4, "bus": 0}, 2, "map")


def test_no_detections_score_zero():
    result = score(dataset([sample([cell(0)], light="day")] * 3), [found([], [])] * 3, resamples=3)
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
        ("visdrone", [150, 120, 290, 270], 100),  # half inside the two together, but neither alone
        ("visdrone", [50, 120, 140, 180], 50),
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


def test_attribute_values_are_compared_on_the_classes_that_all_have():
    samples = [sample([cell(0)], view="bird"), sample([cell(0), cell(1)], [1, 2], view="side"), sample([], view="up")]
    result = score(dataset(samples), [found([cell(0)], [0.9]), found([cell(0)], [0.9]), found([], [])])
    assert result["metrics"]["map/view=bird"] == result["metrics"]["map/view=side"] == 100
    counts = {"images": 1, "sequences": 1, "boxes": {"car": 1, "bus": 1}}
    assert result["subsets"]["view=side"] == counts | {"ap": {"car": 100, "bus": 0}, "classes": ["car"]}


def test_attribute_values_without_a_class_in_common_get_no_mean(capsys):
    data = dataset([sample([cell(0)], view="bird"), sample([cell(0)], [2], view="side")])
    print_summary(data, result := score(data, [found([cell(0)], [0.9])] * 2))
    assert not any("view" in name for name in result["metrics"])
    assert "view=side: 1 image; AP (boxes): bus 0.0 (1)" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("cars", "buses", "rare"), [(50, 4, True), (50, 5, False), (3000, 199, True), (3000, 200, False)]
)
def test_a_rare_class_is_shown_but_not_in_the_headline(cars, buses, rare):
    boxes = [cell(index) for index in range(cars + buses)]
    result = score(dataset([sample(boxes, [1] * cars + [2] * buses, light="day")]), [found(boxes[:cars], [0.9] * cars)])
    assert (result["metrics"]["map"], result["metrics"]["ap/bus"], result["rare_classes"]) == (50, 0, ["bus"] * rare)
    assert result["metrics"][result["headline"]] == result["metrics"]["map/light=day"] == (100 if rare else 50)


def test_visdrone_lets_a_detection_take_the_best_free_box():
    case = [sample([[0, 0, 10, 10], [2, 0, 12, 10]])], [found([[0, 0, 10, 10], [0.5, 0, 10.5, 10]], [0.9, 0.8])]
    assert metrics(*case, "plain")["map"] == 50
    # The second detection has IoU 0.74 with the free box: true at five of the ten thresholds.
    result = metrics(*case, "visdrone")
    assert [result[name] for name in ("map", "toolkit_ap50", "toolkit_ap75", "toolkit_ap")] == [100, 100, 50, 75]


def test_visdrone_weighs_classes_by_their_images_and_ranks_500_detections():
    samples = [sample([cell(0), cell(1)], [1, 2]), sample([cell(0)]), sample([cell(0)])]
    crowded = found([cell(0), *[cell(5)] * 499, cell(1)], np.linspace(0.9, 0.6, 501), [1] + [2] * 500)
    result = metrics(samples, [crowded, found([cell(0)], [1]), found([cell(0)], [1])], "visdrone")
    assert (result["ap/bus"], result["map"], result["toolkit_ap"]) == (0, 50, 75)
    assert result["mae"] == pytest.approx(499 / 3, abs=1e-3)


def test_visdrone_excuses_any_detection_within_a_difficult_box():
    samples = [sample([cell(0), [100, 0, 200, 100]], difficult=[False, True])]
    result = metrics(samples, [found([cell(6), cell(7), cell(0)], [0.9, 0.8, 0.7])], "visdrone")
    assert (result["map"], result["toolkit_ap"]) == (100, 50)


@pytest.mark.parametrize(
    ("detections", "message"),
    [([], "for 0 images"), ([found([cell(0)], [np.nan])], "not a finite"), ([found([cell(0)], [1], [3])], "label 3")],
)
def test_impossible_detections_are_refused(detections, message):
    with pytest.raises(ReproError, match=message):
        metrics([sample([cell(0)])], detections)


def test_against_pycocotools():
    data, detections = random_case()
    # Every other image is shrunk, so that there are small and medium boxes.
    factors = [np.float32(0.75 if index % 2 else 1) for index in range(len(detections))]
    data = dataset([replace(each, boxes=each.boxes * k) for each, k in zip(data.test, factors, strict=True)])
    detections = [each._replace(boxes=each.boxes * k) for each, k in zip(detections, factors, strict=True)]

    def rows(index, boxes, labels):
        sized = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]]).tolist()
        return [{"image_id": index, "category_id": int(k), "bbox": box} for box, k in zip(sized, labels, strict=True)]

    boxes = [row for index, each in enumerate(data.test) for row in rows(index, each.boxes, each.labels)]
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": index} for index in range(len(data.test))],
        "categories": [{"id": 1}, {"id": 2}],
        "annotations": [
            row | {"id": number, "area": np.prod(row["bbox"][2:]), "iscrowd": 0} for number, row in enumerate(boxes, 1)
        ],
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
    check.params.areaRng, check.params.maxDets = [[0, 1e10], [0, 32**2], [32**2, 96**2]], [100]
    check.evaluate()
    check.accumulate()
    ours = metrics(data.test, detections)
    expected = 100 * check.eval["precision"].mean((1, 2, 4))
    assert [ours["map"], ours["map70"]] == pytest.approx(expected[:, 0], abs=0.01)
    assert metrics(data.test, detections, "visdrone")["map70"] == ours["map70"]
    by_size = [ours["map/object_size=small"], ours["map/object_size=medium"]]
    assert by_size == pytest.approx(expected[0, 1:], abs=0.01)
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
