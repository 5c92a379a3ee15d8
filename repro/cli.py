"""The command `uav-repro`."""

import io
import sys
from typing import Annotated

import typer

from converters import CaffeError, __version__
from converters.process import tune_for_command
from repro.commands.bench import bench
from repro.commands.data import data
from repro.commands.detect import detect
from repro.commands.evaluate import evaluate
from repro.commands.export import export
from repro.commands.table import prototxt, render, table
from repro.commands.train import train
from repro.errors import ReproError
from repro.resources import fit_threads_to_quota

app = typer.Typer(
    help="""BDIG-Net and GANet, reproduced through a Caffe-faithful translator.

    \b
    uav-repro table bdig4
    uav-repro train bdig --data ~/my-voc --out runs/mine
    uav-repro detect runs/mine flight.mp4 --out found
    """,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (table, train, detect, export, data, bench, render, prototxt):
    app.command()(command)
app.command("eval")(evaluate)


def _show_version(asked: bool) -> None:
    if asked:
        print(f"uav-repro {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    pass


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.encoding != "utf-8":
        sys.stdout.reconfigure(errors="backslashreplace")  # a class's name may not fit the terminal's encoding
    tune_for_command()
    fit_threads_to_quota()
    try:
        app(prog_name="uav-repro")
    except (CaffeError, ReproError) as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {error.filename}: {error.strerror}" if error.filename else f"error: {error}")
