"""Image files, upright as a viewer shows them."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from repro.errors import ReproError

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")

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


def read_image(path: Path) -> np.ndarray:
    """The pixels as (H, W, 3) uint8 BGR. Alpha is dropped, and 16 bits keep their upper 8."""
    with _opened(path) as image:
        transpose, mirror_x, mirror_y = _turn(image)
        if image.mode in ("I", "F"):
            raise ReproError(f"{path}: 32-bit pixels have no fixed range; save the image with 8 or 16 bits")
        if image.mode.startswith("I;16"):
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        image.info.pop("transparency", None)
        stored = np.asarray(image if image.mode in ("L", "RGB") else image.convert("RGB"))
    pixels = cv2.cvtColor(stored, cv2.COLOR_GRAY2BGR if stored.ndim == 2 else cv2.COLOR_RGB2BGR)
    if transpose:
        pixels = pixels.transpose(1, 0, 2)
    return np.ascontiguousarray(pixels[:: -1 if mirror_y else 1, :: -1 if mirror_x else 1])


def without_image_suffix(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(IMAGE_SUFFIXES) else name


def image_size(path: Path) -> tuple[int, int]:
    """The upright width and height, from the header alone."""
    with _opened(path) as image:
        return (image.height, image.width) if _turn(image)[0] else image.size


def stored_size(content: bytes, where: str) -> tuple[int, int]:
    """The width and height of an encoded image's pixels, whatever EXIF says."""
    with _opened(where, content) as image:
        return image.size


def upright_boxes(path: Path, boxes: np.ndarray) -> np.ndarray | None:
    """Move boxes that were drawn on the stored pixels onto the upright image. None if EXIF does not swap its sides."""
    with _opened(path) as image:
        transpose, mirror_x, mirror_y = _turn(image)
        height, width = image.size
    if not transpose:
        return None
    boxes = boxes[:, [1, 0, 3, 2]]
    if mirror_x:
        boxes[:, [0, 2]] = width - boxes[:, [2, 0]]
    if mirror_y:
        boxes[:, [1, 3]] = height - boxes[:, [3, 1]]
    return boxes


def _turn(image: Image.Image) -> tuple[bool, bool, bool]:
    # Pillow turns a TIFF itself. The base class's getexif reads the header only; the PNG one would decode the file.
    orientation = 1 if image.format == "TIFF" else Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    return _TURNS.get(orientation, (False, False, False))


@contextmanager
def _opened(path: Path | str, content: bytes | None = None) -> Iterator[Image.Image]:
    try:
        with Image.open(path if content is None else io.BytesIO(content)) as image:
            yield image
    except UnidentifiedImageError:
        raise ReproError(f"{path}: unreadable image: the file is empty, damaged or not an image") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ReproError(f"{path}: unreadable image: {getattr(error, 'strerror', None) or error}") from None
