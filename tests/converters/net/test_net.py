"""`Net` as a torch module: copies, pickles, threads, and a graph that calls leave alone."""

import copy
import io
from concurrent.futures import ThreadPoolExecutor
from dataclasses import FrozenInstanceError

import numpy as np
import pytest
import torch

from converters import CaffeError, Solver
from tests.converters.support import (
    FORWARD_CASES,
    RECORDINGS,
    assert_all_match,
    convolution,
    inner_product,
    inputs,
    layer,
    load_recording,
)

ABSENT = layer("Data", "", "x", "data_param { source: 'absent' batch_size: 4 }")
CLASSIFIER = convolution(fields="kernel_size: 3") + inner_product("y", "fc")


def saved_and_loaded(net):
    torch.save(net, file := io.BytesIO())
    file.seek(0)
    return torch.load(file, weights_only=False)


@pytest.fixture(params=[copy.deepcopy, saved_and_loaded])
def duplicate(request):
    return request.param


def test_every_recorded_net_can_be_duplicated_after_a_call(duplicate):
    for name in FORWARD_CASES:
        net, feed = load_recording(name), dict(np.load(RECORDINGS / name / "inputs.npz"))
        net(**feed)
        twin = duplicate(net)
        assert not set(twin.parameters()) & set(net.parameters())
        torch.testing.assert_close(twin(**feed), net(**feed), rtol=0, atol=0, equal_nan=True, msg=name)


def test_a_duplicate_has_its_own_blobs_and_shared_ones_stay_shared(make_net, duplicate):
    weight, mean = "param { name: 'weight' } param { lr_mult: 0 }", "param { name: 'mean' }"
    net = make_net(
        inputs(x=(1, 2, 3, 3)),
        convolution("x", "a", body=weight) + convolution("a", "b", body=weight),
        layer("BatchNorm", "b", "c", mean) + layer("BatchNorm", "c", "y", mean),
    )
    twin, x = duplicate(net), torch.rand(1, 2, 3, 3)
    before = net(x)["y"]
    for each in (twin, duplicate(net).double()):
        assert each.params["a"][0] is each.params["b"][0] and each.params["c"][0] is each.params["y"][0]
        assert [blob.requires_grad for blob in each.params["a"]] == [True, False]
    with torch.no_grad():
        for weight in twin.parameters():
            weight.zero_()
    assert not twin(x)["y"].any() and before.any() and torch.equal(net(x)["y"], before)


def test_a_duplicate_goes_on_at_the_same_batch(duplicate):
    net = load_recording("annotated_data")
    net()
    assert_all_match(duplicate(net)(), net(), tolerance=0)


def test_a_duplicate_binds_its_own_shapes(make_net, duplicate):
    net = make_net(ABSENT, CLASSIFIER)
    twin = duplicate(net)
    assert twin(torch.rand(2, 1, 5, 7))["fc"].shape == (2, 2)
    assert twin.inputs == {"x": (2, 1, 5, 7)} and net.assumed == {"x": (4, 3, 32, 32)}


def test_calls_at_any_size_leave_the_graph_as_it_is(make_net):
    net = make_net(inputs(x=(1, 3, 8, 8)), convolution(fields="kernel_size: 3"))
    graph, images = net.graph, [torch.rand(1 + n % 3, 3, 5 + n, 20 - n) for n in range(12)]
    for model in (net, net.optimized()):
        with ThreadPoolExecutor(4) as pool:
            for x, outputs in zip(images, pool.map(model, images), strict=True):
                assert_all_match(outputs, {"y": torch.conv2d(x, *net.params["y"])})
    assert net.graph is graph
    with pytest.raises(FrozenInstanceError):
        graph.nodes = ()


def test_shapes_are_bound_once(make_net):
    net, x = make_net(ABSENT, CLASSIFIER), torch.rand(2, 1, 5, 7)
    with pytest.raises(CaffeError, match=r"inputs are \['x'\], not \['image'\]"):
        net.bind({"image": x})
    net.bind({"x": x})
    graph = net.graph
    net.bind({"x": torch.rand(2, 1, 9, 9)})
    assert net.graph is graph and net.inputs == {"x": (2, 1, 5, 7)} and not net.assumed
    assert_all_match(net.optimized()(x), net(x))


def test_threads_may_make_the_first_call_together(make_net):
    net, x = make_net(ABSENT, CLASSIFIER), torch.rand(2, 1, 5, 7)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(net, [x] * 8))
    assert all(torch.equal(outputs["fc"], net(x)["fc"]) for outputs in results)


@pytest.mark.parametrize(("level", "outputs"), [(None, ["y"]), (0, ["x"]), (1, ["y"])])
def test_a_given_level_overrides_the_prototxts(make_net, write, level, outputs):
    net = make_net("state { level: 2 }", inputs(x=(1,)), layer("ReLU", body="include { min_level: 1 }"), level=level)
    state = "" if level is None else f"train_state {{ level: {level} }}"
    solver = Solver(write("net: 'net.prototxt' lr_policy: 'fixed' ", state, name="solver.prototxt"))
    assert net.outputs == solver.net.outputs == outputs


@pytest.mark.parametrize("name", ["out.caffemodel", "out.h5"])
def test_a_write_that_fails_halfway_names_the_file_and_keeps_the_old_one(make_net, tmp_path, name):
    resource = pytest.importorskip("resource")
    net, limits = make_net(inputs(x=(1, 100)), inner_product(outputs=100)), resource.getrlimit(resource.RLIMIT_FSIZE)
    (tmp_path / name).write_text("old")
    resource.setrlimit(resource.RLIMIT_FSIZE, (8192, limits[1]))
    try:
        with pytest.raises(OSError, match=rf"{name}: cannot be written: File too large$"):
            net.save(tmp_path / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (tmp_path / name).read_text() == "old" and len(list(tmp_path.iterdir())) == 2
