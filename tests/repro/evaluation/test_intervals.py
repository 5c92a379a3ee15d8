import json
import math
from dataclasses import replace

import numpy as np
import pytest

from repro.errors import ReproError
from repro.evaluation.intervals import (
    Variance,
    difference,
    interval,
    intervals,
    margin,
    resample_weights,
    sampling_variance,
    student_t,
)
from repro.evaluation.score import score
from repro.evaluation.summary import as_json, print_summary
from tests.repro.evaluation.cases import cell, dataset, found, random_case, sample

CELLS = np.array([cell(index) for index in range(40)], np.float32)


def in_sequences(samples, names):
    return dataset([replace(each, sequence=str(name)) for each, name in zip(samples, names, strict=True)])


def flights(random, lengths, detectors=1):
    """Each flight has a difficulty of its own, and each detector, all equally good, its own luck with each flight."""
    names = np.repeat(np.arange(len(lengths)), lengths)
    difficulty, runs = random.normal(0, 0.6, len(lengths)), []
    for _ in range(detectors):
        skill = (1.5 - difficulty + random.normal(0, 0.3, len(lengths)))[names, None]
        # The first 30 cells hold an object, and the others are false alarms.
        logits = random.normal(0, 1, (len(names), 40)) + np.where(np.arange(40) < 30, skill, 0)
        runs.append([found(CELLS[row > 0], row[row > 0]) for row in logits])
    return in_sequences([sample(CELLS[:30])] * len(names), names), runs


def coverage(lengths, trials, resamples=30):
    """The shares of intervals that hold the true mAP, the true MAE, and the true difference between two runs."""
    random = np.random.default_rng(0)
    data, (run,) = flights(random, [1] * 10_000)
    truth, hits = score(data, run)["metrics"], []
    for _ in range(trials):
        data, runs = flights(random, lengths, 2)
        first, second = (score(data, run, resamples=resamples) for run in runs)
        gain = difference([first["resampled"]["map"]], [second["resampled"]["map"]])
        bounds = intervals(first)["map"], intervals(first)["mae"], gain
        hits.append([low <= x <= high for (low, high), x in zip(bounds, (truth["map"], truth["mae"], 0), strict=True)])
    return np.mean(hits, 0)


@pytest.mark.parametrize("lengths", [[2, 4], [1, 6, 6, 6, 6], [2] * 12])
@pytest.mark.slow
def test_intervals_cover_the_truth_95_times_in_100(lengths):
    of_map, of_mae, of_gain = coverage(lengths, 120)
    assert min(of_map, of_gain) >= 0.9 and 0.92 <= (of_map + of_gain) / 2 <= 0.985
    assert of_mae >= 0.8  # a few hard flights make most of the count error, and a small split may hold none


def test_more_frames_of_the_same_sequences_do_not_narrow_an_interval():
    data, detections = random_case()
    data = in_sequences(data.test, np.arange(30) // 5)
    once, thrice = (score(dataset(data.test * n), detections * n, resamples=50) for n in (1, 3))
    assert (once["sequences"], thrice["sequences"]) == (6, 6)
    for metric in ("map", "mae", "map/light=day"):
        assert interval([thrice["resampled"][metric]]) == pytest.approx(interval([once["resampled"][metric]]), abs=0.01)


def test_a_resample_follows_the_score_of_the_sequences_that_it_drew():
    data, detections = random_case()
    names = np.arange(30) // 3
    result = json.loads(json.dumps(score(in_sequences(data.test, names), detections, resamples=8), allow_nan=False))
    draws = [np.repeat(np.arange(30), weights[names].astype(int)) for weights in resample_weights(10, 8)]
    direct = [score(dataset([data.test[i] for i in drawn]), [detections[i] for i in drawn]) for drawn in draws]
    for name, values in result["resampled"].items():
        assert np.corrcoef(values, [each["metrics"][name] for each in direct])[0, 1] > 0.9999
        assert np.mean(values) == pytest.approx(result["metrics"][name], abs=2e-3)


def test_one_sequence_gives_no_interval(capsys):
    data, detections = random_case()
    print_summary(data, result := score(in_sequences(data.test, [0] * 30), detections, resamples=20))
    printed = capsys.readouterr().out
    assert "30 test images in 1 sequence," in printed and "95%" not in printed
    assert json.loads(as_json(result))["intervals"] == {} and sampling_variance("map", [result]) is None


def test_resamples_never_change():
    assert resample_weights(5, 2).tolist() == [[1, 0, 0, 3, 1], [1, 1, 1, 1, 1]]


def test_a_paired_interval_sees_a_gain_that_separate_ones_hide():
    base = np.array([45.0, 50, 55])
    assert interval([base]) == pytest.approx((50 - 9.8, 50 + 9.8), abs=1e-3)
    assert difference([base + 1, base + 3], [base]) == pytest.approx((2, 2))
    with pytest.raises(ReproError, match="same number of resamples"):
        difference([[1, 2]], [[1]])


def test_student_t_matches_its_table():
    table = {1: 12.706, 2: 4.303, 5: 2.571, 30: 2.042, 1000: 1.962, math.inf: 1.960}
    assert {freedom: student_t(freedom) for freedom in table} == pytest.approx(table, abs=2e-3)


def test_the_test_sample_and_the_seeds_combine_into_one_margin():
    data, runs = flights(np.random.default_rng(0), [2] * 5, 2)
    first, second = (score(data, run, resamples=200) for run in runs)
    low, high = difference([first["resampled"]["map"]], [second["resampled"]["map"]])
    variance = sampling_variance("map", [first], [second])
    assert margin(variance) == pytest.approx((high - low) / 2) and variance.freedom == pytest.approx(4, abs=0.2)
    assert margin(Variance(1, 2), Variance(1, 2)) == pytest.approx(2.776 * 2**0.5, abs=2e-3)
    assert sampling_variance("map", [{"resampled": {"map": [1, 2, 3]}}]) == (1, math.inf)


def test_an_interval_near_100_leans_away_from_it():
    resampled = {"map": [85, 90, 95], "map70": [98.9, 99.9, 100.9], "mae": [0, 1, 2]}
    bounds = intervals({"metrics": {"map": 90, "map70": 99.9, "mae": 1}, "resampled": resampled})
    assert np.array(list(bounds.values())) == pytest.approx(np.array([[75.2, 96.4], [96, 100], [0, 4.5]]), abs=0.1)
