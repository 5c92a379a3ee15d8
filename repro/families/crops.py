"""Cutting a square out of a training image, with its boxes, in one resampling."""

import cv2
import numpy as np

from converters.data import project
from converters.formats import Message


def start_around(centre: np.ndarray, span: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The top left corner of a window that holds `centre` and as much of the image as it can. All are fractions."""
    start: np.ndarray = centre - span * rng.uniform(0.05, 0.95, 2)
    return start.clip(np.minimum(1 - span, 0), np.maximum(1 - span, 0))


def cut(
    image: np.ndarray,
    rows: np.ndarray,
    start: np.ndarray,
    span: np.ndarray,
    side: int,
    param: Message,
    emit: Message,
    rng: np.random.Generator,
    turns: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Resize a window to `side` x `side`, and keep the annotations that meet the constraint `emit`.

    `param` is a transform_param: it says whether to mirror at random, and its mean fills what lies beyond the image.
    With `turns`, the square is also rotated by a random number of right angles.
    """
    extent = np.array(image.shape[1::-1])
    zoom = side / (span * extent)
    rows = project(rows, np.concatenate([start, start + span]), emit)
    # OpenCV counts from pixel centres, boxes from pixel edges.
    x, y = (0.5 - start * extent) * zoom - 0.5
    matrix, flipped = np.array([[zoom[0], 0, x], [0, zoom[1], y]]), np.array([0, 0, side - 1])
    if param.mirror and rng.random() < 0.5:
        matrix[0] = flipped - matrix[0]
        rows[:, [2, 4]] = 1 - rows[:, [4, 2]]
    for _ in range(rng.integers(4) if turns else 0):
        matrix = np.stack([matrix[1], flipped - matrix[0]])
        rows[:, 2:6] = np.column_stack([rows[:, 3], 1 - rows[:, 4], rows[:, 5], 1 - rows[:, 2]])
    return cv2.warpAffine(image, matrix, (side, side), borderValue=tuple(param.mean_value)), rows
