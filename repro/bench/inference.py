"""Inference at batch 1: against the peers on a CPU, and against the CPU's results on a GPU."""

import math
import subprocess
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from torch import Tensor

from converters import CaffeError, Net, first_line
from converters.export.onnx_model import build_onnx
from converters.fast import optimize
from converters.formats import read_net
from repro.bench.page import EAGER, OPENVINO_DEFAULT, TUNED
from repro.bench.peers import PEERS, Engine
from repro.bench.subjects import (
    deploy_definition,
    limit_candidates,
    random_image,
    random_inputs,
    random_net,
    save_files,
    to_heads,
)
from repro.bench.zoo import identify
from repro.errors import ReproError
from repro.machine import ROOT
from repro.timing import in_turn, milliseconds

_AGREEMENT = 1e-2  # a peer further off than this is not computing the same net
_TURN = 20  # milliseconds; a faster contestant is called several times in a row, as it would be on a video

_FIRST_FRAME = """
import sys, torch
from converters import Net
net = Net(sys.argv[1], sys.argv[2])
net.optimized()(data=torch.zeros(net.inputs["data"]))
"""


def difference(expected: Iterable[Tensor], actual: Iterable[Tensor | np.ndarray]) -> float:
    """Return the largest difference between the blobs, as a share of its blob's largest magnitude."""
    pairs = zip(expected, (y.cpu() if isinstance(y, Tensor) else torch.tensor(y) for y in actual), strict=True)
    shares = [(a - b.reshape(a.shape)).abs().max() / a.abs().max().clamp(min=1e-30) for a, b in pairs if a.numel()]
    return float(torch.stack([torch.zeros(()), *shares]).max())


def _start_peers(
    net: Net, inputs: Mapping[str, Tensor], expected: Sequence[Tensor]
) -> tuple[dict[str, Engine], dict[str, str]]:
    """Return the peers that run the net and agree with it, and for each of the others why it does not."""
    engines, absent = {}, {}
    with TemporaryDirectory() as folder:
        try:
            shapes = {name: tuple(x.shape) for name, x in inputs.items()}
            (model := Path(folder, "net.onnx")).write_bytes(build_onnx(net, shapes=shapes).SerializeToString())
        except CaffeError as error:
            return {}, dict.fromkeys(PEERS, str(error))
        for peer, start in PEERS.items():
            try:
                engine = start(model, {name: x.numpy() for name, x in inputs.items()}, net.outputs)
                off = difference(expected, engine())
            except Exception as error:  # the engines' errors have no narrower base
                absent[peer] = first_line(error).replace(str(model), model.name)
                continue
            if off < _AGREEMENT or peer == OPENVINO_DEFAULT:  # that one may round to bfloat16
                engines[peer] = engine
            else:
                absent[peer] = f"its outputs are off by {off:.1e}"
    return engines, absent


def _time_within(contestants: Mapping[str, Callable[[], object]], seconds: float) -> tuple[dict[str, float], int]:
    """Return each contestant's median time, and the number of rounds, which is chosen to fill about `seconds`."""
    trial = {name: milliseconds(run) for name, run in contestants.items()}
    calls = {name: math.ceil(_TURN / ms) for name, ms in trial.items()}
    rounds = max(int(seconds * 1e3 / sum(max(ms, _TURN) + _TURN for ms in trial.values())), 3 if seconds else 1)

    def turn(name: str) -> None:
        for _ in range(calls[name]):
            contestants[name]()

    times = in_turn({name: partial(turn, name) for name in contestants}, rounds, warm_up=0)
    return {name: round(ms / calls[name], 4) for name, ms in times.items()}, rounds


@torch.no_grad()
def _against_peers(net: Net, seconds: float) -> dict[str, Any]:
    inputs = random_inputs(net)
    eager, tuned = partial(net, **inputs), partial(net.optimized(), **inputs)
    expected = list(eager().values())
    engines, absent = _start_peers(net, inputs, expected)
    off = difference(expected, tuned().values())
    times, rounds = _time_within({EAGER: eager, **engines, TUNED: tuned}, seconds)
    name, first = next(iter(inputs.items()))
    gflop = net.flops / 1e9 * len(first) / net.inputs[name][0]
    return {"gflop": float(f"{gflop:.3g}"), "difference": off, "ms": times, "rounds": rounds, "absent": absent}


def own_net(name: str, profile: str, size: int, seconds: float) -> dict[str, Any]:
    """Time one of the papers' nets, up to its heads, against the peers."""
    net = random_net(to_heads(deploy_definition(name, profile, size)))
    return {"net": name, "profile": profile, "size": size} | _against_peers(net, seconds)


def deploy_net(path: Path) -> Net:
    """Build any deploy net with random weights. A detector is cut off at its heads."""
    net = random_net(to_heads(read_net(path)), path)
    if net.loss_weights or not net.inputs:
        raise ReproError(f"{path}: has {'a loss' if net.loss_weights else 'no input'}; give a deploy net")
    return net


def net_from_file(net: Net, seconds: float) -> dict[str, Any]:
    """Time a net from `deploy_net` against the peers."""
    path, known = net.path, identify(net.path)
    shape = next(iter(net.inputs.values()))
    size = "x".join(map(str, shape[:1:-1] if len(shape) == 4 else shape))
    named = (
        {"net": known.title, "source": known.url} if known else {"net": f"{path.absolute().parent.name}/{path.name}"}
    )
    return named | {"size": size} | _against_peers(net, seconds)


def second_start(name: str, profile: str, size: int, rounds: int) -> dict[str, Any]:
    """Time a new process from its first import to its first frame, with the kernels in the cache."""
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
    """Time the whole net, suppression included, and measure how far its heads are from `Net`'s on the CPU."""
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


@torch.no_grad()
def plain_frame(name: str, profile: str, size: int, rounds: int, device: torch.device) -> dict[str, Any]:
    """Time the whole net as `Net` runs it, suppression included."""
    net, image = random_net(deploy_definition(name, profile, size)).to(device), random_image(size).to(device)
    limit_candidates(net, image)
    return {"net": name, "profile": profile, "size": size, "ms": in_turn({EAGER: partial(net, data=image)}, rounds)}
