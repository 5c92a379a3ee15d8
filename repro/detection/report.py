"""The tables and the plot that `detect` writes. Rows go to disk as they come, so memory stays constant."""

import io
import os
from collections.abc import Sequence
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

    def __init__(self, scratch: Path, out: Path, classes: Sequence[str]) -> None:
        self.scratch, self.out, self.classes = scratch, out, classes
        self.tables: dict[str, _Table] = {}
        self.json = RowWriter(self.table("detections.json"), classes)
        self.csv, self.counts = self.table("detections.csv"), self.table("counts.csv")
        self.csv.write(csv_text([("file", "frame", "label", "score", "x", "y", "width", "height")]))
        self.counts.write(csv_text([("file", "frame", "seconds", *classes, "total")]))
        self.frames = self.boxes = self.most_boxes = 0
        # The plot shows every `stride`-th frame's counts; the stride doubles whenever this list is full.
        self.history: list[np.ndarray] = []
        self.stride = 1

    def table(self, name: str) -> io.StringIO:
        """Start another file, and return the stream that its text goes to."""
        self.tables[name] = _Table(self.scratch / name, self.out / name)
        return self.tables[name].pending

    def add(self, file: str, frame: int, seconds: float, found: Detections) -> None:
        boxes, scores = sized_boxes(found.boxes, 2), found.scores.astype(float).round(5).tolist()
        self.json.add({"image_id": Path(file).stem, "file": file, "frame": frame}, found.labels, boxes, scores)
        rows = list(zip([self.classes[label - 1] for label in found.labels], scores, boxes, strict=True))
        self.csv.write(csv_text((file, frame, label, score, *box) for label, score, box in rows))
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
