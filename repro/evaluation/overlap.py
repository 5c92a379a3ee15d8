"""Overlaps between (n, 4) and (m, 4) arrays of xmin, ymin, xmax, ymax."""

import numpy as np


def areas(boxes: np.ndarray) -> np.ndarray:
    return np.maximum(boxes[:, 2] - boxes[:, 0], 0) * np.maximum(boxes[:, 3] - boxes[:, 1], 0)


def intersections(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    # numpy is quickest with the longer set, which is the first, along the contiguous axis.
    a, b = np.ascontiguousarray(first.T), second.T[:, :, None]
    width = np.minimum(a[2], b[2]) - np.maximum(a[0], b[0])
    height = np.minimum(a[3], b[3]) - np.maximum(a[1], b[1])
    return (np.maximum(width, 0) * np.maximum(height, 0)).T


def ious(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    shared = intersections(first, second).T
    return (shared / np.maximum(areas(first) + areas(second)[:, None] - shared, 1e-9)).T
