"""What `detect --track` adds for one video: ids in the tables, a MOTChallenge file, trails, and the counts."""

from collections import Counter, deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TextIO

import cv2
import numpy as np

from repro.data.dataset import Detections
from repro.data.drawing import FONT, colour_of, draw_boxes, line_thickness
from repro.data.video import Frame, VideoFacts
from repro.detection.report import Report
from repro.evaluation.detections_file import sized_boxes
from repro.text import csv_text
from repro.tracking.camera import CameraMotion
from repro.tracking.line import Line
from repro.tracking.track import Track
from repro.tracking.tracker import Tracker

_LONGEST_WAIT = 120  # seconds of video for which rows are held back, until their tracks are confirmed or have ended
_UNCONFIRMED = 8  # the palette's white
_LINE_COLOUR = (60, 60, 255)


class _Rows(NamedTuple):
    frame: int
    seconds: float
    found: Detections
    tracks: list[Track | None]


class VideoTracks:
    """Passes the video's rows to `report`, and writes MOTChallenge rows to `mot`."""

    def __init__(
        self, name: str, facts: VideoFacts, threshold: float, line: Sequence[float] | None, report: Report, mot: TextIO
    ) -> None:
        self.name, self.report, self.mot = name, report, mot
        size = (facts.width, facts.height)
        self.line = Line(line, size) if line else None
        self.camera, self.tracker = CameraMotion(), Tracker(size, float(facts.rate), threshold, self.line)
        self._waiting: deque[_Rows] = deque()

    def add(self, frame: Frame, found: Detections, draw: bool) -> None:
        """Track a frame's detections. With `draw`, they are then drawn onto its pixels."""
        seconds, motion = float(frame.seconds), self.camera.step(frame.pixels, found.boxes)
        tracks = self.tracker.update(found, frame.number, seconds, motion)
        self._waiting.append(_Rows(frame.number, seconds, found, tracks))
        while self._waiting and (_is_decided(self._waiting[0]) or self._waiting[0].seconds < seconds - _LONGEST_WAIT):
            self._write(self._waiting.popleft())
        if draw:
            self._draw(frame.pixels, found, tracks)

    def finish(self) -> str:
        """Write the remaining rows, and return the counts in words."""
        self.tracker.finish()
        while self._waiting:
            self._write(self._waiting.popleft())
        tracks = self.tracker.confirmed
        self.report.tracks.write(
            csv_text(
                (self.name, t.id, self._class(t), t.first_frame, t.last_frame, t.detections, int(t.moved))
                for t in tracks
            )
        )
        moved = sum(track.moved for track in tracks)
        lines = [f"{self.name}: {len(tracks):,} distinct vehicle(s){self._by_class(tracks)}, of which {moved:,} moved"]
        return "\n".join(lines + (self._finish_line(self.line) if self.line else []))

    def _finish_line(self, line: Line) -> list[str]:
        crossings = [(crossing, track) for track in self.tracker.confirmed for crossing in track.crossings]
        crossings.sort(key=lambda pair: pair[0].frame)
        self.report.crossings.write(
            csv_text((self.name, c.frame, round(c.seconds, 3), t.id, self._class(t), c.direction) for c, t in crossings)
        )
        lines = []
        for direction in line.directions:
            tracks = [track for crossing, track in crossings if crossing.direction == direction]
            lines.append(f"  {len(tracks):,} crossed the line {direction}{self._by_class(tracks)}")
        if line.frames_out_of_view:
            lines.append(f"  the line's place on the ground was out of view in {line.frames_out_of_view:,} frame(s)")
        if self.camera.lost_frames:
            lines.append(
                f"  in {self.camera.lost_frames:,} frame(s) the camera's motion could not be found, "
                "and the line kept its place in the picture"
            )
        return lines

    def _write(self, rows: _Rows) -> None:
        ids = [track.id if track else 0 for track in rows.tracks]
        self.report.add(self.name, rows.frame, rows.seconds, rows.found, ids)
        boxes, scores = sized_boxes(rows.found.boxes, 2), rows.found.scores.astype(float).round(5).tolist()
        tracked = sorted(row for row in zip(ids, boxes, scores, strict=True) if row[0])
        self.mot.write(csv_text((rows.frame + 1, number, *box, score, -1, -1, -1) for number, box, score in tracked))

    def _draw(self, image: np.ndarray, found: Detections, tracks: list[Track | None]) -> None:
        """Draw each confirmed vehicle in a colour of its own, with its id and trail, and other boxes in white."""
        thickness = line_thickness(image, found.boxes)
        confirmed = [track if track and track.id else None for track in tracks]
        colours = [1 + track.id % (_UNCONFIRMED - 1) if track else _UNCONFIRMED for track in confirmed]
        for track, colour, box in zip(confirmed, colours, found.boxes, strict=True):
            if track and track.moved:
                trail = np.vstack([track.trail, (box[:2] + box[2:]) / 2]).round().astype(np.int32)
                cv2.polylines(image, [trail], False, colour_of(colour), thickness, cv2.LINE_AA)
        several = len(self.report.classes) > 1
        captions = [f"{t.id} {self._class(t) if several else ''}".strip() if t else "" for t in confirmed]
        draw_boxes(image, found.boxes, colours, captions)
        self._draw_counts(image)

    def _draw_counts(self, image: np.ndarray) -> None:
        weight, text = max(1, round(max(image.shape) / 900)), f"{len(self.tracker.confirmed)} distinct"
        if self.line:
            if self.line.followed:
                start, end = self.line.ends.round().astype(int).tolist()
                cv2.line(image, start, end, _LINE_COLOUR, 2 * weight, cv2.LINE_AA)
            counts = Counter(crossing.direction for track in self.tracker.confirmed for crossing in track.crossings)
            text += "".join(f", {counts[direction]} {direction}" for direction in self.line.directions)
        (width, height), descent = cv2.getTextSize(text, FONT, 0.5 * weight, weight)
        cv2.rectangle(image, (0, 0), (width + 8, height + descent + 6), (0, 0, 0), -1)
        cv2.putText(image, text, (4, height + 3), FONT, 0.5 * weight, (255, 255, 255), weight, cv2.LINE_AA)

    def _class(self, track: Track) -> str:
        return self.report.classes[track.label - 1]

    def _by_class(self, tracks: Iterable[Track]) -> str:
        counts = Counter(map(self._class, tracks)).most_common()
        shown = counts and len(self.report.classes) > 1
        return f" ({', '.join(f'{name} {count:,}' for name, count in counts)})" if shown else ""


def _is_decided(rows: _Rows) -> bool:
    return all(track is None or track.id or track.ended for track in rows.tracks)
