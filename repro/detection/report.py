"""The text files and the plot that `detect` writes. Rows go to disk as they come, so memory stays constant."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TextIO

import numpy as np

from converters.files import replacing
from repro.data.dataset import Detections
from repro.evaluation.detections_file import RowWriter, sized_boxes
from repro.text import csv_text

FILES = ("detections.json", "detections.csv", "counts.csv")
PLOT = "counts.png"
_PLOT_POINTS = 2048


class Report:
    def __init__(self, streams: Sequence[TextIO], classes: Sequence[str]) -> None:
        (rows, self.csv, self.counts), self.classes = streams, classes
        self.json = RowWriter(rows, classes)
        self.frames = self.objects = 0
        # Every `stride`-th frame's counts, for the plot; the stride doubles whenever the list is full.
        self.history: list[np.ndarray] = []
        self.stride = 1
        self.csv.write(csv_text([("file", "frame", "label", "score", "x", "y", "width", "height")]))
        self.counts.write(csv_text([("file", "frame", "seconds", *classes, "total")]))

    def add(self, file: str, frame: int, seconds: float, found: Detections) -> None:
        boxes, scores = sized_boxes(found.boxes, 2), found.scores.astype(float).round(5).tolist()
        self.json.add({"image_id": Path(file).stem, "file": file, "frame": frame}, found.labels, boxes, scores)
        rows = list(zip([self.classes[label - 1] for label in found.labels], scores, boxes, strict=True))
        self.objects += len(rows)
        self.csv.write(csv_text((file, frame, label, score, *box) for label, score, box in rows))
        counts = np.bincount(found.labels, minlength=len(self.classes) + 1)[1:]
        self.counts.write(csv_text([(file, frame, round(seconds, 3), *counts.tolist(), len(rows))]))
        if self.frames % self.stride == 0:
            self.history.append(np.append(counts, seconds))
            if len(self.history) > _PLOT_POINTS:
                self.history, self.stride = self.history[::2], 2 * self.stride
        self.frames += 1

    def plot(self, path: Path, timed: bool) -> None:
        from repro.plotting import figure

        *counts, seconds = np.transpose(self.history)
        x = seconds if timed else self.stride * np.arange(len(seconds))
        seen = [index for index, values in enumerate(counts) if values.any()] or [0]
        with figure(path, 8, 3.2) as canvas:
            axes = canvas.subplots()
            lines = [axes.plot(x, counts[index], linewidth=1.2)[0] for index in seen]
            canvas.legend(
                lines, [f" {self.classes[index]}" for index in seen], loc="outside right upper", frameon=False
            )
            axes.set(xlabel="seconds" if timed else "frame, in the order of counts.csv", ylabel="count", ylim=(0, None))


@contextmanager
def open_report(folder: Path, classes: Sequence[str]) -> Iterator[Report]:
    with ExitStack() as stack:
        paths = [stack.enter_context(replacing(folder / name)) for name in FILES]
        streams = [
            stack.enter_context(path.open("w", encoding="utf-8", errors="replace", newline="")) for path in paths
        ]
        report = Report(streams, classes)
        yield report
        report.json.close()
