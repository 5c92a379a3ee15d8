"""Profiles: the width, input size, optimiser and iterations that all rows of a table share."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

MEAN = (104, 117, 123)  # BGR
# In a small crop the deep layers see mostly padding, and a global mean sees one object. So training ends on large ones.
FINISH_SHARE = 0.15
FINISH_STAGE = "finish"
SNAPSHOT_SECONDS = 30.0


@dataclass(frozen=True)
class Recipe:
    """How one paper's nets are sized and trained. The defaults are the papers' widths."""

    size: int  # BDIG-Net warps every image to this square; GANet, which keeps an image's size, is timed at it
    batch: int
    iterations: int
    solver: Mapping[str, Any]  # fields of SolverParameter
    crop: int = 0  # the side of a training crop; 0 trains on whole inputs with SSD's augmentation
    zoom: tuple[float, float] = (1, 1)  # the range of a crop's magnification
    resize: float = 1  # the factor by which GANet resizes an image, in training and testing alike
    finish: tuple[int, int] | None = None  # the crop and batch of the last FINISH_SHARE of the iterations
    turns: bool = False  # GANet's crops are also turned by right angles
    by_object: bool = False  # draw a box to crop round, in place of going through the images
    stages: tuple[int, ...] = (64, 128, 256, 512, 512)
    resnet_stages: tuple[int, ...] = (256, 512, 1024)
    fc: int = 1024
    neck: int = 256
    frozen: int = 0  # VGG stages that keep their pretrained weights
    batch_norm: bool = False  # also in VGG and in RefineDet's transfer blocks
    average_fraction: float = 0.999  # BatchNorm's; on a short schedule this would average over the whole run
    filler: str = "xavier"
    input_scale: float = 1
    pretrained: bool = True

    @property
    def narrow(self) -> bool:
        return self.stages != Recipe.stages


def _adam(rate: float, warm_up: int) -> dict[str, Any]:
    return {
        "type": "Adam",
        "base_lr": rate,
        "momentum": 0.9,
        "momentum2": 0.99,
        "lr_policy": "poly",
        "power": 1,
        "rampup_interval": warm_up,
        "clip_gradients": 10,
    }


_PAPER_BDIG = Recipe(
    size=320,
    batch=8,
    iterations=120_000,
    # The authors ran two GPUs of 8 images, each with its own loss divisor and BatchNorm batch.
    solver={
        "type": "SGD",
        "base_lr": 0.001,
        "momentum": 0.9,
        "weight_decay": 0.0005,
        "lr_policy": "multistep",
        "gamma": 0.1,
        "stepvalue": (80_000, 100_000),
        "iter_size": 2,
    },
)
_PAPER_GANET = Recipe(
    size=512,
    batch=10,
    iterations=100_000,
    solver={"type": "Adam", "base_lr": 1e-4, "momentum": 0.9, "lr_policy": "step", "gamma": 0.94, "stepsize": 10_000},
    crop=512,
    zoom=(0.5, 3),
)
_CPU_BDIG = Recipe(
    size=352,
    batch=8,
    iterations=2600,
    solver=_adam(1.5e-3, 50),
    crop=128,
    zoom=(0.8, 1.25),
    finish=(288, 2),
    by_object=True,
    stages=(16, 32, 64, 96, 96),
    resnet_stages=(64, 96, 128),
    fc=64,
    neck=32,
    frozen=2,
    batch_norm=True,
    average_fraction=0.98,
    filler="msra",
    input_scale=1 / 64,
)
_CPU_GANET = replace(
    _CPU_BDIG,
    iterations=2800,
    solver=_adam(1.2e-3, 50),
    crop=96,
    zoom=(0.7, 1.4),
    finish=(192, 4),
    resize=0.6,
    turns=True,
    stages=(32, 48, 64, 96, 96),
    resnet_stages=(64, 128, 192),
    neck=128,
)
_DEMO = replace(
    _CPU_BDIG,
    size=320,
    iterations=500,
    solver=_adam(2e-3, 50),
    crop=96,
    finish=(192, 2),
    stages=(8, 16, 32, 32, 32),
    resnet_stages=(32, 32, 64),
    fc=32,
    frozen=0,
    pretrained=False,
)

# For each profile, the recipe of each paper.
PROFILES: dict[str, dict[str, Recipe]] = {
    "demo": {"bdig": _DEMO, "ganet": _DEMO},
    "cpu": {"bdig": _CPU_BDIG, "ganet": _CPU_GANET},
    "gpu": {
        "bdig": replace(_PAPER_BDIG, batch=16, iterations=2500, solver=_adam(2e-4, 100), average_fraction=0.98),
        "ganet": replace(_PAPER_GANET, iterations=2000, solver=_adam(2e-4, 100), average_fraction=0.98),
    },
    "paper": {"bdig": _PAPER_BDIG, "ganet": _PAPER_GANET},
}
