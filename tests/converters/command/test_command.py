"""prototxt2torch as a user runs it."""

import subprocess
import sys

import pytest
import torch
from typer.testing import CliRunner

from converters import __version__, prototxt2torch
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
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def invoke(arguments, error=None):
        result = CliRunner().invoke(prototxt2torch.app, ["net.prototxt", *arguments.split()], catch_exceptions=False)
        assert result.exit_code == bool(error), result.output
        assert not error or (error in result.stderr and result.stderr.count("\n") == 1), result.stderr
        return result.stdout

    return invoke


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
