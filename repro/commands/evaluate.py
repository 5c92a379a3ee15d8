"""`uav-repro eval`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from repro.commands import options
from repro.errors import ReproError

if TYPE_CHECKING:
    from repro.data.dataset import Dataset, Detections


def evaluate(
    run: Annotated[
        Path | None, Argument(help="A run folder, aerial or thermal. Omit it to score --detections.")
    ] = None,
    data: options.Data = None,
    detections: Annotated[
        Path | None,
        Option(metavar="FILE.json", help="With RUN: write its detections here. Without: score the ones in this file."),
    ] = None,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="Write precision-recall curves, a confusion matrix and the worst failures here."),
    ] = None,
    one_class: options.OneClass = False,
    tile: options.Tile = True,
    zoom: options.Zoom = None,
    threshold: Annotated[
        float | None, Option(help="Count the detections above this score. Default: the run's, or 0.5.")
    ] = None,
    resamples: Annotated[
        int | None,
        Option(min=0, help="For the 95% intervals. Default: 200, or none above a million detections."),
    ] = None,
    device: options.Device = "auto",
    exact: options.Exact = False,
    as_json: Annotated[bool, Option("--json", help="Print every figure as JSON.")] = False,
) -> None:
    """Score a run, or a file of detections, on a data set's test split by that data set's protocol.

    \b
    uav-repro eval runs/mine --data ~/my-voc --detections found.json
    uav-repro eval --data ~/UAVDT --detections other-method.json
    """
    from repro.data.load import as_one_class, load_dataset
    from repro.evaluation import summary
    from repro.evaluation.detections_file import read_detections
    from repro.evaluation.score import score

    if out:
        from repro.evaluation import failure_report

        failure_report.require_writable(out)
    if run is not None:
        from repro.detection.datasets import detect_test_split, without_training_images
        from repro.detection.detector import Detector
        from repro.run_folder import RunFolder, find_run

        run = find_run(run)
        detector = Detector.load(run, tile, zoom, device, exact)
        dataset = without_training_images(load_dataset(data), RunFolder(run))
        if one_class or RunFolder(run).read_info().one_class:
            dataset = as_one_class(dataset)
        found, own_threshold = detect_test_split(detector, dataset, one_class, run), detector.threshold
        sys.stderr.write(detector.zooms_used.summary())
        if detections:
            _keep(detections, dataset, found)
    elif detections is not None:
        dataset = load_dataset(data, one_class)
        found, own_threshold = read_detections(detections, dataset), 0.5
    else:
        raise ReproError("give a run folder, or --detections FILE.json to score")
    if resamples is None:
        resamples = 0 if sum(len(each.scores) for each in found) > 1_000_000 else 200
    threshold = own_threshold if threshold is None else threshold
    result = score(dataset, found, threshold, resamples)
    if as_json:
        print(summary.as_json(result))
    else:
        summary.print_summary(dataset, result)
    if out:
        failure_report.write_failure_report(out, dataset, found, threshold, result)
        print(f"Curves, confusions and the worst failures are in {out}", file=sys.stderr)


def _keep(path: Path, dataset: "Dataset", found: list["Detections"]) -> None:
    """Write the detections, but not over others: the same option also names a file to score."""
    from converters.files import replacing
    from repro.evaluation.detections_file import write_detections

    with replacing(path) as scratch:
        write_detections(scratch, [sample.id for sample in dataset.test], found, dataset.classes)
        if path.exists() and path.read_bytes() not in (b"", scratch.read_bytes()):
            raise ReproError(f"{path}: holds other detections. To score them, leave out the run; or delete the file")
