"""Inference at batch 1: against the peers on a CPU, and against the CPU's results on a GPU."""

import subprocess
import sys
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor

from converters import CaffeError, Net, first_line
from converters.export.onnx_model import export_onnx
from converters.fast import optimize
from repro.bench.page import EAGER, TUNED
from repro.bench.peers import PEERS, Engine
from repro.bench.subjects import deploy_definition, limit_candidates, random_image, random_net, save_files, to_heads
from repro.machine import ROOT
from repro.timing import in_turn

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


def _start_peers(net: Net, image: Tensor, expected: Sequence[Tensor]) -> tuple[dict[str, Engine], dict[str, str]]:
    """The peers that run the net and agree with it, and why the others do not."""
    engines, absent = {}, {}
    with TemporaryDirectory() as folder:
        try:
            export_onnx(net, model := Path(folder, "net.onnx"), fixed=True)
        except CaffeError as error:
            return {}, dict.fromkeys(PEERS, str(error))
        for peer, start in PEERS.items():
            try:
                engine = start(model, image.numpy(), net.outputs)
                off = difference(expected, engine())
            except Exception as error:  # the engines' errors have no narrower base
                absent[peer] = first_line(error)
                continue
            if off < _AGREEMENT:
                engines[peer] = engine
            else:
                absent[peer] = f"its outputs are off by {off:.1e}"
    return engines, absent


@torch.no_grad()
def against_peers(name: str, profile: str, size: int, rounds: int) -> dict[str, Any]:
    """The net up to its heads."""
    net, image = random_net(to_heads(deploy_definition(name, profile, size))), random_image(size)
    eager, tuned = partial(net, data=image), partial(net.optimized(), data=image)
    expected = list(eager().values())
    engines, absent = _start_peers(net, image, expected)
    return {
        "net": name,
        "size": size,
        "gflop": round(net.flops / 1e9, 1),
        "difference": difference(expected, tuned().values()),
        "ms": in_turn({EAGER: eager, **engines, TUNED: tuned}, rounds),
        "absent": absent,
    }


def second_start(name: str, profile: str, size: int, rounds: int) -> dict[str, Any]:
    """A new process from its first import to its first frame, with the kernels in the cache."""
    net = random_net(deploy_definition(name, profile, size))
    with TemporaryDirectory() as folder:
        deploy, weights = save_files(net, Path(folder))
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
    limit_candidates(net, image)
    differences = {
        kind: difference(expected, optimize(trunk, kind)(data=image).values()) for kind in ("float32", "bfloat16")
    }
    contestants = {EAGER: partial(net, data=image), TUNED: partial(net.optimized(), data=image)}
    return {"net": name, "size": size, "differences": differences, "ms": in_turn(contestants, rounds, warm_up=5)}
