"""Cutting a large frame into overlapping tiles, and merging what is found in them."""

import math
from collections.abc import Sequence
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np
import torch

from converters.fast import nms

TILE_FROM = 1.5  # a frame is tiled once it is this many tiles wide or high
_SLACK = 4  # pixels by which two tiles' estimates of one centre may differ
_OVERLAP = 0.45  # the IoU above which two boxes are of one object


class Span(NamedTuple):
    start: int
    end: int
    owned: tuple[float, float]  # a box belongs to the tile in whose share of the overlap its centre lies


def tiles(size: Sequence[int], tile: Sequence[int], object_size: int) -> list[tuple[Span, Span]]:
    """Each tile's columns and rows. Tiles overlap by an object's length, so each object is whole in its owner."""
    columns, rows = (_spans(length, side, object_size) for length, side in zip(size, tile, strict=True))
    return list(product(columns, rows))


def _spans(length: int, side: int, object_size: int) -> list[Span]:
    overlap = min(max(object_size + 2 * _SLACK, side // 8), side // 2)
    count = max(math.ceil((length - overlap) / (side - overlap)), 1)
    starts = np.linspace(0, max(length - side, 0), count).round().astype(int).tolist()
    borders = [-math.inf, *((before + side + after) / 2 for before, after in pairwise(starts)), math.inf]
    return [
        Span(start, min(start + side, length), owned) for start, owned in zip(starts, pairwise(borders), strict=True)
    ]


def merge(found: Sequence[np.ndarray], places: Sequence[tuple[Span, Span]]) -> np.ndarray:
    """Each tile's rows (corners in its own pixels, label, score, ...) as the frame's."""
    kept = []
    for rows, (x, y) in zip(found, places, strict=True):
        rows = rows.copy()
        rows[:, :4] += [x.start, y.start] * 2
        centres = (rows[:, :2] + rows[:, 2:4]) / 2
        low, high = np.array([x.owned, y.owned]).T
        kept.append(rows[((centres >= low - _SLACK) & (centres < high + _SLACK)).all(1)])
    return without_doubles(np.concatenate(kept))


def without_doubles(rows: np.ndarray) -> np.ndarray:
    """The rows that survive suppression within each label, by falling score."""
    rows = rows[np.argsort(-rows[:, 5], kind="stable")]
    keep = np.zeros(len(rows), bool)
    for label in np.unique(rows[:, 4]):
        members = np.flatnonzero(rows[:, 4] == label)
        keep[members[nms(torch.from_numpy(rows[members, :4]), _OVERLAP).numpy()]] = True
    return rows[keep]
