"""A job: all that determines one training run."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from converters import Net, Solver
from repro.backbones.initialization import load_narrowed, load_pretrained
from repro.backbones.pretrained import Pretrained
from repro.data.dataset import Dataset
from repro.data.load import as_one_class
from repro.data.verification import missing_boxes, raise_first
from repro.errors import ReproError
from repro.families.catalog import NETS
from repro.families.files import net_files
from repro.families.ganet.net import Ganet
from repro.profiles import MEAN, PROFILES, Recipe
from repro.run_folder import Preprocessing, RunInfo

# Part of every key: raise it when the same files and data would train to different weights.
TRAINING_VERSION = 1
GANET_TILE = (2048, 2048)  # bounds the memory; tiling does not change GANet's scale


@dataclass(frozen=True)
class Job:
    info: RunInfo
    files: Mapping[str, str]  # the run folder's prototxts
    dataset: Dataset | None  # None where the net's own data layer reads its source
    initialize: Callable[[Net], object]
    by_object: bool = False
    after_step: Callable[[Solver], None] = lambda solver: None
    tuned: bool = True

    def without_tuning(self) -> "Job":
        return replace(self, tuned=False, info=replace(self.info, key=digest(self.info.key, "untuned")))


@dataclass(frozen=True)
class Setup:
    """What all rows of a table share."""

    dataset: Dataset
    profile: str
    backbone_files: Mapping[str, Path | None] = field(default_factory=dict)  # by backbone; timm's where there is none
    changes: Mapping[str, int] = field(default_factory=dict)  # to fields of the profile's recipes
    cache: Path | None = None  # for narrowed backbones
    fingerprint: str = field(init=False)

    def __post_init__(self) -> None:
        if self.profile not in PROFILES:
            raise ReproError(f"unknown profile {self.profile!r}; choose from {', '.join(PROFILES)}")
        object.__setattr__(self, "fingerprint", self.dataset.fingerprint())

    def recipe(self, family: str) -> Recipe:
        recipe = PROFILES[self.profile][family]
        return replace(recipe, **self.changes)  # type: ignore[arg-type]

    def pretrained(self, backbone: str, family: str) -> Pretrained | None:
        file = self.backbone_files.get(backbone)
        return Pretrained(backbone, file) if file or self.recipe(family).pretrained else None

    def job(self, name: str, seed: int) -> Job:
        design, dataset = NETS[name], self.dataset
        recipe, source = self.recipe(design.family), self.pretrained(design.backbone, design.family)
        if isinstance(design, Ganet):
            design, dataset = replace(design, stride_first=bool(source and source.from_caffe)), as_one_class(dataset)
            preprocessing = replace(
                fitted_preprocessing(dataset, MEAN, recipe.input_scale, None), frame=GANET_TILE, resize=recipe.resize
            )
        else:
            side = design.input_size(recipe)
            preprocessing = fitted_preprocessing(dataset, MEAN, recipe.input_scale, (side, side))
        files = net_files(name, design, recipe, dataset.classes, seed)
        settings = {
            "data": dataset.name,
            "fingerprint": self.fingerprint,
            "profile": self.profile,
            "recipe": asdict(recipe),
            "seed": seed,
            "backbone": source.origin if source else "random",
        }

        def initialize(net: Net) -> None:
            if source and recipe.narrow:
                key = digest(source.origin, asdict(replace(recipe, iterations=0, solver={})), self.fingerprint)
                load_narrowed(net, source, recipe, dataset.train, self.cache and self.cache / f"{key}.caffemodel")
            elif source:
                load_pretrained(net, source)

        key = digest(files, self.fingerprint, settings["backbone"], recipe.by_object)
        info = RunInfo(key, name, tuple(dataset.classes), preprocessing, settings)
        return Job(info, files, dataset, initialize, recipe.by_object)


def fitted_preprocessing(
    dataset: Dataset, mean: tuple[float, ...], scale: float, size: tuple[int, int] | None
) -> Preprocessing:
    """With the largest training frame as the tile, so that no frame of a size seen in training is ever tiled."""
    raise_first(missing_boxes(dataset))
    sides = np.concatenate([(sample.boxes[:, 2:] - sample.boxes[:, :2]).max(1) for sample in dataset.train])
    width, height = (max(sample.size[axis] for sample in dataset.train) for axis in (0, 1))
    return Preprocessing(mean, scale, size, (int(width), int(height)), int(np.quantile(sides, 0.99)))


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps([TRAINING_VERSION, *parts], sort_keys=True).encode()).hexdigest()[:16]
