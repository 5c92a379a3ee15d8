"""`uav-repro table`, `render` and `prototxt`."""

import re
import shlex
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from repro.commands import options
from repro.errors import ReproError

Results = Annotated[Path, Option(metavar="DIR", help="Where the pages and records go.")]


def table(
    name: Annotated[str, Argument(help="bdig2 to bdig8, ganet1 to ganet7, or all.")],
    data: options.Data = None,
    profile: options.Profile = None,
    vgg: options.Vgg = None,
    resnet: options.Resnet = None,
    one_class: options.OneClass = False,
    iterations: options.Iterations = None,
    batch: options.Batch = None,
    seeds: Annotated[int, Option(min=1, help="Train each row this many times, with seeds 0, 1 and so on.")] = 1,
    more_seeds: Annotated[
        int | None, Option(min=1, help="Seeds for the nets of those claims whose gain is large enough to decide.")
    ] = None,
    folds: Annotated[
        int | None, Option(min=2, help="Cross-validate by sequence in this many folds. Default: the data's own split.")
    ] = None,
    row: Annotated[
        list[Path] | None,
        Option(metavar="DIR", help="Add your own net, from its train.prototxt and deploy.prototxt. May be repeated."),
    ] = None,
    only: Annotated[list[str] | None, Option(metavar="NET", help="Run this net's rows only. May be repeated.")] = None,
    shard: Annotated[str, Option(metavar="I/N", help="Split the runs into N shares, and do only the I-th.")] = "1/1",
    keep_records: Annotated[
        bool, Option("--keep-records", help="Do only the runs that have no record in the results yet.")
    ] = False,
    device: options.Device = "auto",
    exact: options.Exact = False,
    runs: Annotated[Path, Option(metavar="DIR", help="Where the run folders go.")] = Path("runs"),
    results: Results = Path("results"),
) -> None:
    """Train and score a table's rows, and write its page. Finished rows are reused.

    \b
    uav-repro table bdig4
    uav-repro table ganet7 --data ~/CARPK --profile gpu --seeds 3
    uav-repro table bdig6 --data hit-uav --folds 4 --seeds 2 --more-seeds 4 --row my-net
    """
    from repro.families.own import OwnNet
    from repro.tables.catalog import TABLES
    from repro.tables.plan import planned_seeds
    from repro.tables.runner import run_tables, with_own_rows

    if name != "all" and name not in TABLES:
        raise ReproError(f"unknown table {name!r}; choose from {', '.join(TABLES)}, or all")
    share = re.fullmatch(r"(\d+)/(\d+)", shard)
    if not share or not 1 <= int(share[1]) <= int(share[2]):
        raise ReproError(f"--shard {shard}: give I/N with I from 1 to N, such as 1/4")
    own = {net.name: net for net in map(OwnNet, row or ())}
    tables = with_own_rows(list(TABLES.values()) if name == "all" else [TABLES[name]], list(own.values()))
    planned = planned_seeds(tables, seeds, more_seeds, only or ())
    backbones = {"vgg16": vgg, "resnet50": resnet}
    changes, compute = {"iterations": iterations, "batch": batch}, options.make_compute(device, exact)
    setup = options.make_setup(data, profile, one_class, backbones, changes, compute, runs / "backbones")
    given = {"--vgg": vgg and vgg.name, "--resnet": resnet and resnet.name, "--iterations": iterations}
    given |= {"--batch": batch, "--folds": folds}
    words = ["--one-class"] * one_class + ["--exact"] * exact
    words += [str(word) for pair in given.items() if pair[1] for word in pair]
    part = int(share[1]), int(share[2])
    setup = replace(setup, own=own)
    run_tables(tables, setup, planned, folds or 1, part, shlex.join(words), runs, results, keep_records)


def render(results: Results = Path("results")) -> None:
    """Write the pages and plots again from their records, such as after copying in those of other shards.

    \b
    uav-repro render --results results
    """
    from repro.tables.site import write_site

    if not (results / "records").is_dir():
        raise ReproError(f"{results}: holds no records; `uav-repro table` makes them")
    write_site(results)


def prototxt(out: Annotated[Path, Option(metavar="DIR", help="Where to write one folder for each net.")]) -> None:
    """Write every net of both papers as prototxt, at the `paper` profile.

    \b
    uav-repro prototxt --out prototxt
    """
    from repro.families.files import write_paper_files

    write_paper_files(out)
