"""Generated video of a street with known tracks, filmed by a camera that drifts, turns and climbs."""

import math
from collections.abc import Iterator
from dataclasses import replace
from random import Random
from typing import NamedTuple

import cv2
import numpy as np

from repro.data.known import XDUAV_CLASSES
from repro.data.scenes.models import MODELS, Colour
from repro.data.scenes.painting import paint, paint_vehicle
from repro.data.scenes.plan import LANE, SIZE, STALL_WIDTH, STALLS, Vehicle, plan_scene, pose_matrix

VIEW = 224  # the side of a frame, which is cut from a scene
_KINDS = ("car",) * 6 + ("bus", "truck", "motor")


class TrafficFrame(NamedTuple):
    """The arrays have a row for each vehicle of which at least a third is in view."""

    pixels: np.ndarray
    seconds: float
    ids: np.ndarray
    boxes: np.ndarray
    labels: np.ndarray
    centres: np.ndarray  # where each is on the ground, in the first frame's pixels


class _Trip(NamedTuple):
    kind: str
    paint: Colour
    v: float  # across the road
    start: float  # along the road, at the start
    speed: float  # in pixels a second
    heading: float


def traffic_video(seed: int, seconds: float, rate: float = 30) -> Iterator[TrafficFrame]:
    """Yield the frames of four lanes, two of which stop and go, beside a row of parked cars."""
    random = Random(f"traffic {seed}")
    camera = pose_matrix(SIZE / 2, SIZE / 2 - 25, random.uniform(-0.1, 0.1), 1)[:, :2]
    scene = replace(plan_scene(seed), light="day", camera=camera, lanes=2, stall_rows=[106], crossing=None, vehicles=[])
    ground, trips = paint(scene), _trips(random, seconds)
    phases = [random.uniform(0, 2 * math.pi) for _ in range(4)]
    first_view = _view(0, phases)
    for time in np.arange(round(seconds * rate)) / rate:
        image, view, rows = ground.copy(), _view(time, phases), []
        for number, trip in enumerate(trips):
            # In the outer lanes, all vehicles slow down together to a halt, and start again.
            driven = time + (2 * math.sin(time / 2) if abs(trip.v) > LANE else 0)
            if abs(u := trip.start + trip.speed * driven) > SIZE * 0.7:
                continue
            pose = pose_matrix(u, trip.v, trip.heading, 1) @ camera
            paint_vehicle(image, Vehicle(trip.kind, trip.paint, pose, ()))
            outline = (MODELS[trip.kind].points @ pose[:3] + pose[3]) @ view[:, :2].T + view[:, 2]
            whole = np.append(outline.min(0), outline.max(0))
            box = whole.clip(0, VIEW)
            if (box[2:] - box[:2]).prod() >= (whole[2:] - whole[:2]).prod() / 3:
                rows.append([number, *box, XDUAV_CLASSES.index(trip.kind) + 1, *first_view @ [*pose[3], 1]])
        table = np.reshape(rows, (-1, 8))
        pixels = cv2.warpAffine(image, view, (VIEW, VIEW), borderMode=cv2.BORDER_REFLECT)
        ids, labels = table[:, 0].astype(int), table[:, 5].astype(int)
        yield TrafficFrame(pixels, float(time), ids, table[:, 1:5].astype(np.float32), labels, table[:, 6:])


def _trips(random: Random, seconds: float) -> list[_Trip]:
    trips = [
        _Trip("car", random.choice(MODELS["car"].paints), 106, (stall + 0.5) * STALL_WIDTH, 0, math.pi / 2)
        for stall in STALLS
        if random.random() < 0.7
    ]
    for lane in (-1.5, -0.5, 0.5, 1.5):
        direction, speed = math.copysign(1, lane), random.uniform(35, 60) if abs(lane) > 1 else random.uniform(70, 160)
        position = SIZE / 2
        while position > -SIZE - speed * (seconds + 2):
            kind = random.choice(_KINDS)
            position -= MODELS[kind].length / 2 + random.uniform(8, 2 * speed)
            colour, heading = random.choice(MODELS[kind].paints), math.pi * (direction < 0)
            trips.append(_Trip(kind, colour, lane * LANE, direction * position, direction * speed, heading))
            position -= MODELS[kind].length / 2
    return trips


def _view(time: float, phases: list[float]) -> np.ndarray:
    """Return the (2, 3) affine map from the scene to the frame. The drift is about a car's length each way."""
    x, y, turn, climb = (
        math.sin(time * pace + phase) for pace, phase in zip((0.9, 0.6, 0.4, 0.3), phases, strict=True)
    )
    view = cv2.getRotationMatrix2D((SIZE / 2, SIZE / 2), 7 * turn, 1.03 + 0.07 * climb)
    view[:, 2] += (VIEW - SIZE) / 2 + np.array([28 * x, 20 * y])
    return view
