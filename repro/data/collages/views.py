"""Views of a labelled frame at any heading. Rotating a box needs its vehicle's heading, which the pixels give."""

from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np

from repro.preprocessing import box_sizes, halved

SIDE = 320
ELONGATION = 2.3  # of a typical car


@dataclass
class View:
    image: np.ndarray  # (SIDE, SIDE, 3) uint8 BGR
    boxes: np.ndarray  # (n, 4); some may reach beyond the image


@dataclass(frozen=True)
class Source:
    """A frame with the boxes of all its vehicles. Only one that looks straight down can be rotated freely."""

    image: np.ndarray
    boxes: np.ndarray
    top_down: bool

    @cached_property
    def car(self) -> float:
        return float(np.median(box_sizes(self.boxes)))

    @cached_property
    def rectangles(self) -> np.ndarray:
        """Each vehicle as centre x and y, length, width, and heading in radians."""
        grey = cv2.cvtColor(self.image, cv2.COLOR_BGR2GRAY).astype(np.float32)
        return np.array([_rectangle(grey, box) for box in self.boxes])

    @cached_property
    def upright(self) -> np.ndarray:
        """The rectangles of the whole vehicles that lie along an axis, whose outline is therefore certain."""
        whole = ((self.boxes[:, :2] > 2) & (self.boxes[:, 2:] < np.array(self.image.shape[1::-1]) - 2)).all(1)
        return self.rectangles[whole & (np.abs(np.sin(2 * self.rectangles[:, 4])) < 0.4)]


def _rectangle(grey: np.ndarray, box: np.ndarray) -> list[float]:
    left, top, right, bottom = box.round().astype(int)
    dy, dx = np.gradient(cv2.GaussianBlur(grey[top : bottom + 2, left : right + 2], (3, 3), 0))
    width, height = box[2:] - box[:2]
    # The box's shape gives the heading up to a mirror image. Most edges run along the vehicle, which settles that.
    ratio = np.clip(height / width, 1 / ELONGATION, ELONGATION)
    heading = np.arctan2(ELONGATION * ratio - 1, ELONGATION - ratio)
    cos, sin = np.cos(heading), np.sin(heading)
    if abs(cos - sin) > 0.5:
        length, breadth = np.linalg.solve([[cos, sin], [sin, cos]], [width, height])
    else:
        breadth = (width + height) / (cos + sin) / (1 + ELONGATION)
        length = ELONGATION * breadth
    return [*(box[:2] + box[2:]) / 2, length, breadth, -heading if (dx * dy).sum() > 0 else heading]


def bounding_boxes(rectangles: np.ndarray) -> np.ndarray:
    """The boxes of (n, 5) rectangles, as `Source.rectangles` has them."""
    centres, (length, breadth, heading) = rectangles[:, :2], rectangles[:, 2:].T
    cos, sin = np.abs(np.cos(heading)), np.abs(np.sin(heading))
    half = np.stack([length * cos + breadth * sin, length * sin + breadth * cos], 1) / 2
    return np.hstack([centres - half, centres + half])


def warped(image: np.ndarray, centre: np.ndarray, factor: float, angle: float, side: int) -> np.ndarray:
    """A square around `centre`, enlarged by `factor` and rotated by `angle`. Beyond the image it is grey."""
    reach = int(side / factor * 0.75) + 2
    start = np.maximum(centre.astype(int) - reach, 0)
    part = image[start[1] : int(centre[1]) + reach, start[0] : int(centre[0]) + reach]
    small, rest = halved(part, factor)
    linear = rest * _rotation(angle)
    offset = side / 2 - 0.5 - linear @ ((centre - start) * factor / rest - 0.5)
    return cv2.warpAffine(small, np.column_stack([linear, offset]), (side, side), borderValue=(110, 110, 110))


def _rotation(angle: float) -> np.ndarray:
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def rotated_view(source: Source, car: float, rng: np.random.Generator, anywhere: bool = False) -> View:
    """A view in which the source's typical vehicle has the size `car`."""
    extent, factor = np.array(source.image.shape[1::-1]), car / source.car
    margin = np.minimum(0.45 * SIDE / factor, extent / 2)
    centre = rng.uniform(margin, extent - margin)
    if not anywhere and rng.random() < 0.5:
        centre = (rng.choice(source.rectangles)[:2] + rng.uniform(-margin, margin)).clip(margin, extent - margin)
    angle = rng.uniform(0, 2 * np.pi) if source.top_down and rng.random() < 0.7 else rng.integers(4) * np.pi / 2
    rectangles = source.rectangles * [1, 1, factor, factor, 1] + [0, 0, 0, 0, angle]
    rectangles[:, :2] = (rectangles[:, :2] - centre) @ _rotation(angle).T * factor + SIDE / 2
    boxes = bounding_boxes(rectangles)
    seen = ((boxes[:, 2:] > 0) & (boxes[:, :2] < SIDE)).all(1)
    return View(warped(source.image, centre, factor, angle, SIDE), boxes[seen])


def empty_view(source: Source, car: float, rng: np.random.Generator) -> View | None:
    """A view without any vehicle, or None if a few tries find none."""
    views = (rotated_view(source, car, rng, anywhere=True) for _ in range(4))
    return next((view for view in views if not len(view.boxes)), None)
