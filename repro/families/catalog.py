"""Every net of both papers' tables, by the name of its folder under prototxt/."""

from dataclasses import replace
from typing import TypeAlias

from repro.families.bdig.anchors import MODIFYING_R, STANDARD
from repro.families.bdig.net import Bdig
from repro.families.ganet.net import Ganet
from repro.families.ssd.net import Ssd

Design: TypeAlias = Bdig | Ganet | Ssd

_DEEP = ("conv5_3", "fc7")
_PRODUCT = Bdig(embed=_DEEP, rates=(1, 2), fusion="product")
_NOISY = Ganet(noise=("brightness", "perlin"))
_FULL_GANET = replace(_NOISY, merge="early", corners=True)

NETS: dict[str, Design] = {
    "ssd300": Ssd(),
    "refinedet": Bdig(levels=STANDARD),
    "modifying-r": Bdig(levels=MODIFYING_R),
    "setting-r": Bdig(),
    "bdig-embed-3457": Bdig(embed=("conv3_3", "conv4_3", *_DEEP)),
    "bdig-embed-457": Bdig(embed=("conv4_3", *_DEEP)),
    "bdig-embed-57": Bdig(embed=_DEEP),
    "bdig-embed-7": Bdig(embed=("fc7",)),
    "bdig-rates-12": Bdig(embed=_DEEP, rates=(1, 2)),
    "bdig-rates-13": Bdig(embed=_DEEP, rates=(1, 3)),
    "bdig-rates-23": Bdig(embed=_DEEP, rates=(2, 3)),
    "bdig-rates-123": Bdig(embed=_DEEP, rates=(1, 2, 3)),
    "bdig-product": _PRODUCT,
    "bdig-ram": replace(_PRODUCT, attention="RAM"),
    "bdig-lam": replace(_PRODUCT, attention="LAM"),
    "bdig": replace(_PRODUCT, attention="LAM", fem=True),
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
    "ganet": _FULL_GANET,
    "ganet-resnet50": replace(_FULL_GANET, backbone="resnet50"),
}
