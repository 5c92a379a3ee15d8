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
  prototxt2torch deploy.prototxt net.caffemodel -o out
  prototxt2torch deploy.prototxt net.caffemodel -o out --onnx
  prototxt2torch train_val.prototxt net.caffemodel -o out --output fc8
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
    weights: Annotated[Path | None, Argument(metavar="WEIGHTS", help="A caffemodel or HDF5 file.")] = None,
    folder: Annotated[
        Path | None, Option("-o", "--out", metavar="DIR", help="Write DIR/model.py and DIR/model.safetensors.")
    ] = None,
    onnx: Annotated[bool, Option("--onnx", help="Also write DIR/model.onnx.")] = False,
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
        bool, Option("--allow-missing-weights", help="Write the model even if WEIGHTS lacks some of its layers.")
    ] = False,
    force: Annotated[bool, Option("--force", help="Replace files in DIR that have other content.")] = False,
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Convert a Caffe net to PyTorch source and ONNX, and check the result.

    Without -o it prints each layer's shape, parameters and FLOPs, and which layers got weights.
    """
    from converters.command.conversion import Request, convert

    request = Request(
        prototxt=prototxt,
        weights=weights,
        folder=folder,
        onnx=onnx,
        input_shapes=input_shape or (),
        outputs=output or (),
        phase=phase.value if phase else None,
        stages=stage or (),
        level=level,
        plugins=plugin or (),
        allow_missing_weights=allow_missing_weights,
        force=force,
    )
    try:
        convert(request)
    except (CaffeError, WriteError) as error:
        print(f"error: {error}", file=sys.stderr)
        raise typer.Exit(1) from None


def main() -> None:
    tune_for_command()
    app()


if __name__ == "__main__":
    main()
