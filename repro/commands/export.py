"""`uav-repro export`."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from repro.errors import ReproError


def export(
    run: Annotated[Path, Argument(help="A run folder, or the name of one that ships.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for model.onnx.")],
    data: Annotated[
        Path | None,
        Option(metavar="DIR", help="A data set to check the model on, and for --int8. Default: generated scenes."),
    ] = None,
    zoom: Annotated[
        float | None,
        Option(help="The zoom that `detect` prints for your footage. Default: that of the training frames."),
    ] = None,
    threshold: Annotated[
        float | None, Option(min=0, max=1, help="Keep the boxes above this score. Default: the run's.")
    ] = None,
    int8: Annotated[bool, Option("--int8", help="Quantise the convolutions, and compare on --data.")] = False,
) -> None:
    """Write a run as one ONNX file, from an image's pixels to its boxes.

    \b
    uav-repro export runs/mine --out exported
    uav-repro export runs/mine --out exported --int8 --data ~/my-voc
    """
    if not (find_spec("onnx") and find_spec("onnxruntime")):
        raise ReproError("export needs more packages: pip install onnx onnxruntime onnxscript")
    if int8 and data is None:
        raise ReproError("--int8 needs --data: it measures the net's values on training images like yours")
    from repro.data.load import load_dataset
    from repro.export.run import export_run
    from repro.run_folder import RunFolder, find_run

    folder = RunFolder(find_run(run))
    folder.read_detector_info()  # before a data set is read, or downloaded
    export_run(folder, out / "model.onnx", load_dataset(data), zoom, threshold, int8)
