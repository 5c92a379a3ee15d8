import pytest

from repro.evaluation.counting import best_count_threshold, calibration_samples, true_counts
from repro.evaluation.score import score
from tests.repro.evaluation.cases import cell, dataset, found, random_case, sample


def test_threshold_lies_halfway_between_the_scores_that_it_parts():
    samples = [sample([cell(0), cell(1)]), sample([cell(0)])]
    detections = [found([cell(0)] * 3, [0.9, 0.4, 0.1]), found([cell(0)] * 2, [0.8, 0.2])]
    assert best_count_threshold(samples, detections, "plain") == pytest.approx(0.3)


def test_no_other_threshold_counts_better():
    data, detections = random_case(12)
    detections = [each._replace(scores=each.scores.round(1)) for each in detections]  # with many ties
    errors = [score(data, detections, step / 10 - 0.05)["metrics"]["mae"] for step in range(12)]
    assert score(data, detections, best_count_threshold(data.test, detections, "plain"))["metrics"]["mae"] == min(
        errors
    )


def test_threshold_can_keep_everything():
    samples = [sample([cell(0)]), sample([cell(0)], difficult=[True])]
    assert best_count_threshold(samples, [found([cell(0)], [0.0]), found([], [])], "plain") < 0


@pytest.mark.parametrize(
    ("boxes", "detections"),
    [
        ([], found([cell(0)], [0.02])),
        ([], found([cell(0)], [1])),
        ([cell(0)], found([], [])),
        ([cell(0)], found([cell(5)], [0.01])),
    ],
    ids=["no objects", "only a false alarm", "no detections", "none on an object"],
)
def test_threshold_is_the_default_where_nothing_can_be_calibrated(boxes, detections):
    assert best_count_threshold([sample(boxes)], [detections], "plain") == 0.5


@pytest.mark.parametrize(("period", "empty"), [(2, 24), (10, 5)])
def test_calibration_images_represent_the_set_whatever_its_order(period, empty):
    counts = [0 if index % period == 0 else 1 + index % 7 for index in range(48 * period)]
    picked = true_counts(calibration_samples([sample([cell(0)] * count) for count in counts]))
    assert (len(picked), (picked == 0).sum()) == (48, empty)
    assert picked.mean() == pytest.approx(sum(counts) / len(counts), rel=0.05)


def test_calibration_finds_the_few_images_with_objects():
    picked = calibration_samples([sample([cell(0)] * (index in (7, 501, 998))) for index in range(1000)])
    assert sorted(true_counts(picked)) == [0, 0, 0, 1, 1, 1]


def test_each_image_may_have_its_own_threshold():
    detections = [found([cell(0)] * 2, [0.9, 0.6]), found([cell(0)] * 2, [0.3, 0.1])]
    assert score(dataset([sample([cell(0)])] * 2), detections, [0.7, 0.2])["metrics"]["mae"] == 0


def test_counts_take_scores_strictly_above_the_threshold():
    result = score(dataset([sample([cell(0)])], "counting"), [found([cell(0)] * 4, [0.9, 0.8, 0.7, 0.5])], 0.5)
    assert (result["headline"], result["metrics"]["mae"]) == ("mae", 2)
