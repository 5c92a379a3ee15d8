"""The GPU's code. It runs on a GPU where there is one, and otherwise on the CPU with stand-ins for CUDA's graphs."""

from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
import torch

from converters import Net, Solver
from converters.fast import training
from converters.fast.cuda import replay
from converters.fast.cuda.compiled import Compiled
from converters.fast.cuda.static_loss import StaticMultiBoxLoss, label_table
from converters.fast.inference import TunedNet
from converters.layers.multibox_loss import MultiBoxLoss

RECORDINGS = Path(__file__).parents[1] / "recordings"
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch):
    def capture(run, inputs):
        outputs = [y.clone() for y in run(*inputs)]
        return lambda: torch._foreach_copy_(outputs, run(*inputs)), outputs

    # TensorFloat-32 would round the float32 convolutions to ten bits.
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    if DEVICE == "cpu":
        monkeypatch.setattr(replay, "capture_graph", capture)
        # One whole graph also proves that nothing in it reads a value on the host.
        monkeypatch.setattr(training, "compiler_options", lambda *_, **__: {"backend": "eager", "fullgraph": True})


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 0.05)])
def test_replayed_inference(trunk, close, dtype, tolerance):
    images = [torch.randn(1, 3, *size) for size in [(21, 18), (12, 30)] * 4 + [(9, 9)]]
    expected = [trunk(data=x) for x in images]
    tuned = TunedNet(trunk.to(DEVICE), dtype, graphs=True)
    results = [tuned(data=x) for x in images]  # kept over later replays
    for result, outputs in zip(results, expected, strict=True):
        for name, value in outputs.items():
            close(result[name], value, tolerance)
    (step,) = tuned.program.steps
    assert len(step.operation.graphs) == 2


@pytest.mark.filterwarnings("error:torch.compile failed")
def test_compiled_refinedet_follows_caffe(close):
    folder = RECORDINGS / "solver_refinedet"
    solver = Solver(
        folder / "solver.prototxt", folder / "weights.caffemodel", device=DEVICE, tuned=True, precision="float32"
    )
    expected = torch.tensor(np.load(folder / "outputs.npz")["loss"])
    close(torch.tensor([solver.step(**np.load(folder / "inputs.npz")) for _ in expected]), expected, 1e-3)
    assert solver.objective.model.on_host == {"label"}


@pytest.mark.filterwarnings("error:torch.compile failed")
def test_compiled_bfloat16_steps(make_solver):
    exact, tuned = make_solver(), make_solver(device=DEVICE, tuned=True, precision="bfloat16")
    for x in torch.randn(4, 2, 3, 21, 18):
        assert tuned.step(data=x) == pytest.approx(exact.step(data=x), rel=0.05)


def test_a_failing_compiler_is_left_out():
    def broken(graph, inputs):
        raise RuntimeError("no compiler here")

    with pytest.warns(UserWarning, match="runs uncompiled"):
        assert Compiled(lambda x: x + 1, backend=broken)(torch.ones(1)) == 2


@pytest.mark.parametrize("name", sorted(folder.name for folder in RECORDINGS.glob("mbl_*")))
def test_static_loss_is_the_plain_one(name, close):
    net = Net(RECORDINGS / name / "net.prototxt", phase="TRAIN")
    inputs = dict(np.load(RECORDINGS / name / "inputs.npz"))
    nodes = [node for node in net.nodes if isinstance(node.module, MultiBoxLoss)]
    assert nodes
    for node in nodes:
        loc, conf, priors, labels, *arm = (blob.detach() for blob in net.run(inputs, node.bottoms).values())
        learned = [loc.requires_grad_(), conf.requires_grad_()]
        expected = node.module(*learned, priors, labels, *arm)
        table = label_table(labels, len(loc), node.module.use_difficult)
        loss = StaticMultiBoxLoss(**asdict(node.module))(*(x.to(DEVICE) for x in (*learned, priors, table, *arm)))
        close(loss, expected, 1e-5)
        for pair in zip(torch.autograd.grad(loss, learned), torch.autograd.grad(expected, learned), strict=True):
            close(*pair, 1e-5)
