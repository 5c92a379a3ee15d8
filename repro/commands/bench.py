"""`uav-repro bench`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from repro.bench import page
from repro.commands import options
from repro.errors import ReproError


def _earlier_record(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    try:
        record = dict(json.loads(path.read_text()))
        page.render(record)
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError) as error:
        raise ReproError(f"{path}: is not a record of this benchmark ({error!r}); move it away") from None
    return record


def bench(
    results: Annotated[Path, Option(metavar="DIR", help="Where speed.md and speed.json go.")] = Path("results"),
    net: Annotated[
        list[Path] | None,
        Option(metavar="DEPLOY.prototxt", help="Time only this net, on the CPU with random weights. Repeat for more."),
    ] = None,
    zoo: Annotated[
        Path | None,
        Option(metavar="DIR", help="Also time the well-known nets (AlexNet, ResNet-50, ...) found in this folder."),
    ] = None,
    device: options.Device = "auto",
    exact: options.Exact = False,
) -> None:
    """Time the tuned inference and training against their peers: on the GPU if there is one, else on the CPU.

    What the record holds of other hardware is kept. The CPU's peers come with the extra `bench`.
    --exact times the plain path alone.

    \b
    uav-repro bench
    uav-repro bench --net deploy.prototxt --results my-results
    uav-repro bench --device cpu --zoo nets/
    """
    from converters.files import write_atomically
    from repro.bench import suite
    from repro.bench.zoo import find_zoo

    chosen = options.make_compute("cpu" if (net or zoo) and device == "auto" else device, exact).device
    if (net or zoo) and (exact or chosen.type != "cpu"):
        raise ReproError("--net and --zoo time the tuned path on the CPU; leave out --exact and --device")
    record, known = _earlier_record(results / "speed.json"), find_zoo(zoo) if zoo else []
    results.mkdir(parents=True, exist_ok=True)
    if exact:
        record[f"exact {chosen.type}"] = suite.measure_exact(suite.CPU if chosen.type == "cpu" else suite.GPU, chosen)
    elif net:
        record["nets"] = suite.measure_files(suite.CPU, [*net, *known])
    elif chosen.type == "cpu":
        earlier = [part for part in (record.get("cpu"), *record.get("other_cpus", ())) if part]
        record["cpu"] = suite.measure_cpu(suite.CPU, known)
        record["other_cpus"] = [part for part in earlier if part["hardware"] != record["cpu"]["hardware"]]
    else:
        record["gpu"] = suite.measure_gpu(suite.GPU, chosen)
    write_atomically(results / "speed.json", json.dumps(record, indent=1) + "\n")
    write_atomically(results / "speed.md", page.render(record))
    print(f"Wrote {results / 'speed.md'}")
