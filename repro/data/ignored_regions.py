"""VisDrone's test of whether a box lies in the ignored regions, which holds for labels and detections alike."""

import numpy as np


def half_ignored(boxes: np.ndarray, regions: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Return a mask of the boxes that have at least half of their pixels inside the union of the regions.

    Pixels are counted as the toolkit counts them: all numbers are rounded and at least 1, a region covers the columns
    x to x + width, and a box the columns x + 1 to x + width. The same goes for rows.
    """
    if not len(boxes) or not len(regions):
        return np.zeros(len(boxes), bool)
    (start, sides), (region_start, region_sides) = _whole_pixels(boxes), _whole_pixels(regions)
    start = np.minimum(start, size)
    end, region_end = np.minimum(start + sides, size), np.minimum(region_start + region_sides, size)
    # The regions' edges cut the image into cells, each of which is wholly inside their union or wholly outside.
    inside, shared = [], []
    for axis in (0, 1):
        first, last = region_start[:, axis, None] - 1, region_end[:, axis, None]
        edges = np.unique([first, last])
        inside.append((first <= edges[:-1]) & (edges[1:] <= last))
        shared.append(np.diff(edges.clip(start[:, axis, None], end[:, axis, None])))
    covered = ((shared[0] @ (inside[0].T @ inside[1])) * shared[1]).sum(1)
    return 2 * covered >= sides.prod(1)


def _whole_pixels(boxes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    start, sides = boxes[:, :2].astype(np.float64), (boxes[:, 2:] - boxes[:, :2]).astype(np.float64)
    return np.maximum(np.floor(start + 0.5), 1), np.maximum(np.floor(sides + 0.5), 1)
