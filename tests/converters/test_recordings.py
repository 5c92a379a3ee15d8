"""Every recording from real Caffe: forward, backward, statistics and solver steps."""

import numpy as np
import pytest
import torch

from converters import CaffeError, Solver
from converters.formats.weights import read_weights
from repro.evaluation.average_precision import average_precision
from tests.converters.support import (
    CASES,
    FORWARD_CASES,
    RECORDINGS,
    REFUSED,
    assert_matches,
    load_recording,
    weights_of,
)


def assert_weights_match(net, path, tolerance):
    for name, blobs in read_weights(path).items():
        for index, blob in enumerate(blobs):
            assert_matches(net.params[name][index], blob.values, f"{name}[{index}]", tolerance)


@pytest.mark.parametrize("name", FORWARD_CASES)
def test_net(name):
    folder, net = RECORDINGS / name, load_recording(name)
    inputs = {key: torch.tensor(value, requires_grad=True) for key, value in np.load(folder / "inputs.npz").items()}
    outputs, expected = net(**inputs), np.load(folder / "outputs.npz")
    assert set(outputs) == set(expected)
    for key, value in expected.items():
        assert_matches(outputs[key], value, key)
    if (folder / "after.caffemodel").exists():
        assert_weights_match(net, folder / "after.caffemodel", 1e-4)
    if not (folder / "grads.npz").exists():
        return
    gradients = np.load(folder / "grads.npz")
    tops = [(outputs[key[4:]] * torch.tensor(value)).sum() for key, value in gradients.items() if key[:4] == "top/"]
    (net.loss(outputs) + sum(tops)).backward()
    for key, value in gradients.items():
        kind, _, rest = key.partition("/")
        if kind != "top":
            layer, _, index = rest.rpartition("/")
            blob = inputs[rest] if kind == "input" else net.params[layer][int(index)]
            assert_matches(torch.zeros_like(blob) if blob.grad is None else blob.grad, value, key)


@pytest.mark.parametrize("name", REFUSED)
def test_accidents_of_shared_memory_are_refused(name):
    with pytest.raises(CaffeError, match=REFUSED[name]):
        load_recording(name)


def finish(solver, name):
    folder, start = RECORDINGS / name, solver.iter
    losses = [solver.step(**np.load(folder / "inputs.npz")) for _ in range(start, CASES[name]["steps"])]
    assert_matches(losses, np.load(folder / "outputs.npz")["loss"][start:], "losses", 1e-3)
    assert_weights_match(solver.net, folder / "after.caffemodel", 1e-3)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "steps" in case])
def test_solver(name):
    finish(Solver(RECORDINGS / name / "solver.prototxt", weights_of(name)), name)


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "resume_at" in case])
def test_resuming_from_caffes_snapshot(name):
    solver = Solver(RECORDINGS / name / "solver.prototxt")
    solver.restore(RECORDINGS / name / CASES[name]["solverstate"])
    assert solver.iter == CASES[name]["resume_at"]
    finish(solver, name)


@pytest.mark.parametrize("name", ["solver_resume", "solver_adam"])
def test_resuming_from_our_snapshot(name, tmp_path):
    first, second = (Solver(RECORDINGS / name / "solver.prototxt", weights_of(name)) for _ in range(2))
    for _ in range(4):
        first.step(**np.load(RECORDINGS / name / "inputs.npz"))
    second.restore(first.snapshot(tmp_path / "snapshot"))
    finish(second, name)


def test_an_hdf5_snapshot_resumes(tmp_path):
    first, second = (
        Solver(RECORDINGS / "solver_adam" / "solver.prototxt", weights_of("solver_adam")) for _ in range(2)
    )
    first.param.snapshot_format = first.param.HDF5
    first.step(**np.load(RECORDINGS / "solver_adam" / "inputs.npz"))
    state = first.snapshot(tmp_path / "snapshot")
    assert state.name == "snapshot_iter_1.solverstate.h5" and state.read_bytes()[1:4] == b"HDF"
    second.restore(state)
    finish(second, "solver_adam")


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if "solver_ap" in case])
def test_average_precision(name):
    (rows,) = (blob.reshape(-1, 5) for blob in np.load(RECORDINGS / name / "outputs.npz").values())
    boxes = {label: count for _, label, count, _, _ in rows[rows[:, 0] < 0]}
    rows = rows[rows[:, 0] >= 0]
    rows = rows[np.argsort(-rows[:, 2], kind="stable")]
    for version, expected in CASES[name]["solver_ap"].items():
        scores = [average_precision(*rows[rows[:, 1] == label, 3:].T, count, version) for label, count in boxes.items()]
        assert np.mean(scores) == pytest.approx(expected["mAP"], abs=1e-5)
