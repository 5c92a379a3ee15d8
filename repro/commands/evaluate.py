"""`uav-repro eval`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from repro.commands import options
from repro.errors import ReproError

if TYPE_CHECKING:
    from repro.data.dataset import Dataset, Detections


def evaluate(
    run: Annotated[Path | None, Argument(help="A run folder. Leave it out to score --detections.")] = None,
    data: options.Data = None,
    detections: Annotated[
        Path | None,
        Option(metavar="FILE.json", help="With RUN: write its detections here. Without: score the ones in this file."),
    ] = None,
    one_class: options.OneClass = False,
    tile: options.Tile = True,
    threshold: Annotated[
        float | None, Option(help="The score from which to count. Default: the run's, or 0.5.")
    ] = None,
    resamples: Annotated[
        int | None, Option(min=0, help="For the 95% intervals. Default: 200, or none above a million detections.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print every figure as JSON.")] = False,
) -> None:
    """Score a run, or a file of detections, on a data set's test split by that data set's protocol.

    \b
    uav-repro eval runs/mine --data ~/my-voc --detections found.json
    uav-repro eval --data ~/UAVDT --detections other-method.json
    """
    import json

    from repro.data.load import load_dataset
    from repro.evaluation.detections_file import read_detections
    from repro.evaluation.score import score

    if run is not None:
        dataset, found, own_threshold = _detect(run, data, tile, one_class)
        if detections:
            _keep(detections, dataset, found)
    elif detections is not None:
        dataset = load_dataset(data, one_class)
        found, own_threshold = read_detections(detections, dataset), 0.5
    else:
        raise ReproError("give a run folder, or --detections FILE.json to score")
    if resamples is None:
        resamples = 0 if as_json or sum(len(each.scores) for each in found) > 1_000_000 else 200
    result = score(dataset, found, own_threshold if threshold is None else threshold, resamples)
    if as_json:
        print(json.dumps({name: value for name, value in result.items() if name != "resampled"}))
    else:
        _print_summary(dataset, result)


def _detect(run: Path, data: Path | None, tile: bool, one_class: bool) -> tuple["Dataset", list["Detections"], float]:
    import numpy as np

    from repro.data.dataset import Detections
    from repro.data.load import load_dataset
    from repro.detection.detector import Detector, as_vehicles

    detector = Detector.load(run, tile)
    dataset = load_dataset(data, one_class or detector.classes == ("vehicle",))
    if one_class:
        return dataset, list(map(as_vehicles, detector.detect_all(dataset.test))), detector.threshold
    if missing := [name for name in dataset.classes if name not in detector.classes]:
        raise ReproError(f"{run}: knows {', '.join(detector.classes)}, but not {dataset.name}'s class {missing[0]!r}")
    # Classes go by name, since two data sets may number them differently.
    labels = np.array(
        [0] + [dataset.classes.index(name) + 1 if name in dataset.classes else 0 for name in detector.classes]
    )
    renamed = [each._replace(labels=labels[each.labels]) for each in detector.detect_all(dataset.test)]
    return dataset, [Detections(*(part[each.labels > 0] for part in each)) for each in renamed], detector.threshold


def _keep(path: Path, dataset: "Dataset", found: list["Detections"]) -> None:
    """Write the detections, but not over others: the same option also names a file to score."""
    from converters.formats.files import replacing
    from repro.evaluation.detections_file import write_detections

    with replacing(path) as scratch:
        write_detections(scratch, [sample.id for sample in dataset.test], found, dataset.classes)
        if path.exists() and path.read_bytes() not in (b"", scratch.read_bytes()):
            raise ReproError(f"{path}: holds other detections. To score them, leave out the run; or delete the file")


def _print_summary(dataset: "Dataset", result: dict[str, Any]) -> None:
    from repro.evaluation.intervals import interval

    metrics, kind = result["metrics"], " (generated)" * dataset.generated
    print(f"{dataset.name}{kind}: {result['images']:,} test images, protocol {result['protocol']}\n")
    print(f"{'class':<24}{'boxes':>8}{'AP 11-point':>14}{'AP all-point':>14}")
    for name, boxes in result["boxes"].items():
        if boxes:
            print(f"{name:<24}{boxes:>8,}{metrics[f'ap11/{name}']:>14.1f}{metrics[f'ap/{name}']:>14.1f}")
    print()
    titles = {"map11": "mAP 11-point", "map": "mAP", "map70": "mAP@0.7", "mae": "count MAE", "rmse": "count RMSE"}
    for name, resampled in result["resampled"].items():
        metric, _, subset = name.partition("/")
        bounds = "   95%: {:.1f} to {:.1f}".format(*interval([resampled])) if resampled else ""
        headline = "  <- the protocol's figure" * (name == result["headline"])
        print(f"{f'{titles[metric]} {subset}':<32}{metrics[name]:>7.2f}{bounds}{headline}")
