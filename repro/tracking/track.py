"""What is known of one vehicle while it is followed."""

from collections import defaultdict

import numpy as np

from repro.tracking.camera import transformed
from repro.tracking.line import Crossing, CrossingCounter, Line

_PARKED_AFTER = 0.7  # seconds in one place
_TRAIL_SECONDS, _TRAIL_STEP = 2.0, 0.1


class Track:
    """Positions are in the pixels of the latest frame: they move along with the ground."""

    def __init__(self, box: np.ndarray, frame: int, seconds: float, line: Line | None) -> None:
        self.id = 0  # from 1, once the track is confirmed to be a vehicle
        self.ended = False
        self.detections = self.clear_detections = 0  # the clear ones score well, and are not inside a better box
        self.frames_in_view = 1  # by where it was expected, whether or not it was detected
        self.first_frame = self.last_frame = frame
        self.last_seen = seconds
        self.size = box[2:] - box[:2]  # width and height, smoothed
        self.moved = self.parked = False  # whether it ever drove, and whether it stands now
        self.counter = CrossingCounter(line) if line else None
        self._votes: dict[int, float] = defaultdict(float)
        self._standing_since = seconds
        # The place where it has been standing, and then the points of its trail.
        self._points = ((box[:2] + box[2:]) / 2)[None]
        self._trail_times: list[float] = []

    @property
    def label(self) -> int:
        """The class with the highest sum of scores."""
        return max(self._votes, key=self._votes.__getitem__)

    @property
    def trail(self) -> np.ndarray:
        """The (n, 2) points that its centre passed in the last seconds."""
        return self._points[1:]

    @property
    def crossings(self) -> list[Crossing]:
        return self.counter.crossings if self.counter else []

    def move(self, motion: np.ndarray) -> None:
        self._points = transformed(self._points, motion)

    def vote(self, label: int, score: float) -> None:
        self._votes[label] += score

    def see(self, centre: np.ndarray, size: np.ndarray, cut_off: bool, frame: int, seconds: float) -> None:
        """Add a detection. `cut_off` says that it touches the frame's edge, where its centre is not the vehicle's."""
        self.detections += 1
        self.last_frame, self.last_seen = frame, seconds
        self.size = self.size + 0.4 * (size - self.size)
        length = float(self.size.max())
        if np.hypot(*(centre - self._points[0])) > (1.5 if cut_off else 0.6) * length:
            self._points[0], self._standing_since, self.parked = centre, seconds, False
            self.moved = True
        elif seconds - self._standing_since >= _PARKED_AFTER and not (cut_off and self.moved):
            self.parked = True
        if not self._trail_times or seconds - self._trail_times[-1] >= _TRAIL_STEP:
            old = sum(time < seconds - _TRAIL_SECONDS for time in self._trail_times)
            self._trail_times = [*self._trail_times[old:], seconds]
            self._points = np.vstack([self._points[0], self._points[1 + old :], centre])
        if self.counter:
            self.counter.add(centre, length, frame, seconds)

    def end(self) -> None:
        self.ended = True
        if self.counter and self.moved and not self.parked:
            self.counter.confirm()
