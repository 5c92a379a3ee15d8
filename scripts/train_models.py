"""Train a run that ships, and copy it into repro/models/. Interrupted, the same command goes on.

python scripts/train_models.py aerial|thermal [--work DIR] [--iterations N]
"""

import argparse
import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from converters.process import tune_for_command
from repro.data.collages import CAR, SIDE, Source, collage
from repro.data.dataset import Dataset, Sample
from repro.data.identity import image_keys
from repro.data.load import load_dataset
from repro.machine import Compute
from repro.preprocessing import box_sizes
from repro.recipe import Recipe
from repro.run_folder import SHIPPED_RUNS, RunFolder, RunInfo
from repro.training.calibration import calibrated
from repro.training.job import Setup
from repro.training.train import train

ITERATIONS = {"aerial": 14_000, "thermal": 10_000}
COLLAGES = 6_000
NO_VEHICLES = ("Bicycle", "bicycle", "motor", "cyclist")


class ThermalSetup(Setup):
    """The `cpu` profile with a narrower neck, which keeps the run under 5 MB, and somewhat larger objects."""

    def recipe(self, net: str) -> Recipe:
        return super().recipe(net).changed(neck=48, object_size=26)


class AerialSetup(Setup):
    """For unseen places: more of ImageNet's features, changed more slowly, and a wider range of sizes."""

    def recipe(self, net: str) -> Recipe:
        recipe = super().recipe(net).changed(stages=(32, 64, 96, 112, 48), fc=48, neck=48)
        recipe = recipe.changed(object_size=CAR, zoom=(0.55, 1.9), favour_small=0)
        return recipe.changed(solver={**recipe.schedule.solver, "base_lr": 1.2e-3, "muon_decay": 0.1})


def sources(dataset: Dataset, samples: Sequence[Sample], top_down: bool) -> list[Source]:
    labels = [label for label, name in enumerate(dataset.classes, 1) if name not in NO_VEHICLES]
    with_boxes = ((sample, sample.boxes[np.isin(sample.labels, labels)]) for sample in samples)
    return [Source(sample.read(), boxes, top_down) for sample, boxes in with_boxes if len(boxes)]


def write_collages(folder: Path) -> list[Sample]:
    """Write the aerial run's training set in YOLO's layout, and return the real frames that it is made of."""
    cars, thermal, generated = (load_dataset(name and Path(name)) for name in ("aerial-cars", "hit-uav", None))
    frames = [*cars.train, *cars.test]
    if not (folder / "data.yaml").exists():
        # Each scene counts alike, however many frames it has.
        scenes = [
            sources(cars, [f for f in frames if f.sequence == name], True)
            for name in sorted({f.sequence for f in frames})
        ]
        colour = [scene[index % len(scene)] for scene in scenes for index in range(26)]
        high_up = [each for each in sources(thermal, thermal.train, False) if each.car < 60]  # these fill a collage
        grounds = [colour, high_up, sources(generated, generated.train, False)]
        for index in range(COLLAGES):
            rng, split = np.random.default_rng(index), "val" if index < 16 else "train"
            view = collage(grounds[rng.choice(3, p=[0.55, 0.37, 0.08])], colour, rng)
            boxes = view.boxes.clip(0, SIDE)
            boxes = boxes[box_sizes(boxes) > 0.55 * box_sizes(view.boxes)]
            for kind in ("images", "labels"):
                (folder / kind / split).mkdir(parents=True, exist_ok=True)
            quality = [cv2.IMWRITE_JPEG_QUALITY, int(rng.integers(70, 98))]
            cv2.imwrite(str(folder / "images" / split / f"{index}.jpg"), view.image, quality)
            rows = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]]) / SIDE
            np.savetxt(folder / "labels" / split / f"{index}.txt", rows, "0 %.5f %.5f %.5f %.5f")
        (folder / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [vehicle]\n")
    return [*frames, *thermal.train]


def calibrated_on_photographs(run: RunFolder) -> RunInfo:
    """Many of a collage's vehicles are barely visible, so a count threshold that suits collages is too low."""
    cars = load_dataset(Path("aerial-cars"), one_class=True)

    def at_trained_scale(sample: Sample) -> Sample:
        factor = CAR / np.median(box_sizes(sample.boxes))
        image = cv2.resize(sample.read(), None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
        return replace(sample, read=lambda: image, size=image.shape[1::-1], boxes=sample.boxes * factor)

    return calibrated(
        run.read_info(), run, replace(cars, train=list(map(at_trained_scale, [*cars.train, *cars.test]))), Compute()
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=ITERATIONS)
    parser.add_argument("--work", type=Path, default=Path("runs/models"))
    parser.add_argument("--iterations", type=int)
    given = parser.parse_args()
    tune_for_command()
    run, frames = RunFolder(given.work / given.name), []
    changes = {"iterations": given.iterations or ITERATIONS[given.name]}
    if given.name == "aerial":
        frames = write_collages(given.work / "collages")
        job = AerialSetup(load_dataset(given.work / "collages"), "cpu", changes=changes).job("setting-r", 0)
    else:
        job = ThermalSetup(load_dataset(Path("hit-uav")), "cpu", changes=changes).job("bdig", 0)
    train(job, run)
    shipped = RunFolder(SHIPPED_RUNS / given.name)
    shipped.path.mkdir(parents=True, exist_ok=True)
    for file in (*run.path.glob("*.prototxt"), run.weights, run.info_file):
        shutil.copy(file, shipped.path)
    if frames:
        shipped.write_info(calibrated_on_photographs(run))
    # `eval` must know the real frames behind the collages.
    keys = image_keys(frames) or run.training_images.read_text().split()
    shipped.training_images.write_text("".join(f"{key}\n" for key in keys))


if __name__ == "__main__":
    main()
