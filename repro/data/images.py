"""Reading image files, upright as a viewer shows them, up to the size of an orthomosaic."""

import io
import struct
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

import cv2
import numpy as np
from PIL import BmpImagePlugin, ExifTags, Image, JpegImagePlugin, PngImagePlugin, UnidentifiedImageError

from repro.data.bit_depth import to_8_bits
from repro.errors import ReproError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
MAX_PIXELS = 2_000_000_000
PIXELS_AT_ONCE = 100_000_000  # in all the images that threads work on at the same time
_STRIP_PIXELS = 1 << 22

# What sets the stored pixels upright, by EXIF orientation: transpose, then mirror x, then mirror y.
_TURNS = {
    2: (False, True, False),
    3: (False, True, True),
    4: (False, False, True),
    5: (True, False, False),
    6: (True, True, False),
    7: (True, True, True),
    8: (True, False, True),
}
_LIMIT_LOCK = threading.Lock()


def _open_jpeg(stream: BinaryIO) -> Image.Image:
    """Pillow checks its limit within a JPEG's header, so the limit is lifted while that is read. Ours follows."""
    with _LIMIT_LOCK:
        limit, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
        try:
            return JpegImagePlugin.JpegImageFile(stream)
        finally:
            Image.MAX_IMAGE_PIXELS = limit


# `Image.open` refuses large images by a limit that belongs to the whole program. These leave that to us.
_PILLOW_FORMATS: dict[bytes, Callable[[BinaryIO], Image.Image]] = {
    b"\xff\xd8": _open_jpeg,
    b"\x89P": PngImagePlugin.PngImageFile,
    b"BM": BmpImagePlugin.BmpImageFile,
}
_JPEG_END = b"\xff\xd9"
_JPEG_NOISE = b"".join(b"\xaa" * 16 + bytes([0xFF, 0xD0 + restart]) for restart in range(8))


class _Header(NamedTuple):
    size: tuple[int, int]  # of the stored pixels
    orientation: int
    decode: Callable[[], np.ndarray]  # gives the stored pixels as BGR, while the file is open

    @property
    def turn(self) -> tuple[bool, bool, bool]:
        return _TURNS.get(self.orientation, (False, False, False))


def read_image(path: Path) -> np.ndarray:
    """Return the upright pixels as (H, W, 3) uint8 BGR. Alpha is dropped, and deeper pixels go through `to_8_bits`."""
    with _opened(path) as header:
        pixels = header.decode()
    transpose, mirror_x, mirror_y = header.turn
    if transpose:
        pixels = pixels.transpose(1, 0, 2)
    return np.ascontiguousarray(pixels[:: -1 if mirror_y else 1, :: -1 if mirror_x else 1])


def image_size(path: Path) -> tuple[int, int]:
    """Return the upright width and height, from the header alone."""
    with _opened(path) as header:
        return header.size[::-1] if header.turn[0] else header.size


def stored_size(content: bytes, where: str) -> tuple[int, int]:
    """Return the width and height of an encoded image's pixels, whatever EXIF says."""
    with _opened(where, content) as header:
        return header.size


def images_at_once(sizes: Iterable[tuple[int, int]], most: int) -> int:
    """Return how many images of these sizes may be decoded at the same time: `most` frames, but one orthomosaic."""
    return max(1, min(most, PIXELS_AT_ONCE // max((width * height for width, height in sizes), default=1)))


def without_image_suffix(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(IMAGE_SUFFIXES) else name


def upright_boxes(path: Path, boxes: np.ndarray) -> np.ndarray | None:
    """Move boxes that were drawn on the stored pixels onto the upright image. None if EXIF does not swap its sides."""
    with _opened(path) as header:
        (transpose, mirror_x, mirror_y), (height, width) = header.turn, header.size
    if not transpose:
        return None
    boxes = boxes[:, [1, 0, 3, 2]]
    if mirror_x:
        boxes[:, [0, 2]] = width - boxes[:, [2, 0]]
    if mirror_y:
        boxes[:, [1, 3]] = height - boxes[:, [3, 1]]
    return boxes


@contextmanager
def _opened(path: Path | str, content: bytes | None = None) -> Iterator[_Header]:
    """Open an image and check its size. Whatever goes wrong while it is open becomes a ReproError."""
    try:
        with open(path, "rb") if content is None else io.BytesIO(content) as stream, _header(stream) as header:
            width, height = header.size
            if not 0 < width * height <= MAX_PIXELS:
                raise ReproError(
                    f"{path}: has {width:,} x {height:,} pixels, and the limit is {MAX_PIXELS / 1e9:g} gigapixels; "
                    "cut it into parts"
                )
            yield header
    except UnidentifiedImageError:
        raise ReproError(f"{path}: unreadable image: the file is empty, damaged or not an image") from None
    except MemoryError:
        raise ReproError(f"{path}: too large for this machine's memory; cut it into parts") from None
    except (OSError, SyntaxError, ValueError, LookupError, TypeError, RuntimeError, struct.error, zlib.error) as error:
        raise ReproError(f"{path}: unreadable image: {getattr(error, 'strerror', None) or error}") from None
    except Image.DecompressionBombError:
        raise ReproError(f"{path}: too large for its format; save it as TIFF, PNG or JPEG") from None


@contextmanager
def _header(stream: BinaryIO) -> Iterator[_Header]:
    start = stream.read(26)
    stream.seek(0)
    if start[:2] in (b"II", b"MM"):
        from repro.data import tiff  # its libraries are slow to import

        with tiff.first_page(stream) as page:
            orientation = int(page.tags.valueof("Orientation", 1))
            yield _Header((page.imagewidth, page.imagelength), orientation, partial(tiff.decode, page))
        return
    image = _PILLOW_FORMATS.get(start[:2], Image.open)(stream)
    # The base class's getexif reads the header only; the PNG one would decode the file.
    orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    if image.format == "PNG" and start[24] == 16:
        yield _Header(image.size, orientation, partial(_decode_deep_png, stream))
    elif image.format == "JPEG":
        yield _Header(image.size, orientation, partial(_decode_jpeg, image, stream))
    else:
        yield _Header(image.size, orientation, partial(_decode, image))


def _decode(image: Image.Image) -> np.ndarray:
    image.info.pop("transparency", None)
    width, height = image.size
    if image.format in ("JPEG", "PNG") and image.mode in ("RGB", "RGBA"):
        # Pillow keeps four bytes a pixel. It decodes into our buffer, which is then packed to three in place.
        buffer = np.zeros(height * width * 4, np.uint8)
        image.im = Image.frombuffer("RGBA", image.size, buffer, "raw", "RGBA", 0, 1).im
        image.load()
        image.im = Image.new(image.mode, (1, 1)).im  # lets go of the buffer
        for start in range(0, height * width, _STRIP_PIXELS):
            packed = cv2.cvtColor(buffer[4 * start : 4 * (start + _STRIP_PIXELS)].reshape(1, -1, 4), cv2.COLOR_RGBA2BGR)
            buffer[3 * start : 3 * start + packed.size] = packed.ravel()
        buffer.resize((height, width, 3), refcheck=False)
        return buffer
    pixels, rows = np.empty((height, width, 3), np.uint8), max(1, _STRIP_PIXELS // width)
    for top in range(0, height, rows):
        strip = image.crop((0, top, width, min(top + rows, height))).convert("RGB")
        cv2.cvtColor(np.asarray(strip), cv2.COLOR_RGB2BGR, pixels[top : top + rows])
    return pixels


def _decode_jpeg(image: Image.Image, stream: BinaryIO) -> np.ndarray:
    """Some cameras leave out the end marker. Such a file is whole if what we append to it changes no pixel."""
    try:
        return _decode(image)
    except OSError as error:
        if "truncated" not in str(error):
            raise
    stream.seek(0)
    content = stream.read().removesuffix(b"\xff")
    checksum = zlib.crc32(_decode(_open_jpeg(io.BytesIO(content + _JPEG_NOISE + _JPEG_END))).data)
    pixels = _decode(_open_jpeg(io.BytesIO(content + _JPEG_END)))
    if zlib.crc32(pixels.data) != checksum:
        raise OSError("image file is truncated")
    return pixels


def _decode_deep_png(stream: BinaryIO) -> np.ndarray:
    """Pillow keeps only the upper byte of 16-bit colour, which is blank for 12-bit counts."""
    from imagecodecs import png_decode

    stream.seek(0)
    stored = np.atleast_3d(png_decode(stream.read()))
    if stored.shape[2] < 3:
        return cv2.cvtColor(to_8_bits(stored[:, :, 0]), cv2.COLOR_GRAY2BGR)
    return to_8_bits(stored[:, :, 2::-1])
