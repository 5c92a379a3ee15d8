"""Writing H.264 video in an MP4 file, which browsers and common players open."""

import errno
from contextlib import suppress
from fractions import Fraction
from pathlib import Path
from types import TracebackType
from typing import Self

import av
import cv2
from av.video.reformatter import ColorPrimaries, ColorRange, ColorTrc, VideoReformatter

from repro.data.video import Frame

_TICK = Fraction(1, 120_000)  # of a second; it divides a millisecond and the period of every usual frame rate
_BT601 = 6  # FFmpeg's number for the colour matrix that it converts with by default
# The net shares the cores with the encoder, so speed comes before size. A fixed quantiser needs no look-ahead.
_X264 = {"preset": "ultrafast", "qp": "26"}


class VideoWriter:
    """A context manager that encodes frames of one size, each at its own time. A failure to write is an OSError.

    The file is complete once the block ends without an error.
    """

    def __init__(self, path: Path, rate: Fraction) -> None:
        self.container = av.open(f"file:{path}", "w", format="mp4", container_options={"movflags": "+faststart"})
        self.stream = self.container.add_stream("libx264", rate, _X264, time_base=_TICK)
        self.reformatter = VideoReformatter()
        self.durations: dict[int, int] = {}  # by time stamp, of the frames that are still in the encoder
        self.last_stamp = -1

    def write(self, frame: Frame) -> None:
        """Add a frame. An odd width or height grows by a pixel, as browsers play only even ones."""
        pixels = frame.pixels
        if any(odd := [side % 2 for side in pixels.shape[:2]]):
            pixels = cv2.copyMakeBorder(pixels, 0, odd[0], 0, odd[1], cv2.BORDER_REPLICATE)
        if self.last_stamp < 0:
            codec = self.stream.codec_context
            codec.height, codec.width = pixels.shape[:2]
            codec.pix_fmt, codec.sample_aspect_ratio, codec.thread_type = "yuv420p", frame.pixel_aspect, "FRAME"
            # Players guess the colours of a file that does not state them, and guess by its size.
            codec.colorspace, codec.color_range = _BT601, ColorRange.MPEG
            codec.color_primaries, codec.color_trc = ColorPrimaries.BT709, ColorTrc.BT709
        picture = self.reformatter.reformat(
            av.VideoFrame.from_numpy_buffer(pixels, "bgr24"), format="yuv420p", threads=1
        )
        self.last_stamp = max(round(frame.seconds / _TICK), self.last_stamp + 1)
        picture.pts, picture.time_base = self.last_stamp, _TICK
        self.durations[self.last_stamp] = round(frame.duration / _TICK)
        self._encode(picture)

    def _encode(self, picture: av.VideoFrame | None) -> None:
        try:
            for packet in self.stream.encode(picture):
                packet.duration = self.durations.pop(packet.pts or 0)
                self.container.mux(packet)
            if picture is None:
                self.container.close()
        except av.FFmpegError as error:
            raise OSError(error.errno if isinstance(error, OSError) else errno.EIO, error.strerror) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None) -> None:
        try:
            if kind is None and self.last_stamp >= 0:
                self._encode(None)
        finally:
            with suppress(av.FFmpegError):  # the first error is the one to report
                self.container.close()
