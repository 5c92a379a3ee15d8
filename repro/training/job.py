"""A job: all that determines one training run."""

import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from converters import Net, Solver, __version__
from repro.backbones.initialization import load_narrowed, load_pretrained
from repro.backbones.pretrained import Pretrained
from repro.data.dataset import Dataset
from repro.data.load import as_one_class
from repro.data.pieces import with_large_images_cut
from repro.errors import ReproError
from repro.families import NETS, Family, family_of, recipe_of
from repro.families.files import net_files
from repro.families.own import OwnNet
from repro.machine import Compute
from repro.preprocessing import Preprocessing
from repro.recipe import MEAN, Recipe
from repro.run_folder import RunInfo
from repro.training.scale import fit_preprocessing
from repro.training.starting_values import first_images, start_as_identity

# Part of every key: raise it when the same files and data would train to different weights.
TRAINING_VERSION = 2


@dataclass(frozen=True)
class Job:
    info: RunInfo
    files: Mapping[str, str]  # the run folder's prototxts
    dataset: Dataset | None  # None where the net's own data layer reads its source
    initialize: Callable[[Net], object]
    after_step: Callable[[Solver], None] = lambda solver: None
    compute: Compute = field(default_factory=lambda: Compute(torch.device("cpu")))
    earlier_images: tuple[str, ...] = ()  # the keys of the images that the starting weights were trained on
    changes: Mapping[str, int] | None = None  # what the user changed in the profile; None for a job without a profile

    def on(self, compute: Compute) -> "Job":
        """The job on this device. An exact job is another run; one that moves to another device is the same."""
        key = exact_key(self.info.key) if compute.exact else self.info.key
        return replace(self, compute=compute, info=replace(self.info, key=key))


@dataclass(frozen=True)
class Setup:
    """What all rows of a table share."""

    dataset: Dataset
    profile: str
    backbone_files: Mapping[str, Path | None] = field(default_factory=dict)  # by backbone; timm's where there is none
    changes: Mapping[str, int] = field(default_factory=dict)  # to the profile's iterations, batch or size
    cache: Path | None = None  # for narrowed backbones
    one_class: bool = False  # the data set's classes have been merged
    compute: Compute = field(default_factory=Compute)
    own: Mapping[str, OwnNet] = field(default_factory=dict)  # the user's nets, by name

    @cached_property
    def fingerprint(self) -> str:
        return self.dataset.fingerprint()

    @cached_property
    def _in_frames(self) -> Dataset:
        return with_large_images_cut(self.dataset)

    def family(self, net: str) -> Family:
        return self.own[net].family if net in self.own else family_of(net)

    def recipe(self, net: str) -> Recipe:
        if net in self.own:
            return self.own[net].fitted(self.recipe(next(iter(self.family(net).nets))))
        recipe = recipe_of(net, self.profile)
        if iterations := self.changes.get("iterations"):
            recipe = replace(recipe, schedule=recipe.schedule.lasting(iterations))
        if size := self.changes.get("size"):
            recipe = _with_size(net, recipe, size)
        return recipe.in_batches_of(self.changes.get("batch", recipe.schedule.batch))

    def job(self, name: str, seed: int) -> Job:
        family, design, recipe = self.family(name), self.own.get(name) or NETS[name], self.recipe(name)
        dataset = as_one_class(self._in_frames) if family.one_class else self._in_frames
        file, source = self.backbone_files.get(design.backbone or ""), None
        if design.backbone and (file or recipe.widths.pretrained):
            source = Pretrained(design.backbone, file)
            design = design.for_weights(source)
        wanted, side = recipe.augmentation, design.input_size(recipe)
        warp = (side, side) if family.warps and not wanted.rescales else None
        steps = Preprocessing(MEAN, wanted.input_scale, warp, resize=wanted.resize)
        steps = fit_preprocessing(dataset, replace(steps, multiple=design.size_multiple(recipe)), wanted)
        files = net_files(name, design, recipe, dataset.classes, seed)
        settings = {
            "data": dataset.name,
            "fingerprint": self.fingerprint,
            "profile": self.profile,
            "recipe": recipe.stored(),
            "seed": seed,
            "backbone": source.origin if source else "random",
            "release": __version__,
        }

        def initialize(net: Net) -> None:
            net.refill(seed)
            if source and recipe.widths.narrow:
                key = digest(source.origin, asdict(recipe.widths), wanted.input_scale, self.fingerprint)
                load_narrowed(net, source, recipe, dataset.train, self.cache and self.cache / f"{key}.caffemodel")
            elif source:
                load_pretrained(net, source)
            if gains := family.identity_gains([node.name for node in net.nodes], recipe):
                start_as_identity(net, gains, first_images(net, dataset.train, seed, wanted, steps))

        key = run_key(files, settings)
        info = RunInfo(key, name, tuple(dataset.classes), steps, settings, family.one_class or self.one_class)
        return Job(info, files, dataset, initialize, changes=self.changes).on(self.compute)


def _with_size(net: str, recipe: Recipe, size: int) -> Recipe:
    """A profile that warps frames warps them to this size; any other resizes their longer side to it."""
    before = recipe.augmentation
    if family_of(net).warps and not before.rescales:
        if size % (multiple := NETS[net].size_multiple(recipe)):
            raise ReproError(
                f"--size {size}: {net} takes a multiple of {multiple}, such as {size // multiple * multiple}"
            )
        return recipe.changed(size=size)
    multiple = NETS[net].size_multiple(recipe)
    largest_crop = max(before.crop, *before.finish or ())
    return recipe.changed(size=-(-max(size, largest_crop) // multiple) * multiple, longer_side=size, object_size=0)


def run_key(files: Mapping[str, str], settings: Mapping[str, Any]) -> str:
    """The key of a run of a profile. Its prototxts hold the rest of the recipe, and the seed."""
    images = Recipe.from_stored(settings["recipe"]).augmentation
    return digest(files, settings["fingerprint"], settings["backbone"], asdict(images))


def exact_key(key: str) -> str:
    return digest(key, "untuned")


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps([TRAINING_VERSION, *parts], sort_keys=True).encode()).hexdigest()[:16]
