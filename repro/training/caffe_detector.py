"""What `eval` and `detect` need of a user's own job: its deploy net, class names and preprocessing."""

from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from converters.formats import Message, locate, pb, read_net
from repro.data.dataset import Dataset
from repro.data.readers.classes import class_names
from repro.detection.detector import OUTPUT_LAYERS
from repro.errors import ReproError
from repro.run_folder import Preprocessing
from repro.training.job import GANET_TILE, fitted_preprocessing

_DATA = ("AnnotatedData", "GANetData")


class Deployment(NamedTuple):
    net: Message
    classes: tuple[str, ...]
    preprocessing: Preprocessing


def find_deployment(solver: Path, train: Message, tests: list[Message], dataset: Dataset | None) -> Deployment | None:
    """From a test net that detects, or else from the deploy.prototxt beside the solver."""
    for test in tests:
        if (data := _last(test, _DATA)) and _last(test, OUTPUT_LAYERS):
            return _describe(solver, _without_labels(test, data), data, dataset)
    beside = solver.with_name("deploy.prototxt")
    if (data := _last(train, _DATA)) and beside.exists() and _last(deploy := read_net(beside), OUTPUT_LAYERS):
        return _describe(solver, deploy, data, dataset)
    return None


def _last(net: Message, kinds: tuple[str, ...]) -> Message | None:
    """In a net for both phases, the last layer of a kind is the TEST one."""
    return next((layer for layer in reversed(net.layer) if layer.type in kinds), None)


def _without_labels(test: Message, data: Message) -> Message:
    size = data.transform_param.resize_param
    net = pb.NetParameter(name=test.name)
    shape = {"dim": [1, 3, size.height or 512, size.width or 512]}
    net.layer.add(name="data", type="Input", top=data.top[:1], input_param={"shape": [shape]})
    net.layer.extend(x for x in test.layer if x.type not in _DATA and set(data.top[1:]).isdisjoint(x.bottom))
    return net


def _describe(solver: Path, deploy: Message, data: Message, dataset: Dataset | None) -> Deployment:
    param, shapes = data.transform_param, deploy.layer[0].input_param.shape
    if param.mean_file:
        raise ReproError(f"{solver}: a detector's mean_file is not supported; give mean_value")
    size = (shapes[0].dim[-1], shapes[0].dim[-2]) if shapes and param.HasField("resize_param") else None
    steps = (tuple(param.mean_value) or (0,), param.scale, size)
    preprocessing = fitted_preprocessing(dataset, *steps) if dataset else Preprocessing(*steps)
    if data.type == "GANetData":
        return Deployment(deploy, ("vehicle",), replace(preprocessing, frame=GANET_TILE))
    count = max(layer.detection_output_param.num_classes for layer in deploy.layer) - 1
    if dataset is None:
        labels = locate(data.annotated_data_param.label_map_file, solver.parent)
        return Deployment(deploy, class_names(labels, count), preprocessing)
    if len(dataset.classes) > count:
        raise ReproError(f"{solver}: its net has {count} classes, and {dataset.name} has {len(dataset.classes)}")
    return Deployment(deploy, (*dataset.classes, *class_names(None, count)[len(dataset.classes) :]), preprocessing)
