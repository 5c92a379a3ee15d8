import pytest

from repro.evaluation.counting import best_count_threshold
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


@pytest.mark.parametrize(("boxes", "scores"), [([cell(0)], [0.0]), ([], [1.0]), ([], [])])
def test_threshold_can_keep_everything_or_nothing(boxes, scores):
    samples = [sample(boxes), sample([cell(0)], difficult=[True])]
    detections = [found([cell(0)] * len(scores), scores), found([], [])]
    threshold = best_count_threshold(samples, detections, "plain")
    assert sum(value > threshold for value in scores) == len(boxes)


def test_counts_take_scores_strictly_above_the_threshold():
    result = score(dataset([sample([cell(0)])], "counting"), [found([cell(0)] * 4, [0.9, 0.8, 0.7, 0.5])], 0.5)
    assert (result["headline"], result["metrics"]["mae"]) == ("mae", 2)
