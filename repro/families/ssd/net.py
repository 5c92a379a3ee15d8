"""SSD300, which Tables 7 and 8 compare with."""

from dataclasses import dataclass
from itertools import pairwise

from converters.formats import Message
from repro.backbones.nets import vgg, vgg_fc
from repro.families.family import Design
from repro.families.ssd import multibox
from repro.net_builder import NetBuilder
from repro.recipe import Recipe

SIZES = (30, 60, 111, 162, 213, 264, 315)
RATIOS = ((2,), (2, 3), (2, 3), (2, 3), (2,), (2,))  # each also flipped


@dataclass(frozen=True)
class Ssd(Design):
    def input_size(self, recipe: Recipe) -> int:
        size = recipe.augmentation.size
        return size if recipe.augmentation.crop else max(size // 300, 1) * 300

    def size_multiple(self, recipe: Recipe) -> int:
        return 32 if recipe.augmentation.crop else 300

    def build(self, name: str, recipe: Recipe, classes: int, training: bool) -> Message:
        net = NetBuilder(name, recipe)
        multibox.data_layer(net, recipe.changed(size=self.input_size(recipe)), training)
        x = vgg_fc(net, net.max_pool("pool5", vgg(net), 3, 1, pad=1), dilation=6)
        blobs = [multibox.normalize(net, "conv4_3_norm", "conv4_3", 20), x]
        for stage in range(6, 10):
            channels = net.widths.neck if stage == 6 else net.widths.neck // 2
            # The original's last two stages are unpadded, which a training crop is too small for.
            options = {"stride": 2} if stage < 8 or recipe.augmentation.crop else {"pad": 0}
            x = net.conv_relu(f"conv{stage}_1", x, channels, 1)
            x = net.conv_relu(f"conv{stage}_2", x, 2 * channels, **options)
            blobs.append(x)

        steps = (8, 16, 32, 64, *((128, 256) if recipe.augmentation.crop else (100, 300)))
        priors = [
            multibox.priors(net, blob, blob, min_size=[low], max_size=[high], aspect_ratio=ratios, step=step)
            for blob, (low, high), ratios, step in zip(blobs, pairwise(SIZES), RATIOS, steps, strict=True)
        ]
        anchors = net.concat("mbox_priorbox", *priors, axis=2)
        sources = [(blob, blob, 2 + 2 * len(ratios)) for blob, ratios in zip(blobs, RATIOS, strict=True)]
        loc, conf = multibox.heads(net, "mbox", sources, classes + 1)
        if training:
            multibox.loss(net, "mbox_loss", [loc, conf, anchors, "label"], classes + 1)
        else:
            multibox.output(net, [loc, multibox.probabilities(net, conf, classes + 1), anchors], classes + 1)
        return net.net
