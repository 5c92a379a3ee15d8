"""Caffe's three kinds of average precision."""

import numpy as np


def average_precision(true_positives: np.ndarray, false_positives: np.ndarray, boxes: float, version: str) -> float:
    """Return one class's AP, from 0 to 1. `version` is Caffe's ap_version.

    The two arrays say how often each detection counts as true and as false, in falling order of score.
    """
    hits = np.cumsum(true_positives, dtype=np.float64)
    if not boxes or not len(hits):
        return 0.0
    precision = hits / np.maximum(hits + np.cumsum(false_positives), 1)
    if version == "Integral":
        return float(precision @ true_positives / boxes)
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    if version == "MaxIntegral":
        return float(envelope @ true_positives / boxes)
    # Caffe holds recall in float32 and the thresholds in doubles, so a recall of exactly 0.7 or 0.9 falls short.
    recall = (hits / boxes).astype(np.float32).astype(np.float64)
    return float(np.append(envelope, 0)[np.searchsorted(recall, np.arange(11) / 10)].mean())
