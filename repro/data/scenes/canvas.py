"""Drawing anti-aliased shapes on an image."""

import cv2
import numpy as np

from repro.data.scenes.models import Colour

SUBPIXEL_BITS = 4


def fixed_point(points: np.ndarray) -> np.ndarray:
    """Convert coordinates to OpenCV's fixed point: sixteenths of a pixel, from the middle of the first pixel."""
    return ((points - 0.5) * (1 << SUBPIXEL_BITS)).astype(np.int32)


def fill(image: np.ndarray, outline: np.ndarray, colour: Colour) -> None:
    """Fill a convex outline whose corners are in fixed point already."""
    cv2.fillConvexPoly(image, outline, colour, cv2.LINE_AA, SUBPIXEL_BITS)


def fill_between(image: np.ndarray, first: np.ndarray, second: np.ndarray, colour: Colour) -> None:
    """Fill the area between two outlines, such as a wall between its foot and its top, or a shadow."""
    fill(image, cv2.convexHull(np.concatenate([first, second])), colour)


def disc(image: np.ndarray, centre: np.ndarray, radius: float, colour: Colour) -> None:
    x, y = fixed_point(centre).tolist()
    cv2.circle(image, (x, y), int(radius * (1 << SUBPIXEL_BITS)), colour, -1, cv2.LINE_AA, SUBPIXEL_BITS)


def shade(colour: Colour, factor: float) -> Colour:
    return colour[0] * factor, colour[1] * factor, colour[2] * factor
