"""The tables and the plot that `detect` writes. Rows go to disk as they come, so memory stays constant."""

import io
import os
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path

import numpy as np

from converters.files import WriteError, writing
from repro.data.dataset import Detections
from repro.evaluation.detections_file import RowWriter, sized_boxes
from repro.text import csv_text

_PLOT_POINTS = 2048
_BUFFERED_FRAMES = 64


class _Table:
    """A text file that grows by appending, and can be cut back to the length that was last committed."""

    def __init__(self, path: Path, shown_as: Path) -> None:
        self.path, self.shown_as = path, shown_as
        self.pending = io.StringIO()
        self.length = self.committed = 0

    def flush(self) -> None:
        content = self.pending.getvalue().encode(errors="replace")
        self._clear()
        with writing(self.shown_as), self.path.open("ab") as file:
            self.length += file.write(content)

    def roll_back(self) -> None:
        self._clear()
        os.truncate(self.path, self.committed)

    def _clear(self) -> None:
        self.pending.seek(0)
        self.pending.truncate()


class Report:
    """Writes its files into `scratch`. Errors name them as in `out`, the folder that the user knows."""

    def __init__(self, scratch: Path, out: Path, classes: Sequence[str], track: bool, line: bool) -> None:
        self.scratch, self.out, self.classes, self.track = scratch, out, classes, track
        self.tables: dict[str, _Table] = {}
        self.json = RowWriter(self._table("detections.json"), classes)
        box = ("x", "y", "width", "height")
        self.csv = self._table("detections.csv", "file", "frame", "label", "score", *box, *["track"] * track)
        self.counts = self._table("counts.csv", "file", "frame", "seconds", *classes, "total")
        if track:
            columns = ("file", "track", "label", "first_frame", "last_frame", "detections", "moved")
            self.tracks = self._table("tracks.csv", *columns)
        if line:
            self.crossings = self._table("crossings.csv", "file", "frame", "seconds", "track", "label", "direction")
        self.frames = self.boxes = self.most_boxes = 0
        # The plot shows every `stride`-th frame's counts; the stride doubles whenever this list is full.
        self.history: list[np.ndarray] = []
        self.stride = 1

    def _table(self, name: str, *columns: str) -> io.StringIO:
        """Start a file, and return the stream that its text goes to."""
        table = self.tables[name] = _Table(self.scratch / name, self.out / name)
        table.pending.write(csv_text([columns] if columns else []))
        return table.pending

    def add(self, file: str, frame: int, seconds: float, found: Detections, ids: Sequence[int] = ()) -> None:
        """Add a frame's rows. `ids` are the detections' tracks, with 0 for none."""
        boxes, scores = sized_boxes(found.boxes, 2), found.scores.astype(float).round(5).tolist()
        self.json.add({"image_id": Path(file).stem, "file": file, "frame": frame}, found.labels, boxes, scores)
        names = [self.classes[label - 1] for label in found.labels]
        rows = [[file, frame, name, score, *box] for name, score, box in zip(names, scores, boxes, strict=True)]
        if self.track:
            rows = [[*row, number or ""] for row, number in zip_longest(rows, ids)]
        self.csv.write(csv_text(rows))
        counts = np.bincount(found.labels, minlength=len(self.classes) + 1)[1:]
        self.counts.write(csv_text([(file, frame, round(seconds, 3), *counts.tolist(), len(rows))]))
        if self.frames % self.stride == 0:
            self.history.append(np.append(counts, seconds))
            if len(self.history) > _PLOT_POINTS:
                self.history, self.stride = self.history[::2], 2 * self.stride
        self.frames += 1
        self.boxes += len(rows)
        self.most_boxes = max(self.most_boxes, len(rows))
        if self.frames % _BUFFERED_FRAMES == 0:
            self.flush()

    def flush(self) -> None:
        for table in self.tables.values():
            table.flush()

    def commit(self) -> None:
        """Mark the rows flushed so far as those of finished inputs."""
        for table in self.tables.values():
            table.committed = table.length

    def close(self) -> None:
        """Complete the files with the committed rows, and drop any others."""
        for table in self.tables.values():
            table.roll_back()
        self.json.close()
        self.flush()

    def plot(self, against_time: bool) -> None:
        try:
            self._plot(against_time)
        except WriteError as error:
            error.filename = str(self.out / "counts.png")
            raise

    def _plot(self, against_time: bool) -> None:
        from repro.plotting import figure

        *counts, seconds = np.transpose(self.history)
        x = seconds if against_time else self.stride * np.arange(len(seconds))
        seen = [index for index, values in enumerate(counts) if values.any()] or [0]
        with figure(self.scratch / "counts.png", 8, 3.2) as canvas:
            axes = canvas.subplots()
            lines = [axes.plot(x, counts[index], linewidth=1.2)[0] for index in seen]
            # Matplotlib hides a label that starts with an underscore, hence the space.
            names = [f" {self.classes[index]}" for index in seen]
            canvas.legend(lines, names, loc="outside right upper", frameon=False)
            x_label = "seconds" if against_time else "frame, in the order of counts.csv"
            axes.set(xlabel=x_label, ylabel="objects in view", ylim=(0, None))

    def summary(self) -> str:
        """Say what was found. The sum over frames is left out, as it would be taken for a count of vehicles."""
        if self.frames == 1:
            return f"{self.boxes:,} object(s) in 1 frame"
        mean = self.boxes / self.frames
        return f"{self.frames:,} frames, with {mean:,.1f} objects in view on average and {self.most_boxes:,} at most"
