"""Inference at batch 1: against the peers on a CPU, and against the CPU's results on a GPU."""

import subprocess
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor

from converters.errors import CaffeError, first_line
from converters.export.onnx_model import export_onnx
from converters.fast import optimize
from converters.formats.prototxt import to_text
from repro.bench.page import EAGER, TUNED
from repro.bench.peers import PEERS
from repro.bench.subjects import deploy_definition, random_image, random_net, to_heads
from repro.bench.timing import in_turn
from repro.machine import ROOT


_AGREEMENT = 1e-2  # a peer further off than this is not computing the same net

_FIRST_FRAME = """
import sys, torch
from converters import Net
net = Net(sys.argv[1], sys.argv[2])
net.optimized()(data=torch.zeros(net.inputs["data"]))
"""


def difference(expected: Iterable[Tensor], actual: Iterable[Tensor | np.ndarray]) -> float:
    """The largest, as a share of its blob's largest magnitude."""
    pairs = zip(expected, (y.cpu() if isinstance(y, Tensor) else torch.tensor(y) for y in actual), strict=True)
    return float(torch.stack([(a - b.reshape(a.shape)).abs().max() / a.abs().max() for a, b in pairs]).max())


def against_peers(name: str, profile: str, sizes: Sequence[int], rounds: int) -> Iterator[dict[str, Any]]:
    """One row for each size, of the net up to its heads."""
    net = random_net(to_heads(deploy_definition(name, profile, min(sizes))))
    tuned, flops = net.optimized(), sum(node.translation.flops for node in net.nodes)
    with TemporaryDirectory() as folder, torch.no_grad():
        model, no_model = Path(folder, "net.onnx"), None
        try:
            export_onnx(net, model)
        except CaffeError as error:
            no_model = str(error)
        for size in sizes:
            image = random_image(size)
            expected = list(net(data=image).values())
            contestants: dict[str, Callable[[], object]] = {EAGER: partial(net, data=image)}
            absent = {}
            for peer, start in PEERS.items():
                try:
                    if no_model:
                        raise RuntimeError(no_model)
                    engine = start(model, image.numpy(), net.outputs)
                    if not (off := difference(expected, engine())) < _AGREEMENT:
                        raise RuntimeError(f"its outputs are off by {off:.1e}")
                    contestants[peer] = engine
                except Exception as error:  # the engines' errors have no narrower base
                    absent[peer] = first_line(error)
            contestants[TUNED] = partial(tuned, data=image)
            yield {
                "net": name,
                "size": size,
                "gflop": round(flops * (size / min(sizes)) ** 2 / 1e9, 1),
                "difference": difference(expected, tuned(data=image).values()),
                "ms": in_turn(contestants, rounds, warm_up=0),  # each has run once for the comparison
                "absent": absent,
            }


def second_start(name: str, profile: str, size: int, rounds: int) -> dict[str, Any]:
    """A new process from its first import to its first frame, with the kernels in the cache."""
    net = random_net(deploy_definition(name, profile, size))
    with TemporaryDirectory() as folder:
        deploy, weights = Path(folder, "deploy.prototxt"), Path(folder, "weights.caffemodel")
        deploy.write_text(to_text(net.definition))
        net.save(weights)
        net.optimized()(data=random_image(size))  # fills the cache
        scripts = {"import torch": "import torch", "first frame": _FIRST_FRAME}
        runs = {
            key: partial(subprocess.run, [sys.executable, "-c", script, deploy, weights], check=True, cwd=ROOT)
            for key, script in scripts.items()
        }
        return {"net": name, "size": size, "ms": in_turn(runs, rounds, warm_up=0)}


@torch.no_grad()
def frame_on_device(name: str, profile: str, size: int, rounds: int, device: torch.device) -> dict[str, Any]:
    """The whole net, suppression included, and how far its heads are from those of `Net` on the CPU."""
    definition, image = deploy_definition(name, profile, size), random_image(size)
    trunk = random_net(to_heads(definition))
    expected = list(trunk(data=image).values())
    trunk, net, image = trunk.to(device), random_net(definition).to(device), image.to(device)
    differences = {
        kind: difference(expected, optimize(trunk, kind)(data=image).values()) for kind in ("float32", "bfloat16")
    }
    contestants = {EAGER: partial(net, data=image), TUNED: partial(net.optimized(), data=image)}
    return {"net": name, "size": size, "differences": differences, "ms": in_turn(contestants, rounds, warm_up=5)}
