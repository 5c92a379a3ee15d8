"""How a run turns frames into its net's input, and how large it expects objects to be there."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

TILE_FROM = 1.5  # a frame is tiled once it is this many tiles wide or high
TILE = 768  # in the net's pixels; it bounds the memory, and does not change the scale
MAX_FACTOR = 4  # enlarging a frame by more shows the net nothing new
SIMILAR = 1.1  # frames whose widths and heights differ by less than this factor count as one size


def similar_sizes(first: Sequence[float], second: Sequence[float]) -> bool:
    return all(max(a / b, b / a) < SIMILAR for a, b in zip(first, second, strict=True))


def box_sizes(boxes: np.ndarray) -> np.ndarray:
    """The root of each box's area."""
    return np.sqrt((boxes[:, 2:] - boxes[:, :2]).prod(1))


@dataclass(frozen=True)
class TrainedScale:
    """The sizes of the objects that a net was trained on. A size is the root of a box's area, in the net's pixels."""

    size: float  # the median; once the net is trained, that of the boxes which it finds
    spread: tuple[float, float]  # the range of an image's median size, relative to `size`
    frames: tuple[tuple[int, int, float], ...]  # each size of training frame: its width, height and zoom
    typical_score: float = 1  # the median score of the counted boxes on training frames
    typical_sureness: float = 1  # the mean weight of a box there, by `repro.detection.zoom.weigh`
    least_sureness: float = 0.5  # relative to that; the net is surer than this of nearly every training frame
    learned: bool = True  # false if the net does not even find its training objects, and so cannot show a zoom


@dataclass(frozen=True)
class Preprocessing:
    """The net's input is (BGR pixels - mean) * scale. Pairs are width, height.

    Lengths are in the pixels of the usual training frame. Other footage is brought to those by a zoom: 2 means that
    its objects look half as large, so that it must be enlarged twice as much.
    """

    mean: tuple[float, ...]
    scale: float
    size: tuple[int, int] | None  # what a frame or tile is warped to; None resizes it by the factor `resize`
    frame: tuple[int, int] | None = None  # the size of a tile; None never tiles
    object_size: int = 0  # nearly all objects are shorter than this, so tiles overlap by it
    resize: float = 1
    multiple: int = 1  # the input is padded to a multiple of this
    trained: TrainedScale | None = None  # None where it is not known, and so no zoom can be found

    def with_tile(self, frame: tuple[int, int] | None) -> "Preprocessing":
        """With another tile, or none. Where tiles are warped their size sets the scale, so no zoom is sought."""
        return replace(self, frame=frame, trained=None if self.size else self.trained)

    def trained_zoom(self, size: Sequence[int]) -> float | None:
        """The zoom at which frames of this size were trained on, or None if none were."""
        frames = self.trained.frames if self.trained else ()
        return next((zoom for *known, zoom in frames if similar_sizes(known, size)), None)

    def usual_zoom(self, size: Sequence[int]) -> float:
        """The zoom for a frame of this size, before anything is known of its content."""
        return self.trained_zoom(size) or 1

    def window(self, size: Sequence[int], zoom: float) -> np.ndarray:
        """How much of a frame the net takes in at once, in the frame's pixels. It may exceed the frame."""
        if self.frame is None:
            return np.array(size) / (zoom if self.size else 1)
        tile = np.array(self.frame) / zoom
        small = (np.array(size) < TILE_FROM * tile).all()
        if not self.size:
            return np.array(size) if small else tile
        # Warping squashes a frame, which is right only for one that is shaped as those were in training.
        whole = self.trained_zoom(size) if self.trained else small and zoom == 1
        return np.array(size) / zoom if whole else tile

    def factors(self, size: Sequence[int], zoom: float) -> np.ndarray:
        """The net's pixels for each of the frame's, across and down."""
        return self.size / self.window(size, zoom) if self.size else np.full(2, self.resize * zoom)


def halved(image: np.ndarray, factor: float) -> tuple[np.ndarray, float]:
    """The image, halved until the rest of `factor` is at least a half, and that rest.

    Bilinear resizing reads four pixels for each that it gives, so by a smaller factor it would skip some.
    """
    while factor < 0.5 and min(image.shape[:2]) > 1:
        size = [(side + 1) // 2 for side in image.shape[1::-1]]
        image, factor = cv2.resize(image, size), 2 * factor
    return image, factor
