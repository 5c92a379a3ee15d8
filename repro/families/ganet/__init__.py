"""GANet, its baseline, and every net in between that the paper's tables compare."""

import re
from dataclasses import replace
from typing import ClassVar

from converters import Layer
from converters.formats import Message
from repro.families.family import Augment, Family, register_family
from repro.families.ganet.crops import GanetCrops
from repro.families.ganet.net import Ganet
from repro.families.ganet.output import VotingOutput
from repro.recipe import DEMO, NARROW, WIDE, Augmentation, Recipe, Schedule, Widths, adam, muon

_NOISY = Ganet(noise=("brightness", "perlin"))
_FULL = replace(_NOISY, merge="early", corners=True)

_PAPER_CROPS = Augmentation(512, crop=512, zoom=(0.5, 3))
_PAPER_SOLVER = {"type": "Adam", "base_lr": 1e-4, "momentum": 0.9, "lr_policy": "step", "gamma": 0.94}
_CPU = Recipe(
    replace(NARROW, resnet_stages=(64, 128, 192), neck=128),
    Augmentation(
        352,
        object_size=20,
        input_scale=1 / 64,
        crop=64,
        zoom=(0.8, 1.25),
        finish=(128, 6),
        by_object=True,
        favour_small=1.5,
    ),
    muon(16, 4500, 3e-3, 0.1),
)


@register_family
class GanetFamily(Family):
    name, title, paper = "ganet", "GANet", "ganet"
    nets: ClassVar = {
        "ganet-baseline": Ganet(),
        "ganet-ba": Ganet(merge="early"),
        "ganet-fa": Ganet(corners=True),
        "ganet-bnoise": Ganet(noise=("brightness",)),
        "ganet-pnoise": Ganet(noise=("perlin",)),
        "ganet-bpnoise": _NOISY,
        "ganet-se": replace(_NOISY, merge="se"),
        "ganet-gc": replace(_NOISY, merge="gc"),
        "ganet-early": replace(_NOISY, merge="early"),
        "ganet-mixed": replace(_NOISY, merge="mixed"),
        "ganet-late": replace(_NOISY, merge="late"),
        "ganet": _FULL,
        "ganet-resnet50": replace(_FULL, backbone="resnet50"),
    }
    recipes: ClassVar = {
        "demo": DEMO,
        "cpu": _CPU,
        "wide": Recipe(WIDE, replace(_CPU.augmentation, input_scale=1), adam(16, 9000, 2e-4, 100)),
        "gpu": Recipe(Widths(), replace(_PAPER_CROPS, object_size=32), adam(10, 2000, 2e-4, 100)),
        "paper": Recipe(Widths(), _PAPER_CROPS, Schedule(10, 100_000, _PAPER_SOLVER | {"stepsize": 10_000})),
    }
    data_layer, output_layer, output = "GANetData", "CornerVoting", VotingOutput
    one_class = True
    attention_blobs = r"merge\d_(early|late)|score|corners"  # the features that BA has gated, and the two maps

    def augmentation(self, layer: Layer, size: int) -> Augment:
        return GanetCrops(layer)

    def design_with(self, data_layer: Message) -> Ganet:
        """The kinds of noise belong to the net, and the rest of the augmentation to the profile."""
        return Ganet(noise=tuple(re.findall("brightness|perlin", data_layer.python_param.param_str)))

    def describe_widths(self, recipe: Recipe) -> dict[str, str]:
        widths = {"VGG's widths": recipe.widths.stages[:4], "ResNet's widths": recipe.widths.resnet_stages}
        return {name: "/".join(map(str, channels)) for name, channels in widths.items()}
