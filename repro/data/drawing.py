"""Drawing boxes on images."""

from collections.abc import Sequence

import cv2
import numpy as np

# BGR, by label; bright enough to carry black text.
PALETTE = (
    (90, 230, 90),
    (60, 200, 255),
    (255, 190, 80),
    (140, 120, 255),
    (230, 235, 70),
    (255, 140, 230),
    (70, 150, 255),
    (235, 235, 235),
)
FONT = cv2.FONT_HERSHEY_SIMPLEX
_JPEG_LONGEST_SIDE = 65_500


def colour_of(label: int) -> tuple[int, int, int]:
    return PALETTE[(int(label) - 1) % len(PALETTE)]


def line_thickness(image: np.ndarray, boxes: np.ndarray) -> int:
    """Return a thickness that shows on the whole picture, unless it would hide the objects, as in an orthomosaic."""
    corners = np.reshape(boxes, (-1, 4))
    typical_length = np.median((corners[:, 2:] - corners[:, :2]).max(1)) if len(corners) else np.inf
    return max(1, round(min(max(image.shape[:2]) / 900, typical_length / 32)))


def grid(panels: Sequence[np.ndarray], columns: int) -> np.ndarray:
    """Lay out images of one size in rows, and fill the last row with black."""
    cells = [*panels, *[np.zeros_like(panels[0])] * (-len(panels) % columns)]
    return np.vstack([np.hstack(cells[start : start + columns]) for start in range(0, len(cells), columns)])


def encode_jpeg(image: np.ndarray) -> bytes:
    """Encode a BGR image, scaled down if a side is longer than JPEG allows."""
    if (longest := max(image.shape[:2])) > _JPEG_LONGEST_SIDE:
        size = [max(side * _JPEG_LONGEST_SIDE // longest, 1) for side in image.shape[1::-1]]
        image = cv2.resize(image, size)
    return cv2.imencode(".jpg", image)[1].tobytes()


def draw_boxes(
    image: np.ndarray, boxes: np.ndarray, labels: Sequence[int] | np.ndarray, captions: Sequence[str] | None = None
) -> np.ndarray:
    """Draw each box onto a BGR image in its label's colour, with its caption above it, and return the image."""
    height, width = image.shape[:2]
    thickness = line_thickness(image, boxes)
    scale = 0.33 * thickness
    corners = np.reshape(boxes, (-1, 4)).clip(0, [width - 1, height - 1] * 2).round().astype(int).tolist()
    colours = list(map(colour_of, labels))
    for (left, top, right, bottom), colour in zip(corners, colours, strict=True):
        cv2.rectangle(image, (left, top), (right, bottom), colour, thickness)
    for (left, top, _, _), colour, caption in zip(corners, colours, captions or (), strict=False):
        if caption:
            (text_width, text_height), descent = cv2.getTextSize(caption, FONT, scale, thickness)
            left, top = max(0, min(left, width - text_width - 2)), max(top, text_height + descent)
            cv2.rectangle(image, (left, top - text_height - descent), (left + text_width + 1, top), colour, -1)
            cv2.putText(image, caption, (left + 1, top - descent), FONT, scale, (0, 0, 0), thickness, cv2.LINE_AA)
    return image
