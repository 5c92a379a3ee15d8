"""SSD, and the parts that RefineDet and BDIG-Net inherit from it."""

from typing import ClassVar

from repro.families.family import register_family
from repro.families.ssd.family import MultiBox
from repro.families.ssd.net import Ssd


@register_family
class SsdFamily(MultiBox):
    name, title = "ssd", "SSD"
    nets: ClassVar = {"ssd300": Ssd()}
