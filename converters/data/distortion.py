"""distort_param: random changes of brightness, contrast, saturation and hue."""

import cv2
import numpy as np

from converters.formats import Message

_LEVELS = np.arange(256, dtype=np.float32)


def distort(image: np.ndarray, param: Message, rng: np.random.Generator) -> np.ndarray:
    """Apply each change to an 8-bit BGR image with its own probability, rounding to 8 bits after each."""
    contrast_first = rng.random() > 0.5
    if rng.random() < param.brightness_prob:
        image = _remap(image, 1, rng.uniform(-param.brightness_delta, param.brightness_delta))
    if contrast_first:
        image = _contrast(image, param, rng)
    if image.shape[2] == 3:
        if rng.random() < param.saturation_prob:
            image = _remap_hsv(image, 1, rng.uniform(param.saturation_lower, param.saturation_upper), 0)
        if rng.random() < param.hue_prob:
            image = _remap_hsv(image, 0, 1, rng.uniform(-param.hue_delta, param.hue_delta))  # clamps, never wraps
    if not contrast_first:
        image = _contrast(image, param, rng)
    if rng.random() < param.random_order_prob:
        image = image[..., rng.permutation(image.shape[2])]
    return image


def _contrast(image: np.ndarray, param: Message, rng: np.random.Generator) -> np.ndarray:
    if rng.random() < param.contrast_prob:
        return _remap(image, rng.uniform(param.contrast_lower, param.contrast_upper), 0)
    return image


def _remap(image: np.ndarray, factor: float, shift: float) -> np.ndarray:
    return cv2.LUT(image, (_LEVELS * factor + shift).round().clip(0, 255).astype(np.uint8)).reshape(image.shape)


def _remap_hsv(image: np.ndarray, channel: int, factor: float, shift: float) -> np.ndarray:
    planes = list(cv2.split(cv2.cvtColor(image, cv2.COLOR_BGR2HSV)))
    planes[channel] = _remap(planes[channel], factor, shift)
    return cv2.cvtColor(cv2.merge(planes), cv2.COLOR_HSV2BGR)
