from collections import Counter
from dataclasses import replace

import numpy as np

from repro.data.load import load_dataset
from repro.data.scenes import scene_sample
from repro.data.scenes.painting import paint, paint_vehicle
from repro.data.scenes.plan import plan_scene


def test_scenes_are_balanced_and_in_range():
    dataset = load_dataset(None)
    assert (dataset.generated, len(dataset.train), len(dataset.test)) == (True, 400, 80)
    for samples in (dataset.train, dataset.test):
        boxes = np.concatenate([sample.boxes for sample in samples])
        counts = np.bincount(np.concatenate([sample.labels for sample in samples]))[1:]
        assert len(counts) == 6 and counts.max() < 1.4 * counts.min()
        assert boxes.min() >= 0 and boxes.max() <= 320 and (boxes[:, 2:] - boxes[:, :2]).min() > 11.99
        assert all(8 <= len(sample.boxes) <= 25 for sample in samples)
        assert len({tuple(sample.attributes.values()) for sample in samples}) == 9
        assert Counter(sample.attributes["light"] for sample in samples)["day"] > len(samples) * 2 / 3
    assert len({sample.boxes.tobytes() for sample in (*dataset.train, *dataset.test)}) == 480


def test_a_seed_always_gives_the_same_pixels():
    image = scene_sample(3).read()
    assert (image.shape, image.dtype) == ((320, 320, 3), np.uint8)
    np.testing.assert_array_equal(image, scene_sample(3).read())


def test_a_box_fits_what_is_painted():
    for vehicle in (vehicle for seed in range(4) for vehicle in plan_scene(seed).vehicles):
        paint_vehicle(image := np.zeros((320, 320, 3), np.uint8), vehicle)
        rows, columns = np.nonzero(image.max(2) > 8)
        # Smooth edges bleed up to two pixels.
        np.testing.assert_allclose(
            [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1], vehicle.box, atol=2.5
        )


def test_night_is_darker_and_fog_is_flatter():
    day, night, fog = (paint(replace(plan_scene(0), light=light)) for light in ("day", "night", "fog"))
    assert night.mean() < 0.75 * day.mean()
    assert fog.std() < 0.75 * day.std()
