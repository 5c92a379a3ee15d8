"""`Solver(tuned=True)` against the untuned one and against Caffe's recordings."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

from converters import CaffeError, Solver
from converters.formats.weights import read_weights

RECORDINGS = Path(__file__).parents[1] / "recordings"


def batch(index):
    return {"data": torch.randn(2, 3, 21, 18, generator=torch.Generator().manual_seed(index))}


def backward(solver):
    loss = solver.objective(batch(0))
    loss.backward()
    return loss


def test_gradients_and_statistics(make_solver, close):
    exact, tuned = make_solver(), make_solver(tuned=True)
    exact.net.double()
    close(backward(tuned), backward(exact), 1e-5)
    largest = max(float(weight.grad.abs().max()) for weight in exact.net.parameters())
    for actual, expected in zip(tuned.net.parameters(), exact.net.parameters(), strict=True):
        if expected.grad.abs().max() > 1e-9 * largest:  # a bias before BatchNorm has only rounding for a gradient
            close(actual.grad, expected.grad)
    for actual, expected in zip(tuned.net.buffers(), exact.net.buffers(), strict=True):
        close(actual, expected)


def test_bfloat16_follows_float32(make_solver):
    solvers = make_solver(), make_solver(tuned=True, precision="bfloat16")
    exact, rounded = (float(backward(solver).detach()) for solver in solvers)
    assert rounded == pytest.approx(exact, rel=0.02) and rounded != exact
    gradients = [torch.cat([weight.grad.flatten() for weight in solver.net.parameters()]) for solver in solvers]
    assert gradients[1].dtype == torch.float32 and torch.cosine_similarity(*gradients, dim=0) > 0.99


@pytest.mark.parametrize("name", sorted(folder.name for folder in RECORDINGS.glob("solver_*")))
def test_caffes_steps(name, close):
    folder = RECORDINGS / name
    solver = Solver(folder / "solver.prototxt", folder / "weights.caffemodel", tuned=True)
    steps = json.loads((folder / "case.json").read_text())["steps"]
    losses = [solver.step(**np.load(folder / "inputs.npz")) for _ in range(steps)]
    close(torch.tensor(losses), torch.tensor(np.load(folder / "outputs.npz")["loss"]), 1e-3)
    for layer, blobs in read_weights(folder / "after.caffemodel").items():
        for actual, blob in zip(solver.net.params[layer], blobs, strict=False) if blobs else ():
            close(actual, torch.tensor(blob.values), 1e-3)


@pytest.mark.parametrize("settings", ['type: "Adam" momentum: 0.9 clip_gradients: 1', "momentum: 0.9", "momentum: 0"])
def test_resuming_is_exact(make_solver, tmp_path, threads, settings):
    threads(2)
    first, second = make_solver(settings, tuned=True), make_solver(settings, tuned=True)
    first.feed = second.feed = batch
    first.step()
    second.restore(first.snapshot(tmp_path / "snapshot"))
    assert [first.step(), first.step()] == [second.step(), second.step()]
    assert all(map(torch.equal, first.blobs, second.blobs))


def test_precision(make_solver):
    assert make_solver().precision == make_solver(tuned=True).precision == "float32"
    with pytest.raises(CaffeError, match="precision must be float32, not 'bfloat16'"):
        make_solver(precision="bfloat16")


@pytest.mark.parametrize("tuned", [False, True])
def test_a_net_whose_input_size_only_the_first_batch_tells(tmp_path, tuned):
    net = """
    layer { name: "in" type: "Data" top: "data" top: "label" data_param { source: "absent" batch_size: 2 } }
    layer { name: "fc" type: "InnerProduct" bottom: "data" top: "fc" inner_product_param { num_output: 2 } }
    layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }"""
    (tmp_path / "solver.prototxt").write_text(f'net_param {{ {net} }} base_lr: 0.01 momentum: 0.9 lr_policy: "fixed"')
    first, second = (Solver(tmp_path / "solver.prototxt", tuned=tuned) for _ in range(2))
    inputs = batch(0) | {"label": torch.arange(2)}
    assert first.step(**inputs) > first.step(**inputs)
    second.restore(first.snapshot(tmp_path / "snapshot"))
    assert [first.step(**inputs), first.step(**inputs)] == [second.step(**inputs), second.step(**inputs)]


def test_a_layer_frozen_later_gets_no_gradient(make_solver, close):
    solvers = make_solver(), make_solver(tuned=True)
    for solver in solvers:
        backward(solver)
        solver.net.zero_grad()
        solver.net.params["second"][0].requires_grad_(False)
        backward(solver)
    assert solvers[1].net.params["second"][0].grad is None
    close(*(solver.net.params["first"][0].grad for solver in solvers), 1e-3)


def test_two_forward_passes_may_precede_their_backward_passes(make_solver, close):
    solvers = make_solver(), make_solver(tuned=True)
    for solver in solvers:
        (solver.objective(batch(0)) + solver.objective(batch(1))).backward()
    close(*(solver.net.params["second"][0].grad for solver in solvers), 1e-3)
