"""GANet's training images: rescaled positive and negative crops, with brightness and Perlin noise."""

import numpy as np

from converters.formats import pb
from converters.layers import Layer
from repro.families.crops import cut, start_around
from repro.families.ganet.layers import settings

_NEGATIVE_TRIALS = 20
_MOSTLY_VISIBLE = pb.EmitConstraint(emit_type="MIN_OVERLAP", emit_overlap=0.3)


class GanetCrops:
    """Cuts, rescales, flips and adds noise to a training image, as a GANetData layer describes."""

    def __init__(self, layer: Layer) -> None:
        values, self.param = settings(layer, "zoom", "negatives", "noise", "turns"), layer.proto.transform_param
        self.zoom, self.negatives, self.noise = values["zoom"], values["negatives"], values["noise"]
        self.turns = values["turns"]
        self.side = self.param.crop_size

    def __call__(
        self, image: np.ndarray, rows: np.ndarray, rng: np.random.Generator, focus: int | None, factor: float | None
    ) -> tuple[np.ndarray, np.ndarray]:
        extent = np.array(image.shape[1::-1])
        zoom = (factor or 1) * np.exp(rng.uniform(*np.log(self.zoom)))
        span = self.side / zoom / extent
        start = self._place(span, rows[:, 2:6], rng, focus)
        crop, rows = cut(image, rows, start, span, self.side, self.param, _MOSTLY_VISIBLE, rng, self.turns)
        # Drawn last, so that nets with and without noise see the same crops.
        if self.noise and rng.random() < 0.5:
            noisy = add_noise(crop.astype(np.float32), self.noise[rng.integers(len(self.noise))], rng)
            crop = noisy.round().astype(np.uint8)
        return crop, rows

    def _place(self, span: np.ndarray, boxes: np.ndarray, rng: np.random.Generator, focus: int | None) -> np.ndarray:
        """Choose the crop's top left corner: clear of all boxes for a negative crop, or else around one box."""
        low, high = np.minimum(1 - span, 0), np.maximum(1 - span, 0)
        if not len(boxes) or rng.random() < self.negatives:
            starts = rng.uniform(low, high, (_NEGATIVE_TRIALS, 1, 2))
            clear = ~((starts < boxes[:, 2:]) & (starts + span > boxes[:, :2])).all(2).any(1)
            if clear.any():
                return starts[clear.argmax(), 0]
        centre = boxes[rng.integers(len(boxes)) if focus is None else focus].reshape(2, 2).mean(0)
        return start_around(centre, span, rng)


def add_noise(image: np.ndarray, kind: str, rng: np.random.Generator) -> np.ndarray:
    """Return a * image + (1 - a) * M + g, where M is black or white ("brightness") or a cloud ("perlin")."""
    share, offset = rng.uniform(0.5, 1), rng.uniform(-20, 20)
    veil = 255 * (perlin_noise(len(image), rng)[..., None] if kind == "perlin" else np.float32(rng.integers(2)))
    return (share * image + ((1 - share) * veil + offset)).clip(0, 255)


def perlin_noise(side: int, rng: np.random.Generator, octaves: int = 3) -> np.ndarray:
    """A (side, side) cloud in 0..1: gradient noise on lattices of 2, 4, 8 ... cells, each half as strong."""
    cloud = np.zeros((side, side))
    for octave in range(1, octaves + 1):
        angles = rng.uniform(0, 2 * np.pi, (2**octave + 1,) * 2)
        offsets = np.arange(side)[:, None] * 2**octave / side - np.arange(len(angles))  # from each lattice line
        near = np.maximum(1 - np.abs(offsets), 0)
        fade = near**3 * (near * (6 * near - 15) + 10)
        ramp = fade * offsets
        cloud += (fade @ np.cos(angles) @ ramp.T + ramp @ np.sin(angles) @ fade.T) / 2**octave
    return ((cloud - cloud.min()) / np.ptp(cloud)).astype(np.float32)
