"""A scene without its vehicles: roads, markings, the parking lot, houses and trees."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple, TypeAlias

import cv2
import numpy as np

from repro.data.scenes.canvas import SUBPIXEL_BITS, disc, fill, fill_between, fixed_point, shade
from repro.data.scenes.models import Colour
from repro.data.scenes.plan import AISLE, CYCLE_LANE, LANE, PAVEMENT, SIZE, STALL_DEPTH, STALL_WIDTH, STALLS, Scene

Corners: TypeAlias = tuple[float, float, float, float]  # u and v of one corner or end, then of the other

FAR = 400  # out of view on every side
LAWNS = ((74, 122, 92), (78, 128, 112), (96, 134, 138), (66, 110, 78))
ROOFS = ((84, 98, 158), (128, 122, 118), (96, 116, 150), (150, 156, 164))
MARKING = (214, 218, 218)


class Tree(NamedTuple):
    centre: np.ndarray
    radius: float


def paint_ground(scene: Scene, random: Random) -> np.ndarray:
    image = np.empty((SIZE, SIZE, 3), np.uint8)
    cv2.rectangle(image, (0, 0), (SIZE, SIZE), random.choice(LAWNS), -1)
    asphalt, paving = shade((98, 94, 92), random.uniform(0.85, 1.2)), shade((160, 166, 170), random.uniform(0.9, 1.05))
    kerb, edge = scene.kerb, scene.kerb - CYCLE_LANE
    strips = ((kerb + PAVEMENT, paving), (kerb, shade(asphalt, 0.88)), (edge, asphalt))
    areas: list[tuple[Corners, Colour]] = [((-FAR, -half, FAR, half), colour) for half, colour in strips]
    lines: list[Corners] = [(-FAR, v, FAR, v) for v in (-edge, edge)]
    dashes = range(-280 + random.randrange(28), 280, 28)
    lines += [(u, v, u + 13, v) for v in (-LANE, LANE) if scene.lanes > 1 for u in dashes]
    if (u := scene.crossing) is not None:
        areas.append(((u - LANE - PAVEMENT, -FAR, u + LANE + PAVEMENT, -kerb - 1), paving))
        areas.append(((u - LANE, -FAR, u + LANE, -edge), asphalt))
        areas += [((u + x, -kerb - 13, u + x + 3, -kerb - 1), MARKING) for x in range(3 - LANE, LANE - 3, 8)]
        lines += [(u, v, u, v - 13) for v in range(-int(kerb) - 22, -FAR, -28)]
    if scene.stall_rows:
        left, right = STALLS.start * STALL_WIDTH, STALLS.stop * STALL_WIDTH
        areas.append(((left - 6, kerb + PAVEMENT + 2, right + 6, _lot_end(scene)), shade(asphalt, 1.14)))
        for row in scene.stall_rows:
            near, far = row - STALL_DEPTH / 2, row + STALL_DEPTH / 2
            lines += [(u, near, u, far) for u in range(left, right + 1, STALL_WIDTH)]
    for area, colour in areas:
        fill(image, _rectangle(scene, *area), colour)
    for _ in range(random.randint(2, 6)):  # drains and oil stains
        spot = _projected(scene, [(random.uniform(-170, 170), random.uniform(-edge + 6, edge - 6))])[0]
        disc(image, spot, random.uniform(1.5, 4), shade(asphalt, random.uniform(0.65, 0.9)))
    for segments, colour in ((lines, MARKING), ([(-FAR, v, FAR, v) for v in (-1.2, 1.2)], (110, 190, 214))):
        ends = fixed_point(_projected(scene, segments)).reshape(-1, 2, 2)
        cv2.polylines(image, list(ends), False, colour, 1, cv2.LINE_AA, SUBPIXEL_BITS)
    return image


def plan_verges(scene: Scene, random: Random) -> tuple[list[Corners], list[Tree]]:
    """Return the houses and the trees. Street trees reach over the cycle lane."""
    houses, trees = [], []
    for side, start in ((-1, scene.kerb + PAVEMENT), (1, _lot_end(scene))):
        u = -260 + random.uniform(0, 40)
        while u < 260:
            width = random.uniform(52, 92)
            if side > 0 or scene.crossing is None or abs(u + width / 2 - scene.crossing) > width / 2 + LANE + PAVEMENT:
                if random.random() < 0.55:
                    near = start + random.uniform(22, 32)
                    houses.append((u, side * near, u + width, side * (near + random.uniform(50, 70))))
                else:
                    spots = [(u + random.uniform(0, width), side * (start + random.uniform(22, 100))) for _ in range(3)]
                    trees += [Tree(spot, random.uniform(9, 16)) for spot in _projected(scene, spots)]
                if random.random() < 0.6:
                    spot = _projected(scene, [(u + width / 2, side * (start + 1))])[0]
                    trees.append(Tree(spot, random.uniform(11, 17)))
            u += width + random.uniform(10, 24)
    return houses, trees


def paint_house(
    image: np.ndarray, shadows: np.ndarray, scene: Scene, corners: Corners, sun: np.ndarray, random: Random
) -> None:
    left, near, right, far = corners
    colour, height = random.choice(ROOFS), 12
    base, roof = (_rectangle(scene, left, near, right, far, z) for z in (0, height))
    fill_between(shadows, base, base + (sun * height * (1 << SUBPIXEL_BITS)).astype(np.int32), (255, 255, 255))
    fill_between(shadows, base, roof, (0, 0, 0))
    fill_between(image, base, roof, (150, 164, 176))
    fill(image, roof, colour)
    fill(image, _rectangle(scene, left, near, right, (near + far) / 2, height), shade(colour, 0.82))


def paint_tree(image: np.ndarray, tree: Tree, sun: np.ndarray, random: Random) -> None:
    leaves = shade((46, 88, 52), random.uniform(0.85, 1.2))
    for size, spread, light in ((0.62, 0.4, 0.8), (0.4, 0.36, 1.05), (0.22, 0.36, 1.28)):
        middle = tree.centre - sun * tree.radius * (light - 0.8) * 0.5
        for angle in np.arange(0, 6, 1.26) + random.uniform(0, 6):
            offset = np.array([np.cos(angle), np.sin(angle)]) * tree.radius * spread * random.uniform(0.6, 1.1)
            disc(image, middle + offset, tree.radius * size, shade(leaves, light))


def _lot_end(scene: Scene) -> float:
    return scene.stall_rows[-1] + STALL_DEPTH / 2 + AISLE if scene.stall_rows else scene.kerb + PAVEMENT


def _projected(scene: Scene, points: Sequence[tuple[float, ...]], height: float = 0) -> np.ndarray:
    return np.reshape(points, (-1, 2)) @ scene.camera[:2] + height * scene.camera[2] + scene.camera[3]


def _rectangle(scene: Scene, left: float, near: float, right: float, far: float, height: float = 0) -> np.ndarray:
    return fixed_point(_projected(scene, [(left, near), (right, near), (right, far), (left, far)], height))
