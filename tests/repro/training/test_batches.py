from dataclasses import replace

import numpy as np
import pytest
import torch

from converters import Net, Solver
from repro.data.dataset import Sample
from repro.families import NETS, recipe_of
from repro.families.files import net_files
from repro.families.ganet.crops import add_noise, perlin_noise
from repro.recipe import MEAN
from repro.training.batches import Batches
from repro.training.feed import batch_feed
from repro.training.mosaics import CLUTTER
from repro.training.object_sampler import ObjectSampler


def white_box_on_black(box=(100, 40, 160, 80), **fields):
    image = np.zeros((200, 300, 3), np.uint8)
    image[box[1] : box[3], box[0] : box[2]] = 255
    sample = Sample(
        "a", lambda: image, (300, 200), np.float32([box]), np.array([1]), np.array([False]), np.zeros((0, 4))
    )
    return replace(sample, **fields)


def batches(name, profile, samples, seed=0, **changes):
    design = NETS[name]
    recipe = recipe_of(name, profile).changed(stages=(8,) * 5, fc=8, neck=8, input_scale=1, **changes)
    definition = design.build(name, recipe, 1, training=True)
    definition.layer[0].transform_param.ClearField("distort_param")
    return Batches(
        {0: Net(name, phase="TRAIN", definition=definition).nodes[0].layer}, samples, seed, recipe.augmentation
    )


@pytest.mark.parametrize("name", ["setting-r", "ganet-baseline"])
@pytest.mark.parametrize("profile", ["cpu", "paper"])
def test_boxes_follow_their_pixels(name, profile):
    source, seen = batches(name, profile, [white_box_on_black()], mosaic=0), 0
    for batch in (source[index] for index in range(3)):
        for image, _, _, *corners, _ in (row for row in batch["label"][0, 0].tolist() if row[0] >= 0):
            white = (batch["data"][int(image), 0] + MEAN[0] > 180).nonzero()
            found = [*white.amin(0).flip(0), *(white.amax(0).flip(0) + 1)]
            assert found == pytest.approx([edge * batch["data"].shape[2] for edge in corners], abs=2.5)
            seen += 1
    assert seen > 10


def test_a_mosaics_boxes_fit_its_objects_and_its_clutter_comes_from_detail():
    sample = white_box_on_black((200, 130, 230, 160))
    sample.read()[:40, :60, 1] = np.random.default_rng(0).integers(0, 255, (40, 60))  # green, and far from the box
    source, objects, cluttered = batches("setting-r", "cpu", [sample]), 0, 0
    for batch in (source[index] for index in range(10)):
        pixels = batch["data"] + torch.tensor(MEAN)[:, None, None]
        for image, _, _, *corners, _ in (row for row in batch["label"][0, 0].tolist() if row[0] >= 0):
            left, top, right, bottom = (round(edge * pixels.shape[2]) for edge in corners)
            assert pixels[int(image), 0, top + 1 : bottom - 1, left + 1 : right - 1].min() > 180
            pixels[int(image), :, max(top - 1, 0) : bottom + 1, max(left - 1, 0) : right + 1] = 0
            objects += 1
        assert pixels[:, 0].max() < 180  # no white is left outside the boxes
        cluttered += int((torch.nn.functional.max_pool2d(pixels[:, 1], pixels.shape[2] // 2) > 180).sum())
    assert objects + cluttered == pytest.approx(160, abs=3) and cluttered == pytest.approx(160 * CLUTTER, rel=0.3)


def test_small_boxes_of_a_class_are_drawn_more_often():
    boxes = np.float32([[0, 0, 10, 10], [0, 0, 20, 20], [0, 0, 30, 30], [0, 0, 80, 80]])
    sampler = ObjectSampler([white_box_on_black(boxes=boxes, labels=np.array([1, 1, 1, 2]))], favour_small=1)
    rng = np.random.default_rng(0)
    for drawn in ([sampler.draw(rng)[1] for _ in range(6000)], [sampler.draw_in(0, rng) for _ in range(6000)]):
        counts = np.bincount(drawn)
        assert counts / counts[1] == pytest.approx([2, 1, 2 / 3, 3**0.2], rel=0.12)


def test_a_batch_depends_on_its_number_and_the_seed_alone(scenes):
    first, second, other = (batches("bdig", "demo", scenes.train, seed) for seed in (0, 0, 1))
    first[0]
    torch.testing.assert_close(first[5], second[5], rtol=0, atol=0)
    assert not torch.equal(first[5]["data"], other[5]["data"])


def test_the_feed_draws_by_object_and_ends_on_larger_crops(scenes, tmp_path):
    recipe = recipe_of("bdig", "demo").changed(iterations=100)
    for name, text in net_files("bdig", NETS["bdig"], recipe, scenes.classes).items():
        (tmp_path / name).write_text(text)
    feed, by_image = (
        batch_feed(Solver(tmp_path / "solver.prototxt"), scenes.train, wanted) for wanted in (recipe.augmentation, None)
    )
    assert [feed(batch)["data"].shape for batch in (84, 85)] == [(8, 3, 96, 96), (2, 3, 192, 192)]
    assert not torch.equal(feed(0)["data"], by_image(0)["data"])


def test_ganet_gets_crops_without_objects():
    source = batches("ganet-baseline", "cpu", [white_box_on_black()])
    empty = [
        batch["data"][image]
        for batch in (source[index] for index in range(16))
        for image in set(range(len(batch["data"]))) - set(batch["label"][0, 0, :, 0].tolist())
    ]
    assert sum(crop[0].max() + MEAN[0] < 180 for crop in empty) >= 4


def test_unlabelled_regions_are_blanked():
    sample = white_box_on_black(boxes=np.float32([[10, 10, 40, 40]]), ignore=np.float32([[90, 30, 170, 90]]))
    assert batches("setting-r", "paper", [sample])[0]["data"].max() < 60


def test_images_without_boxes_are_drawn_too():
    blank = white_box_on_black(boxes=np.zeros((0, 4), np.float32), labels=np.zeros(0, int))
    sampler, rng = ObjectSampler([blank, white_box_on_black()]), np.random.default_rng(0)
    assert {sampler.draw(rng) for _ in range(50)} == {(0, None), (1, 0)}


def test_noise():
    rng, grey = np.random.default_rng(0), np.full((64, 64, 3), 128, np.float32)
    cloud = perlin_noise(64, rng)
    assert (cloud.min(), cloud.max()) == (0, 1)
    assert np.abs(np.diff(cloud)).max() < 0.15
    assert np.ptp(add_noise(grey, "brightness", rng)) == 0 < np.ptp(add_noise(grey, "perlin", rng))
