"""Detecting in every image and video of a source, and writing pictures, detections and counts."""

import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from importlib.util import find_spec
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from converters.files import writing
from repro.data.dataset import Detections
from repro.data.drawing import draw_boxes, encode_jpeg
from repro.data.images import image_size, images_at_once, read_image
from repro.data.video import Frame, VideoFacts, read_frames, video_facts
from repro.data.video_writer import VideoWriter
from repro.detection.attention import attention_blobs, attention_view
from repro.detection.detector import Detector, Find
from repro.detection.interrupts import Interrupts
from repro.detection.report import Report
from repro.detection.results_folder import ResultsFolder, claim_results_folder
from repro.detection.sources import Source, find_sources
from repro.errors import ReproError

if TYPE_CHECKING:
    from repro.detection.video_tracks import VideoTracks

Pictures = dict[str, bytes]  # JPEG files, by their path in the results folder


class _Options(NamedTuple):
    draw: bool
    attention: bool
    track: bool
    line: Sequence[float] | None


def detect_footage(
    detector: Detector,
    source: Path,
    out: Path,
    draw: bool = True,
    attention: bool = False,
    track: bool = False,
    line: Sequence[float] | None = None,
) -> int:
    """Do all that `uav-repro detect` does with a loaded detector, and return the command's exit status.

    That is 1 if a file could not be read (it is reported, and the rest go on), and 128 plus the signal's number after
    Ctrl-C or SIGTERM. Whatever ends the run, the inputs that were finished keep their pictures and their rows.
    """
    if attention:
        attention_blobs(detector)
    sources, others, errors = find_sources(source)
    detector.zooms_used.clear()
    options = _Options(draw, attention, track or bool(line), line)
    if options.track:
        _require_tracking(source, sources)
    with claim_results_folder(out, source, {each.name: each.path for each in sources}) as folder, Interrupts() as stop:
        if others:
            _note(f"{source}: skipped {others} file(s) that are neither image nor video")
        job = _Job(detector, folder, stop, options)
        for error in errors:
            job.report_unreadable(error)
        try:
            job.process(sources)
        except Exception:
            job.salvage(len(sources))
            raise
        if job.finished:
            sys.stderr.write(detector.zooms_used.copy().summary())  # after an interrupt, threads may still add to it
            if not stop.received:
                folder.drop_superseded()
            print(f"{job.report.summary()}; results are in {out}", *job.track_counts, sep="\n")
            if not options.track and any(each.is_video for each in sources):
                _note("A vehicle is counted in every frame that shows it; --track counts the distinct ones.")
        if folder.earlier:
            _note(f"the results that {out} held before are now in {folder.earlier}")
        if stop.received:
            kept = "all that is finished was kept" if job.finished else "nothing was written"
            _note(f"interrupted after {job.position(len(sources))}; {kept}")
            return 128 + stop.received
    if not job.finished:
        raise ReproError(f"{source}: nothing in it could be read, so nothing was written")
    return int(job.unreadable > 0)


def _require_tracking(source: Path, sources: list[Source]) -> None:
    if not any(each.is_video for each in sources):
        raise ReproError(f"{source}: --track and --line need a video, since images have no order in time")
    if not find_spec("norfair"):
        raise ReproError("--track and --line need a tracker: pip install 'uav-repro[track]'")


class _Job:
    """One run of `detect`. Other threads decode and detect; only the calling one writes."""

    def __init__(self, detector: Detector, folder: ResultsFolder, stop: Interrupts, options: _Options) -> None:
        self.detector, self.folder, self.stop, self.options = detector, folder, stop, options
        self.report = Report(folder.scratch, folder.path, detector.classes, options.track, bool(options.line))
        self.track_counts: list[str] = []  # in words, for each video
        console = Console(stderr=True)
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        self.progress = Progress(*columns, console=console, disable=not console.is_terminal, refresh_per_second=2)
        self.finished = self.unreadable = 0  # numbers of inputs; a video that ended early is finished as far as it went
        self.stopped_in = ""  # the frames done of the video that a signal interrupted

    def process(self, sources: list[Source]) -> None:
        with self.progress:
            self._images([source for source in sources if not source.is_video])
            for source in sources:
                if source.is_video and not self.stop.received:
                    self._video(source)
        if self.report.frames > 1:
            self.report.plot(against_time=len(sources) == 1)
        if self.finished:
            self.report.close()
            self.folder.publish_tables()

    def salvage(self, inputs: int) -> None:
        """After a failure, give the finished inputs their tables, and put the earlier results back in their place."""
        if not self.folder.started:
            return
        kept = "pictures"
        with suppress(OSError):
            self.report.close()
            self.folder.publish_tables()
            kept = "results"
        with suppress(OSError):
            _note(f"stopped after {self.position(inputs)}, whose {kept} are in {self.folder.restore_earlier()}")
        if self.folder.earlier:
            _note(f"the results that {self.folder.path} held before are now in {self.folder.earlier}")

    def position(self, inputs: int) -> str:
        files = f"{self.finished - bool(self.stopped_in):,} of {inputs:,} files"
        return files if not self.stopped_in else self.stopped_in if inputs == 1 else f"{files} and {self.stopped_in}"

    def report_unreadable(self, error: ReproError) -> None:
        _note(f"error: {error}")
        self.unreadable += 1

    def _images(self, sources: list[Source]) -> None:
        task = self.progress.add_task("images", total=len(sources), visible=bool(sources))
        for source, result in self.stop.until_stopped(self._image_results(sources)):
            if isinstance(result, ReproError):
                self.report_unreadable(result)
            else:
                self.report.add(source.name, 0, 0, result[0])
                self._finish_input(self._staged(result[1]))
            self.progress.advance(task)

    def _image_results(
        self, sources: list[Source]
    ) -> Iterator[tuple[Source, tuple[Detections, Pictures] | ReproError]]:
        for at_once, similar in groupby(sources, self._images_at_once):
            group = list(similar)
            yield from zip(group, self.detector.map(self._image, group, at_once), strict=True)

    def _images_at_once(self, source: Source) -> int:
        """Return how many images of this one's size may be in memory together."""
        with suppress(ReproError):  # it is reported when the image is read
            return images_at_once([image_size(source.path)], self.detector.frames_at_once)
        return self.detector.frames_at_once

    def _image(self, source: Source, find: Find) -> tuple[Detections, Pictures] | ReproError:
        try:
            image = read_image(source.path)
        except ReproError as error:
            return error.with_traceback(None)
        found = self.detector.counted(find(image))
        pictures = self._attention(source, image)
        if self.options.draw:
            pictures[f"boxes/{source.name}.jpg"] = encode_jpeg(self._draw(image, found))
        return found, pictures

    def _video(self, source: Source) -> None:
        try:
            facts = video_facts(source.path)
        except ReproError as error:
            return self.report_unreadable(error)
        task = self.progress.add_task("video", total=facts.frames or None)
        name, scratch = f"boxes/{source.name}.mp4", self.folder.scratch / "video.mp4"
        files: dict[str, Path] = {name: scratch} if self.options.draw else {}
        done = 0
        with writing(self.folder.path / (name if self.options.draw else "")), ExitStack() as stack:
            writer = stack.enter_context(VideoWriter(scratch, facts.rate)) if self.options.draw else None
            tracks = self._tracks(source, facts, stack, files) if self.options.track else None
            for frame, found in self.stop.until_stopped(self._video_results(source)):
                if not done:
                    files |= self._staged(self._attention(source, frame.pixels))
                if tracks:
                    tracks.add(frame, found, self.options.draw)
                else:
                    self.report.add(source.name, frame.number, float(frame.seconds), found)
                    if writer:
                        self._draw(frame.pixels, found)
                if writer:
                    writer.write(frame)
                done += 1
                self.progress.advance(task)
            if tracks and done:
                self.track_counts.append(tracks.finish())
        if done:
            self._finish_input(files)
            if self.stop.received and done < facts.frames:
                self.stopped_in = f"{done:,} of the {facts.frames:,} frames of {source.name}"

    def _tracks(self, source: Source, facts: VideoFacts, stack: ExitStack, files: dict[str, Path]) -> "VideoTracks":
        """Start tracking a video. Its MOTChallenge file is added to `files`, and stays open as long as `stack`."""
        from repro.detection.video_tracks import VideoTracks  # the tracker is an optional dependency

        scratch = files[f"tracks/{source.name}.txt"] = self.folder.scratch / "mot.txt"
        mot = stack.enter_context(scratch.open("w", newline=""))
        return VideoTracks(source.name, facts, self.detector.threshold, self.options.line, self.report, mot)

    def _video_results(self, source: Source) -> Iterator[tuple[Frame, Detections]]:
        in_flight: deque[Frame] = deque()
        errors = []

        def pixels() -> Iterator[np.ndarray]:
            try:
                for frame in read_frames(source.path):
                    in_flight.append(frame)
                    yield frame.pixels
            except ReproError as error:
                errors.append(error)

        for _, found in self.detector.stream(pixels()):
            yield in_flight.popleft(), found
        for error in errors:
            self.report_unreadable(error)

    def _attention(self, source: Source, image: np.ndarray) -> Pictures:
        if not self.options.attention:
            return {}
        return {f"attention/{source.name}.jpg": encode_jpeg(attention_view(self.detector, image))}

    def _draw(self, image: np.ndarray, found: Detections) -> np.ndarray:
        # With one class, its name would only hide the neighbours.
        names = [f"{name} " for name in self.detector.classes] if len(self.detector.classes) > 1 else [""]
        captions = [f"{names[label - 1]}{score:.2f}" for label, score in zip(found.labels, found.scores, strict=True)]
        return draw_boxes(image, found.boxes, found.labels, captions)

    def _staged(self, pictures: Pictures) -> dict[str, Path]:
        """Write one input's pictures into the scratch folder, and return their paths there."""
        files = {name: self.folder.scratch / f"{number}.jpg" for number, name in enumerate(pictures)}
        for name, file in files.items():
            with writing(self.folder.path / name):
                file.write_bytes(pictures[name])
        return files

    def _finish_input(self, files: dict[str, Path]) -> None:
        """Publish an input's files once its rows are safely written, so that neither is kept without the other."""
        self.report.flush()
        for name, file in files.items():
            self.folder.publish(file, name)
        self.report.commit()
        self.finished += 1


def _note(message: str) -> None:
    print(message, file=sys.stderr)
