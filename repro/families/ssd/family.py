"""What SSD and its descendants share as families."""

from dataclasses import replace
from typing import ClassVar

from converters import Layer
from converters.formats import Message
from repro.families.family import Augment, Family
from repro.families.ssd.augmentation import TileTransform
from repro.families.ssd.classes import set_classes
from repro.families.ssd.output import MultiBoxOutput
from repro.recipe import DEMO, NARROW, WIDE, Augmentation, Recipe, Schedule, Widths, adam, muon

# BDIG-Net's authors ran two GPUs of 8 images, each with its own loss divisor and BatchNorm batch.
_SGD = {"type": "SGD", "base_lr": 0.001, "momentum": 0.9, "weight_decay": 0.0005, "iter_size": 2}
_STEPS = {"lr_policy": "multistep", "gamma": 0.1, "stepvalue": (80_000, 100_000)}
_CROPS = Augmentation(
    352,
    object_size=22,
    input_scale=1 / 64,
    crop=192,
    zoom=(0.75, 1.33),
    finish=(288, 2),
    by_object=True,
    favour_small=1,
    mosaic=2,
)
_NARROW = replace(NARROW, stages=(16, 32, 48, 64, 64), neck=64)


class MultiBox(Family):
    """Detectors that refine prior boxes. BDIG-Net's paper trains all of them alike."""

    paper = "bdig"
    recipes: ClassVar = {
        "demo": DEMO,
        "cpu": Recipe(_NARROW, _CROPS, muon(4, 3000, 2.5e-3, 0.3)),
        "wide": Recipe(WIDE, replace(_CROPS, input_scale=1), adam(4, 2400, 2e-4, 100)),
        "gpu": Recipe(Widths(), Augmentation(320, object_size=32), adam(16, 2500, 2e-4, 100)),
        "paper": Recipe(Widths(), Augmentation(320), Schedule(8, 120_000, _SGD | _STEPS)),
    }
    data_layer, output_layer, output = "AnnotatedData", "DetectionOutput", MultiBoxOutput
    warps = True

    def augmentation(self, layer: Layer, size: int) -> Augment:
        return TileTransform(layer, size)

    def set_classes(self, train: Message, deploy: Message, output: Message, classes: int) -> dict[str, int]:
        return set_classes(train, deploy, output, classes)
