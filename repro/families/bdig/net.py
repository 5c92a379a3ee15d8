"""RefineDet, and BDIG-Net as RefineDet with its modules switched on."""

from dataclasses import dataclass
from typing import Literal

from converters.formats import Message
from repro.anchors import SETTING_R, Level
from repro.backbones.nets import vgg, vgg_conv, vgg_fc
from repro.families.bdig import modules
from repro.families.family import Design
from repro.families.ssd import multibox
from repro.net_builder import NetBuilder
from repro.recipe import Recipe

_ATTENTION = {"LAM": modules.light_attention, "RAM": modules.residual_attention}


@dataclass(frozen=True)
class Bdig(Design):
    """RefineDet with any of BDIG-Net's modules. Without arguments it is the paper's baseline, Setting-R."""

    levels: tuple[Level, ...] = SETTING_R
    embed: tuple[str, ...] = ()  # the layers that the image pyramid is fused into
    rates: tuple[int, ...] = (1,)  # the FTM's dilation rates; (1,) is the basic FTM
    fusion: Literal["sum", "product"] = "sum"
    attention: Literal["RAM", "LAM"] | None = None
    fem: bool = False

    def size_multiple(self, recipe: Recipe) -> int:
        return 32 if recipe.augmentation.crop else self.levels[-1].stride

    def build(self, name: str, recipe: Recipe, classes: int, training: bool) -> Message:
        net = NetBuilder(name, recipe)
        multibox.data_layer(net, recipe, training)
        features = self._features(net)
        heads = [f"{level.layer}_norm" if level.norm else level.layer for level in self.levels]
        blobs = [
            multibox.normalize(net, head, features[level.layer], level.norm) if level.norm else features[level.layer]
            for level, head in zip(self.levels, heads, strict=True)
        ]
        pyramid = self._top_down(net, recipe, blobs)

        counts = [len(level.ratios) for level in self.levels]
        arm_loc, arm_conf = multibox.heads(net, "arm", list(zip(heads, blobs, counts, strict=True)), 2)
        anchors = net.concat("arm_priorbox", *map(_priors, [net] * len(heads), self.levels, heads, blobs), axis=2)
        sources = list(zip([f"P{_number(level)}" for level in self.levels], pyramid, counts, strict=True))
        loc, conf = multibox.heads(net, "odm", sources, classes + 1)
        arm = [multibox.probabilities(net, arm_conf, 2), arm_loc]
        if training:
            multibox.loss(net, "arm_loss", [arm_loc, arm_conf, anchors, "label"], 2)
            multibox.loss(net, "odm_loss", [loc, conf, anchors, "label", *arm], classes + 1)
        else:
            multibox.output(net, [loc, multibox.probabilities(net, conf, classes + 1), anchors, *arm], classes + 1)
        return net.net

    def _features(self, net: NetBuilder) -> dict[str, str]:
        """Add the backbone, and return each layer's blob. Where a module is embedded, its output takes that place."""
        features: dict[str, str] = {}

        def tap(layer: str) -> str:
            features[layer] = self._embed(net, layer) if layer in self.embed else layer
            return features[layer]

        x = tap(vgg_fc(net, net.max_pool("pool5", vgg(net, tap=tap))))
        if self.levels[-1].layer == "conv6_2":
            x = vgg_conv(net, "conv6_1", x, net.widths.neck, 1)
            tap(vgg_conv(net, "conv6_2", x, 2 * net.widths.neck, stride=2))
        return features

    def _embed(self, net: NetBuilder, layer: str) -> str:
        stem = layer.replace("fc7", "conv_fc7")
        image = modules.image_pyramid(net, layer)
        guide = modules.feature_transform(net, stem, image, net.widths.neck, net.channels[layer], self.rates)
        if self.fusion == "sum":
            x = net.sum(stem.replace("conv", "Elt"), guide, layer)
        else:
            x = modules.residual_product(net, stem, guide, layer)
        return _ATTENTION[self.attention](net, stem, x) if self.attention else x

    def _top_down(self, net: NetBuilder, recipe: Recipe, blobs: list[str]) -> list[str]:
        """RefineDet's transfer connection blocks, from the deepest level up."""
        conv_relu = net.conv_bn_relu if net.widths.batch_norm else net.conv_relu
        pyramid: list[str] = []
        for level, blob in reversed(list(zip(self.levels, blobs, strict=True))):
            n = _number(level)
            x = net.conv(f"TL{n}_2", conv_relu(f"TL{n}_1", blob, net.widths.neck), net.widths.neck)
            if pyramid:
                above = net.conv(f"P{n + 1}-up", pyramid[0], net.widths.neck, 2, "Deconvolution", pad=0, stride=2)
                if recipe.augmentation.crop and level.layer == "fc7":  # crops need not be multiples of conv6_2's stride
                    above = net.add("Crop", f"{above}_crop", above, x)
                x = net.sum(f"Elt{n}", x, above)
            x = conv_relu(f"P{n}", net.relu(x), net.widths.neck)
            pyramid.insert(0, modules.feature_enhancement(net, x, recipe.schedule.short) if self.fem else x)
        return pyramid


def _number(level: Level) -> int:
    """The n of the authors' TLn and Pn, whose stride is 2 ** n."""
    return level.stride.bit_length() - 1


def _priors(net: NetBuilder, level: Level, head: str, blob: str) -> str:
    ratios = [ratio for ratio in level.ratios if ratio != 1]
    square = {} if 1 in level.ratios else {"use_default": False}
    return multibox.priors(
        net, head, blob, min_size=[level.size], aspect_ratio=ratios, flip=False, step=level.stride, **square
    )
