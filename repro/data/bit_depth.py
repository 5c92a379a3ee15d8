"""Pixels of more than 8 bits, such as a thermal camera's counts or temperatures, as an 8-bit picture."""

from typing import NamedTuple

import numpy as np

_SAMPLED_PIXELS = 1 << 18  # the tone curve is fitted to about this many
_STRIP_PIXELS = 1 << 20  # converted at once, which bounds the memory for a large image
_SENSOR_RANGE = 1 << 14  # no thermal camera's counts spread wider within one frame
# What 8-bit levels are multiplied by when they are saved with more bits, and the least that the brightest must be
# for that to be no coincidence.
_COPIES = ((257, 1), (256, 64), (1, 64), (1 / 255, 1))


class ToneCurve(NamedTuple):
    """A piecewise linear map from pixel values to grey levels."""

    values: tuple[float, ...]
    levels: tuple[float, ...]

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        values = np.nan_to_num(pixels.astype(np.float64), nan=self.values[0])
        return np.interp(values, self.values, self.levels).round().astype(np.uint8)


def to_8_bits(pixels: np.ndarray) -> np.ndarray:
    """Turn an (H, W) or (H, W, channels) array of any number type into uint8 of the same shape.

    A deeper copy of an 8-bit image gives that image back, and a picture that fills the 16-bit range is scaled down.
    Anything else is stretched by its own percentiles, so that hot pixels and no-data values do not affect the rest.
    The result depends on this image alone, so a frame looks the same in training, in a folder and in a video.
    """
    if pixels.dtype == np.uint8:
        return pixels
    step = max(1, round((pixels.shape[0] * pixels.shape[1] / _SAMPLED_PIXELS) ** 0.5))
    curve = _tone_curve(pixels[::step, ::step])
    convert = curve(np.arange(1 << 16)).take if pixels.dtype == np.uint16 else curve
    picture = np.empty(pixels.shape, np.uint8)
    rows = max(1, _STRIP_PIXELS // pixels.shape[1])
    for top in range(0, len(pixels), rows):
        picture[top : top + rows] = convert(pixels[top : top + rows])
    return picture


def _tone_curve(sampled: np.ndarray) -> ToneCurve:
    values = _measured_values(sampled)
    if not len(values):
        return ToneCurve((0, 255), (0, 255))
    for factor, least in _COPIES:
        levels = values / factor
        if levels.min() >= 0 and least <= levels.max() <= 255.001 and np.abs(levels - levels.round()).max() < 1e-3:
            return ToneCurve((0, 255 * factor), (0, 255))
    low, dark, bright, high = np.percentile(values, [1, 10, 90, 99]).tolist()
    if sampled.dtype == np.uint16 and bright - dark > _SENSOR_RANGE:
        return ToneCurve((0, 65535), (0, 255))
    # A fire or the sky may cover several percent of a frame, and must leave the ground some contrast.
    low, high = max(low, dark - 3 * (bright - dark)), min(high, bright + 3 * (bright - dark))
    # Whole counts are spread over one grey level each at most: more would only enlarge the sensor's noise.
    span = max(high - low, 200 if (values == values.round()).all() else 1e-6 * max(abs(high), 1))
    knots = (low + high - span) / 2 + span * np.array([-2, 0, 1, 1.25, 5])
    # The ends are compressed rather than cut, so that a few warm vehicles keep their outlines.
    return ToneCurve(tuple(knots), (0, 16, 216, 240, 255))


def _measured_values(pixels: np.ndarray) -> np.ndarray:
    """Leave out what marks missing data: NaN, 0, and a lowest or highest value far from all others, such as -9999."""
    values = pixels[np.isfinite(pixels) & (pixels != 0)].astype(np.float64)
    inner = values[(values > values.min(initial=np.inf)) & (values < values.max(initial=-np.inf))]
    if not len(inner):
        return values
    low, high = np.percentile(inner, [1, 99])
    reach = 2 * (high - low)
    return values[(values >= min(inner.min(), low - reach)) & (values <= max(inner.max(), high + reach))]
