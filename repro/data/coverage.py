"""Whether a net's anchors can reach the labelled boxes."""

from collections.abc import Sequence

import numpy as np

from repro.anchors import SETTING_R, Level

MATCH = 0.5  # the IoU from which MultiBoxLoss takes an anchor as a positive


def best_anchor_overlaps(boxes: np.ndarray, input_size: int, levels: Sequence[Level]) -> np.ndarray:
    """For (n, 4) boxes in the pixels of the net's input, the highest IoU that any anchor has with each."""
    low, high = boxes[:, :2], boxes[:, 2:]
    box_areas, best = (high - low).prod(1), np.zeros(len(boxes))
    for level in levels:
        # Of the anchors of one shape, the one with the nearest centre overlaps most.
        cells = ((low + high) / 2 // level.stride).clip(0, -(-input_size // level.stride) - 1)
        centres = (cells + 0.5) * level.stride
        for ratio in level.ratios:
            half = level.size / 2 * np.array([ratio**0.5, ratio**-0.5])
            shared = (np.minimum(high, centres + half) - np.maximum(low, centres - half)).clip(0).prod(1)
            best = np.maximum(best, shared / (box_areas + level.size**2 - shared))
    return best


def has_anchor(boxes: np.ndarray, input_size: int) -> np.ndarray:
    """Which boxes one of BDIG-Net's anchors overlaps enough to be trained on it."""
    return best_anchor_overlaps(boxes, input_size, SETTING_R) >= MATCH
