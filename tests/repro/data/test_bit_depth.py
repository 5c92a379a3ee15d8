import numpy as np
import pytest

from repro.data.bit_depth import to_8_bits


@pytest.fixture(scope="module")
def grey(scenes):
    return scenes.test[0].read()[:, :, 1]


def counts_of(grey):
    return grey.astype(np.uint16) * 9 + 1200


@pytest.mark.parametrize("factor", [np.uint16(257), np.uint16(256), np.uint16(1), np.int32(1), np.float32(1 / 255)])
def test_a_deeper_copy_gives_the_8_bit_image(grey, factor):
    np.testing.assert_array_equal(to_8_bits(grey * factor), grey, strict=True)


def test_a_dark_copy_stays_dark_and_a_16_bit_photograph_is_scaled(grey):
    np.testing.assert_array_equal(to_8_bits(grey // 8 * np.uint16(257)), grey // 8)
    photograph = np.random.default_rng(0).integers(5000, 60_000, (50, 50, 3), np.uint16)
    np.testing.assert_array_equal(to_8_bits(photograph), (photograph / 257).round())


@pytest.mark.parametrize(
    "unit",
    [
        lambda c: c * 4,
        lambda c: c + 29_000,
        lambda c: (c / 100 - 20).astype(np.float32),
        lambda c: -4000 + c.view("i2"),
    ],
    ids=["14 bits", "centikelvin", "degrees", "signed"],
)
def test_the_picture_is_the_same_in_any_unit(grey, unit):
    picture = to_8_bits(counts_of(grey))
    assert np.corrcoef(picture.ravel(), grey.ravel())[0, 1] > 0.98 and picture.std() > 25
    np.testing.assert_allclose(to_8_bits(unit(counts_of(grey))).astype(int), picture, atol=1)


@pytest.mark.parametrize("filler", [np.uint16(0), np.uint16(65535), *np.float32([-9999, np.nan, -3.4e38, np.inf])])
def test_no_data_does_not_affect_the_rest(grey, filler):
    padded = np.full((len(grey), 3 * grey.shape[1]), filler)
    padded[:, : grey.shape[1]] = counts_of(grey)
    np.testing.assert_allclose(to_8_bits(padded)[:, : grey.shape[1]].astype(int), to_8_bits(counts_of(grey)), atol=2)


def test_hot_pixels_and_a_fire_leave_the_ground_visible(grey):
    counts, clean = counts_of(grey), to_8_bits(counts_of(grey)).astype(int)
    counts[0, :50] = np.arange(50) * 1000
    np.testing.assert_allclose(to_8_bits(counts)[1:], clean[1:], atol=3)
    counts[:12] = np.random.default_rng(0).integers(20_000, 60_000, counts[:12].shape)
    assert to_8_bits(counts)[12:].std() > clean.std() / 3


def test_a_few_warm_objects_stand_out_from_flat_ground():
    counts = np.random.default_rng(0).normal(3000, 4, (512, 640)).astype(np.uint16)
    counts[100:110, 100:120] += 600
    picture = to_8_bits(counts)
    assert picture[200:].std() < 6 and picture[100:110, 100:120].min() > picture[200:].max() + 80
    assert to_8_bits(np.full((4, 4), np.nan)).tolist() == [[0] * 4] * 4
