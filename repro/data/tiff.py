"""TIFF files as cameras and mapping software write them: tiled, BigTIFF, with extra bands, of any number type."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import cv2
import numpy as np
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC, TiffPage

from repro.data.bit_depth import to_8_bits

_READ_BYTES = 16 << 20  # of compressed tiles at once

# Its remarks on odd tags would reach the terminal, unless the host program has set up logging.
logging.getLogger("tifffile").addHandler(logging.NullHandler())


@contextmanager
def first_page(stream: BinaryIO) -> Iterator[TiffPage]:
    """Open the file's main image. Further pages are overviews and masks."""
    with tifffile.TiffFile(stream) as tiff:
        yield tiff.pages.first


def decode(page: TiffPage) -> np.ndarray:
    """Return the stored pixels as (H, W, 3) uint8 BGR. Bands other than grey or the first three colours are dropped."""
    kind = page.photometric
    if kind == PHOTOMETRIC.RGB or (kind == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG):
        return to_8_bits(_bands(page, [2, 1, 0]))
    if kind == PHOTOMETRIC.SEPARATED:
        inks = 255 - to_8_bits(_bands(page, [2, 1, 0, 3]))
        return cv2.multiply(inks[:, :, :3], inks[:, :, [3, 3, 3]], scale=1 / 255)
    if kind == PHOTOMETRIC.PALETTE and page.colormap is not None:
        return to_8_bits(page.colormap.T[None, :, ::-1])[0][_bands(page, [0])[:, :, 0]]
    if kind not in (PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE):
        raise ValueError(f"its colours are stored as {getattr(kind, 'name', kind)}; save it as RGB")
    if page.samplesperpixel >= 3:  # GDAL marks colour bands of more than 8 bits as grey
        return to_8_bits(_bands(page, [2, 1, 0]))
    grey = _bands(page, [0])[:, :, 0]
    grey = grey * np.uint8(255 // (2**page.bitspersample - 1)) if page.bitspersample < 8 else to_8_bits(grey)
    return cv2.cvtColor(255 - grey if kind == PHOTOMETRIC.MINISWHITE else grey, cv2.COLOR_GRAY2BGR)


def _bands(page: TiffPage, bands: list[int]) -> np.ndarray:
    """Decode these bands as (H, W, bands), a tile or strip at a time, so that the whole image is held only once."""
    pixels = np.zeros((page.imagelength, page.imagewidth, len(bands)), page.dtype)
    if any(start + length > page.parent.filehandle.size for start, length in _extents(page)):
        raise ValueError("the file is truncated")
    for segment, (first_band, _, top, left, _), _ in page.segments(maxworkers=1, buffersize=_READ_BYTES):
        if segment is None:  # a sparse file leaves out its empty tiles
            continue
        window = pixels[top : top + segment.shape[1], left : left + segment.shape[2]]
        for channel, band in enumerate(bands):
            if 0 <= band - first_band < segment.shape[3]:
                window[:, :, channel] = segment[0, : window.shape[0], : window.shape[1], band - first_band]
    return pixels


def _extents(page: TiffPage) -> Iterator[tuple[int, int]]:
    return zip(page.dataoffsets, page.databytecounts, strict=False)
