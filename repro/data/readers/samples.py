"""The steps from a label file's boxes to a Sample that all readers share."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from repro.data.dataset import Sample
from repro.data.files import composed
from repro.data.images import read_image, upright_boxes
from repro.data.notices import Notices
from repro.errors import ReproError


def as_boxes(rows: ArrayLike) -> np.ndarray:
    return np.array(rows, np.float32).reshape(-1, 4)


def corners(rows: ArrayLike) -> np.ndarray:
    """Make boxes from rows of left, top, width and height."""
    boxes = as_boxes(rows)
    boxes[:, 2:] += boxes[:, :2]
    return boxes


def rotated_bounds(box: Sequence[float], degrees: float) -> list[float]:
    """Return the upright box round a box that is turned about its centre, as CVAT and roLabelImg store them."""
    if not degrees:
        return list(box)
    left, top, right, bottom = box
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    width, height = right - left, bottom - top
    grow_x, grow_y = (width * cos + height * sin - width) / 2, (width * sin + height * cos - height) / 2
    return [left - grow_x, top - grow_y, right + grow_x, bottom + grow_y]


def clip_boxes(
    boxes: np.ndarray, size: tuple[int, int], place: Callable[[int], object], notices: Notices
) -> tuple[np.ndarray, np.ndarray]:
    """Return the boxes cut to the image, and a mask of those that keep an area. `place` locates a row in its file."""
    clipped = boxes.clip(0, np.array(size * 2, np.float32))
    usable: np.ndarray = (clipped[:, 2] > clipped[:, 0]) & (clipped[:, 3] > clipped[:, 1])
    if not usable.all():
        proper = (boxes[:, 2:] > boxes[:, :2]).all(1)
        for fault, dropped in (("empty or inverted", ~proper), ("outside their image", proper & ~usable)):
            if dropped.any():
                notices.add(f"boxes left out, {fault}", place(int(dropped.argmax())), int(dropped.sum()))
    return clipped, usable


def in_image_pixels(
    image: Path, size: tuple[int, int], stated: tuple[float, float], boxes: np.ndarray, where: object, notices: Notices
) -> np.ndarray:
    """Move boxes onto the upright image of `size`, from the size that their label file states (0 if unknown)."""
    width, height = size
    if stated == size or min(stated) <= 0:
        return boxes
    if stated == (height, width) and (turned := upright_boxes(image, boxes)) is not None:
        return turned
    if abs(stated[0] * height / (stated[1] * width) - 1) > 0.01:
        raise ReproError(
            f"{where}: states a size of {stated[0]:g}x{stated[1]:g}, but {image.name} is {width}x{height}; "
            "correct the size, or set it to 0 if the boxes are in the image's own pixels"
        )
    notices.add("images resized since they were labelled, whose boxes were scaled to fit", where)
    return boxes * np.array([width / stated[0], height / stated[1]] * 2, np.float32)


def image_sample(
    image: Path,
    size: tuple[int, int],
    boxes: np.ndarray,
    labels: ArrayLike,
    place: Callable[[int], object],
    notices: Notices,
    *,
    difficult: ArrayLike | None = None,
    ignore: ArrayLike = (),
) -> Sample:
    """Make the sample of one image file. Boxes with label 0 are of a class that is not used, and are left out."""
    classes = np.array(labels, np.int64)
    hard = np.zeros(len(boxes), bool) if difficult is None else np.array(difficult, bool)
    used = np.flatnonzero(classes)
    clipped, usable = clip_boxes(boxes[used], size, lambda index: place(used[index]), notices)
    return Sample(
        id=composed(image.stem),
        read=partial(read_image, image),
        size=size,
        boxes=clipped[usable],
        labels=classes[used[usable]],
        difficult=hard[used[usable]],
        ignore=as_boxes(ignore),
        file=image,
    )
