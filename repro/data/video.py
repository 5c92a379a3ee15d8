"""Reading video files with PyAV. Frames come upright, as (H, W, 3) uint8 BGR arrays of one size."""

import os
from collections.abc import Generator, Iterator
from contextlib import closing, contextmanager
from fractions import Fraction
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import av
import cv2
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from repro.data.bit_depth import to_8_bits
from repro.errors import ReproError

VIDEO_SUFFIXES = (
    *(".mp4", ".mov", ".m4v", ".3gp", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".mts", ".m2ts", ".ts", ".wmv"),
    *(".flv", ".mxf", ".ogv", ".h264", ".h265", ".hevc"),
)
# FFmpeg picks a format by content. These hold their own pixels; a playlist would make it open other files or URLs.
_FORMATS = "mov,avi,matroska,mpeg,mpegvideo,mpegts,asf,flv,mxf,ogg,h264,hevc,m4v"
_LONGEST_GAP = 10  # seconds; in an MPEG stream, a longer jump of the clock is a join of two recordings


class VideoFacts(NamedTuple):
    width: int  # of the upright frames
    height: int
    frames: int  # the number that a player shows, whatever the header says
    rate: Fraction  # nominal frames a second


class Frame(NamedTuple):
    pixels: np.ndarray
    number: int  # from 0
    seconds: Fraction  # since the first frame
    duration: Fraction  # in seconds
    pixel_aspect: Fraction = Fraction(1)  # the width over the height at which a player shows each pixel


def video_facts(path: Path) -> VideoFacts:
    with closing(read_frames(path)) as frames:
        height, width = next(frames).pixels.shape[:2]
    with _opened(path) as (_, stream):
        return VideoFacts(width, height, len(_time_stamps(path)), _rate(stream))


def read_frames(path: Path) -> Generator[Frame, None, None]:
    """Yield every intact frame. If some are damaged, or the file is cut short, raise after the last good one."""
    with _opened(path) as (container, stream):
        decoder, clock, converter = _Decoder(container, stream), _Clock(container, stream), _Converter(stream)
        damaged: list[int] = []
        number = -1
        for number, frame in enumerate(decoder):
            if frame is None or frame.is_corrupt:
                damaged.append(number)
            else:
                yield Frame(converter.pixels(frame), number, *clock.advance(frame), converter.pixel_aspect)
        good = number + 1 - len(damaged)
        if not good:
            raise ReproError(f"{path}: unreadable video: no frame of it can be decoded")
        if damaged == [number] or decoder.ended_early():
            raise ReproError(f"{path}: the video breaks off after {good:,} intact frame(s)")
        if damaged:
            raise ReproError(
                f"{path}: {len(damaged):,} frame(s) are damaged and were left out; the first is frame {damaged[0]:,}"
            )


def read_frame(path: Path, number: int) -> np.ndarray:
    """Return the pixels that `read_frames` gives this number. Each call opens the file, so threads share nothing."""
    stamps = _time_stamps(path)
    if 0 <= number < len(stamps):
        if (stamp := stamps[number]) is not None and (pixels := _seek(path, stamp)) is not None:
            return pixels
        with closing(read_frames(path)) as frames:  # without usable time stamps, only counting is exact
            for frame in frames:
                if frame.number == number:
                    return frame.pixels
    raise ReproError(f"{path}: frame {number} cannot be decoded")


def _seek(path: Path, stamp: int) -> np.ndarray | None:
    """Return the pixels of the frame with this time stamp, or None if seeking does not reach it."""
    with _opened(path) as (container, stream):
        converter = _Converter(stream)
        # Seeking goes by decoding time, so it may land on a key frame that is shown just after the one wanted.
        for start in (stamp, stamp - round(1 / _time_unit(stream))):
            try:
                container.seek(start, stream=stream)
            except av.FFmpegError:
                return None
            frame = next((frame for frame in _Decoder(container, stream) if frame and (frame.pts or 0) >= stamp), None)
            if frame and frame.pts == stamp and not frame.is_corrupt:
                return converter.pixels(frame)
    return None


def _time_stamps(path: Path) -> range | list[int] | list[None]:
    """Return each frame's time stamp in the stream's own units, or a None for each if they cannot tell frames apart."""
    return _scan(path, os.path.getmtime(path) if os.path.exists(path) else 0)


@lru_cache(128)
def _scan(path: Path, modified: float) -> range | list[int] | list[None]:
    """Read the time stamps without decoding. `modified` only keeps the cache current."""
    with _opened(path) as (container, stream):
        if _format(container) == "mov" and stream.start_time is not None:
            # At a constant rate the index is enough, which spares reading gigabytes.
            steps = np.diff([entry.timestamp for entry in stream.index_entries])
            shown = sum(not entry.is_discard for entry in stream.index_entries)
            if len(steps) and steps.min() == steps.max() > 0:
                return range(stream.start_time, stream.start_time + shown * steps[0], steps[0])
        stamps = [packet.pts for packet in _Decoder(container, stream).packets() if not packet.is_discard]
        known = sorted({stamp for stamp in stamps if stamp is not None})
        unreliable = _may_jump(container) or (_format(container) == "avi" and stream.codec_context.has_b_frames)
        return [None] * len(stamps) if unreliable or len(known) < len(stamps) else known


class _Decoder:
    """Iterates over a stream's frames from the current position, with None for each that the decoder rejects."""

    def __init__(self, container: InputContainer, stream: av.VideoStream) -> None:
        self.container, self.stream = container, stream
        self.file_size = container.size or 0
        self.end = Fraction(0)  # of the latest packet of any stream, in seconds
        self.cut = False  # whether the last packet so far is incomplete

    def __iter__(self) -> Iterator[av.VideoFrame | None]:
        for packet in self.packets():
            # An error in the last packet would take with it the good frames that other threads are decoding.
            if not (packet.is_corrupt and (packet.pos or 0) + packet.size >= self.file_size):
                yield from self._decode(packet)
        yield from self._decode(None)

    def packets(self) -> Iterator[av.Packet]:
        """Yield the stream's packets from its first key frame on: a recording of a live stream may start before one."""
        started = False
        try:
            for packet in self.container.demux():
                if (stamp := packet.dts if packet.pts is None else packet.pts) is not None and packet.time_base:
                    self.end = max(self.end, (stamp + (packet.duration or 0)) * packet.time_base)
                if packet.stream_index == self.stream.index and packet.size and (started or packet.is_keyframe):
                    started, self.cut = True, packet.is_corrupt
                    yield packet
        except av.InvalidDataError:
            self.cut = True

    def _decode(self, packet: av.Packet | None) -> list[av.VideoFrame] | list[None]:
        try:
            return self.stream.decode(packet)
        except av.FFmpegError:
            return [None]

    def ended_early(self) -> bool:
        """Tell, once all is decoded, whether the file's header promised more than the file holds."""
        container, stream, slack = self.container, self.stream, max(3 / _rate(self.stream), Fraction(1, 4))
        match _format(container):
            case "mov":
                return self.cut or any(entry.pos + entry.size > self.file_size for entry in stream.index_entries)
            case "mpegts":  # it has no header, but is made of packets of one size
                return self.cut or all(self.file_size % size for size in (188, 192, 204))
            case "avi":
                return self.cut or self.end < stream.frames * _time_unit(stream) - slack
            case "matroska" | "flv" | "asf" | "mxf":  # their duration is that of the longest stream, perhaps the sound
                return self.cut or self.end < Fraction(container.duration or 0, av.time_base) - slack
        return self.cut


class _Clock:
    """Turns time stamps into seconds that start at 0 and always rise, even where stamps are missing or start anew."""

    def __init__(self, container: InputContainer, stream: av.VideoStream) -> None:
        self.unit, self.period = _time_unit(stream), 1 / _rate(stream)
        self.decoding_time = _format(container) == "avi"  # it stores no presentation times
        self.may_jump = _may_jump(container)
        self.origin: Fraction | None = None
        self.seconds, self.duration = -self.period, self.period

    def advance(self, frame: av.VideoFrame) -> tuple[Fraction, Fraction]:
        """Return the next frame's start and duration."""
        seconds = self.seconds + self.duration
        if (stamp := frame.dts if self.decoding_time else frame.pts) is not None:
            gap = None if self.origin is None else stamp * self.unit - self.origin - self.seconds
            if gap is None or gap <= 0 or (self.may_jump and gap > _LONGEST_GAP):
                self.origin = stamp * self.unit - seconds
            else:
                seconds = self.seconds + gap
        self.seconds = seconds
        self.duration = frame.duration * self.unit if frame.duration > 0 else self.period
        return self.seconds, self.duration


class _Converter:
    """Turns decoded frames into upright BGR arrays. The first one sets the orientation and the size for all."""

    def __init__(self, stream: av.VideoStream) -> None:
        self.reformatter = VideoReformatter()
        self.size = (0, 0)
        self.pixel_aspect = _fraction(stream.sample_aspect_ratio or 1)
        self.turn: tuple[bool, bool, bool] | None = None

    def pixels(self, frame: av.VideoFrame) -> np.ndarray:
        if self.turn is None:
            self.turn = _turn(frame)
            self.size = (frame.width, frame.height)
            self.pixel_aspect **= -1 if self.turn[0] else 1
        if frame.format.name.startswith("gray1"):  # a thermal camera's counts, of 10 to 16 bits
            pixels = cv2.cvtColor(to_8_bits(frame.to_ndarray()), cv2.COLOR_GRAY2BGR)
        else:
            pixels = self.reformatter.reformat(frame, format="bgr24", threads=1).to_ndarray()
        if (frame.width, frame.height) != self.size:
            pixels = _letterbox(pixels, *self.size)
        transpose, mirror_x, mirror_y = self.turn
        if transpose:
            pixels = cv2.transpose(pixels)
        if mirror_x or mirror_y:
            pixels = cv2.flip(pixels, -1 if mirror_x and mirror_y else int(mirror_x))
        # A frame that needed no conversion is still the decoder's own, and must not be drawn on.
        return pixels.copy() if frame.format.name == "bgr24" else np.ascontiguousarray(pixels)


def _turn(frame: av.VideoFrame) -> tuple[bool, bool, bool]:
    """Return what the frame's display matrix asks for: to transpose, then to mirror x, then to mirror y."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return False, False, False
    (a, b), (c, d) = np.frombuffer(bytes(matrix), np.int32).reshape(3, 3)[:2, :2].tolist()
    return (True, c < 0, b < 0) if abs(b) > abs(a) else (False, a < 0, d < 0)


def _letterbox(pixels: np.ndarray, width: int, height: int) -> np.ndarray:
    """Scale to fit this size without distortion, centred on black."""
    zoom = min(width / pixels.shape[1], height / pixels.shape[0])
    size = [max(round(zoom * side), 1) for side in pixels.shape[1::-1]]
    pixels = cv2.resize(pixels, size, interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_LINEAR)
    x, y = width - size[0], height - size[1]
    return cv2.copyMakeBorder(pixels, y // 2, y - y // 2, x // 2, x - x // 2, cv2.BORDER_CONSTANT)


def _fraction(ratio: av.AVRational | Fraction | int) -> Fraction:
    return Fraction(ratio.numerator, ratio.denominator)


def _time_unit(stream: av.VideoStream) -> Fraction:
    return _fraction(stream.time_base or 1 / _rate(stream))


def _rate(stream: av.VideoStream) -> Fraction:
    return _fraction(stream.guessed_rate or stream.average_rate or 25)


def _format(container: InputContainer) -> str:
    return container.format.name.partition(",")[0]


def _may_jump(container: InputContainer) -> bool:
    """Tell whether files of this format can be joined end to end, after which their time stamps start anew."""
    return _format(container) in ("mpegts", "mpeg", "ogg")


@contextmanager
def _opened(path: Path) -> Iterator[tuple[InputContainer, av.VideoStream]]:
    try:
        # With "file:" in front, no name is taken for a URL.
        options = {"format_whitelist": _FORMATS, "protocol_whitelist": "file"}
        with av.open(f"file:{path}", container_options=options) as container:
            streams = [
                each for each in container.streams.video if each.disposition.attached_pic not in each.disposition
            ]
            if not (streams := [each for each in streams if each.codec_context]):
                raise ReproError(f"{path}: unreadable video: it holds no picture that can be decoded")
            # Cameras add small previews.
            stream = max(streams, key=lambda each: each.codec_context.width * each.codec_context.height)
            # With threads for slices, the H.264 decoder does not report damage.
            stream.codec_context.thread_type = "FRAME"
            yield container, stream
    except av.FFmpegError as error:
        unreachable = isinstance(error, FileNotFoundError | PermissionError | IsADirectoryError)
        cause = error.strerror if unreachable else "the file is empty, damaged or not a video"
        raise ReproError(f"{path}: unreadable video: {cause}") from None
