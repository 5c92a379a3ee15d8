"""A user's own solver.prototxt as a job, with its test nets and snapshots as Caffe would run them."""

from pathlib import Path

from converters import Net, Solver
from converters.formats import Message, locate, pb, read_prototxt, to_text
from converters.solver import named_net, starting_weights, train_net_source
from repro.backbones.initialization import load_pretrained
from repro.backbones.pretrained import Pretrained, file_digest
from repro.data.dataset import Dataset
from repro.data.load import as_one_class
from repro.data.pieces import with_large_images_cut
from repro.errors import ReproError
from repro.families.files import label_map
from repro.recipe import largest_average_fraction, rescaled_steps
from repro.run_folder import RunFolder, RunInfo
from repro.training.caffe_detector import find_deployment
from repro.training.caffe_tests import run_test_net
from repro.training.job import Job, digest

_NET_FIELDS = ("train_net", "train_net_param", "test_net", "test_net_param", "net", "net_param")


def caffe_job(
    path: Path,
    dataset: Dataset | None,
    weights: Path | None,
    backbone: Pretrained | None,
    iterations: int | None,
    one_class: bool = False,
) -> Job:
    """Make a job of the solver at `path`. `dataset`, if given, takes the place of the LMDB that its nets name."""
    solver, sources = read_prototxt(path, pb.SolverParameter()), list[Path]()
    dataset = dataset and with_large_images_cut(dataset)
    train_net_source(solver, path)  # raises unless the solver names exactly one
    nets = {field: [_anchored(net, path, sources) for net in _values(solver, field)] for field in _NET_FIELDS}
    generic = nets["net"] + nets["net_param"]
    trains, tests = nets["train_net"] + nets["train_net_param"] + generic, nets["test_net_param"] + nets["test_net"]
    tests += generic * (len(solver.test_iter) - len(tests))
    starts = [weights] if weights else starting_weights(solver, path)
    for field in (*_NET_FIELDS, "weights", "snapshot_prefix", "snapshot_format"):
        solver.ClearField(field)
    solver.train_net, solver.random_seed = "train.prototxt", max(solver.random_seed, 0)
    if iterations:
        if iterations < solver.max_iter:
            shorten_averages(trains[0], iterations)
        set_length(solver, iterations)
    if solver.max_iter < 1:
        raise ReproError(f"{path}: needs a positive max_iter")

    files = {"solver.prototxt": to_text(solver), "train.prototxt": to_text(trains[0])}
    files |= {f"test{index or ''}.prototxt": to_text(net) for index, net in enumerate(tests)}
    classes, preprocessing, folder = tuple[str, ...](), None, RunFolder(path.parent)
    origin = folder.read_info() if folder.info_file.is_file() else None
    if deployment := find_deployment(path, trains[0], tests, dataset, origin):
        deploy, classes, preprocessing, merges = deployment
        files |= {"deploy.prototxt": to_text(deploy), "labelmap.prototxt": label_map(classes)}
        dataset, one_class = as_one_class(dataset) if dataset and merges else dataset, one_class or merges
    data = dataset.fingerprint() if dataset else [file_digest(source) for source in sources]
    settings = {"solver": path.name, "data": dataset.name if dataset else "its own", "seed": solver.random_seed}
    if dataset and origin and origin.recipe:
        settings["recipe"] = origin.settings["recipe"]  # it says how frames are resized and crops are drawn
    key = digest(files, data, [file_digest(start) for start in starts], backbone and backbone.origin)
    info = RunInfo(key, trains[0].name or path.stem, classes, preprocessing, settings, one_class)

    def initialize(net: Net) -> None:
        if backbone:
            load_pretrained(net, backbone)
        elif not starts:
            print(f"{path}: starting from the fillers' values, since no --weights or --vgg is given")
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


def set_length(solver: Message, iterations: int) -> None:
    """Make the solver run for `iterations`, with its rate changing at the same shares of the run."""
    steps = rescaled_steps(
        {field.name: value for field, value in solver.ListFields()}, solver.max_iter or iterations, iterations
    )
    for name in steps:
        solver.ClearField(name)
    solver.MergeFrom(pb.SolverParameter(max_iter=iterations, **steps))


def shorten_averages(net: Message, iterations: int) -> None:
    """Make BatchNorm's stored statistics come from the end of a shortened run, and not from all of it."""
    fraction = largest_average_fraction(iterations)
    for layer in net.layer:
        if layer.type == "BatchNorm" and layer.batch_norm_param.moving_average_fraction > fraction:
            layer.batch_norm_param.moving_average_fraction = fraction


def _values(message: Message, field: str) -> list[Message | str]:
    value = getattr(message, field)
    return list(value) if field.startswith("test") else [value] * message.HasField(field)


def _anchored(source: Message | str, solver: Path, sources: list[Path]) -> Message:
    """Read a net, make its paths absolute so that a copy in a run folder works, and add its files to `sources`."""
    path, net = named_net(source, solver)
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
