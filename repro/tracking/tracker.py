"""Linking each frame's detections into tracks.

Norfair supplies the Kalman filters, the matching, and the birth and death of tracks. This module adds what counting in
drone video needs: the camera's motion, distances in vehicle sizes, time in seconds, a long memory for parked vehicles,
and a test of whether a track is a vehicle.
"""

from collections.abc import Sequence
from typing import Any

import norfair
import numpy as np
from norfair.distances import Distance
from norfair.filter import OptimizedKalmanFilterFactory

from repro.data.dataset import Detections
from repro.evaluation.overlap import areas, intersections, ious
from repro.tracking.camera import transformed
from repro.tracking.line import Line
from repro.tracking.track import Track

_CONFIRMED_AFTER = 0.3  # seconds of detections, and at least _FEWEST_DETECTIONS: false alarms seldom last that long
_FEWEST_DETECTIONS = 3
_WATCHED_FOR = 10.0  # seconds in view after which a track with too few clear detections is judged
_MEMORY_MOVING, _MEMORY_PARKED = 2.0, 60.0  # seconds for which an unseen vehicle keeps its id
_GATE = 0.6  # how far a detection may be from the expected place, in the box's widths and heights
_TOP_SPEED = 8.0  # in lengths a second, which is 130 km/h for a car
_SAME_VEHICLE = 0.6  # the IoU above which the boxes of two classes show one vehicle


class Tracker:
    """Follows the objects of one video, whose frames have this `size` and come at about `rate` a second.

    `threshold` is the detector's. Over many frames, much that is no vehicle passes it now and then. So a track is
    confirmed at once only by detections that are clearly above it, and otherwise if it was detected most of the time.
    """

    def __init__(self, size: tuple[int, int], rate: float, threshold: float, line: Line | None = None) -> None:
        self.clear_score = threshold + min(0.4 * threshold, 0.25 * (1 - threshold))
        self.size, self.period, self.line = np.array(size), 1 / rate, line
        self.confirmed: list[Track] = []  # in the order of their ids
        self._tracks: dict[Any, Track] = {}  # by Norfair's object
        self._frames, self._seconds = 0, -self.period
        self._needed = max(round(_CONFIRMED_AFTER * rate), _FEWEST_DETECTIONS)
        slower = 30 / rate  # the filter's noise is by frame, and was chosen at 30 a second
        self._norfair = norfair.Tracker(
            "euclidean",
            distance_threshold=1,
            hit_counter_max=10**9,  # `_predict` ends the confirmed tracks
            initialization_delay=_FEWEST_DETECTIONS - 1,
            past_detections_length=0,
            filter_factory=OptimizedKalmanFilterFactory(
                R=1, Q=0.003 * slower**3, pos_variance=1, vel_variance=2 * slower**2
            ),
        )
        self._norfair.distance_function = self._distance = _GatedDistance(self._tracks)

    def update(self, found: Detections, frame: int, seconds: float, motion: np.ndarray) -> list[Track | None]:
        """Return each detection's track, or None for a second box on one vehicle.

        `motion` is the homography from the frame before. A new track has no id yet, and may end without one.
        """
        if self.line:
            self.line.move(motion)
        self._predict(motion, seconds)
        boxes = found.boxes.astype(float)
        centres, sizes = (boxes[:, :2] + boxes[:, 2:]) / 2, np.maximum(boxes[:, 2:] - boxes[:, :2], 1)
        cut_off = (np.minimum(boxes[:, :2], self.size - boxes[:, 2:]) < 1 + 0.05 * sizes).any(1)
        duplicate, inside_better = _overlaps(found)
        clear = (found.scores > self.clear_score) & ~inside_better
        self._distance.set_frame(centres, sizes, cut_off, seconds)
        self._norfair.update([norfair.Detection(centres[[index]], data=index) for index in np.flatnonzero(~duplicate)])

        tracks: list[Track | None] = [None] * len(boxes)
        for followed in self._norfair.tracked_objects:
            if followed.last_detection.age == followed.age:
                index = followed.last_detection.data
                if followed not in self._tracks:
                    self._tracks[followed] = Track(boxes[index], frame, seconds, self.line)
                track = tracks[index] = self._tracks[followed]
                track.see(followed.filter.x[:2, 0], sizes[index], cut_off[index], frame, seconds)
                track.vote(int(found.labels[index]), float(found.scores[index]))
                track.clear_detections += clear[index]
                watched = track.frames_in_view * self.period > _WATCHED_FOR
                if track.clear_detections >= self._needed or (watched and _is_steady(track)):
                    self._confirm(track)
        for followed in self._tracks.keys() - set(self._norfair.tracked_objects):
            self._end(self._tracks.pop(followed))
        self._frames, self._seconds = self._frames + 1, seconds
        return tracks

    def finish(self) -> None:
        """End all tracks."""
        for track in self._tracks.values():
            self._end(track, last_frame=True)

    def _end(self, track: Track, last_frame: bool = False) -> None:
        # A vehicle that is in view as the video starts or ends may have had little time to be seen.
        cut_short = last_frame or track.first_frame == 0
        fewest_detections = min(_FEWEST_DETECTIONS, self._frames) if cut_short else self._needed
        if track.detections >= fewest_detections and _is_steady(track):
            self._confirm(track)
        track.end()

    def _confirm(self, track: Track) -> None:
        if not track.id:
            self.confirmed.append(track)
            track.id = len(self.confirmed)

    def _predict(self, motion: np.ndarray, seconds: float) -> None:
        """Move every track along with the ground, and end those that have been unseen for too long."""
        if not self._tracks:
            return
        states = np.array([followed.filter.x[:, 0] for followed in self._tracks])  # x, y, and their changes a frame
        # Norfair advances by one frame; where frames were dropped, the rest is added here.
        states[:, :2] += states[:, 2:] * ((seconds - self._seconds) / self.period - 1)
        centres = transformed(states[:, :2], motion)
        states = np.hstack([centres, transformed(states[:, :2] + states[:, 2:], motion) - centres])
        outside = np.abs(centres / self.size - 0.5).max(1) - 0.5  # in frame sizes
        for (followed, track), state, distance in zip(self._tracks.items(), states, outside.tolist(), strict=True):
            track.move(motion)
            track.frames_in_view += distance < 0
            unseen = self._seconds - track.last_seen
            # One that only showed at the frame's edge for a moment is taken to be parked too.
            parked = track.parked or (track.id and not track.moved and unseen > _MEMORY_MOVING / 4)
            if parked and unseen:
                state[2:] = 0
            followed.filter.x[:, 0] = state
            if not distance < 1 or unseen > (_MEMORY_PARKED if parked else _MEMORY_MOVING):
                followed.hit_counter = -1


class _GatedDistance(Distance):
    """The cost of giving a detection to a track. It is below 1 for a pair that is possible."""

    def __init__(self, tracks: dict[Any, Track]) -> None:
        self.tracks = tracks

    def set_frame(self, centres: np.ndarray, sizes: np.ndarray, cut_off: np.ndarray, seconds: float) -> None:
        self.centres, self.sizes, self.cut_off, self.seconds = centres, sizes, cut_off, seconds

    def get_distances(self, objects: Sequence[Any], candidates: Sequence[Any] | None) -> np.ndarray:
        """Return (detections, tracks) costs."""
        indexes = [candidate.data for candidate in candidates or ()]
        if not objects:
            return np.zeros((len(indexes), 0))
        tracks = [self.tracks[followed] for followed in objects]
        states = np.array([followed.filter.x[:, 0] for followed in objects])
        unseen = np.array([0 if track.parked else self.seconds - track.last_seen for track in tracks])
        track_sizes, sizes = np.array([track.size for track in tracks]), self.sizes[indexes, None]

        # The gate widens with the time that a vehicle had to change its speed, and is widest while that is unknown.
        new = np.array([track.detections == 1 for track in tracks])
        gates = _GATE + np.minimum(np.where(new, _TOP_SPEED, 0.6) * unseen, 1.5)
        offsets = (self.centres[indexes, None] - states[:, :2]) / np.maximum(sizes, track_sizes)
        distances = np.hypot(offsets[..., 0], offsets[..., 1])
        size_change = np.abs(np.log(sizes.prod(2) / track_sizes.prod(1))) * ~self.cut_off[indexes, None]
        # Of two tracks that fit, the one that was seen last wins.
        stale = np.array([min(self.seconds - track.last_seen, 1) for track in tracks])
        costs = distances + 0.15 * size_change + 0.3 * stale
        return np.where(distances < gates, costs / (1 + costs), 1)


def _is_steady(track: Track) -> bool:
    return track.detections >= 0.6 * track.frames_in_view


def _overlaps(found: Detections) -> tuple[np.ndarray, np.ndarray]:
    """Tell for each box whether one with a higher score shows the same vehicle, and whether one covers most of it."""
    better = found.scores > found.scores[:, None]
    covered = intersections(found.boxes, found.boxes) > 0.5 * areas(found.boxes)[:, None]
    same = ious(found.boxes, found.boxes) > _SAME_VEHICLE
    return np.any(better & same, axis=1), np.any(better & covered, axis=1)
