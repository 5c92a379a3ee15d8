"""Generated street scenes with the six XDUAV classes, for a run that needs no download."""

from functools import cache, partial

import numpy as np

from repro.data.dataset import Dataset, Sample
from repro.data.known import XDUAV_CLASSES
from repro.data.scenes.painting import paint
from repro.data.scenes.plan import SIZE, plan_scene

TRAIN_SEEDS = range(400)
TEST_SEEDS = range(1000, 1080)


@cache
def generated_scenes() -> Dataset:
    train, test = (tuple(map(scene_sample, seeds)) for seeds in (TRAIN_SEEDS, TEST_SEEDS))
    return Dataset("generated", XDUAV_CLASSES, train, test, protocol="voc", generated=True, layout="generated scenes")


def scene_sample(seed: int) -> Sample:
    scene = plan_scene(seed)
    return Sample(
        id=f"scene_{seed:04}",
        read=partial(paint, scene),
        size=(SIZE, SIZE),
        boxes=np.array([vehicle.box for vehicle in scene.vehicles], np.float32),
        labels=np.array([XDUAV_CLASSES.index(vehicle.kind) + 1 for vehicle in scene.vehicles], np.int64),
        difficult=np.zeros(len(scene.vehicles), bool),
        ignore=np.zeros((0, 4), np.float32),
        attributes={"light": scene.light, "view": scene.view},
    )
