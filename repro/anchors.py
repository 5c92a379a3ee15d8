"""The prediction layers and their anchors, for each of the paper's baselines."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Level:
    layer: str
    stride: int
    size: int  # in pixels of the net's input
    ratios: tuple[float, ...] = (1, 2, 0.5)  # width over height
    norm: float | None = None  # the initial scale of its Normalize layer, where it has one


STANDARD = (
    Level("conv4_3", 8, 32, norm=10),
    Level("conv5_3", 16, 64, norm=8),
    Level("fc7", 32, 128),
    Level("conv6_2", 64, 256),
)
MODIFYING_R = (Level("conv3_3", 4, 16, norm=20), *STANDARD[:3])
SETTING_R = tuple(
    replace(level, ratios=ratios)
    for level, ratios in zip(MODIFYING_R, [(1,), (1, 2, 0.5), (1, 2, 0.5, 0.25), (0.5,)], strict=True)
)
