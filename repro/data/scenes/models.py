"""The vehicles as stacks of flat shapes: x points forward, y to the side, z up, in pixels at scale 1."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

import numpy as np

Colour: TypeAlias = tuple[float, float, float]  # BGR

GLASS, TYRE, WHITE, STEEL, SKIN = (62, 46, 34), (24, 24, 24), (240, 240, 238), (205, 200, 196), (130, 165, 215)


class Part(NamedTuple):
    outline: np.ndarray  # (n, 2), convex
    height: float
    colour: Colour | float  # a number is a shade of the vehicle's paint
    solid: bool = False  # has sides down to the ground, and casts a shadow


def slab(back: float, front: float, width: float, bevel: float = 0, side: float = 0) -> np.ndarray:
    """Return the outline of a rectangle with cut corners."""
    half = width / 2
    edge = [(back, half - bevel), (back + bevel, half), (front - bevel, half), (front, half - bevel)]
    return np.array([*edge, *((x, -y) for x, y in reversed(edge))], float) + np.array([0, side])


def oval(centre: float, length: float, width: float) -> np.ndarray:
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    return np.stack([centre + length / 2 * np.cos(angles), width / 2 * np.sin(angles)], 1)


@dataclass(frozen=True)
class Model:
    paints: Sequence[Colour]
    parts: Sequence[Part]
    points: np.ndarray  # (n, 3): every part's outline in turn
    length: float


def _model(paints: Sequence[Colour], *parts: Part) -> Model:
    points = np.vstack([np.insert(part.outline, 2, part.height, axis=1) for part in parts])
    return Model(paints, parts, points, float(np.ptp(points[:, 0])))


MODELS = {
    "car": _model(
        [(238, 238, 235), (200, 196, 190), (52, 48, 196), (186, 112, 44), (225, 205, 170), (70, 60, 150)],
        Part(slab(-16, 16, 16, 3), 5, 1.0, solid=True),
        Part(slab(-12, 8, 13.5, 2.5), 6, GLASS),
        Part(slab(-8.5, 2.5, 11, 1), 8, 1.06),
        Part(slab(14, 15.6, 3, side=4.6), 5, (215, 250, 255)),
        Part(slab(14, 15.6, 3, side=-4.6), 5, (215, 250, 255)),
    ),
    "bus": _model(
        [(40, 200, 244), (30, 178, 240), (70, 214, 236)],
        Part(slab(-34, 34, 23, 2), 10, 1.0, solid=True),
        Part(slab(28, 32.5, 20, 1), 10, GLASS),
        *(Part(slab(-31, 26, 1.8, side=side), 10, GLASS) for side in (-9.4, 9.4)),
        Part(slab(-24, -6, 11, 1.5), 11, WHITE),
        *(Part(slab(back, back + 6, 7), 10, 0.72) for back in (2, 15)),
    ),
    "truck": _model(
        [(170, 92, 28), (150, 110, 30), (190, 120, 50)],
        Part(slab(10, 24, 19, 2), 8, WHITE, solid=True),
        Part(slab(18, 22, 16, 1), 8, GLASS),
        Part(slab(-24, 9, 22), 10, 1.0, solid=True),
        *(Part(slab(back, back + 1.2, 19), 10, 1.4) for back in range(-21, 8, 5)),
    ),
    "motor": _model(
        [(50, 40, 235), (110, 40, 230), (30, 70, 240)],
        Part(slab(-13, 13, 4, 1.5), 2, TYRE, solid=True),
        Part(oval(0, 22, 10), 4, 1.0, solid=True),
        Part(slab(5, 7, 15), 5, STEEL),
        Part(oval(-1, 8, 14), 6, (40, 32, 30)),
        Part(oval(0, 6.5, 6.5), 8, WHITE),
    ),
    "bicycle": _model(
        [(60, 240, 150), (110, 245, 90), (40, 240, 190)],
        Part(slab(-10, 10, 2.4, 0.8), 2, TYRE, solid=True),
        Part(slab(4.4, 5.8, 12), 4, STEEL),
        Part(oval(-1, 9, 14), 6, 1.0, solid=True),
        Part(oval(0.5, 4.6, 4.6), 8, (30, 36, 52)),
    ),
    "tanker": _model(
        [(24, 112, 238), (30, 90, 226), (20, 130, 245)],
        Part(slab(-27, 18, 12), 3, TYRE, solid=True),
        Part(slab(17, 29, 19, 2), 8, 1.0, solid=True),
        Part(slab(24, 27.5, 16, 1), 8, GLASS),
        Part(slab(-29, 15, 20, 5), 8, (168, 164, 160), solid=True),
        Part(slab(-28, 14, 13, 3), 9.5, STEEL),
        Part(slab(-26.5, 12.5, 5, 1.5), 10.5, (250, 250, 250)),
        *(Part(oval(centre, 5.5, 5.5), 11, 0.9) for centre in (-19, -7, 5)),
    ),
}
