"""A user's own solver.prototxt as a job, with its test nets and snapshots as Caffe would run them."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from converters import Net, Solver
from converters.average_precision import average_precision
from converters.formats.files import locate
from converters.formats.prototxt import read_net, read_prototxt, to_text
from converters.formats.schema import Message, pb
from converters.formats.upgrade import upgrade_net
from repro.data.dataset import Dataset
from repro.errors import ReproError
from repro.nets.files import class_names, label_map
from repro.run_folder import Preprocessing, RunInfo
from repro.training.job import Job, digest, fitted_preprocessing
from repro.training.pretrained import file_digest

_DETECTOR_LAYERS = {"AnnotatedData", "DetectionOutput"}
_NET_FIELDS = ("train_net", "train_net_param", "test_net", "test_net_param", "net", "net_param")


def caffe_job(path: Path, dataset: Dataset | None, weights: Path | None, iterations: int | None) -> Job:
    """`dataset`, if given, takes the place of the LMDB that the nets name."""
    solver, sources = read_prototxt(path, pb.SolverParameter()), list[Path]()
    nets = {field: [_anchored(net, path, sources) for net in _values(solver, field)] for field in _NET_FIELDS}
    generic = nets["net"] + nets["net_param"]
    trains, tests = nets["train_net"] + nets["train_net_param"] + generic, nets["test_net_param"] + nets["test_net"]
    if len(trains) != 1:
        raise ReproError(f"{path}: needs exactly one of net, train_net, net_param and train_net_param")
    tests += generic * (len(solver.test_iter) - len(tests))
    starts = [weights] if weights else [_found(name, path) for names in solver.weights for name in names.split(",")]
    for field in (*_NET_FIELDS, "weights", "snapshot_prefix", "snapshot_format"):
        solver.ClearField(field)
    solver.train_net, solver.random_seed = "train.prototxt", max(solver.random_seed, 0)
    solver.max_iter = iterations or solver.max_iter
    if solver.max_iter < 1:
        raise ReproError(f"{path}: needs a positive max_iter")

    files = {"solver.prototxt": to_text(solver), "train.prototxt": to_text(trains[0])}
    files |= {f"test{index or ''}.prototxt": to_text(net) for index, net in enumerate(tests)}
    classes, preprocessing = tuple[str, ...](), None
    if detector := next((net for net in tests if {x.type for x in net.layer} >= _DETECTOR_LAYERS), None):
        classes, preprocessing = _describe_detector(detector, dataset, path)
        files["deploy.prototxt"] = to_text(_deploy(detector, preprocessing))
        files["labelmap.prototxt"] = label_map(classes)
    data = dataset.fingerprint() if dataset else [file_digest(source) for source in sources]
    settings = {"solver": path.name, "data": dataset.name if dataset else "its own", "seed": solver.random_seed}
    key = digest(files, data, [file_digest(start) for start in starts])
    info = RunInfo(key, trains[0].name or path.stem, classes, preprocessing, settings)

    def initialize(net: Net) -> None:
        for start in starts:
            report = net.load(start)
            print(f"{start}: {len(report.loaded)} layers loaded, {len(report.left_at_filler)} left as they were")

    def after_step(running: Solver) -> None:
        if solver.snapshot and running.iter % solver.snapshot == 0:
            running.net.save(running.path.with_name(f"weights_iter_{running.iter}.caffemodel"))
        if dataset is None and solver.test_interval and running.iter % solver.test_interval == 0:
            for index, net in enumerate(tests[: len(solver.test_iter)]):
                figures = ", ".join(f"{name} = {value:.4f}" for name, value in run_test_net(running, net, index))
                print(f"Iteration {running.iter}, test net {index}: {figures}")

    return Job(info, files, dataset, initialize, after_step=after_step)


def _values(message: Message, field: str) -> list[Message | str]:
    value = getattr(message, field)
    return list(value) if field.startswith("test") else [value] * message.HasField(field)


def _found(named: str, beside: Path) -> Path:
    if (path := locate(named.strip(), beside.parent)) is None:
        raise ReproError(f"{beside}: {named!r} was not found")
    return path


def _anchored(source: Message | str, solver: Path, sources: list[Path]) -> Message:
    """The net with its paths made absolute, so that its copy in a run folder finds them. Collects its data files."""
    path = _found(source, solver) if isinstance(source, str) else solver
    net = read_net(path) if isinstance(source, str) else upgrade_net(source, str(solver))
    for layer in net.layer:
        for param, field in (
            (layer.data_param, "source"),
            (layer.image_data_param, "source"),
            (layer.hdf5_data_param, "source"),
            (layer.transform_param, "mean_file"),
            (layer.annotated_data_param, "label_map_file"),
            (layer.detection_evaluate_param, "name_size_file"),
        ):
            if found := locate(getattr(param, field), path.parent):
                setattr(param, field, str(found.resolve()))
                sources += [file for file in (found, found / "data.mdb") if file.is_file()]
    return net


def _layer(net: Message, kind: str) -> Message:
    """The last layer of a type: in a net for both phases, that is the TEST one."""
    return next(layer for layer in reversed(net.layer) if layer.type == kind)


def _describe_detector(net: Message, dataset: Dataset | None, solver: Path) -> tuple[tuple[str, ...], Preprocessing]:
    data, output = _layer(net, "AnnotatedData"), _layer(net, "DetectionOutput")
    count, param = output.detection_output_param.num_classes - 1, data.transform_param
    size = (param.resize_param.width, param.resize_param.height)
    steps = (tuple(param.mean_value) or (0,), param.scale, size if all(size) else None)
    if param.mean_file:
        raise ReproError(f"{solver}: a detector's mean_file is not supported; give mean_value")
    if dataset is None:
        labels = locate(data.annotated_data_param.label_map_file, solver.parent)
        return class_names(labels, count), Preprocessing(*steps)
    if len(dataset.classes) > count:
        raise ReproError(f"{solver}: its net has {count} classes, and {dataset.name} has {len(dataset.classes)}")
    return (*dataset.classes, *class_names(None, count)[len(dataset.classes) :]), fitted_preprocessing(dataset, *steps)


def _deploy(test: Message, preprocessing: Preprocessing) -> Message:
    """A test net that takes an image and ends at its detections."""
    data = _layer(test, "AnnotatedData")
    width, height = preprocessing.size or (512, 512)
    net = pb.NetParameter(name=test.name)
    net.layer.add(name="data", type="Input", top=data.top[:1], input_param={"shape": [{"dim": [1, 3, height, width]}]})
    net.layer.extend(x for x in test.layer if x.type != "AnnotatedData" and set(data.top[1:]).isdisjoint(x.bottom))
    return net


@torch.no_grad()
def run_test_net(solver: Solver, definition: Message, index: int) -> Iterator[tuple[str, float]]:
    """Each output's mean over test_iter batches, or for eval_type "detection" its mAP."""
    param = solver.param
    state = param.test_state[index] if index < len(param.test_state) else pb.NetState()
    net = Net(solver.path, stages=state.stage, level=state.level, definition=definition).to(solver.net.device)
    trained = solver.net.params
    for name, blobs in net.params.items():
        for blob, values in zip(blobs, trained.get(name, ()), strict=False):
            blob.copy_(values)
    outputs = defaultdict(list)
    for _ in range(param.test_iter[index]):
        for name, blob in net().items():
            outputs[name].append(blob.cpu().numpy())
    for name, batches in outputs.items():
        if param.eval_type == "detection":
            yield name, _mean_average_precision(np.concatenate(batches, 2).reshape(-1, 5), param.ap_version)
        else:
            yield name, float(np.mean(batches))


def _mean_average_precision(rows: np.ndarray, version: str) -> float:
    counts, found = rows[rows[:, 0] < 0], rows[rows[:, 0] >= 0]
    found = found[np.argsort(-found[:, 2], kind="stable")]
    precisions = []
    for label in np.unique(counts[:, 1]):
        true, false = found[found[:, 1] == label, 3:].T
        precisions.append(average_precision(true, false, counts[counts[:, 1] == label, 2].sum(), version))
    return float(np.mean(precisions))
