"""A picture of where a net's attention modules look."""

import re

import cv2
import numpy as np
import torch

from repro.detection.detector import Detector
from repro.errors import ReproError

_CORNER_COLOURS = np.array([[60, 60, 255], [60, 255, 60], [255, 120, 40], [40, 230, 255]])
_PANEL_WIDTH = 640


def attention_blobs(detector: Detector) -> list[str]:
    pattern = re.compile(detector.network.family.attention_blobs)
    names = list(dict.fromkeys(top for node in detector.net.nodes for top in node.tops if pattern.fullmatch(top)))
    if not names:
        raise ReproError(f"{detector.net.path}: has no attention maps; they come from LAM, RAM and GANet")
    return names


@torch.no_grad()
def attention_view(detector: Detector, image: np.ndarray) -> np.ndarray:
    """One captioned panel for each map, over the whole image. Each map is stretched to its own range."""
    maps = detector.net.run({detector.network.input: detector.prepare(image)}, attention_blobs(detector))
    size = (_PANEL_WIDTH, max(round(_PANEL_WIDTH * image.shape[0] / image.shape[1]), 1))
    backdrop = cv2.resize(image, size, interpolation=cv2.INTER_AREA)
    panels = [backdrop]
    for name, blob in maps.items():
        values = blob[0].permute(1, 2, 0).float().cpu().numpy()
        if name == "corners":
            colours = (values @ _CORNER_COLOURS).clip(0, 255).astype(np.uint8)
        else:
            mean = values.mean(2)
            levels = 255 * (mean - mean.min()) / max(np.ptp(mean), 1e-9)
            colours = cv2.applyColorMap(levels.astype(np.uint8), cv2.COLORMAP_INFERNO)
        panel = cv2.addWeighted(backdrop, 0.4, cv2.resize(colours, size), 0.6, 0)
        panels.append(cv2.putText(panel, name, (6, 20), cv2.FONT_HERSHEY_SIMPLEX, 0.6, (255, 255, 255), 1, cv2.LINE_AA))
    panels += [np.zeros_like(backdrop)] * (-len(panels) % 3)
    return np.vstack([np.hstack(panels[start : start + 3]) for start in range(0, len(panels), 3)])
