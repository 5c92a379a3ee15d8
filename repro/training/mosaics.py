"""Mosaics: training images that are put together from small pieces of several frames.

A crop around one object is mostly empty ground, and SSD's loss learns nothing from a crop without objects. A mosaic
holds several times as many objects, and beside them the clutter on which a net would otherwise fire.
"""

from collections.abc import Iterator

import cv2
import numpy as np

from converters.data import distort
from converters.formats import Message
from repro.families.crops import cut, start_around

CLUTTER = 0.4  # the share of pieces that are cut around background
_STRETCH = 0.1  # a piece is up to this much wider and lower, or narrower and higher
_CELLS = 16  # along each side of a frame's map of clutter


def clutter_map(image: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each cell of a frame, the chance of a background piece there: high where there is detail but no box."""
    grey = cv2.resize(image[..., 1], (16 * _CELLS,) * 2, interpolation=cv2.INTER_AREA)
    detail = cv2.absdiff(grey, cv2.blur(grey, (7, 7))).astype(np.float32)
    cells = cv2.resize(detail, (_CELLS, _CELLS), interpolation=cv2.INTER_AREA).astype(np.float64) ** 2
    for left, top, right, bottom in (rows[:, 2:6].clip(0, 1) * _CELLS).astype(int):
        cells[top : bottom + 1, left : right + 1] = 0
    chances: np.ndarray = cells.ravel() + 1e-6
    return chances / chances.sum()


def clutter_centre(chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw a point from a `clutter_map`, as fractions of the frame."""
    row, column = divmod(rng.choice(len(chances), p=chances), _CELLS)
    return (np.array([column, row]) + 0.5) / _CELLS


def piece(
    image: np.ndarray,
    rows: np.ndarray,
    centre: np.ndarray,
    zoom: float,
    side: int,
    param: Message,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """A square that holds `centre`, mirrored and distorted as the transform_param `param` says."""
    stretch = np.exp(rng.uniform(-_STRETCH, _STRETCH) * np.array([1, -1]))
    span = side / (zoom * stretch * image.shape[1::-1])
    pixels, rows = cut(image, rows, start_around(centre, span, rng), span, side, param, param.emit_constraint, rng)
    return distort(pixels, param.distort_param, rng), rows


def joined(
    pieces: Iterator[tuple[np.ndarray, np.ndarray]], count: int, side: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Lay `count` x `count` pieces out in a random order, on a square of `side` pixels."""
    mosaic, annotations = np.zeros((side, side, 3), np.uint8), []
    for place, (pixels, rows) in zip(rng.permutation(count**2), pieces, strict=True):
        top, left = (len(pixels) * index for index in divmod(place, count))
        mosaic[top : top + len(pixels), left : left + len(pixels)] = pixels
        rows[:, 2:6] = (rows[:, 2:6] * len(pixels) + [left, top, left, top]) / side
        annotations.append(rows)
    return mosaic, np.concatenate(annotations)
