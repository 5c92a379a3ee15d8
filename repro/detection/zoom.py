"""Finding, from a frame's content, the zoom at which its objects have the size that the net was trained on.

Two signs tell a wrong zoom. The boxes come out too large or too small; and, since a net pulls its boxes towards the
sizes that it knows, it also finds fewer objects and is less sure of them.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from repro.families import Found
from repro.preprocessing import MAX_FACTOR, Preprocessing, TrainedScale, box_sizes

CLEAR = 0.5  # the least `quality` that says anything about the zoom; one sure box alone has nearly 1
SURE, UNSURE = 0.8, 0.5  # levels of `sureness`
FEW = 3  # the median of fewer boxes says more about those objects than about the frame
DECISIVE = 4  # the ratio of merits by which a zoom displaces one that has other reasons for it
MIXED = 5  # a net whose training frames span sizes of this ratio is seldom unsure because of the size
CLOSE = 1.12  # a zoom that is within this factor of the ideal one is kept
UNDERSIZED = 0.75  # boxes this small, relative to the trained size, call for a higher zoom whatever their number
SMALLEST_OBJECT = 7  # in the frame's pixels; no higher zoom is tried, lest noise pass for objects
CHEAP = 400**2  # the search never stops at a zoom that gives the frame fewer of the net's pixels
SMALLEST_FRAME = 48  # in the net's pixels; no lower zoom is tried


class Look(NamedTuple):
    """What the net saw of a frame at one zoom."""

    zoom: float
    found: Found
    whole: bool  # false if only some of the tiles were looked at
    counted: int  # the number of boxes above the count threshold
    sureness: float  # from 0 to 1, where sure boxes outweigh doubtful ones as much as on the training frames
    quality: float  # about the number of objects found, but far lower where the net is unsure
    size: float  # the median size of those boxes, relative to the trained one

    @property
    def ideal(self) -> float:
        return self.zoom / self.size

    @property
    def merit(self) -> float:
        """The quality, discounted as far as the boxes' size speaks against this zoom."""
        return self.quality * min(self.size, 1 / self.size) ** 2

    @property
    def convincing(self) -> bool:
        return self.sureness >= SURE and self.counted >= 2 * FEW and self.size >= 1 / CLOSE


class Plan(NamedTuple):
    """How to begin with a frame."""

    zoom: float
    likely: bool  # frames of this size were trained on at this zoom, or earlier frames showed it
    search_if_unsure: bool  # search if the net is less sure than on nearly all training frames
    search_if_empty: bool  # search if it finds next to nothing


@dataclass(frozen=True)
class ZoomFinder:
    """The search for one frame's zoom. `detect(zoom, sampled)` gives the detections, and whether it saw all tiles."""

    detect: Callable[[float, bool], tuple[Found, bool]]
    frame_size: tuple[int, int]
    steps: Preprocessing
    trained: TrainedScale
    threshold: float
    min_votes: int

    def best(self, plan: Plan) -> Look:
        """The look at the whole frame at the best zoom. A frame that the plan suits costs one pass."""
        look = self._look(plan.zoom) if plan.likely else None
        if look is None or self._is_suspect(look, plan):
            searched = self._search(look)
            # A search meets a few false objects in many an empty frame, so those must not displace a likely zoom.
            least_quality, least_merit = (FEW, DECISIVE * look.merit) if look else (CLEAR, 0)
            if searched.quality >= least_quality and searched.merit >= least_merit:
                look = self._refined(searched)
        elif look.counted >= FEW and self._is_off(look):
            # The frame may simply be full of buses, so the other zoom must prove better.
            look = max(look, self._refined(look), key=lambda each: each.merit)
        return look if look and look.whole else self._look(look.zoom if look else plan.zoom)

    def _is_suspect(self, look: Look, plan: Plan) -> bool:
        low, high = self.trained.spread
        unusual = plan.search_if_unsure and look.sureness < self.trained.least_sureness and high < MIXED * low
        empty = plan.search_if_empty and look.counted < FEW
        return look.sureness < UNSURE and (unusual or empty or (look.counted >= FEW and self._is_off(look)))

    def _is_off(self, look: Look) -> bool:
        low, high = self.trained.spread
        return bool(look.counted) and not low <= look.size <= high

    def _search(self, known: Look | None) -> Look:
        """Double the zoom from the lowest one, which costs least, until the quality has peaked."""
        factors = self.steps.factors(self.frame_size, 1)
        lowest = math.ceil(math.log2(SMALLEST_FRAME / (factors * self.frame_size).max()))
        highest = math.floor(math.log2(self.trained.size / SMALLEST_OBJECT / factors.max()))
        zooms = [2.0**power for power in range(min(lowest, 0), max(highest, 0) + 1)]
        best = last = self._look(zooms[0], sampled=True)
        for zoom in zooms[1:]:
            peaked = best is not last and best.quality >= CLEAR and best.size >= 1 / CLOSE
            undersized = last.counted >= FEW and last.size < UNDERSIZED
            settled = best.convincing or (peaked and best.sureness >= UNSURE and best.counted >= FEW)
            if settled and not undersized and (factors * self.frame_size * last.zoom).prod() >= CHEAP:
                break
            last = known if known and known.zoom == zoom else self._look(zoom, sampled=True)
            # Each doubling gives the net four times as many places to be wrong in, so a second peak must stand out.
            if last.merit > best.merit * (DECISIVE if peaked else 1):
                best = last
        return best

    def _refined(self, look: Look) -> Look:
        """Bring the median box to the trained size. The net errs towards that size, so it may take several steps."""
        for _ in range(3):
            zoom = min(rounded(look.ideal), max(MAX_FACTOR / self.steps.factors(self.frame_size, 1).max(), 1))
            uncertain = look.counted < 2 * FEW and not self._is_off(look)
            if uncertain or close(look.size, 1) or zoom == look.zoom:
                break
            closer = self._look(zoom)
            if closer.counted < look.counted / 2:
                break
            look = closer
        return look

    def _look(self, zoom: float, sampled: bool = False) -> Look:
        found, whole = self.detect(zoom, sampled)
        voted = found[found.votes >= self.min_votes]
        counted = voted[voted.scores > self.threshold]
        weight, sureness = weigh(voted.scores, self.threshold, self.trained.typical_score)
        sureness = min(sureness / self.trained.typical_sureness, 1)
        factors = self.steps.factors(self.frame_size, zoom)
        if sureness < UNSURE:  # enlarging shows nothing new, but gives an unsure net more blur to take for objects
            weight /= max(float(factors.prod()), 1)
        sizes = box_sizes(counted.boxes * np.tile(factors, 2))
        size = float(np.median(sizes)) / self.trained.size if len(counted) else 1
        return Look(zoom, found, whole, len(counted), sureness, weight * sureness**2, size)


def weigh(scores: np.ndarray, threshold: float, typical_score: float) -> tuple[float, float]:
    """The total weight of the boxes, and their mean weight over those that score at least half the threshold.

    A box weighs from 0, at the count threshold, to 1, at the typical score of a training object.
    """
    weight = float(((scores - threshold) / max(typical_score - threshold, 1e-6)).clip(0, 1).sum())
    return weight, weight / max(int((scores > threshold / 2).sum()), 1)


def rounded(zoom: float) -> float:
    """The nearest of six steps in each doubling, so that the net meets few input sizes."""
    return 2 ** (round(6 * math.log2(zoom)) / 6)


def close(first: float, second: float) -> bool:
    return 1 / CLOSE < first / second < CLOSE
