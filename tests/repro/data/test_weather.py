from dataclasses import replace

import numpy as np
import pytest

from repro.data import weather


def test_fog_lowers_contrast_by_the_transmission_and_most_in_the_corners():
    dark, bright = (weather.fog(np.full((60, 80, 3), level), np.random.default_rng(0)) for level in (0.1, 0.9))
    transmission = (bright - dark) / 0.8
    assert np.exp(-1.25) < transmission[30, 40, 0] < np.exp(-0.5)
    assert np.log(transmission[0, 0]) == pytest.approx(np.log(transmission[30, 40]) * np.hypot(1, 0.9), 1e-3)


def test_at_night_the_noise_grows_with_the_light():
    dark, bright = (weather.night(np.full((200, 200, 3), level), np.random.default_rng(0)) for level in (0.1, 0.9))
    assert bright.mean() == pytest.approx(0.9 * 0.08, 0.01) and 4 < bright.var() / dark.var() < 9


@pytest.mark.parametrize("condition", weather.CONDITIONS)
def test_every_net_sees_the_same_changed_image(scenes, condition):
    first, second = (weather.simulated(scenes, condition).test[0].read() for _ in range(2))
    assert np.array_equal(first, second) and first.dtype == np.uint8 and first.std() < scenes.test[0].read().std()


def test_grey_images_are_not_in_colour(scenes):
    grey = [replace(each, read=lambda each=each: each.read()[..., [1, 1, 1]]) for each in scenes.test]
    assert weather.in_colour(scenes.test) and not weather.in_colour(grey)
