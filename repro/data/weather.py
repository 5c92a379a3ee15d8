"""Fog and night, simulated on colour images for testing. docs/reproducing.md gives the models and their limits."""

import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from repro.data.dataset import Dataset, Sample

_GAMMA = 2.2
_HALF_DIAGONAL = 0.9  # the tangent of the angle from the camera's axis to a corner, for a field of view of 84 degrees
_OPTICAL_DEPTHS = (0.5, 1.25)  # straight down; from 100 m up, these are visibilities of about 780 m and 310 m
_AIRLIGHT = 0.6  # as a share of the sensor's white
_PHOTOELECTRONS = (50, 200)  # in a pixel that would be white by day
_READ_NOISE = 2.0  # in electrons
_NIGHT_WHITE = 0.08  # the camera's gain brings such a pixel to this share of its white


def fog(light: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply Koschmieder's law to (H, W, 3) linear light, for flat ground under a camera that looks straight down."""
    height, width = light.shape[:2]
    y, x = np.ogrid[:height, :width]
    off_axis = np.hypot(x - width / 2, y - height / 2) / np.hypot(width / 2, height / 2) * _HALF_DIAGONAL
    transmission = np.exp(-rng.uniform(*_OPTICAL_DEPTHS) * np.hypot(1, off_axis))[..., None].astype(np.float32)
    return light * transmission + _AIRLIGHT * (1 - transmission)


def night(light: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Record (H, W, 3) linear light with few photons: shot noise, read noise, and a gain that falls short."""
    white = rng.uniform(*_PHOTOELECTRONS)
    electrons = rng.poisson(light * white) + rng.normal(0, _READ_NOISE, light.shape)
    return electrons * (_NIGHT_WHITE / white)


CONDITIONS = {"night": night, "fog": fog}


def simulated(dataset: Dataset, condition: str) -> Dataset:
    """Return the data set with its test images under one of CONDITIONS. An image looks the same to every net."""
    test = [replace(sample, read=partial(_read, sample, CONDITIONS[condition])) for sample in dataset.test]
    return replace(dataset, test=test)


def _read(sample: Sample, model: Callable[[np.ndarray, np.random.Generator], np.ndarray]) -> np.ndarray:
    linear = np.linspace(0, 1, 256, dtype=np.float32) ** _GAMMA
    light = model(linear[sample.read()], np.random.default_rng(zlib.crc32(ascii(sample.id).encode())))
    return (255 * light.clip(0, 1) ** (1 / _GAMMA)).round().astype(np.uint8)


def in_colour(samples: Sequence[Sample]) -> bool:
    """Whether most of a few images have colour. The models are of visible light, and thermal images are grey."""
    images = (sample.read()[::8, ::8] for sample in samples[:: max(len(samples) // 5, 1)])
    return bool(np.median([np.ptp(image, axis=2).mean() for image in images]) > 2)
