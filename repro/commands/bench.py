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
) -> None:
    """Time the tuned inference and training against their peers: on the GPU if there is one, else on the CPU.

    The record's part for the other device is kept. The CPU's peers come with the extra `bench`.

    \b
    uav-repro bench
    CUDA_VISIBLE_DEVICES= uav-repro bench --results cpu-results
    """
    from converters.files import write_atomically
    from repro.bench import suite
    from repro.machine import default_device

    results.mkdir(parents=True, exist_ok=True)
    record, device = _earlier_record(results / "speed.json"), default_device()
    if device.type == "cpu":
        record["cpu"] = suite.measure_cpu(suite.CPU)
    else:
        record["gpu"] = suite.measure_gpu(suite.GPU, device)
    write_atomically(results / "speed.json", json.dumps(record, indent=1) + "\n")
    write_atomically(results / "speed.md", page.render(record))
    print(f"Wrote {results / 'speed.md'}")
