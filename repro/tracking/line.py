"""A counting line that stays on its place on the ground, and the crossings of it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from repro.errors import ReproError
from repro.tracking.camera import transformed

_MARGIN = 0.3  # how far past the line, in its own sizes, a vehicle must get: a parked one's box jitters across it


class Crossing(NamedTuple):
    frame: int
    seconds: float
    direction: str


class Line:
    """`ends` are X1, Y1, X2, Y2 in the pixels of the first frame, whose width and height are `size`."""

    def __init__(self, ends: Sequence[float], size: tuple[int, int]) -> None:
        self.ends, self.size = np.array(ends, float).reshape(2, 2), np.array(size)
        x, y = run = self.ends[1] - self.ends[0]
        if not (np.isfinite(run).all() and np.hypot(x, y) >= 2 and self._visible()):
            raise ReproError(
                f"--line: give two different points in pixels, so that the line passes through the frame "
                f"({size[0]} x {size[1]}), such as {size[0] // 2} 0 {size[0] // 2} {size[1]}"
            )
        upright = abs(y) >= abs(x)
        self.directions = ("rightward", "leftward") if upright else ("downward", "upward")
        if (y > 0) if upright else (x < 0):  # so that the first direction leads to positive distances
            self.ends = self.ends[::-1]
        self.followed = True
        self.frames_out_of_view = 0

    def move(self, motion: np.ndarray) -> None:
        """Carry the line along with the ground, by the homography from the frame before."""
        if self.followed:
            self.ends = transformed(self.ends, motion)
            # Far outside the picture, the estimated motion no longer says where it is.
            self.followed = self._visible(beyond=1)
        self.frames_out_of_view += not (self.followed and self._visible())

    def position(self, point: np.ndarray) -> tuple[float, float]:
        """Return where a point is along the line, from 0 to 1 between its ends, and its signed distance in pixels."""
        (x, y), (run_x, run_y) = (point - self.ends[0]).tolist(), (self.ends[1] - self.ends[0]).tolist()
        length = max((run_x**2 + run_y**2) ** 0.5, 1e-9)
        return (x * run_x + y * run_y) / length**2, (y * run_x - x * run_y) / length

    def _visible(self, beyond: float = 0) -> bool:
        """Tell whether part of the line is in the frame, or within `beyond` frame sizes of it."""
        points = np.linspace(self.ends[0], self.ends[1], 256) / self.size
        return bool((np.abs(points - 0.5) <= 0.5 + beyond).all(1).any())


class CrossingCounter:
    """Watches one vehicle's centre, and lists its crossings of the line."""

    def __init__(self, line: Line) -> None:
        self.line = line
        self.crossings: list[Crossing] = []
        self._side: bool | None = None  # whether the vehicle counts as being at positive distances
        self._last = (0.0, 0.0)
        self._unconfirmed: Crossing | None = None  # a passage between the line's ends, still within the margin

    def add(self, centre: np.ndarray, size: float, frame: int, seconds: float) -> None:
        if not self.line.followed:
            return
        (last_along, last_distance), (along, distance) = self._last, self.line.position(centre)
        self._last, side = (along, distance), distance > 0
        if self._side is None or side == self._side:
            self._side, self._unconfirmed = side, None
            return
        if side != (last_distance > 0):
            where = last_along + (along - last_along) * last_distance / (last_distance - distance)
            self._unconfirmed = Crossing(frame, seconds, self.line.directions[not side]) if 0 <= where <= 1 else None
        if abs(distance) > _MARGIN * size:
            self.confirm()
            self._side = side

    def confirm(self) -> None:
        """Count a passage that is still within the margin, as when a moving vehicle is last seen there."""
        if self._unconfirmed:
            self.crossings.append(self._unconfirmed)
            self._unconfirmed = None
