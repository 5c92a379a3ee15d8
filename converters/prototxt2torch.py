"""The prototxt2torch command. It imports torch only once the arguments are read, so that --help is quick."""

import sys
from pathlib import Path

if __name__ == "__main__" and not __package__:
    # Run as a file: its neighbours must not hide top-level modules, and the package need not be installed.
    sys.path[:] = [str(Path(__file__).resolve().parents[1]), *sys.path[not sys.flags.safe_path :]]

from enum import StrEnum
from typing import Annotated

import typer
from typer import Argument, Option

from converters import __version__
from converters.errors import CaffeError
from converters.files import WriteError
from converters.process import tune_for_command

_EXAMPLES = """\b
Examples:
  prototxt2torch deploy.prototxt
  prototxt2torch deploy.prototxt --graph net.svg
  prototxt2torch deploy.prototxt net.caffemodel --image cat.jpg --mean 104,117,123 --labels names.txt
  prototxt2torch deploy.prototxt net.caffemodel -o out --onnx
  prototxt2torch train_val.prototxt net.caffemodel -o out --output fc8
  prototxt2torch deploy.prototxt tuned.safetensors --caffemodel tuned.caffemodel
  prototxt2torch net.prototxt --input-shape 1,3,224,224 --plugin my_layers.py
"""

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


class Phase(StrEnum):
    TRAIN = "TRAIN"
    TEST = "TEST"


def _print_version(asked: bool) -> None:
    if asked:
        print(f"prototxt2torch {__version__}")
        raise typer.Exit


@app.command(epilog=_EXAMPLES, no_args_is_help=True, context_settings={"help_option_names": ["-h", "--help"]})
def prototxt2torch(
    prototxt: Annotated[Path, Argument(metavar="NET.prototxt", help="The net.")],
    weights: Annotated[
        Path | None,
        Argument(metavar="WEIGHTS", help="A caffemodel, an HDF5 file, or the safetensors of a written model."),
    ] = None,
    folder: Annotated[
        Path | None, Option("-o", "--out", metavar="DIR", help="Write DIR/model.py and DIR/model.safetensors.")
    ] = None,
    onnx: Annotated[bool, Option("--onnx", help="Also write DIR/model.onnx.")] = False,
    caffemodel: Annotated[
        Path | None, Option(metavar="FILE", help="Write the weights for Caffe; as HDF5 if FILE ends in .h5.")
    ] = None,
    graph: Annotated[Path | None, Option(metavar="FILE.svg", help="Draw the net; also as .png or .pdf.")] = None,
    graph_from: Annotated[
        list[str] | None, Option(metavar="BLOB", help="Start the drawing at this blob. Repeatable.")
    ] = None,
    image: Annotated[
        Path | None, Option(metavar="FILE", help="Run the net on this image, and describe its outputs.")
    ] = None,
    labels: Annotated[
        Path | None, Option(metavar="FILE", help="The names of the classes: one a line, or a labelmap.prototxt.")
    ] = None,
    mean: Annotated[
        str | None, Option(metavar="B,G,R|FILE", help="Subtract these values, or a .binaryproto or .npy mean image.")
    ] = None,
    scale: Annotated[
        float | None, Option(metavar="X", help="Multiply the pixels by this, after the mean is subtracted.")
    ] = None,
    rgb: Annotated[bool, Option("--rgb", help="The net, and --mean, take RGB in place of Caffe's usual BGR.")] = False,
    save: Annotated[
        list[str] | None,
        Option(metavar="BLOB=FILE", help="Save a blob as a .png or .jpg picture, or a .npy array. Repeatable."),
    ] = None,
    device: Annotated[
        str, Option(metavar="NAME", help="Where --image runs: cpu, cuda or cuda:N. auto takes the GPU if there is one.")
    ] = "auto",
    exact: Annotated[
        bool, Option("--exact", help="Use plain float32 operations, as this command always does.")
    ] = False,
    input_shape: Annotated[
        list[str] | None, Option(metavar="[NAME=]N,C,H,W", help="An input's shape. Repeat it for several.")
    ] = None,
    output: Annotated[
        list[str] | None,
        Option(metavar="BLOB", help="Make this blob an output, in place of the net's own. Repeatable."),
    ] = None,
    phase: Annotated[
        Phase | None,
        Option(case_sensitive=False, help="The default is TEST, or TRAIN for a net that has inputs only there."),
    ] = None,
    stage: Annotated[
        list[str] | None, Option(metavar="NAME", help="A stage for include and exclude rules. Repeatable.")
    ] = None,
    level: Annotated[
        int | None, Option(metavar="N", help="The level for the net's rules, in place of its own.")
    ] = None,
    plugin: Annotated[
        list[Path] | None, Option(metavar="FILE.py", help="A file that calls register_layer. Repeatable.")
    ] = None,
    allow_missing_weights: Annotated[
        bool, Option("--allow-missing-weights", help="Go on even if WEIGHTS lacks some of the net's layers.")
    ] = False,
    force: Annotated[bool, Option("--force", help="Replace existing files that have other content.")] = False,
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Convert a Caffe net to PyTorch source and ONNX, run it on an image, draw it, or write its weights for Caffe.

    With no such option it prints each layer's shape, parameters and FLOPs, and which layers got weights.
    """
    from converters.command.request import Request

    try:
        request = Request(
            prototxt=prototxt,
            weights=weights,
            folder=folder,
            onnx=onnx,
            caffemodel=caffemodel,
            graph=graph,
            graph_from=graph_from or (),
            image=image,
            labels=labels,
            mean=mean,
            scale=scale,
            rgb=rgb,
            save=save or (),
            device=device,
            input_shapes=input_shape or (),
            outputs=output or (),
            phase=phase.value if phase else None,
            stages=stage or (),
            level=level,
            plugins=plugin or (),
            allow_missing_weights=allow_missing_weights,
            force=force,
        )
        from converters.command.conversion import convert

        convert(request)
    except (CaffeError, WriteError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise typer.Exit(1) from None


def main() -> None:
    tune_for_command()
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # names may be in any script
    app()


if __name__ == "__main__":
    main()
