"""What `eval` and `detect` need of a user's own job: its deploy net, class names and preprocessing."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from converters.formats import Message, locate, pb, read_net
from repro.data.dataset import Dataset
from repro.data.load import as_one_class
from repro.data.readers.classes import class_names
from repro.errors import ReproError
from repro.families import data_layers, output_layers
from repro.preprocessing import TILE, Preprocessing
from repro.run_folder import RunInfo
from repro.training.scale import fit_preprocessing


class Deployment(NamedTuple):
    net: Message
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    one_class: bool


def find_deployment(
    solver: Path, train: Message, tests: list[Message], dataset: Dataset | None, origin: RunInfo | None
) -> Deployment | None:
    """From a test net that detects, or else from the deploy.prototxt beside the solver.

    `origin` is the run in whose folder the solver lies, if any.
    """
    beside = solver.with_name("deploy.prototxt")
    for net in (*tests, train):
        if not (sources := data_layers(net.layer)) or (net is train and not beside.exists()):
            continue
        data = sources[-1][0]  # in a net for both phases, the last data layer is the TEST one
        deploy = read_net(beside) if net is train else _without_labels(net, data)
        if output_layers(deploy.layer):
            return _describe(solver, deploy, data, dataset, origin)
    return None


def _without_labels(test: Message, data: Message) -> Message:
    size = data.transform_param.resize_param
    net = pb.NetParameter(name=test.name)
    shape = {"dim": [1, 3, size.height or 512, size.width or 512]}
    net.layer.add(name="data", type="Input", top=data.top[:1], input_param={"shape": [shape]})
    net.layer.extend(x for x in test.layer if x.type != data.type and set(data.top[1:]).isdisjoint(x.bottom))
    return net


def _describe(
    solver: Path, deploy: Message, data: Message, dataset: Dataset | None, origin: RunInfo | None
) -> Deployment:
    param, shapes = data.transform_param, deploy.layer[0].input_param.shape
    if param.mean_file:
        raise ReproError(f"{solver}: a detector's mean_file is not supported; give mean_value")
    output, family = output_layers(deploy.layer)[-1]
    size = (shapes[0].dim[-1], shapes[0].dim[-2]) if shapes and param.HasField("resize_param") else None
    steps = Preprocessing(tuple(param.mean_value) or (0,), param.scale, size, None if size else (TILE, TILE))
    if origin and origin.preprocessing:  # its prototxts do not say how frames are resized
        known = origin.preprocessing
        steps = replace(steps, size=known.size and size, resize=known.resize, multiple=known.multiple)
    if family.one_class:
        classes: tuple[str, ...] = ("vehicle",)
        dataset = dataset and as_one_class(dataset)
    else:
        count = output.detection_output_param.num_classes - 1
        labels = None if dataset else locate(data.annotated_data_param.label_map_file, solver.parent)
        classes = tuple(dataset.classes) if dataset else class_names(labels, count)
        if len(classes) > count:
            raise ReproError(f"{solver}: its net has {count} classes, and the data set has {len(classes)}")
    if dataset:
        steps = fit_preprocessing(dataset, steps, origin.recipe.augmentation if origin and origin.recipe else None)
    return Deployment(deploy, classes, steps, family.one_class)
