"""Boxes drawn on images."""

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


def draw_boxes(
    image: np.ndarray, boxes: np.ndarray, labels: Sequence[int] | np.ndarray, captions: Sequence[str] | None = None
) -> np.ndarray:
    """Draw each box onto a BGR image in its label's colour, under its caption if it has one. Returns the image."""
    height, width = image.shape[:2]
    thickness = max(1, round(max(height, width) / 900))
    scale = 0.33 * thickness
    corners = np.reshape(boxes, (-1, 4)).clip(0, [width - 1, height - 1] * 2).round().astype(int).tolist()
    colours = [PALETTE[(int(label) - 1) % len(PALETTE)] for label in labels]
    for (left, top, right, bottom), colour in zip(corners, colours, strict=True):
        cv2.rectangle(image, (left, top), (right, bottom), colour, thickness)
    for (left, top, _, _), colour, caption in zip(corners, colours, captions or (), strict=False):
        if caption:
            (text_width, text_height), descent = cv2.getTextSize(caption, FONT, scale, thickness)
            left, top = max(0, min(left, width - text_width - 2)), max(top, text_height + descent)
            cv2.rectangle(image, (left, top - text_height - descent), (left + text_width + 1, top), colour, -1)
            cv2.putText(image, caption, (left + 1, top - descent), FONT, scale, (0, 0, 0), thickness, cv2.LINE_AA)
    return image
