"""The random parts of AnnotatedData, which no recording can show."""

from pathlib import Path

import numpy as np
import pytest

from converters.data.distortion import distort
from converters.data.transform import Transform
from converters.data.windows import project, sample_window
from converters.formats.schema import pb
from converters.layers import Layer

ROW = np.array([[1, 0, 0.4, 0.2, 0.6, 0.5, 0]], np.float32)


def test_a_window_meets_its_constraint_or_is_not_kept():
    def sampler(overlap):
        window = {"min_scale": 0.2, "max_scale": 0.5}
        return pb.BatchSampler(sampler=window, sample_constraint={"min_jaccard_overlap": overlap}, max_trials=500)

    rng = np.random.default_rng(0)
    for _ in range(20):
        window = sample_window([sampler(0.3)], ROW[:, 2:6], rng)
        overlap = (np.minimum(window[2:], ROW[0, 4:6]) - np.maximum(window[:2], ROW[0, 2:4])).prod()
        assert overlap / ((window[2:] - window[:2]).prod() + 0.06 - overlap) >= 0.3 - 1e-6
    assert sample_window([sampler(0.99)], ROW[:, 2:6], rng) is None
    assert sample_window([sampler(0.3)], ROW[:0, 2:6], rng) is None


def test_a_box_stays_if_its_centre_does():
    centre = pb.EmitConstraint(emit_type="CENTER")
    assert project(ROW, np.array([0.45, 0, 0.95, 1]), centre)[0, 2:6] == pytest.approx([0, 0.2, 0.3, 0.5])
    assert not len(project(ROW, np.array([0.55, 0, 1, 1]), centre))


def test_contrast_scales_about_zero_and_hue_clamps():
    rng, red = np.random.default_rng(0), np.full((1, 1, 3), (0, 0, 200), np.uint8)
    contrast = pb.DistortionParameter(contrast_prob=1, contrast_lower=1.5, contrast_upper=1.5)
    assert distort(np.uint8([[[10, 100, 200]]]), contrast, rng).tolist() == [[[15, 150, 255]]]
    # Red has hue 0. Wrapping round would give it blue; clamping leaves it red half of the time.
    shifted = np.array([distort(red, pb.DistortionParameter(hue_prob=1, hue_delta=18), rng)[0, 0] for _ in range(40)])
    assert not shifted[:, 0].any() and 10 < (shifted[:, 1] == 0).sum() < 30


@pytest.mark.parametrize("seed", range(8))
def test_the_single_resize_shows_what_caffes_stages_show(seed):
    proto = pb.LayerParameter(
        transform_param={
            "mirror": True,
            "mean_value": [104, 117, 123],
            "resize_param": {"height": 64, "width": 80},
            "expand_param": {"prob": 0.7, "max_expand_ratio": 2},
        },
        annotated_data_param={"batch_sampler": [{"sampler": {"min_scale": 0.6}, "max_sample": 1}]},
    )
    image = np.dstack([*np.mgrid[:200, :250], np.full((200, 250), 60)]).astype(np.uint8)
    (staged, staged_rows), (single, single_rows) = (
        Transform(Layer(proto, [], "TRAIN", Path()), exact)(image, ROW, np.random.default_rng(seed))
        for exact in (True, False)
    )
    assert np.median(np.abs(staged - single)) <= 1
    assert single_rows == pytest.approx(staged_rows, abs=0.01)
