"""Detect in every image and video of a source, and write pictures, detections and counts."""

import sys
from contextlib import ExitStack
from pathlib import Path

import cv2
import numpy as np
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from converters.files import replacing, write_atomically
from repro.data.dataset import Detections
from repro.data.drawing import draw_boxes
from repro.data.images import read_image
from repro.data.video import read_frames, video_facts, video_writer
from repro.detection.attention import attention_blobs, attention_view
from repro.detection.detector import Detector
from repro.detection.pipeline import parallel_map
from repro.detection.report import PLOT, Report, open_report
from repro.detection.sources import Source, find_sources
from repro.errors import ReproError

_MARKER = ".uav-repro-detect"


def detect_footage(detector: Detector, source: Path, out: Path, draw: bool = True, attention: bool = False) -> int:
    """Returns the number of files that could not be read; each is reported, and the rest go on."""
    if attention:
        attention_blobs(detector)
    _claim(out, source)
    sources, others = find_sources(source, out)
    if others:
        print(f"{source}: passed over {others} file(s) that are neither image nor video", file=sys.stderr)
    write_atomically(out / _MARKER, "")
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with (
        open_report(out, detector.classes) as report,
        Progress(*columns, console=console, disable=not console.is_terminal, refresh_per_second=2) as progress,
    ):
        footage = _Footage(detector, out, report, progress, draw, attention)
        footage.images([source for source in sources if not source.is_video])
        for video in (source for source in sources if source.is_video):
            footage.video(video)
        if not report.frames:
            raise ReproError(f"{source}: nothing in it could be read, so nothing was written")
    (out / PLOT).unlink(missing_ok=True)
    if report.frames > 1:
        report.plot(out / PLOT, timed=len(sources) == 1)
    print(f"{report.objects:,} objects in {report.frames:,} frame(s); results are in {out}")
    return footage.failures


def _claim(out: Path, source: Path) -> None:
    """Write only into a new folder or one of our own, which cannot hold the inputs."""
    if source.resolve().is_relative_to(out.resolve()):
        raise ReproError(f"{out}: holds the input; give --out another folder")
    if out.exists() and not (out / _MARKER).exists() and (not out.is_dir() or any(out.iterdir())):
        raise ReproError(f"{out}: is not empty, and not from an earlier `detect`; give --out a new folder")


class _Footage:
    def __init__(
        self, detector: Detector, out: Path, report: Report, progress: Progress, draw: bool, attention: bool
    ) -> None:
        self.detector, self.out, self.report, self.progress = detector, out, report, progress
        self.draw, self.attention = draw, attention
        self.failures = 0

    def images(self, sources: list[Source]) -> None:
        task = self.progress.add_task("images", total=len(sources), visible=bool(sources))
        for source, found in zip(
            sources, parallel_map(self._image, sources, self.detector.frames_at_once), strict=True
        ):
            if isinstance(found, ReproError):
                self._failed(found)
            else:
                self.report.add(source.name, 0, 0, found)
            self.progress.advance(task)

    def _image(self, source: Source) -> Detections | ReproError:
        try:
            image = read_image(source.path)
        except ReproError as error:
            return error
        found = self.detector(image)
        self._show_attention(source, image)
        if self.draw:
            self._save("boxes", source, self._drawn(image, found))
        return found

    def video(self, source: Source) -> None:
        with ExitStack() as stack:
            try:
                facts, writer = video_facts(source.path), None
                task = self.progress.add_task("video", total=facts.frames or None)
                # One thread decodes, others run the net, and this one draws and encodes.
                for index, (frame, found) in enumerate(self.detector.stream(read_frames(source.path))):
                    self.report.add(source.name, index, index / facts.rate, found)
                    if index == 0:
                        self._show_attention(source, frame)
                    if self.draw:
                        writer = writer or self._writer(stack, source, facts.rate, frame)
                        writer.write(self._drawn(frame, found))
                    self.progress.advance(task)
            except ReproError as error:
                self._failed(error)

    def _show_attention(self, source: Source, image: np.ndarray) -> None:
        if self.attention:
            self._save("attention", source, attention_view(self.detector, image))

    def _drawn(self, image: np.ndarray, found: Detections) -> np.ndarray:
        names = self.detector.classes
        captions = [f"{names[label - 1]} {score:.2f}" for label, score in zip(found.labels, found.scores, strict=True)]
        return draw_boxes(image, found.boxes, found.labels, captions)

    def _save(self, folder: str, source: Source, picture: np.ndarray) -> None:
        write_atomically(self.out / folder / f"{source.name}.jpg", cv2.imencode(".jpg", picture)[1].tobytes())

    def _writer(self, stack: ExitStack, source: Source, rate: float, frame: np.ndarray) -> cv2.VideoWriter:
        scratch = stack.enter_context(replacing(self.out / "boxes" / f"{source.name}.mp4"))
        return stack.enter_context(video_writer(scratch, rate, frame.shape[1::-1]))

    def _failed(self, error: ReproError) -> None:
        print(f"error: {error}", file=sys.stderr)
        self.failures += 1
