"""SSD's random crops (batch_sampler), and the boxes that a crop keeps (emit_constraint).

A window is a crop. Windows and boxes are (xmin, ymin, xmax, ymax), as fractions of the image.
"""

from collections.abc import Sequence

import numpy as np

from converters.formats.schema import Message, enum_name


def sample_window(samplers: Sequence[Message], boxes: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
    """Choose at random among the windows that meet their sampler's constraint. Returns None if none does."""
    kept = [window for sampler in samplers if sampler.use_original_image for window in _windows(sampler, boxes, rng)]
    return kept[rng.integers(len(kept))] if kept else None


def _windows(batch_sampler: Message, boxes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    sampler, trials = batch_sampler.sampler, batch_sampler.max_trials
    scale = rng.uniform(sampler.min_scale, sampler.max_scale, (trials, 1))
    ratio = rng.uniform(sampler.min_aspect_ratio, sampler.max_aspect_ratio, (trials, 1)).clip(scale**2, scale**-2)
    size = np.minimum(scale * ratio ** np.array([0.5, -0.5]), 1)
    corner = rng.random((trials, 2)) * (1 - size)
    windows = np.concatenate([corner, corner + size], 1)
    if bounds := batch_sampler.sample_constraint.ListFields():
        windows = windows[_satisfied(windows, boxes, {field.name: value for field, value in bounds})]
    return windows[: batch_sampler.max_sample if batch_sampler.HasField("max_sample") else None]


def _satisfied(windows: np.ndarray, boxes: np.ndarray, bounds: dict[str, float]) -> np.ndarray:
    """Caffe accepts a window as soon as any box meets the first measure that has a bound."""
    overlap, window_area, box_area = _overlap(windows[:, None], boxes), _area(windows)[:, None], _area(boxes)
    divisors = {
        "jaccard_overlap": window_area + box_area - overlap,
        "sample_coverage": window_area,
        "object_coverage": box_area,
    }
    name = next(name for name in divisors if f"min_{name}" in bounds or f"max_{name}" in bounds)
    measure = overlap / np.maximum(divisors[name], 1e-30)
    return ((measure >= bounds.get(f"min_{name}", 0)) & (measure <= bounds.get(f"max_{name}", np.inf))).any(1)


def project(rows: np.ndarray, window: np.ndarray, constraint: Message | None) -> np.ndarray:
    """Map annotation rows to a window's coordinates and clip them. Drops those left empty or failing `constraint`."""
    boxes = rows[:, 2:6]
    if constraint is None:
        emitted = np.ones(len(rows), bool)
    elif enum_name(constraint, "emit_type") == "CENTER":
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2
        emitted = ((centres >= window[:2]) & (centres <= window[2:])).all(1)
    else:
        emitted = _overlap(window, boxes) > constraint.emit_overlap * _area(boxes)
    rows = rows[emitted]
    corners = rows[:, 2:6].reshape(-1, 2, 2)
    rows[:, 2:6] = ((corners - window[:2]) / (window[2:] - window[:2])).clip(0, 1).reshape(-1, 4)
    return rows[_area(rows[:, 2:6]) > 0]


def _area(boxes: np.ndarray) -> np.ndarray:
    return np.maximum(boxes[..., 2] - boxes[..., 0], 0) * np.maximum(boxes[..., 3] - boxes[..., 1], 0)


def _overlap(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    width, height = (np.minimum(a[..., i + 2], b[..., i + 2]) - np.maximum(a[..., i], b[..., i]) for i in (0, 1))
    return np.maximum(width, 0) * np.maximum(height, 0)
