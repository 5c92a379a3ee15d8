"""GANet: a backbone, three merging stages, and maps at stride 2. Up to the maps, every layer is a stock one."""

import json
import math
from dataclasses import dataclass, replace
from typing import Any, Literal

from converters.formats import Message
from repro.backbones.nets import resnet, vgg
from repro.backbones.pretrained import Pretrained
from repro.families.family import Design
from repro.net_builder import ZERO, NetBuilder
from repro.recipe import MEAN, Recipe

STRIDE = 2
LOSS_WEIGHTS = {"location": 2.0, "score": 1.0, "corners": 0.5, "background": 0.1}
VOTING = {"stride": STRIDE, "mu": 0.3, "nms": 0.2, "epsilon": 0.3}
NEGATIVES = 0.4  # the share of crops without objects
# Where `_is_tuned` holds. The boxes of vehicles that are parked at an angle overlap by more than 0.2.
TUNED_NMS, TUNED_NEGATIVES = 0.4, 0.25
OPEN_GATE = 3  # the logit at which every gate starts, so that it passes 95% of each channel
LOW_RATE = 1e-3  # the full-width nets train below it, and the narrow ones above
BACKGROUND_ATTENTION = ("early", "mixed", "late")


@dataclass(frozen=True)
class Ganet(Design):
    """GANet with any of its modules. Without arguments it is the paper's baseline."""

    backbone: Literal["vgg16", "resnet50"] = "vgg16"
    merge: Literal["fpn", "se", "gc", "early", "mixed", "late"] = "fpn"
    noise: tuple[Literal["brightness", "perlin"], ...] = ()
    corners: bool = False  # Foreground Attention
    stride_first: bool = False  # the ResNet of the Caffe release

    def for_weights(self, source: Pretrained) -> "Ganet":
        return replace(self, stride_first=source.from_caffe)

    def build(self, name: str, recipe: Recipe, classes: int, training: bool) -> Message:
        net = NetBuilder(name, recipe)
        if training:
            net.training_data(recipe, self._data_layer)
        else:
            net.input(recipe.augmentation.size, recipe.augmentation.size)
        if self.backbone == "vgg16":
            features = ["pool1", "pool2", "pool3", net.max_pool("pool4", vgg(net, stages=4))]
        else:
            features = resnet(net, self.stride_first)
        x, logits = features[3], []
        for level in (3, 2, 1):
            width = max(net.widths.neck >> (4 - level), 16)
            x = self._merge(net, f"merge{level}", x, features[level - 1], width)
            if training and self.merge in BACKGROUND_ATTENTION:
                logits.append(net.conv(f"merge{level}_presence", f"merge{level}_class", 1, 1))

        maps = self._maps(net, x, recipe)
        if training:
            _losses(net, maps, logits)
        else:
            voting = VOTING | {"nms": TUNED_NMS} if _is_tuned(recipe) else VOTING
            settings = _settings(**voting, kappa=int(self.corners))
            tops = ["detection_out", "votes"][: 1 + self.corners]
            net.add("CornerVoting", "detection_out", "data", *maps.values(), tops=tops, python_param=settings)
        return net.net

    def _data_layer(self, net: NetBuilder, recipe: Recipe) -> None:
        images = recipe.augmentation
        net.add(
            "GANetData",
            "data",
            tops=["data", "label"],
            transform_param={"mean_value": MEAN, "scale": images.input_scale, "crop_size": images.crop, "mirror": True},
            data_param={"batch_size": recipe.schedule.batch},
            python_param=_settings(
                zoom=[round(images.resize * zoom, 4) for zoom in images.zoom],
                negatives=TUNED_NEGATIVES if _is_tuned(recipe) else NEGATIVES,
                noise=self.noise,
                turns=images.turns,
            ),
        )

    def _merge(self, net: NetBuilder, name: str, deep: str, skip: str, width: int) -> str:
        up = net.conv_bn_relu(f"{name}_soft", net.upsample(f"{name}_up", deep, skip), width)
        if self.merge == "fpn":
            lateral = net.conv_bn_relu(f"{name}_lateral", skip, width, 1)
            return net.conv_bn_relu(name, net.sum(f"{name}_sum", up, lateral), width)
        if self.merge in BACKGROUND_ATTENTION:
            net.conv_relu(f"{name}_class", net.global_average(f"{name}_mean", up), width, 1)
        if self.merge in ("early", "mixed"):
            skip = _gate(net, f"{name}_early", skip, f"{name}_class")
        elif self.merge == "se":
            skip = _gate(net, f"{name}_se", skip, net.global_average(f"{name}_mean", skip))
        elif self.merge == "gc":
            skip = _global_context(net, f"{name}_gc", skip)
        x = net.conv_bn_relu(f"{name}_reduce", net.concat(f"{name}_concat", up, skip), width, 1)
        x = net.conv_bn_relu(name, x, width)
        return _gate(net, f"{name}_late", x, f"{name}_class") if self.merge in ("mixed", "late") else x

    def _maps(self, net: NetBuilder, x: str, recipe: Recipe) -> dict[str, str]:
        def head(name: str, channels: int, std: float, bias: float) -> str:
            weights = {"type": "gaussian", "std": std}
            return net.conv(f"{name}_logit", x, channels, 1, weight_filler=weights, bias_filler={"value": bias})

        # At a low rate, small weights need thousands of steps to grow. Until then the location loss alone shapes the
        # features, and no cell reaches the threshold. So the confidence maps start steep, and far below it.
        start = (0.5, -4) if recipe.schedule.solver["base_lr"] < LOW_RATE else (0.05, -2)
        maps = {
            "score": net.add("Sigmoid", "score", head("score", 1, *start)),
            "location": net.add("Exp", "location", head("location", 4, 0.05, math.log(12))),
        }
        if self.corners:
            maps["corners"] = net.add("Sigmoid", "corners", head("corners", 4, *start))
        return maps


def _is_tuned(recipe: Recipe) -> bool:
    """All profiles but `paper` and `demo`. The demo's net places boxes so loosely that duplicates would survive."""
    return recipe.schedule.short and recipe.widths.pretrained


def _settings(**values: Any) -> dict[str, str]:
    return {"param_str": json.dumps(values)}


def _gate(net: NetBuilder, name: str, x: str, vector: str) -> str:
    """Multiply each channel of x by a gate in 0..1, which two 1 x 1 convolutions compute from `vector`."""
    channels = net.channels[x]
    hidden = net.conv_relu(f"{name}_fc1", vector, max(channels // 4, 8), 1)
    logit = net.conv(f"{name}_fc2", hidden, channels, 1, weight_filler=ZERO, bias_filler={"value": OPEN_GATE})
    return net.scale_channels(name, x, net.add("Sigmoid", f"{name}_gate", logit))


def _global_context(net: NetBuilder, name: str, x: str) -> str:
    """Cao et al.'s GC block: attention pooling, a bottleneck with layer normalisation, and addition."""
    channels = net.channels[x]
    logit = net.add("Flatten", f"{name}_flat", net.conv(f"{name}_logit", x, 1, 1))
    rows = net.reshape(f"{name}_rows", x, 0, 0, -1)
    rows = net.add("Permute", f"{name}_by_pixel", rows, permute_param={"order": [0, 2, 1]})
    rows = net.add(
        "Scale", f"{name}_weighted", rows, net.add("Softmax", f"{name}_mask", logit), scale_param={"axis": 0}
    )
    rows = net.add("Permute", f"{name}_by_channel", rows, permute_param={"order": [0, 2, 1]})
    context = net.add("Reduction", f"{name}_context", rows, reduction_param={"axis": 2})
    context = net.conv(f"{name}_fc1", net.reshape(f"{name}_vector", context, 0, 0, 1, 1), max(channels // 4, 8), 1)
    context = net.add("MVN", f"{name}_norm", context, mvn_param={"across_channels": True, "eps": 1e-5})
    context = net.relu(net.add("Scale", f"{name}_affine", context, scale_param={"bias_term": True}))
    context = net.conv(f"{name}_fc2", context, channels, 1, weight_filler=ZERO)
    return net.add("Bias", name, x, net.add("Flatten", f"{name}_term", context), bias_param={"axis": 0})


def _losses(net: NetBuilder, maps: dict[str, str], logits: list[str]) -> None:
    targets = ["score_target", "location_target", "corners_target", "presence_target"]
    net.add("GANetTargets", "targets", "label", "data", "score", tops=targets, python_param=_settings(stride=STRIDE))
    for name, blob in maps.items():
        kind = "IoULoss" if name == "location" else "DiceLoss"
        net.add(kind, f"{name}_loss", blob, f"{name}_target", loss_weight=[LOSS_WEIGHTS[name]])
    for logit in logits:
        weight = [LOSS_WEIGHTS["background"]]
        net.add("SigmoidCrossEntropyLoss", f"{logit}_loss", logit, "presence_target", loss_weight=weight)
