from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from repro.data.load import load_dataset
from repro.data.sequences import folds, pooled, with_sequence_from_name
from repro.errors import ReproError
from tests.repro.evaluation.cases import cell, dataset, sample


@pytest.mark.parametrize(
    ("name", "sequence"),
    [
        ("DJI_0005_MP4-31_jpg.rf.0a1b", "DJI_0005_MP4"),
        ("north gate_frame_000031", "north gate"),
        ("lot_jpg.rf.0a1b", "lot_jpg"),
        ("frame_000031", ""),
        ("DJI_0031", ""),
    ],
)
def test_sequences_in_names(name, sequence):
    assert with_sequence_from_name(sample([], name=name)).sequence == sequence


def check_folds(data, parts, tolerance):
    everything = sorted(each.id for each in (*data.train, *data.test))
    assert sorted(each.id for each in pooled(parts).test) == everything
    for part in parts:
        assert sorted(each.id for each in (*part.train, *part.test)) == everything
        assert not {each.sequence for each in part.train} & {each.sequence for each in part.test}
    counts = [Counter(label for each in part.test for label in [0, *each.labels.tolist()]) for part in parts]
    for label in (0, 1, 2):  # the images, and the boxes of two classes
        sizes = np.array([count[label] for count in counts])
        assert np.abs(sizes / sizes.mean() - 1).max() < tolerance


def test_folds_test_every_image_once_and_are_balanced():
    random, samples = np.random.default_rng(0), []
    for flight in range(30):
        labels = [1] * random.integers(6) + [2] * random.integers(4)
        frame = replace(sample([cell(0)] * len(labels), labels), sequence=f"flight {flight}")
        samples += [replace(frame, id=f"{flight}/{index}") for index in range(random.integers(2, 30))]
    data = replace(dataset(samples[:50]), train=samples[50:])
    check_folds(data, folds(data, 4), 0.1)


def test_images_without_a_sequence_stay_with_their_neighbours():
    parts = folds(dataset([sample([cell(0)], name=str(index)) for index in range(80)]), 2)
    blocks = Counter(int(each.id) // 10 for each in parts[0].test)
    assert list(blocks.values()) == [10] * 4


@pytest.mark.parametrize("count", [1, 3])
def test_every_fold_needs_a_sequence_with_boxes(count):
    data = dataset([replace(sample([cell(0)] * (name != "c"), name=name), sequence=name) for name in "abc"])
    with pytest.raises(ReproError, match=f"into {count} folds; it has 2 sequences with boxes"):
        folds(data, count)


def test_folds_of_real_hit_uav(shared):
    data = load_dataset(shared / "data/hit-uav")
    check_folds(data, folds(data, 5), 0.1)
