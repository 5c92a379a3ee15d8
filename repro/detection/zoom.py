"""Finding, from a frame's content, the zoom at which its objects have the size that the net was trained on."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from repro.families import Found
from repro.preprocessing import MAX_FACTOR, Preprocessing, box_sizes

CLEAR = 0.5  # the least `quality` that says anything about the zoom; one sure box alone has nearly 1
CONVINCING = 4  # a quality that no other zoom is likely to beat
FEW = 3  # the median of fewer boxes says more about those objects than about the frame
CLOSE = 1.15  # a zoom that is within this factor of the ideal one is kept
SMALLEST_FRAME = 48  # in the net's pixels; no lower zoom is tried


class Look(NamedTuple):
    """What the net saw of a frame at one zoom."""

    zoom: float
    found: Found
    whole: bool  # false if only some of the tiles were looked at
    confident: int  # the number of boxes above the count threshold
    quality: float  # about the number of objects found, but far lower where doubtful boxes outnumber sure ones
    size: float  # the median size of the best boxes, relative to the training objects of their classes

    @property
    def ideal(self) -> float:
        return self.zoom / self.size


@dataclass(frozen=True)
class Plan:
    """How to begin with a frame."""

    zoom: float
    trusted: bool  # there is reason to think the zoom right, so an empty result is taken for an empty frame


@dataclass(frozen=True)
class ZoomFinder:
    """The search for one frame's zoom. `detect(zoom, sampled)` gives the detections, and whether it saw all tiles."""

    detect: Callable[[float, bool], tuple[Found, bool]]
    frame_size: tuple[int, int]
    steps: Preprocessing
    threshold: float
    min_votes: int

    def best(self, plan: Plan) -> Look:
        """The look at the whole frame at the best zoom. A frame that the plan suits costs one pass."""
        look = self._look(plan.zoom) if plan.trusted else None
        if look is None or (look.quality < CLEAR and self._is_off(look)):
            searched = self._search(look)
            # Against a zoom that has reasons for it, a stray box or two at another is not enough.
            if searched.quality >= (CONVINCING / 2 if look else CLEAR):
                look = self._refined(searched)
        elif look.confident >= FEW and self._is_off(look):
            look = self._refined(look)
        return look if look and look.whole else self._look(look.zoom if look else plan.zoom)

    def _is_off(self, look: Look) -> bool:
        assert self.steps.trained
        low, high = self.steps.trained.spread
        # At far too high a zoom, parts of objects pass for objects of the usual size, but few of them are sure.
        cluttered = look.quality < CLEAR and look.confident >= 2 * FEW
        return cluttered or not low <= look.size <= high

    def _search(self, known: Look | None) -> Look:
        """Double the zoom from the lowest one, which costs least, until the quality has peaked."""
        factors = self.steps.factors(self.frame_size, 1)
        lowest = math.ceil(math.log2(SMALLEST_FRAME / (factors * self.frame_size).max()))
        highest = math.floor(math.log2(MAX_FACTOR / factors.max()))
        best = None
        for zoom in (2.0**power for power in range(min(lowest, 0), max(highest, 0) + 1)):
            look = known if known and known.zoom == zoom else self._look(zoom, sampled=True)
            if best is None or look.quality > best.quality:
                best = look
            if best.quality >= CONVINCING or (best is not look and best.quality >= 2 * CLEAR):
                break
        assert best is not None
        return best

    def _refined(self, look: Look) -> Look:
        """Bring the median box to the trained size. The net errs towards that size, so it may take two steps."""
        for _ in range(2):
            zoom = min(rounded(look.ideal), max(MAX_FACTOR / self.steps.factors(self.frame_size, 1).max(), 1))
            if close(look.zoom, look.ideal) or zoom == look.zoom:
                break
            closer = self._look(zoom)
            if closer.confident < look.confident / 2:
                break
            look = closer
        return look

    def _look(self, zoom: float, sampled: bool = False) -> Look:
        assert self.steps.trained
        found, whole = self.detect(zoom, sampled)
        voted = found[found.votes >= self.min_votes]
        margins = (voted.scores[voted.scores > self.threshold] - self.threshold) / max(1 - self.threshold, 1e-6)
        sureness = margins.sum() / max((voted.scores > self.threshold / 2).sum(), 1)
        best = voted[: len(margins) if sureness > 0.5 else max(len(margins), FEW)]
        sizes = box_sizes(best.boxes * np.tile(self.steps.factors(self.frame_size, zoom), 2))
        size = np.median(sizes / np.array(self.steps.trained.sizes)[best.labels - 1]) if len(best) else 1
        return Look(zoom, found, whole, len(margins), float(margins.sum() * sureness**2), float(size))


def rounded(zoom: float) -> float:
    """To one of four steps an octave, so that the net meets few input sizes."""
    return 2 ** (round(4 * math.log2(zoom)) / 4)


def close(first: float, second: float) -> bool:
    return 1 / CLOSE < first / second < CLOSE
