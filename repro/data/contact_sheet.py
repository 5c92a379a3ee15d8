"""A picture of some of a data set's images with their boxes."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from converters.files import write_atomically
from repro.data.dataset import Sample
from repro.data.drawing import draw_boxes

COLUMNS, ROWS, TILE_WIDTH, GAP = 4, 3, 480, 4
MOST_CAPTIONS = 30  # in one tile; more would hide the image


def write_contact_sheet(path: Path, samples: Sequence[Sample], classes: Sequence[str]) -> None:
    """Draw twelve images, at even steps through `samples`, with their boxes. Ignored regions are darkened."""
    shown = np.linspace(0, len(samples) - 1, min(COLUMNS * ROWS, len(samples))).round().astype(int)
    tiles = [_tile(samples[index], classes) for index in shown]
    height, width = max(len(tile) for tile in tiles) + GAP, TILE_WIDTH + GAP
    sheet = np.full((-(-len(tiles) // COLUMNS) * height, min(len(tiles), COLUMNS) * width, 3), 32, np.uint8)
    for index, tile in enumerate(tiles):
        top, left = index // COLUMNS * height, index % COLUMNS * width
        sheet[top : top + tile.shape[0], left : left + tile.shape[1]] = tile
    write_atomically(path, cv2.imencode(path.suffix, sheet)[1].tobytes())


def _tile(sample: Sample, classes: Sequence[str]) -> np.ndarray:
    scale = TILE_WIDTH / max(sample.size)
    size = [max(1, round(side * scale)) for side in sample.size]
    image: np.ndarray = cv2.resize(sample.read(), size, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR)
    for left, top, right, bottom in (sample.ignore * scale).clip(0).round().astype(int):
        image[top:bottom, left:right] //= 2
    named = len(classes) > 1 and len(sample.labels) <= MOST_CAPTIONS
    captions = [classes[label - 1] for label in sample.labels] if named else None
    return draw_boxes(image, sample.boxes * scale, sample.labels, captions)
