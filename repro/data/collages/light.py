"""Other light and another camera for a view."""

import cv2
import numpy as np


def relit(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The image with hard shadows, a colour cast, another contrast and sharpness, and noise."""
    pixels, size = image.astype(np.float32) / 255, image.shape[1::-1]
    if rng.random() < 0.5:  # patches of colour, which also make grass and roofs of a grey source
        tints = np.exp(rng.normal(0, 0.09, (rng.integers(2, 9), rng.integers(2, 9), 3))).astype(np.float32)
        pixels *= cv2.resize(tints, size, interpolation=cv2.INTER_CUBIC)
    if rng.random() < 0.4:
        shade = np.zeros(image.shape[:2], np.uint8)
        for _ in range(rng.integers(1, 4)):
            corners = cv2.boxPoints((rng.uniform(0, size).tolist(), rng.uniform(10, size).tolist(), rng.uniform(0, 90)))
            cv2.fillPoly(shade, [corners.astype(np.int32)], [255])
        depth = 1 - rng.uniform(0.25, 0.6) * np.array([1.15, 1, 0.9], np.float32)  # shadows are lit by the blue sky
        pixels *= 1 - cv2.GaussianBlur(shade, (0, 0), rng.uniform(0.5, 2))[..., None] * np.float32(depth / 255)
    grey = pixels.mean(2, keepdims=True)
    pixels = (grey + (pixels - grey) * rng.uniform(0.3, 1.7)) * np.exp(rng.normal(0, 0.07, 3)).astype(np.float32)
    pixels = pixels.clip(0, None) ** float(np.exp(rng.normal(-0.05, 0.2)))
    pixels = (pixels - pixels.mean()) * float(np.exp(rng.normal(0.05, 0.2))) + pixels.mean() + rng.normal(0.02, 0.05)
    # A negative amount sharpens.
    pixels += rng.uniform(-1.2, 0.9) * (cv2.GaussianBlur(pixels, (0, 0), rng.uniform(0.7, 1.3)) - pixels)
    pixels += rng.standard_normal((*image.shape[:2], 1), np.float32) * rng.uniform(0, 0.02)
    return (255 * pixels).clip(0, 255).astype(np.uint8)
