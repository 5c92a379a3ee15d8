"""`uav-repro bench`."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from repro.bench import page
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
) -> None:
    """Time the tuned inference and training against their peers: on the GPU if there is one, else on the CPU.

    What the record holds of other hardware is kept. The CPU's peers come with the extra `bench`.

    \b
    uav-repro bench
    uav-repro bench --net deploy.prototxt --results my-results
    CUDA_VISIBLE_DEVICES= uav-repro bench --zoo nets/
    """
    from converters.files import write_atomically
    from repro.bench import suite
    from repro.bench.zoo import find_zoo
    from repro.machine import default_device

    record, device, known = _earlier_record(results / "speed.json"), default_device(), find_zoo(zoo) if zoo else []
    if zoo and not net and device.type != "cpu":
        raise ReproError("--zoo times nets on the CPU; hide the GPU with CUDA_VISIBLE_DEVICES=")
    results.mkdir(parents=True, exist_ok=True)
    if net:
        record["nets"] = suite.measure_files(suite.CPU, [*net, *known])
    elif device.type == "cpu":
        earlier = [part for part in (record.get("cpu"), *record.get("other_cpus", ())) if part]
        record["cpu"] = suite.measure_cpu(suite.CPU, known)
        record["other_cpus"] = [part for part in earlier if part["hardware"] != record["cpu"]["hardware"]]
    else:
        record["gpu"] = suite.measure_gpu(suite.GPU, device)
    write_atomically(results / "speed.json", json.dumps(record, indent=1) + "\n")
    write_atomically(results / "speed.md", page.render(record))
    print(f"Wrote {results / 'speed.md'}")
