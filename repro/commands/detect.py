"""`uav-repro detect`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from repro.commands import options
from repro.errors import ReproError


def detect(
    run: Annotated[Path, Argument(help="aerial, thermal, a run folder, or an SSD or RefineDet deploy.prototxt.")],
    source: Annotated[Path, Argument(help="An image, a video, or a folder of them.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the results.")],
    threshold: Annotated[float | None, Option(help="The lowest score kept. Default: the run's, or 0.5.")] = None,
    zoom: options.Zoom = None,
    tile: options.Tile = True,
    frame: Annotated[
        tuple[int, int] | None, Option(metavar="W H", help="The size of a tile at zoom 1. Default: the run's.")
    ] = None,
    draw: Annotated[bool, Option(help="Write pictures and videos with the boxes.")] = True,
    attention: Annotated[bool, Option("--attention", help="Also draw the net's attention maps.")] = False,
    track: Annotated[
        bool, Option("--track", help="Follow the vehicles in a video, and count the distinct ones.")
    ] = False,
    line: Annotated[
        tuple[float, float, float, float] | None,
        Option(
            metavar="X1 Y1 X2 Y2",
            help="Track, and count the vehicles that cross this line. It is given in the first frame's pixels, and "
            "stays on its place on the ground.",
        ),
    ] = None,
    weights: Annotated[Path | None, Option(help="For a prototxt: its caffemodel. Default: the one beside it.")] = None,
    labels: Annotated[Path | None, Option(help="For a prototxt: its labelmap.prototxt.")] = None,
    mean: Annotated[
        tuple[float, float, float] | None,
        Option(metavar="B G R", help="For a prototxt: subtracted from the pixels. Default: 104 117 123."),
    ] = None,
    scale: Annotated[float | None, Option(help="For a prototxt: multiplies the pixels next. Default: 1.")] = None,
    device: options.Device = "auto",
    exact: options.Exact = False,
) -> None:
    """Find and count objects in your own images or video.

    \b
    uav-repro detect aerial flight.mp4 --out found
    uav-repro detect runs/mine photos --out found
    uav-repro detect deploy.prototxt photos --weights ssd.caffemodel --out found
    """
    from repro.detection.deploy_file import detector_of
    from repro.detection.detector import Detector
    from repro.detection.footage import detect_footage
    from repro.run_folder import find_run

    run = find_run(run)
    if run.is_file():
        detector = detector_of(run, weights, labels, mean, scale, options.make_compute(device, exact))
    elif weights or labels or mean or scale:
        raise ReproError(f"{run}: a run folder has its own --weights, --labels, --mean and --scale")
    else:
        detector = Detector.load(run, device=device, exact=exact)
    detector.zoom = zoom
    if not tile:
        detector.preprocessing = detector.preprocessing.with_tile(None)
    elif frame:
        if min(frame) < 32:
            raise ReproError("--frame: a tile needs at least 32 pixels a side")
        detector.preprocessing = detector.preprocessing.with_tile(frame)
    if threshold is not None:
        detector.threshold = threshold
    raise Exit(detect_footage(detector, source, out, draw, attention, track, line))
