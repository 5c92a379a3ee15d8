"""Carrying the zoom from frame to frame of one source, so that few frames need a search."""

import statistics
from collections import Counter, deque
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass, replace
from itertools import count
from typing import NamedTuple

import cv2
import numpy as np

from repro.detection.zoom import CLEAR, FEW, UNSURE, Look, Plan, close, rounded
from repro.preprocessing import Preprocessing

Size = tuple[int, int]
MEMORY = 7  # the zoom follows the median over this many of the latest frames with objects
LAG = 8  # a frame's plan does not wait for the frames just before it, so that several can be worked on at once
JUMP = 1.5  # a change of zoom by this factor is a cut, not a drift
LONG = 8  # so many frames in a row without objects may mean a wrong zoom, even where the training set had empty ones
SAME_SCENE = 0.8  # the correlation of two thumbnails, below which they show different places
MAX_SIZES = 16  # of frames, that are remembered


def thumbnail(image: np.ndarray) -> np.ndarray:
    """A frame's layout of light and dark as a unit vector, so that a dot product of two is their correlation."""
    sampled = image[:: max(image.shape[0] // 64, 1), :: max(image.shape[1] // 64, 1), 1]
    cells = cv2.resize(sampled.astype(np.float32), (8, 8), interpolation=cv2.INTER_AREA).ravel()
    vector = np.append(cells - cells.mean(), 16)  # the constant makes featureless frames alike
    return vector / np.linalg.norm(vector)


@dataclass(frozen=True)
class History:
    """What the frames of one size have shown so far."""

    trained_zoom: float | None
    zoom: float
    ideals: tuple[float, ...] = ()
    unsure: int = 0  # frames since the net was last sure of what it saw
    ever_unsure: int = 0  # such frames in all
    thumbnail: np.ndarray | None = None  # of the latest frame

    @staticmethod
    def empty(steps: Preprocessing, size: Size) -> "History":
        return History(steps.trained_zoom(size), steps.usual_zoom(size))

    def plan(self, picture: np.ndarray) -> Plan:
        """While the net stays unsure of one scene, ever fewer frames are searched: they may be empty, or just hard."""
        known = bool(self.trained_zoom or self.ideals)
        due = self.unsure >= (4 if self.ideals else 0) and (self.unsure.bit_count() <= 1 or self.unsure % 64 == 0)
        due = due or self.ever_unsure < FEW  # so a short source is treated as its frames would be one by one
        due = due or self.thumbnail is None or float(self.thumbnail @ picture) < SAME_SCENE
        return Plan(
            self.zoom, likely=known or not due, search_if_unsure=due, search_if_empty=due and self.unsure >= LONG
        )

    def after(self, look: Look, picture: np.ndarray, spread: tuple[float, float]) -> "History":
        doubt = look.sureness < UNSURE
        counted = replace(self, unsure=self.unsure + 1 if doubt else 0, ever_unsure=self.ever_unsure + doubt)
        counted = replace(counted, thumbnail=picture)
        if look.quality < CLEAR:
            return counted
        ideals = (*self.ideals, look.ideal)[-MEMORY:]
        # One frame may be misread. If two in a row call for a far-off zoom, the earlier ones no longer hold.
        called_for = (look.zoom, *ideals[-2:])
        if min(called_for) > JUMP * self.zoom or max(called_for) < self.zoom / JUMP:
            ideals = ideals[-2:]
        ideal = statistics.median(ideals)
        if self.trained_zoom and spread[0] <= self.trained_zoom / ideal <= spread[1]:
            return replace(counted, zoom=self.trained_zoom, ideals=ideals)
        return replace(counted, zoom=self.zoom if close(self.zoom, ideal) else rounded(ideal), ideals=ideals)


class Turn(NamedTuple):
    """One frame's place in its source. The result depends on the order of the frames, never on that of the threads."""

    known: Future[dict[Size, History]]  # the histories that its plan comes from
    previous: Future[dict[Size, History]]  # those after the frame before it
    own: Future[dict[Size, History]]

    def history(self, steps: Preprocessing, size: Size) -> History:
        return self.known.result().get(size) or History.empty(steps, size)

    def finish(self, steps: Preprocessing, seen: tuple[Size, Look, np.ndarray] | None) -> None:
        def update(previous: Future[dict[Size, History]]) -> None:
            histories = dict(list(previous.result().items())[-MAX_SIZES:])
            if seen and steps.trained:
                size, look, picture = seen
                before = histories.pop(size, None) or History.empty(steps, size)
                histories[size] = before.after(look, picture, steps.trained.spread)
            self.own.set_result(histories)

        self.previous.add_done_callback(update)


def turns() -> Iterator[Turn]:
    """A turn for each frame of a source. The first frames wait for each other, as they have most to learn."""
    latest = deque[Future[dict[Size, History]]]([Future()], maxlen=LAG)
    latest[0].set_result({})
    for index in count():
        turn = Turn(latest[-min(1 + index // 2, LAG)], latest[-1], Future())
        latest.append(turn.own)
        yield turn


class ZoomsUsed(Counter[tuple[Size, float]]):
    """The number of frames of each size that were taken at each zoom."""

    def summary(self) -> str:
        """A line for each frame size, or one for all if there are many."""
        groups: dict[str, list[float]] = {}
        sizes = {size for size, _ in self}
        for (size, zoom), frames in self.items():
            name = "{}x{}".format(*size) if len(sizes) <= 4 else f"{len(sizes)} sizes"
            groups.setdefault(name, []).extend([zoom] * frames)
        return "".join(
            f"zoom {statistics.median_low(zooms):.2f}"
            + f" (from {min(zooms):.2f} to {max(zooms):.2f})" * (min(zooms) < max(zooms))
            + f" on {len(zooms):,} frame(s) of {name}\n"
            for name, zooms in sorted(groups.items())
        )
