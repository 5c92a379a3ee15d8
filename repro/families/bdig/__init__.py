"""BDIG-Net, its baseline RefineDet, and every net in between that the paper's tables compare."""

from collections.abc import Collection
from dataclasses import replace
from typing import ClassVar

from repro.anchors import MODIFYING_R, STANDARD
from repro.families.bdig import modules
from repro.families.bdig.net import Bdig
from repro.families.family import register_family
from repro.families.ssd.family import MultiBox
from repro.recipe import Recipe

_DEEP = ("conv5_3", "fc7")
_PRODUCT = Bdig(embed=_DEEP, rates=(1, 2), fusion="product")


@register_family
class BdigFamily(MultiBox):
    name, title = "bdig", "BDIG-Net"
    nets: ClassVar = {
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
    }
    attention_blobs = r".*_[lr]am_mask"

    def identity_gains(self, layers: Collection[str], recipe: Recipe) -> dict[str, float]:
        # The authors' release fixes how a summed FTM starts, but a short schedule cannot recover from that start.
        return modules.identity_gains(layers, faint_sums=recipe.schedule.short)
