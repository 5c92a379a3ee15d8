"""A picture of where a net's attention modules look."""

import re

import cv2
import numpy as np
import torch

from repro.data.drawing import FONT, grid
from repro.detection.detector import Detector
from repro.errors import ReproError
from repro.families import FAMILIES

_CORNER_COLOURS = np.array([[60, 60, 255], [60, 255, 60], [255, 120, 40], [40, 230, 255]])
_PANEL_SIDE = 640  # the longer one, in pixels


def attention_blobs(detector: Detector) -> list[str]:
    """Return the names of the net's attention maps, and refuse a net that has none."""
    pattern = re.compile("|".join(family.attention_blobs for family in FAMILIES.values()))
    names = list(dict.fromkeys(top for node in detector.net.nodes for top in node.tops if pattern.fullmatch(top)))
    if not names:
        raise ReproError(f"{detector.net.path}: has no attention maps; they come from LAM, RAM and GANet")
    return names


@torch.no_grad()
def attention_view(detector: Detector, image: np.ndarray) -> np.ndarray:
    """Return a sheet of panels: the image, then each map laid over it, stretched to its own range of values."""
    maps = detector.net.run({detector.network.input: detector.prepare(image)}, attention_blobs(detector))
    size = [max(round(_PANEL_SIDE * side / max(image.shape[:2])), 1) for side in image.shape[1::-1]]
    backdrop = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    panels = [_captioned(backdrop, "")]
    for name, blob in maps.items():
        values = blob[0].permute(1, 2, 0).float().cpu().numpy()
        if name == "corners":
            colours = (values @ _CORNER_COLOURS).clip(0, 255).astype(np.uint8)
        else:
            mean = values.mean(2)
            levels = 255 * (mean - mean.min()) / max(np.ptp(mean), 1e-9)
            colours = cv2.applyColorMap(levels.astype(np.uint8), cv2.COLORMAP_INFERNO)
        panels.append(_captioned(cv2.addWeighted(backdrop, 0.4, cv2.resize(colours, size), 0.6, 0), name))
    return grid(panels, columns=3)


def _captioned(panel: np.ndarray, caption: str) -> np.ndarray:
    """Return a copy with a caption, padded with black if it is too small to hold one."""
    panel = np.pad(panel, ((0, max(30 - panel.shape[0], 0)), (0, max(200 - panel.shape[1], 0)), (0, 0)))
    return cv2.putText(panel, caption, (6, 20), FONT, 0.6, (255, 255, 255), 1, cv2.LINE_AA)
