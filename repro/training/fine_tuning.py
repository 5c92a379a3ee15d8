"""A job that starts from a finished run: its net and its weights, on other data."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any

import numpy as np

from converters import Net
from converters.formats import Blob, Message, Weights, pb, read_net, read_prototxt, read_weights, to_text
from repro.backbones.pretrained import file_digest
from repro.data.dataset import Dataset, class_key
from repro.data.load import as_one_class
from repro.data.pieces import with_large_images_cut
from repro.errors import ReproError
from repro.families import NETS, data_layers, family_of, output_layers
from repro.families.files import label_map, net_files
from repro.preprocessing import Preprocessing
from repro.recipe import Recipe
from repro.run_folder import RunFolder, RunInfo
from repro.training.caffe_job import set_length, shorten_averages
from repro.training.job import Job, digest
from repro.training.scale import fit_preprocessing

SHARE_OF_PROFILE = 4  # by default, fine-tuning takes a quarter of the profile's iterations
MOST_ITERATIONS = 1000
USUAL_OBJECT_SIZE = 32  # in the net's pixels, where neither the run nor its profile states one


def fine_tuning_job(
    start: RunFolder, dataset: Dataset, changes: Mapping[str, int], seed: int = 0, one_class: bool = False
) -> Job:
    """Make a job that trains `start` further. `changes` may give `iterations`, `batch` and `size`.

    The nets are the run's own prototxts, so that its weights fit whichever release or user wrote them.
    """
    before = start.read_detector_info()
    assert before.preprocessing
    train, deploy = read_net(start.path / "train.prototxt"), read_net(start.deploy)
    output, family = output_layers(deploy.layer)[-1]
    dataset = with_large_images_cut(as_one_class(dataset) if family.one_class else dataset)
    try:
        heads = family.set_classes(train, deploy, output, len(dataset.classes))
    except ReproError as error:
        raise ReproError(f"{start.deploy}: {error}") from None

    steps, recipe = before.preprocessing, before.recipe
    settings: dict[str, Any] = {"data": dataset.name, "fingerprint": dataset.fingerprint(), "seed": seed}
    if recipe and "profile" in before.settings:
        recipe = _shortened(before, recipe, steps, changes)
        design, iterations = NETS[before.net], recipe.schedule.iterations
        solver = net_files(before.net, design, recipe, dataset.classes, seed)["solver.prototxt"]
        _take_data_layers(train, design.build(before.net, recipe, len(dataset.classes), training=True))
        steps = Preprocessing(steps.mean, steps.scale, None, multiple=design.size_multiple(recipe))
        settings["profile"] = before.settings["profile"]
    else:
        if unusable := changes.keys() - {"iterations"}:
            raise ReproError(f"--{min(unusable)} does not apply to {start.path}, which a solver.prototxt made")
        iterations = changes.get("iterations", MOST_ITERATIONS)
        solver = _own_solver(start, iterations, seed)
        recipe = recipe and replace(recipe, schedule=recipe.schedule.lasting(iterations))
    shorten_averages(train, iterations)
    wanted = recipe.augmentation if recipe else None
    steps = fit_preprocessing(dataset, steps, wanted)
    files = {
        "train.prototxt": to_text(train),
        "deploy.prototxt": to_text(deploy),
        "solver.prototxt": solver,
        "labelmap.prototxt": label_map(dataset.classes),
    }
    settings |= {"recipe": recipe.stored()} if recipe else {}
    settings |= {"start": {"name": start.path.resolve().name, "key": before.key}, "unlisted": start.unlisted_data()}

    def initialize(net: Net) -> None:
        weights = with_new_heads(read_weights(start.weights), heads, before.classes, dataset.classes)
        if missing := net.load(weights, str(start.weights)).left_at_filler:
            raise ReproError(f"{start.weights}: has no weights for layer {missing[0]!r}")

    key = digest(files, settings["fingerprint"], file_digest(start.weights), before.classes, wanted and asdict(wanted))
    info = RunInfo(key, before.net, tuple(dataset.classes), steps, settings, one_class or family.one_class)
    return Job(info, files, dataset, initialize, earlier_images=start.read_training_images())


def _shortened(before: RunInfo, recipe: Recipe, steps: Preprocessing, changes: Mapping[str, int]) -> Recipe:
    """The run's recipe on a short schedule, with frames resized so that objects have the size that the net knows."""
    profile = family_of(before.net).recipes.get(before.settings["profile"], recipe)
    usual = min(-(-profile.schedule.iterations // SHARE_OF_PROFILE), MOST_ITERATIONS)
    recipe = replace(recipe, schedule=recipe.schedule.lasting(changes.get("iterations", usual)))
    known = recipe.augmentation.object_size or (round(steps.trained.size) if steps.trained else 0)
    object_size = 0 if "size" in changes else known or profile.augmentation.object_size or USUAL_OBJECT_SIZE
    recipe = recipe.changed(resize=1, longer_side=changes.get("size", 0), object_size=object_size)
    return recipe.in_batches_of(changes.get("batch", recipe.schedule.batch))


def _take_data_layers(net: Message, source: Message) -> None:
    old = [layer for layer, _ in data_layers(net.layer)]
    layers = [layer for layer, _ in data_layers(source.layer)] + [layer for layer in net.layer if layer not in old]
    joined = pb.NetParameter(layer=layers)
    net.ClearField("layer")
    net.MergeFrom(joined)


def _own_solver(start: RunFolder, iterations: int, seed: int) -> str:
    solver = read_prototxt(start.solver, pb.SolverParameter())
    set_length(solver, iterations)
    solver.random_seed = seed
    for field in ("test_iter", "test_interval", "test_state"):  # the test nets read the old data
        solver.ClearField(field)
    return to_text(solver)


def with_new_heads(weights: Weights, heads: Mapping[str, int], old: Sequence[str], new: Sequence[str]) -> Weights:
    """The weights, with each layer in `heads` scoring the classes `new`. `heads` gives its boxes in a cell.

    The background, and a class of the same name, keep their weights. Any other class starts from the mean of the old
    ones, which already tells objects from the ground.
    """
    labels = {class_key(name): label for label, name in enumerate(old, 1)}
    sources = [[0], *([labels[key]] if (key := class_key(name)) in labels else [*labels.values()] for name in new)]

    def converted(blob: Blob, boxes: int) -> Blob:
        shape = blob.values.shape
        by_class = blob.values.reshape(boxes, -1, *shape[1:])
        values = np.stack([by_class[:, source].mean(1) for source in sources], 1)
        return Blob(values.reshape(-1, *shape[1:]))

    return weights | {
        name: [blob and converted(blob, boxes) for blob in weights[name]] for name, boxes in heads.items()
    }
