"""`net.optimized()` gives what the net gives."""

import copy
import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn

from converters import CaffeError, Net, register_layer
from converters.fast import nms, optimize
from converters.fast.cpu import region, runner
from converters.fast.cpu.detection import SparseDetectionOutput
from converters.layers.detection_output import DetectionOutput
from converters.layers.registry import LAYER_TYPES
from tests.converters.support import convolution, inputs, layer

RECORDINGS = Path(__file__).parents[1] / "recordings"
CASES = {folder.name: json.loads((folder / "case.json").read_text()) for folder in sorted(RECORDINGS.glob("*/"))}
NETS = [name for name, case in CASES.items() if "steps" not in case and case["phase"] == "TEST"]
REFUSED = ("relu_inplace_alias", "relu_inplace_overwritten")


@pytest.mark.parametrize("name", [name for name in NETS if name not in REFUSED])
def test_recordings_from_caffe(name, close):
    folder, case = RECORDINGS / name, CASES[name]
    weights = folder / case.get("weights", "weights.caffemodel")
    state = ("TEST", case.get("stages", ()), case.get("level"))
    net = Net(folder / "net.prototxt", weights if weights.exists() else None, *state)
    outputs, expected = net.optimized()(**np.load(folder / "inputs.npz")), np.load(folder / "outputs.npz")
    assert set(outputs) == set(expected)
    for key, value in expected.items():
        close(outputs[key].clamp(min=-1e6), torch.tensor(value).clamp(min=-1e6))  # an empty window is -FLT_MAX


@pytest.mark.parametrize("shape", [(1, 3, 21, 18), (3, 3, 64, 47), (1, 3, 2, 1)])
def test_any_batch_and_size(trunk, close, shape):
    x = torch.randn(shape)
    outputs = trunk.optimized()(data=x)
    for name, expected in trunk(data=x).items():
        close(outputs[name], expected)
        assert outputs[name].is_contiguous() and not outputs[name].requires_grad


def test_layers_are_joined(trunk):
    assert len(trunk.optimized().program.steps) <= len(trunk.nodes) // 2


def test_it_and_the_net_leave_each_other_alone(trunk):
    x = torch.randn(1, 3, 21, 18)
    before, given = trunk(data=x)["both"], x.clone()
    tuned = trunk.optimized()
    first = tuned(x)["both"]
    assert torch.equal(trunk(data=x)["both"], before) and torch.equal(x, given)
    trunk.params["second"][0].data.zero_()
    assert torch.equal(tuned(data=x.numpy())["both"], first)


def test_calls_from_several_threads(trunk):
    tuned, images = trunk.optimized(), list(torch.randn(8, 1, 3, 64, 47))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(tuned, images))
    assert all(torch.equal(result["both"], tuned(x)["both"]) for result, x in zip(results, images, strict=True))


def test_a_registered_layer_runs_as_it_is(trunk_file, close, request):
    class Viewing(nn.Module):
        def forward(self, x):
            return x.view(len(x), -1).flip(1)  # which channels-last memory would not allow

    register_layer("Viewing")(lambda layer: Viewing())
    register_layer("Mirrored")(lambda layer: nn.Conv2d(16, 2, 3, padding="same", padding_mode="reflect"))
    request.addfinalizer(lambda: [LAYER_TYPES.pop(name) for name in ("Viewing", "Mirrored")])
    extra = (
        f'layer {{ name: "{kind}" type: "{kind}" bottom: "both" top: "{kind}" }}' for kind in ("Viewing", "Mirrored")
    )
    trunk_file.write_text(trunk_file.read_text() + "".join(extra))
    net, x = Net(trunk_file), torch.randn(1, 3, 21, 18)
    outputs = net.optimized()(data=x)
    for name, expected in net(data=x).items():
        close(outputs[name], expected)


def test_faults_name_the_layer(trunk):
    with pytest.raises(CaffeError, match=r"layer 'first'.*to have 3 channels"):
        trunk.optimized()(data=torch.zeros(1, 2, 8, 8))
    with pytest.raises(CaffeError, match="inputs are"):
        trunk.optimized()(image=torch.zeros(1, 3, 8, 8))
    with pytest.raises(CaffeError, match="float32 or bfloat16"):
        optimize(trunk, "int8")


def test_a_net_in_double_precision_stays_so(trunk):
    assert trunk.double().optimized()(data=torch.zeros(1, 3, 8, 8))["both"].dtype == torch.float64


@pytest.mark.parametrize(("arm", "locations", "threshold"), [(2, 1, 0.1), (1, 1, 0.1), (0, 4, 0.0), (2, 1, 2.0)])
def test_sparse_detection_output(arm, locations, threshold):
    torch.manual_seed(0)
    layer = DetectionOutput(4, 0, "CENTER_SIZE", False, threshold, 0.4, 0.45, 1.0, top_k=60, keep_top_k=50)
    corner = torch.rand(300, 2)
    priors = torch.stack([torch.cat([corner, corner + 0.2], 1), torch.full((300, 4), 0.1)]).reshape(1, 2, -1)
    scores = (torch.rand(3, 300 * 4) * 20).round() / 20  # with many ties
    scores[1] = 0
    bottoms = [torch.randn(3, 1200 * locations), scores, priors, *(torch.rand(3, 600), torch.randn(3, 1200))[:arm]]
    torch.testing.assert_close(SparseDetectionOutput(layer)(*bottoms), layer(*bottoms))


@pytest.mark.parametrize("dims", [None, [0, -1, 2], [1, -1, 2]])
def test_the_heads_of_an_ssd_are_collected_natively(write, close, dims, guard_bands, no_fallback):
    text = inputs(x=(1, 8, 9, 7)) + convolution("x", "a", 6) + convolution("x", "b", 10, "kernel_size: 3 stride: 2")
    for name in "ab":
        text += layer("Permute", name, f"{name}p", "permute_param { order: [0, 2, 3, 1] }")
        kind, body = ("Reshape", f"reshape_param {{ shape {{ dim: {dims} }} }}") if dims else ("Flatten", "")
        text += layer(kind, f"{name}p", f"{name}f", body)
    net, x = Net(write(text + layer("Concat", "af bf", "y"))), torch.randn(3, 8, 6, 11)
    tuned = net.optimized()
    close(tuned(x)["y"], net(x)["y"])
    assert len(tuned.program.steps) == 1 + bool(dims)


def test_schedules_for_many_sizes_share_one_workspace(trunk, monkeypatch):
    monkeypatch.setattr(region, "MAX_SCHEDULES", 4)
    tuned = trunk.optimized()
    for side in range(10, 20):
        tuned(torch.zeros(1, 3, side, side))
    first = tuned.program.steps[0].operation
    assert len(first.schedules) == 4 and len(first.pool.idle) == 1


def test_a_copy_outlives_the_original(trunk):
    tuned, x = trunk.optimized(), torch.randn(1, 3, 21, 18)
    expected = tuned(x)["both"]
    copies = [copy.deepcopy(tuned), pickle.loads(pickle.dumps(tuned))]
    del tuned
    assert all(torch.equal(each(x)["both"], expected) for each in copies)


def test_it_works_where_no_kernel_can_run(trunk, close, monkeypatch, request):
    def refuse():
        raise OSError("the system does not allow executable memory")

    monkeypatch.setattr(runner, "_loop", refuse)
    runner.kernels_work.cache_clear()
    request.addfinalizer(runner.kernels_work.cache_clear)
    x = torch.randn(1, 3, 21, 18)
    with pytest.warns(UserWarning, match="executable memory"):
        close(trunk.optimized()(x)["both"], trunk(x)["both"])
    assert nms(torch.tensor([[0.0, 0, 1, 1]] * 2), 0.5).tolist() == [0]


def test_a_large_output_is_an_ordinary_tensor(write, close):
    net, x = Net(write(inputs(x=(1, 3, 8, 8)) + convolution("x", "y", 6))), torch.randn(1, 3, 400, 500)
    y = net.optimized()(x)["y"]
    close(y, net(x)["y"])
    assert y.is_contiguous() and torch.equal(pickle.loads(pickle.dumps(y)), y)


def test_threads_that_bring_different_sizes(trunk, close, threads):
    threads(2)
    tuned, images = trunk.optimized(), [torch.randn(1, 3, 5 + index % 7 * 9, 90 - index) for index in range(24)]
    with ThreadPoolExecutor(3) as pool:
        for result, x in zip(list(pool.map(tuned, images)), images, strict=True):
            close(result["both"], trunk(x)["both"])
