"""Where a scene's roads and vehicles lie. On the ground, u runs along the main road and v across it."""

import math
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

import numpy as np

from repro.data.scenes.models import MODELS, Colour

SIZE = 320
SMALLEST_SIDE = 12
LANE, CYCLE_LANE, PAVEMENT = 28, 18, 9
STALL_WIDTH, STALL_DEPTH, AISLE = 24, 38, 26
STALLS = range(-6, 6)

# Cycled through by seed, with lengths that share no factor, so that each split has every pair.
LIGHTS = ("day", "day", "night", "day", "day", "fog", "day")
VIEWS = ("bird", "front", "bird", "side")


class Vehicle(NamedTuple):
    kind: str
    paint: Colour
    pose: np.ndarray  # (4, 2): from the model's x, y, z and 1 to the image
    box: tuple[float, ...]


@dataclass(frozen=True)
class Scene:
    seed: int
    light: str
    view: str
    camera: np.ndarray  # (4, 2): from u, v, height and 1 to the image
    lanes: int  # each way
    stall_rows: list[float]  # v of each parking row's middle
    crossing: float | None  # u of a side street, which leaves towards negative v
    vehicles: list[Vehicle] = field(default_factory=list)

    @property
    def kerb(self) -> float:
        return self.lanes * LANE + CYCLE_LANE


def plan_scene(seed: int) -> Scene:
    random = Random(seed)
    view = VIEWS[seed % len(VIEWS)]
    lanes, rows = random.choice([(2, 0), (2, 1), (2, 1), (1, 2), (2, 2)])
    first_row = lanes * LANE + CYCLE_LANE + PAVEMENT + 4 + STALL_DEPTH / 2
    scene = Scene(
        seed,
        LIGHTS[seed % len(LIGHTS)],
        view,
        _camera(random, view, centre=rows * 26 + random.uniform(-20, 20)),
        lanes,
        [first_row + row * (STALL_DEPTH + AISLE) for row in range(rows)],
        random.uniform(-80, 80) if random.random() < 0.5 else None,
    )
    wanted = random.randint(8, 25)
    kinds = list(MODELS) * 5
    offset = random.randrange(len(MODELS))
    # Long vehicles go first, while there is room; small ones make up for any that found none.
    queue = sorted(kinds[offset : offset + wanted], key=lambda kind: -MODELS[kind].length)
    taken: list[tuple[float, ...]] = []
    for kind in queue + ["car", "motor", "bicycle"] * 8:
        if len(scene.vehicles) < wanted and (vehicle := _place(scene, kind, taken, random)):
            scene.vehicles.append(vehicle)
    scene.vehicles.sort(key=lambda vehicle: vehicle.box[3])  # far ones are painted first
    return scene


def _camera(random: Random, view: str, centre: float) -> np.ndarray:
    along_axis = {"bird": random.choice([0, 90]), "front": 90, "side": 0}[view] + random.choice([0, 180])
    spread = 45 if view == "bird" and random.random() < 0.3 else 10
    camera = pose_matrix(0, 0, math.radians(along_axis + random.uniform(-spread, spread)), random.uniform(0.92, 1.15))[
        :, :2
    ]
    if view != "bird":  # the ground is foreshortened, and what is high leans up the image
        camera[:2, 1] *= 0.8
        camera[2] = 0, -0.6
    camera[3] = SIZE / 2 - centre * camera[1]
    return camera


def pose_matrix(u: float, v: float, heading: float, scale: float) -> np.ndarray:
    cos, sin = scale * math.cos(heading), scale * math.sin(heading)
    return np.array([[cos, sin, 0, 0], [-sin, cos, 0, 0], [0, 0, scale, 0], [u, v, 0, 1]])


def _place(scene: Scene, kind: str, taken: list[tuple[float, ...]], random: Random) -> Vehicle | None:
    """Place a vehicle on a free spot, wholly in view, and add its footprint to `taken`."""
    model, scale = MODELS[kind], random.uniform(0.94, 1.08)
    for _ in range(25):
        u, v, quarter_turns = _spot(scene, kind, random)
        reach = (scale * model.length / 2 + 2, 8 if model.length < 30 else 11)[:: -1 if quarter_turns % 2 else 1]
        if any(abs(u - other[0]) < reach[0] + other[2] and abs(v - other[1]) < reach[1] + other[3] for other in taken):
            continue
        pose = pose_matrix(u, v, quarter_turns * math.pi / 2 + random.uniform(-0.06, 0.06), scale) @ scene.camera
        tops = model.points @ pose[:3] + pose[3]
        points = np.vstack([tops, tops - model.points[:, 2:] * pose[2]])
        left, top, right, bottom = box = tuple(np.append(points.min(0), points.max(0)).round(1).tolist())
        if min(box) >= 0 and max(box) <= SIZE and min(right - left, bottom - top) >= SMALLEST_SIDE:
            taken.append((u, v, *reach))
            return Vehicle(kind, random.choice(model.paints), pose, box)
    return None


def _spot(scene: Scene, kind: str, random: Random) -> tuple[float, float, int]:
    """Return a spot for a vehicle as u, v and the heading in quarter turns."""
    side, draw = random.choice([-1, 1]), random.random()
    if scene.stall_rows and draw < {"car": 0.7, "motor": 0.3, "bicycle": 0.2}.get(kind, 0):
        return (random.choice(STALLS) + 0.5) * STALL_WIDTH, random.choice(scene.stall_rows), side
    if scene.crossing is not None and draw > 0.82:
        return scene.crossing - side * LANE / 2, -scene.kerb - random.uniform(30, 120), side
    on_cycle_lane = kind == "bicycle" or (kind == "motor" and random.random() < 0.4)
    across = scene.kerb - CYCLE_LANE / 2 if on_cycle_lane else (random.randrange(scene.lanes) + 0.5) * LANE
    return random.uniform(-170, 170), side * across + random.uniform(-1, 1), 1 - side
