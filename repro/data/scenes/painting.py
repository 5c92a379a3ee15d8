"""Painting a planned scene."""

import math
from functools import cache
from random import Random

import cv2
import numpy as np

from repro.data.scenes.canvas import disc, fill, fill_between, fixed_point, shade
from repro.data.scenes.ground import Tree, paint_ground, paint_house, paint_tree, plan_verges
from repro.data.scenes.models import MODELS
from repro.data.scenes.plan import SIZE, Scene, Vehicle

FULL = (255, 255, 255)
# For each light: how dark a shadow is, then each BGR channel's gain and offset.
LIGHTING = {
    "day": (0.38, (1.0, 1.0, 1.0), (0, 0, 0)),
    "night": (0.15, (0.68, 0.58, 0.54), (10, 2, 0)),
    "fog": (0.15, (0.68, 0.68, 0.68), (66, 64, 62)),
}


def paint(scene: Scene) -> np.ndarray:
    """Return the scene as (SIZE, SIZE, 3) uint8 BGR. The same scene always gives the same pixels."""
    random = Random(f"paint {scene.seed}")
    bearing = random.uniform(0, 2 * math.pi)
    sun = random.uniform(0.35, 0.7) * np.array([math.cos(bearing), math.sin(bearing)])  # a shadow's run for each height
    darkness, gain, offset = LIGHTING[scene.light]

    image, shadows = paint_ground(scene, random), np.zeros((SIZE, SIZE, 3), np.uint8)
    houses, trees = plan_verges(scene, random)
    trees = [tree for tree in trees if _in_view(tree) and not any(_hides(tree, each) for each in scene.vehicles)]
    for corners in houses:
        paint_house(image, shadows, scene, corners, sun, random)
    for tree in trees:
        disc(shadows, tree.centre + sun * tree.radius, tree.radius * 0.95, FULL)
    for vehicle in scene.vehicles:
        _cast_shadow(shadows, vehicle, sun)
    image = cv2.subtract(image, cv2.multiply(image, cv2.blur(shadows, (3, 3)), scale=darkness / 255))
    if scene.light == "night":
        image = cv2.add(image, _headlights(scene))
    for vehicle in scene.vehicles:
        paint_vehicle(image, vehicle)
    for tree in trees:
        paint_tree(image, tree, sun, random)

    left, top = random.randrange(SIZE), random.randrange(SIZE)
    image = cv2.multiply(image, _grain()[top : top + SIZE, left : left + SIZE], scale=random.uniform(0.94, 1.06) / 128)
    return cv2.transform(image, np.column_stack([np.diag(gain), offset]))


def _in_view(tree: Tree) -> bool:
    return bool(np.abs(tree.centre - SIZE / 2).max() < SIZE / 2 + 2 * tree.radius)


def _hides(tree: Tree, vehicle: Vehicle) -> bool:
    """A tree may cover a vehicle's edge, but not its middle."""
    left, top, right, bottom = vehicle.box
    return math.dist(tree.centre, ((left + right) / 2, (top + bottom) / 2)) < tree.radius + 3


def _outlines(vehicle: Vehicle, rise: np.ndarray) -> list[np.ndarray]:
    """Project each part's outline into the image, moved by `rise` for each unit of its height."""
    model = MODELS[vehicle.kind]
    points = fixed_point(model.points[:, :2] @ vehicle.pose[:2] + model.points[:, 2:] * rise + vehicle.pose[3])
    outlines, start = [], 0
    for part in model.parts:
        outlines.append(points[start : start + len(part.outline)])
        start += len(part.outline)
    return outlines


def _cast_shadow(shadows: np.ndarray, vehicle: Vehicle, sun: np.ndarray) -> None:
    for part, base, tip in zip(
        MODELS[vehicle.kind].parts, _outlines(vehicle, np.zeros(2)), _outlines(vehicle, sun), strict=True
    ):
        if part.solid:
            fill_between(shadows, base, tip, FULL)


def paint_vehicle(image: np.ndarray, vehicle: Vehicle) -> None:
    parts = MODELS[vehicle.kind].parts
    colours = [part.colour if isinstance(part.colour, tuple) else shade(vehicle.paint, part.colour) for part in parts]
    tops = _outlines(vehicle, vehicle.pose[2])
    for part, colour, base, top in zip(parts, colours, _outlines(vehicle, np.zeros(2)), tops, strict=True):
        if part.solid:
            fill_between(image, base, top, shade(colour, 0.6))
    for colour, top in zip(colours, tops, strict=True):
        fill(image, top, colour)


def _headlights(scene: Scene) -> np.ndarray:
    glow = np.zeros((SIZE, SIZE, 3), np.uint8)
    for vehicle in scene.vehicles:
        nose = MODELS[vehicle.kind].length / 2
        if vehicle.kind != "bicycle":
            beam = np.array([(nose, -4), (nose + 20, -9), (nose + 20, 9), (nose, 4)])
            fill(glow, fixed_point(beam @ vehicle.pose[:2] + vehicle.pose[3]), (22, 62, 78))
    return cv2.blur(glow, (9, 9))


@cache
def _grain() -> np.ndarray:
    """Return a texture of blotches and speckle around grey level 128, from which each scene cuts a piece."""
    random = np.random.RandomState(0)
    side = 2 * SIZE
    octaves = (
        cv2.resize(random.normal(0, strength, (cells, cells)), (side, side), interpolation=cv2.INTER_CUBIC)
        for cells, strength in ((12, 4), (60, 2), (side, 3))
    )
    return np.repeat((128 + sum(octaves, np.zeros((side, side)))).astype(np.uint8)[:, :, None], 3, 2)
