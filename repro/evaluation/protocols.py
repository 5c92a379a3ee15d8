"""The rules by which each data set is scored."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from repro.data.dataset import Sample
from repro.data.ignored_regions import half_ignored
from repro.evaluation.overlap import areas, intersections


def mostly_covered(boxes: np.ndarray, sample: Sample, matched: np.ndarray) -> np.ndarray:
    """COCO's rule for crowds drops a detection that finds no box and lies half inside one ignored region."""
    return ~matched & (2 * intersections(boxes, sample.ignore).max(1) >= np.maximum(areas(boxes), 1e-6))


def strictly_inside(boxes: np.ndarray, sample: Sample, matched: np.ndarray) -> np.ndarray:
    """UAVDT's rule drops a detection that lies strictly inside one ignored region, whatever it finds."""
    left, top, right, bottom = sample.ignore.T[:, :, None]
    return ((boxes[:, 0] > left) & (boxes[:, 1] > top) & (boxes[:, 2] < right) & (boxes[:, 3] < bottom)).any(0)


def half_inside_any(boxes: np.ndarray, sample: Sample, matched: np.ndarray) -> np.ndarray:
    """VisDrone's rule drops a detection that lies half inside the ignored regions together, whatever it finds."""
    return half_ignored(boxes, sample.ignore, sample.size)


@dataclass(frozen=True)
class Protocol:
    headline: str  # the name of its main metric
    inclusive_pixels: bool = False  # a side measures xmax - xmin + 1, as in Pascal VOC and Caffe
    one_class: bool = False
    ignored: Callable[[np.ndarray, Sample, np.ndarray], np.ndarray] = mostly_covered  # masks the dropped detections
    best_free_box: bool = False  # a detection whose best box is taken may find another
    most_detections: int = 0  # AP looks at this many in each image; 0 for all
    clips: bool = True  # detections are cut to the image


PROTOCOLS = {
    "voc": Protocol("map11", inclusive_pixels=True),
    "plain": Protocol("map"),
    "uavdt": Protocol("map70", one_class=True, ignored=strictly_inside),
    "visdrone": Protocol("toolkit_ap", ignored=half_inside_any, best_free_box=True, most_detections=500, clips=False),
    "counting": Protocol("mae"),
}
