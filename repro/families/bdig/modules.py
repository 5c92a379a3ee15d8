"""BDIG-Net's modules. `stem` is the authors' prefix for a level's layers, such as conv5_3 or conv_fc7.

The modules sit in the middle of a pretrained backbone, so each starts by passing its input on nearly unchanged.
"""

import math
import re
from collections.abc import Collection, Sequence

from repro.net_builder import FIXED, ZERO, NetBuilder

_GAUSSIAN = {"type": "gaussian", "std": 0.01}
_FAINT = 0.05  # the share at which a summed FTM starts; at 0, its last ReLU would pass no gradient


def image_pyramid(net: NetBuilder, layer: str) -> str:
    """The input at the resolution of `layer`, by repeated max pooling. Levels share their poolings."""
    names = {
        "conv2_2": "conv3_3_1_downsample",
        "conv3_3": "conv3_3_2_downsample",
        "conv4_3": "conv4_3_3_downsample",
        "conv5_3": "conv5_3_3_downsample",
        "fc7": "conv_fc7_downsample",
    }
    x = "data"
    for name in list(names.values())[: list(names).index(layer) + 1]:
        x = name if name in net.channels else net.max_pool(name, x, 3)
    return x


def feature_transform(net: NetBuilder, stem: str, image: str, neck: int, channels: int, rates: Sequence[int]) -> str:
    """FTM: 3x3 and 1x1, then one more 3x3 (the basic form) or parallel dilated ones that a 1x1 joins."""
    filler = _GAUSSIAN if net.widths.filler == "xavier" else {"type": net.widths.filler}
    x = net.conv_bn_relu(f"{stem}_31", image, neck, weight_filler=filler)
    x = net.conv_bn_relu(f"{stem}_32", x, neck if stem == "conv3_3" else 2 * neck, 1, weight_filler=filler)
    if tuple(rates) == (1,):
        return net.conv_bn_relu(f"{stem}_33", x, channels, weight_filler=filler)
    branches = [net.conv_bn_relu(f"{stem}_33_r{rate}", x, neck, dilation=rate, weight_filler=filler) for rate in rates]
    return net.conv_bn_relu(f"{stem}_34", net.concat(f"{stem}_cat", *branches), channels, 1, weight_filler=filler)


def residual_product(net: NetBuilder, stem: str, guide: str, x: str) -> str:
    """Y = W[(W_k F) * (W_p G) + G]. The FTM's last layer is the channel transform."""
    channels = net.channels[x]
    factors = net.conv(f"{stem}_wk", guide, channels, 1, weight_filler=ZERO), net.conv(f"{stem}_wp", x, channels, 1)
    restored = net.sum(f"{stem}_residual", net.product(f"{stem}_product", *factors), x)
    return net.conv_bn_relu(f"{stem}_fused", restored, channels)


def light_attention(net: NetBuilder, stem: str, x: str) -> str:
    """LAM: a narrow hourglass gives a mask, which multiplies a one-layer trunk."""
    channels = net.channels[x]
    mask = net.max_pool(f"{stem}_lam_pool", x)
    for index, kernel in enumerate((1, 3, 3), 1):
        mask = net.conv_bn_relu(f"{stem}_lam_down{index}", mask, channels // 4, kernel)
    mask = net.upsample(f"{stem}_lam_up", net.conv(f"{stem}_lam_logit", mask, channels, 1, weight_filler=ZERO), x)
    trunk = net.conv_bn_relu(f"{stem}_lam_trunk", x, channels, 1)
    return net.product(f"{stem}_lam", trunk, net.add("Sigmoid", f"{stem}_lam_mask", mask))


def residual_attention(net: NetBuilder, stem: str, x: str) -> str:
    """RAM, the module of Wang et al.'s Residual Attention Network: (1 + mask) * trunk, built of residual units."""
    channels = net.channels[x]

    def unit(name: str, x: str) -> str:
        y = net.conv_bn_relu(f"{stem}_ram_{name}_a", x, channels // 4, 1)
        y = net.conv_bn_relu(f"{stem}_ram_{name}_b", y, channels // 4)
        y = net.batch_norm(net.conv(f"{stem}_ram_{name}_c", y, channels, 1, bias_term=False), gain=0)
        return net.relu(net.sum(f"{stem}_ram_{name}", x, y))

    x = unit("pre", x)
    trunk = unit("trunk2", unit("trunk1", x))
    mask = net.upsample(f"{stem}_ram_up", unit("mask2", unit("mask1", net.max_pool(f"{stem}_ram_pool", x))), x)
    mask = net.conv_bn_relu(f"{stem}_ram_mix", mask, channels, 1)
    mask = net.conv(f"{stem}_ram_logit", mask, channels, 1, weight_filler=ZERO)
    attended = net.product(f"{stem}_ram_product", trunk, net.add("Sigmoid", f"{stem}_ram_mask", mask))
    return unit("post", net.sum(f"{stem}_ram_sum", trunk, attended))


def identity_gains(layers: Collection[str], faint_sums: bool) -> dict[str, float]:
    """Name the layers that lie on the backbone's own path. The convolutions' gains make up for masks of 0.5."""
    gains = {name: 2.0 for name in layers if name.endswith("_lam_trunk")}
    gains |= {name: _FAINT for name in layers if faint_sums and re.fullmatch(r"Elt(\d_3|_fc7)", name)}
    stems = (name.removesuffix("_fused") for name in layers if name.endswith("_fused"))
    return gains | {f"{stem}_fused": 1 / 1.5 if f"{stem}_ram_logit" in layers else 1 for stem in stems}


def feature_enhancement(net: NetBuilder, x: str, keep_scale: bool) -> str:
    """FEM: the channel means, L2-normalised, rescale the channels. It has no learned weights.

    That shrinks the features by about sqrt(C). The linear layers that follow can make up for any constant, but not
    within a short schedule, so `keep_scale` multiplies by it.
    """
    gain = {"type": "constant", "value": math.sqrt(net.channels[x]) if keep_scale else 1}
    means = net.global_average(f"{x}_fem_mean", x)
    weights = net.add("Normalize", f"{x}_fem_norm", means, param=[FIXED], norm_param={"scale_filler": gain})
    return net.scale_channels(f"{x}_fem", x, weights)
