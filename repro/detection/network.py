"""A deploy net with its weights, run on one tile at a time."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor, nn

from converters import Net
from converters.formats import read_net
from repro.errors import ReproError
from repro.families import Found, output_layers
from repro.machine import Compute
from repro.preprocessing import Preprocessing

MIN_SIDE = 64  # of the input; below it the deepest layers would have no pixel left


class Network:
    """`ours` is false for a user's own prototxt, which runs exactly as it is written."""

    def __init__(self, deploy: Path, weights: Path, ours: bool, compute: Compute) -> None:
        definition = read_net(deploy)
        outputs = output_layers(definition.layer)
        if len(outputs) != 1:
            raise ReproError(f"{deploy}: a detector needs one DetectionOutput layer, and this has {len(outputs)}")
        layer, self.family = outputs[0]
        try:
            self.output = self.family.output(definition, layer, ours)
        except ReproError as error:
            raise ReproError(f"{deploy}: {error}") from None
        self.net = Net(deploy, weights, definition=definition).to(compute.device)
        if missing := self.net.report.left_at_filler:
            raise ReproError(f"{weights}: has no weights for layer {missing[0]!r} of {deploy}")
        if len(self.net.inputs) != 1:
            raise ReproError(f"{deploy}: a deploy net has the image as its only input, not {list(self.net.inputs)}")
        ((self.input, (*_, height, width)),) = self.net.inputs.items()
        self.declared_size = (width, height)
        self.weights, self.exact = weights, compute.exact
        self.model = self.net if self.exact else self.net.optimized()

    @cached_property
    def _variant(self) -> nn.Module:
        net = Net(self.net.path, self.weights, definition=self.output.variant).to(self.net.device)
        return net if self.exact else net.optimized()

    @torch.no_grad()
    def __call__(self, tile: np.ndarray, size: Sequence[int], steps: Preprocessing, threshold: float) -> Found:
        """The detections in a tile that is resized to `size`, with corners as fractions of the tile."""
        pixels = input_blob(tile, size, steps)
        inputs = {self.input: pixels}
        found = self.output.read(self.model(**inputs), threshold, lambda: self._variant(**inputs))
        padding = np.array([pixels.shape[3] / size[0], pixels.shape[2] / size[1]] * 2, np.float32)
        return replace(found, boxes=found.boxes * padding)


def padded_size(size: Sequence[int], steps: Preprocessing) -> tuple[int, int]:
    """The smallest width and height that the net takes and that hold `size`."""
    width, height = steps.size or (-(-max(side, MIN_SIDE) // steps.multiple) * steps.multiple for side in size)
    return width, height


def input_blob(image: np.ndarray, size: Sequence[int], steps: Preprocessing) -> Tensor:
    """The image resized to `size`, normalised, and padded with zeros at its right and bottom, as (1, 3, H, W)."""
    if image.shape[1::-1] != tuple(size):
        image = cv2.resize(image, size)
    width, height = padded_size(size, steps)
    pixels = np.zeros((height, 3 * width), np.float32)
    # As one long row, NumPy subtracts several times faster than in runs of three.
    mean = np.tile(np.full(3, steps.mean, np.float32), size[0])
    np.subtract(image.reshape(size[1], -1), mean, out=pixels[: size[1], : len(mean)])
    pixels *= steps.scale
    return torch.from_numpy(pixels.reshape(1, height, width, 3)).permute(0, 3, 1, 2)
