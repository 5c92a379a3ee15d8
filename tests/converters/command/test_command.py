"""prototxt2torch as a user runs it."""

import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
import torch
from safetensors.torch import save_file, save_model
from typer.testing import CliRunner

from converters import CaffeError, Net, __version__, prototxt2torch
from converters.export.source import import_model
from tests.converters.support import assert_all_match, convolution, inputs, layer

NET = inputs(x=(1, 3, 4, 4)) + convolution()
PLUGIN = """
from functools import partial
from torch import nn
from converters import register_layer

class Double(nn.Module):
    def forward(self, x):
        return 2 * x

register_layer("Double")(lambda layer: partial(Double))
"""


@pytest.fixture
def net(make_net, tmp_path):
    net = make_net(NET)
    net.save(tmp_path / "w")
    return net


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_help_from_another_folder_does_not_load_torch(tmp_path):
    command = [sys.executable, "-X", "importtime", prototxt2torch.__file__, "--help"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "Examples:" in result.stdout and " torch" not in result.stderr


def test_the_table(run, net):
    lines = [line.split() for line in run("w").splitlines()]
    assert ["y", "Convolution", "1x2x4x4", "8", "192"] in lines
    assert ["Weights:", "1", "of", "1", "layers", "loaded"] in lines


def test_writing(run, net, tmp_path):
    assert run("w -o a/b --onnx").count("largest difference") == 2
    assert names(tmp_path / "a/b") == ["model.onnx", "model.py", "model.safetensors"]
    x = torch.rand(1, 3, 4, 4)
    assert_all_match(import_model(tmp_path / "a/b").load()(x), net(x))


def test_a_layer_without_weights_is_written_only_on_request(run, net, write, tmp_path):
    write(NET, convolution("y", "new"))
    assert "left at their filler: new" in run("w")
    run("w -o out", error="no weights for 1 of the net's layers: new")
    assert not (tmp_path / "out").exists()
    run("w -o before --output y")
    assert "left at their filler: new" in run("w -o out --allow-missing-weights")


def test_a_users_files_are_kept(run, net, tmp_path):
    run("w -o . --onnx")
    run("w -o . --onnx")  # the same content again is no loss
    (tmp_path / "model.safetensors").write_text("fine-tuned")
    (tmp_path / "model.py").unlink()
    run("w -o .", error="model.safetensors: exists with other content")
    assert names(tmp_path) == ["model.onnx", "model.safetensors", "net.prototxt", "w"]
    assert (tmp_path / "model.safetensors").read_text() == "fine-tuned"
    run("w -o . --force")
    assert import_model(tmp_path).load().y.weight.equal(net.params["y"][0])
    run("w -o w", error="w: cannot be written")


def test_a_failure_leaves_nothing(run, write, tmp_path):
    evaluation = layer("DetectionEvaluate", "x label", "y", "detection_evaluate_param { num_classes: 2 }")
    write(inputs(x=(1, 1, 1, 7), label=(1, 1, 1, 8)), evaluation)
    run("-o a/b --onnx", error="no ONNX form")
    assert names(tmp_path) == ["net.prototxt"]


def test_input_shapes(run, write):
    write('input: "a" input: "b"\n', layer("Concat", "a b"))
    run("", error="--input-shape")
    assert "Outputs: y 1x5" in run("--input-shape b=1x3 --input-shape 1,2")
    run("--input-shape 1,-2", error="sizes such as")
    run("--input-shape c=1,2", error="inputs are ['a', 'b']")


def test_phase_stage_and_level(run, write):
    source = layer("Input", "", "x", "input_param { shape { dim: 1 } } include { phase: TRAIN }")
    write(source, layer("ReLU", body="include { stage: 'more' min_level: 2 }"), layer("TanH", "x", "z"))
    assert "Outputs: z 1" in run("--stage more")
    assert "Outputs: y 1, z 1" in run("--stage more --level 2")
    run("--phase test", error="phase TEST")


@pytest.mark.usefixtures("own_registry")
def test_plugins(run, write, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    write(inputs(x=(1,)), layer("Double"))
    write(PLUGIN, name="layers.py")
    write("\n1 / 0", name="broken.py")
    run("", error="--plugin")
    run("--plugin broken.py", error="broken.py:2: ZeroDivisionError")
    run("--plugin layers.py -o out --onnx")
    assert import_model(tmp_path / "out").load()(torch.tensor([3.0]))["y"] == 6


def test_outputs_without_a_finite_value_are_not_called_checked(run, write):
    write(inputs(x=(1, 3)), layer("Log", body="log_param { scale: -1 }"))
    printed = run("-o out --onnx")
    assert printed.count("not checked") == 2 and "largest difference" not in printed


def test_version(run):
    assert run("--version") == f"prototxt2torch {__version__}\n"


def test_output_drops_layers_that_are_unknown(run, write, tmp_path):
    write(
        inputs(x=(1, 2), label=(1,)),
        layer("ReLU", "x", "head"),
        layer("Decoder", "head label", "y", "own_param { n: 1 }"),
    )
    run("-o out", error="unknown layer type")
    run("-o out --output y", error="unknown layer type")
    run("-o out --output head --input-shape label=3")
    assert import_model(tmp_path / "out").load()(torch.tensor([[-1.0, 2]]))["head"].tolist() == [[0, 2]]


def test_an_input_that_no_output_needs_is_optional(run, write, tmp_path):
    write(inputs(x=(1,), label=(1,)), layer("ReLU"), layer("Silence", "label", "", name="silence"))
    run("-o out --onnx")
    assert import_model(tmp_path / "out").load()(torch.ones(1))["y"] == 1


TUNED = (
    inputs(x=(4, 2, 3, 3))
    + layer("ReLU", "x", "x", name="a_b")
    + convolution("x", "a/b", body="param { name: 'w' }")
    + layer("BatchNorm", "a/b", "a/b", name="class")
    + convolution("a/b", "a-b", body="param { name: 'w' }")
    + layer("BatchNorm", "a-b", "y", "batch_norm_param { scale_bias: true }")
)


def save_copies(model, path):
    save_file({name: blob.clone() for name, blob in model.state_dict().items()}, path)


@pytest.mark.parametrize("save", [save_model, save_copies])
def test_fine_tuned_weights_become_a_caffemodel(save, run, write, tmp_path):
    path, x = write(TUNED), torch.randn(4, 2, 3, 3)
    run("-o out")
    model = import_model(tmp_path / "out").load().train()
    model(x)["y"].exp().sum().backward()
    torch.optim.SGD(model.parameters(), 0.01).step()
    save(model, "tuned.safetensors")
    assert "4 of 4 layers loaded" in run("tuned.safetensors --caffemodel tuned.caffemodel")
    for weights in ("tuned.safetensors", "tuned.caffemodel"):
        assert_all_match(Net(path, weights)(x), model.eval()(x))
    run("out/model.safetensors --caffemodel tuned.caffemodel", error="exists with other content")
    run("--caffemodel other", error="needs the WEIGHTS")
    run("tuned.caffemodel --caffemodel w.safetensors", error="-o writes safetensors")


def test_a_part_of_a_net_goes_back_without_the_rest(run, write):
    path = write(TUNED)
    run("-o out --output a/b")
    run("out/model.safetensors --caffemodel w", error="has no weights for 2")
    run("out/model.safetensors --caffemodel w --output a/b")
    assert Net(path, "w", "TRAIN").report.loaded == ["a/b", "class"]


def test_unfitting_safetensors_are_refused(write, tmp_path):
    path, weights = write(NET), tmp_path / "w.safetensors"
    whole = {"y.weight": torch.ones(2, 3, 1, 1, dtype=torch.bfloat16), "y.bias": torch.ones(2)}
    for tensors, cause in [
        (whole | {"y.gain": torch.ones(1)}, "has no blob 'gain'"),
        ({"y.weight": whole["y.weight"]}, "has no blob 1"),
        ({"module.y.bias": torch.ones(2)}, "none of the net's layers"),
    ]:
        save_file(tensors, weights)
        with pytest.raises(CaffeError, match=cause):
            Net(path, weights)
    weights.write_bytes(weights.read_bytes()[:-3])
    with pytest.raises(CaffeError, match="truncated"):
        Net(path, weights)


def drawn(path):
    return [text.text.strip() for text in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")]


def test_drawing(run, write, tmp_path):
    name = r"<b>&amp;\N卷"
    relu = layer("ReLU", [name], [name], name="relu")
    write(NET, convolution("y", name, fields="kernel_size: 3 stride: 2"), relu, layer("TanH", [name], "z"))
    run("--graph net.svg")
    assert {"x", "1x3x4x4", name, "Convolution 3x3, stride 2", "ReLU", "TanH"} <= set(drawn(tmp_path / "net.svg"))
    run("--graph net.svg --graph-from y", error="exists with other content")
    run("--graph net.svg --graph-from y --force")
    assert "y" in drawn(tmp_path / "net.svg") and "x" not in drawn(tmp_path / "net.svg")
    run("--graph net.txt", error="must end in")
    run("--graph new.svg --graph-from yy", error="the nearest is 'y'")
    assert names(tmp_path) == ["net.prototxt", "net.svg"]


def test_the_drawings_in_the_manual_are_current(tmp_path):
    root = Path(prototxt2torch.__file__).parents[1]
    commands = re.findall(r"`prototxt2torch (\S+) --graph (\S+) (.*)`", (root / "docs/papers.md").read_text())
    assert len(commands) == len(list(root.glob("docs/figures/*.svg"))) > 0
    for net, figure, options in commands:
        arguments = [str(root / net), "--graph", str(tmp_path / figure), *options.split()]
        assert CliRunner().invoke(prototxt2torch.app, arguments).exit_code == 0
        assert drawn(tmp_path / figure) == drawn(root / figure)
