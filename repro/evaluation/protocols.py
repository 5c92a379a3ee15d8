"""The rules by which each data set is scored."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from repro.evaluation.overlap import areas, intersections


def mostly_covered(boxes: np.ndarray, regions: np.ndarray, matched: np.ndarray) -> np.ndarray:
    """COCO's rule for crowds: a detection that finds no box and lies half inside a region is no mistake."""
    return ~matched & (2 * intersections(boxes, regions).max(1) >= np.maximum(areas(boxes), 1e-6))


def strictly_inside(boxes: np.ndarray, regions: np.ndarray, matched: np.ndarray) -> np.ndarray:
    """UAVDT's rule: a detection strictly inside one region is dropped, whatever it finds."""
    left, top, right, bottom = regions.T[:, :, None]
    return ((boxes[:, 0] > left) & (boxes[:, 1] > top) & (boxes[:, 2] < right) & (boxes[:, 3] < bottom)).any(0)


@dataclass(frozen=True)
class Protocol:
    headline: str
    inclusive_pixels: bool = False  # a side measures xmax - xmin + 1, as in Pascal VOC and Caffe
    one_class: bool = False
    ignored: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray] = mostly_covered


PROTOCOLS = {
    "voc": Protocol("map11", inclusive_pixels=True),
    "plain": Protocol("map"),
    "uavdt": Protocol("map70", one_class=True, ignored=strictly_inside),
    "visdrone": Protocol("map"),
    "counting": Protocol("mae"),
}
