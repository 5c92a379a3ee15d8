"""Cutting a large frame into overlapping tiles, and merging what is found in them."""

import math
from collections.abc import Sequence
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
import torch

from converters.fast import nms
from repro.families import Found

_SAME_OBJECT = 0.45  # the IoU above which two boxes show one object


class Span(NamedTuple):
    """A tile's columns, or its rows."""

    start: int
    end: int
    owned: tuple[float, float]  # a box belongs to the tile in whose half of the overlap its centre lies


def tiles(size: Sequence[int], tile: Sequence[int], object_size: int, shrink: bool = False) -> list[tuple[Span, Span]]:
    """Each tile's columns and rows. Tiles overlap by an object's length, so each object is whole in its owner.

    With `shrink`, the tiles are no larger than their number needs, which saves work.
    """
    columns, rows = (_spans(length, side, object_size, shrink) for length, side in zip(size, tile, strict=True))
    return list(product(columns, rows))


def _spans(length: int, side: int, object_size: int, shrink: bool) -> list[Span]:
    slack = max(object_size // 32, 4)  # by how much two tiles' estimates of one box's centre may differ
    overlap = min(max(object_size + 2 * slack, side // 8), side // 2)
    count = max(math.ceil((length - overlap) / (side - overlap)), 1)
    if shrink:
        side = math.ceil((length + (count - 1) * overlap) / count)
    starts = np.linspace(0, max(length - side, 0), count).round().astype(int).tolist()
    borders = [-math.inf, *((before + side + after) / 2 for before, after in pairwise(starts)), math.inf]
    return [
        Span(start, min(start + side, length), (low - slack, high + slack))
        for start, (low, high) in zip(starts, pairwise(borders), strict=True)
    ]


def merge(by_tile: Sequence[Found], places: Sequence[tuple[Span, Span]]) -> Found:
    """One frame's detections, from those of its tiles. All boxes are in the frame's pixels."""
    if len(places) == 1:
        return by_tile[0]
    owned, at_border = [], []
    for found, (x, y) in zip(by_tile, places, strict=True):
        centres = (found.boxes[:, :2] + found.boxes[:, 2:]) / 2
        low, high = np.array([x.owned, y.owned]).T
        # Only a box within twice its length of a border can have been found twice.
        lengths = found.boxes[:, 2:] - found.boxes[:, :2]
        inside = np.minimum(centres - low, high - centres)
        kept, deep = (inside > 0).all(1), (inside > np.maximum(2 * lengths, 0)).all(1)
        owned.append(found[deep])
        at_border.append(found[kept & ~deep])
    return Found.joined([*owned, without_duplicates(Found.joined(at_border))])


def without_duplicates(found: Found) -> Found:
    """Non-maximum suppression within each class."""
    found = found.best_first()
    keep = np.zeros(len(found), bool)
    for label in np.unique(found.labels):
        members = np.flatnonzero(found.labels == label)
        keep[members[nms(torch.from_numpy(found.boxes[members]), _SAME_OBJECT).numpy()]] = True
    return found[keep]
