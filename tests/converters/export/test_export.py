"""Written source and ONNX, against Caffe's recordings and against `Net`."""

import ast
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch

from converters import CaffeError
from converters.export.onnx_model import build_onnx, export_onnx
from converters.export.source import export_source, import_model
from tests.converters.support import (
    CASES,
    FORWARD_CASES,
    RECORDINGS,
    assert_all_match,
    assert_matches,
    convolution,
    inner_product,
    inputs,
    layer,
    load_recording,
    run_onnx,
)

FED = [name for name in FORWARD_CASES if len(np.load(RECORDINGS / name / "inputs.npz"))]
NO_ONNX = [name for name in FED if name.startswith(("mbl_", "deteval_"))]
# ONNX is for inference, and these record the statistics of a training batch.
IN_TRAINING = [name for name in FED if name.startswith("bn_") and CASES[name]["phase"] == "TRAIN"]


def pooling(bottom, top, fields):
    return layer("Pooling", bottom, top, f"pooling_param {{ {fields} }}")


def recorded(name, file):
    return dict(np.load(RECORDINGS / name / f"{file}.npz"))


@pytest.mark.parametrize("name", FED)
def test_source_gives_caffes_outputs(name, tmp_path):
    net = load_recording(name)
    assert export_source(net, tmp_path) < 1e-6
    feed = recorded(name, "inputs")
    outputs = import_model(tmp_path).load()(*(torch.tensor(feed[blob]) for blob in net.inputs))
    assert_all_match(outputs, recorded(name, "outputs"))
    imported = [x for x in ast.walk(ast.parse((tmp_path / "model.py").read_text())) if isinstance(x, ast.ImportFrom)]
    assert not [x for x in imported if x.module.startswith("converters")]


@pytest.mark.parametrize("name", [name for name in FED if name not in NO_ONNX + IN_TRAINING])
def test_onnx_gives_caffes_outputs(name, tmp_path):
    net = load_recording(name)
    export_onnx(net, tmp_path / "net.onnx")
    onnx.checker.check_model(tmp_path / "net.onnx")
    outputs = run_onnx(tmp_path / "net.onnx", recorded(name, "inputs"))
    assert_all_match(dict(zip(net.outputs, outputs.values(), strict=True)), recorded(name, "outputs"))


@pytest.mark.parametrize("name", [NO_ONNX[0], NO_ONNX[-1]])
def test_layers_without_an_onnx_form_are_named(name, tmp_path):
    with pytest.raises(CaffeError, match=r"layer '\w+' .*no ONNX form"):
        export_onnx(load_recording(name), tmp_path / "net.onnx")
    assert not list(tmp_path.iterdir())


def test_source_fine_tunes_without_this_project(make_net, tmp_path):
    net = make_net(
        inputs(x=(4, 2, 3, 3), label=(4,)),
        convolution("x", "a", body="param { lr_mult: 0 }"),
        convolution("a", "b", body="param { name: 'w' }"),
        layer("BatchNorm", "b", "b", name="bn"),
        convolution("b", "c", body="param { name: 'w' }"),
        inner_product("c", "fc"),
        layer("SoftmaxWithLoss", "fc label", "loss"),
        phase="TRAIN",
    )
    export_source(net, tmp_path / "out")
    script = """
import sys; sys.modules["converters"] = None
import torch, model
net, x, label = model.load(), torch.linspace(-1, 1, 72).reshape(4, 2, 3, 3), torch.tensor([0, 0, 1, 1])
assert net.b.weight is net.c.weight and not net.a.weight.requires_grad and isinstance(net.fc, torch.nn.Linear)
for _ in range(20):
    net.zero_grad()
    loss = model.loss(net(x, label))
    loss.backward()
    for weight in net.parameters():
        weight.data -= 0.1 * weight.grad if weight.requires_grad else 0
    print(loss.item())
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path / "out", capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    losses = list(map(float, result.stdout.split()))
    expected = net(torch.linspace(-1, 1, 72).reshape(4, 2, 3, 3), torch.tensor([0, 0, 1, 1]))["loss"]
    assert losses[0] == pytest.approx(expected.item(), rel=1e-5)
    assert losses[-1] < losses[0] / 2


def test_names_stay_data(make_net, tmp_path):
    names = [
        "349",
        "a/b",
        "a_b",
        "a-b",
        "class",
        "self",
        "forward",
        "training",
        "__x",
        'q"""\'',
        "nn",
        "Tensor",
        "卷积",
    ]
    names += [
        "x\nraise SystemExit",
        "back\\",
        "{braces}",
        "😀",
        "_modules",
        "input:0",
        "load",
        "0/1",
        "/",
        "%2F",
        "a/b/0",
    ]
    chain = [convolution(bottom, top) for bottom, top in zip(["1 in", *names], names, strict=False)]
    net = make_net('name: "\\"\\"\\"\\nraise SystemExit"\n', inputs(**{"1 in": (1, 2, 1, 1)}), *chain)
    x = torch.rand(1, 2, 1, 1)
    expected = net.run({"1 in": x}, names)
    export_source(net, tmp_path, names)
    assert_all_match(import_model(tmp_path).load()(x), expected)
    export_onnx(net, tmp_path / "net.onnx", names)
    assert_all_match(run_onnx(tmp_path / "net.onnx", {"1 in": x}), expected)
    net.save(tmp_path / "net.h5")
    assert net.load(tmp_path / "net.h5").loaded == names


def test_source_reads_like_handwritten_code(make_net, tmp_path):
    relu = layer("ReLU", "conv/1", "conv/1", "relu_param { negative_slope: 0.1 }", name="relu")
    net = make_net(inputs(x=(1, 3, 4, 4)), convolution("x", "conv/1"), relu, inner_product("conv/1", "fc"))
    export_source(net, tmp_path)
    lines = [line.strip() for line in (tmp_path / "model.py").read_text().splitlines()]
    assert 'self.conv_1 = nn.Conv2d(3, 2, 1)  # "conv/1"' in lines
    assert "self.relu = nn.LeakyReLU(0.1)" in lines
    assert "fc = self.fc(conv_1.flatten(1))" in lines


@pytest.mark.parametrize(
    ("last", "free"),
    [
        (layer("Softmax", "y", "z"), ["batch", "height", "width"]),
        (pooling("y", "z", "pool: AVE kernel_size: 3 stride: 2"), ["batch"]),
        (inner_product("y", "z"), ["batch"]),
        (pooling("y", "p", "kernel_size: 5 stride: 16 pad: 2") + inner_product("p", "z"), ["batch"]),
        (pooling("y", "p", "global_pooling: true") + inner_product("p", "z"), ["batch", "height", "width"]),
        (layer("Reshape", "y", "z", "reshape_param { shape { dim: [0, 1, -1, 0] } }"), ["batch", "height", "width"]),
        (layer("Reshape", "y", "z", "reshape_param { shape { dim: [3, 72] } }"), []),
    ],
)
def test_onnx_sizes_are_as_free_as_the_net_allows(last, free, make_net, tmp_path):
    net = make_net(inputs(x=(3, 1, 6, 6)), convolution(), last)
    assert export_onnx(net, tmp_path / "net.onnx").free_axes == free
    x = torch.rand(5 if free else 3, 1, *((11, 4) if "height" in free else (6, 6)))
    assert_all_match(run_onnx(tmp_path / "net.onnx", {"x": x}), net(x))


def test_an_onnx_output_cannot_have_an_inputs_name(make_net, tmp_path):
    export_onnx(make_net(inputs(x=(1, 2)), layer("ReLU", "x", "x", name="relu")), tmp_path / "net.onnx")
    assert_matches(run_onnx(tmp_path / "net.onnx", {"x": torch.tensor([[-1.0, 2]])})["x_out"], [[0, 2]])


def test_exporting_leaves_the_net_as_it_was(make_net, tmp_path):
    batch_norm = layer("BatchNorm", body="batch_norm_param { use_global_stats: false }")
    net = make_net(inputs(x=(2, 3, 2, 2)), batch_norm, layer("Dropout", "y", "z"), phase="TRAIN")
    export_source(net, tmp_path)
    export_onnx(net, tmp_path / "net.onnx")
    assert all(module.training for module in net.modules())
    assert not any(blob.any() for blob in net.params["y"])


def test_a_layers_own_phase_reaches_the_source(make_net, tmp_path):
    export_source(make_net(inputs(x=(1, 100)), layer("Dropout", body="phase: TRAIN")), tmp_path)
    assert set(import_model(tmp_path).load()(torch.ones(1, 100))["y"].flatten().tolist()) == {0, 2}


def test_a_model_in_memory_for_other_shapes(make_net):
    net, x = (
        make_net(inputs(x=(1, 1, 6, 6)), convolution(), pooling("y", "z", "pool: AVE kernel_size: 3 stride: 2")),
        torch.rand(2, 1, 8, 9),
    )
    assert_all_match(run_onnx(build_onnx(net, shapes={"x": x.shape}).SerializeToString(), {"x": x}), net(x))
