"""Small videos for tests, in which a frame's number can be read from its pixels."""

from fractions import Fraction

import av
import numpy as np


def numbered(number, size=(64, 48)):
    """A frame that shows its number in binary, as eight black or white stripes."""
    stripes = np.unpackbits(np.uint8(number)) * np.uint8(255)
    return np.ascontiguousarray(np.broadcast_to(stripes[np.arange(size[0]) * 8 // size[0], None], (*size[::-1], 3)))


def number_of(pixels):
    return int(np.packbits(pixels[len(pixels) // 2, (2 * np.arange(8) + 1) * pixels.shape[1] // 16, 1] > 127)[0])


def write_video(
    path, frames, codec="libx264", pixel_format="yuv420p", stamps=None, muxer=None, prepare=None, **options
):
    """Encode BGR arrays or PyAV frames. `stamps` are in thirtieths of a second; `prepare` is given the new stream."""
    with av.open(f"file:{path}", "w", container_options=muxer or {}) as container:
        stream = container.add_stream(codec, 30, options)
        frames = [av.VideoFrame.from_ndarray(f, "bgr24") if isinstance(f, np.ndarray) else f for f in frames]
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = frames[0].width, frames[0].height, pixel_format
        if prepare:
            prepare(stream)
        for frame, stamp in zip(frames, stamps or range(len(frames)), strict=True):
            frame.pts, frame.time_base = stamp, Fraction(1, 30)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path
