"""SSD's augmentation, applied to a whole frame or to a square tile of the frame at the run's scale."""

from itertools import product

import cv2
import numpy as np

from converters import Layer
from converters.data import Transform, project


class TileTransform:
    """What an AnnotatedData layer describes, as an `Augment`.

    The layer's samplers measure windows as fractions of the image. So that every window has the same scale and is not
    squashed, the image that they see is a square which covers `size` of the net's pixels.
    """

    def __init__(self, layer: Layer, size: int) -> None:
        self.transform, self.size = Transform(layer, exact=False, raw=True), size

    def __call__(
        self, image: np.ndarray, rows: np.ndarray, rng: np.random.Generator, focus: int | None, factor: float | None
    ) -> tuple[np.ndarray, np.ndarray]:
        if factor and image.shape[:2] != (side := round(self.size / factor), side):
            image, rows, focus = _tile(image, rows, rng, focus, side)
        return self.transform(image, rows, rng, focus=focus)


def _tile(
    image: np.ndarray, rows: np.ndarray, rng: np.random.Generator, focus: int | None, side: int
) -> tuple[np.ndarray, np.ndarray, int | None]:
    """A square around a box. A smaller image is repeated: padding would skew BatchNorm's statistics."""
    extent = np.array(image.shape[1::-1])
    centres = (rows[:, 2:4] + rows[:, 4:6]) / 2 * extent
    around = centres[rng.integers(len(rows)) if focus is None else focus] if len(rows) else rng.random(2) * extent
    start = (around - side * rng.uniform(0.1, 0.9, 2)).clip(0, np.maximum(extent - side, 0)).astype(int)
    tile = image[start[1] : start[1] + side, start[0] : start[0] + side]
    if tile.shape[:2] != (side, side):
        tile = cv2.copyMakeBorder(tile, 0, side - tile.shape[0], 0, side - tile.shape[1], cv2.BORDER_WRAP)
    origins = [start - extent * copy for copy in product(*map(range, -(-side // extent)))]
    inside = [((centres >= origin) & (centres <= origin + side)).all(1) for origin in origins]
    parts = [
        project(rows[seen], np.concatenate([origin, origin + side]) / np.tile(extent, 2), None)
        for origin, seen in zip(origins, inside, strict=True)
    ]
    return tile, np.concatenate(parts), None if focus is None else int(inside[0][:focus].sum())
