"""Layers that no recording covers, against values worked by hand or torch's own layers."""

from functools import partial

import pytest
import torch
from torch import nn

from converters import CaffeError, Translation, register_layer
from converters.export.source import export_source
from converters.layers.table import layer_tables
from tests.converters.support import (
    RANDOM,
    RECORDINGS,
    assert_every_form_gives,
    assert_matches,
    inputs,
    layer,
)

GRID = torch.arange(16.0).reshape(1, 1, 4, 4).tolist()
BY_HAND = {
    "Axpy": ("", [[[[[2]]]], [[[[1, 2]]]], [[[[10, 20]]]]], [[[[12, 24]]]]),
    "Clip": ("clip_param { min: -1 max: 2 }", [[-3, 0.5, 3]], [-1, 0.5, 2]),
    "CropCenter": ("crop_center_param { crop_size: [0, 0, 1, 1] }", [GRID], [[[[5, 6], [9, 10]]]]),
    "Filter": ("", [[[1, 2], [3, 4], [5, 6]], [1, 0, 2]], [[1, 2], [5, 6]]),
    "Im2col": ("convolution_param { kernel_h: 1 kernel_w: 2 }", [[[[[1, 2, 3]]]]], [[[[1, 2]], [[2, 3]]]]),
    "Interp": ("interp_param { zoom_factor: 2 }", [[[[[0, 2, 6]]]]], [[[[0, 1, 2, 4, 6]]]]),
    "ReLU6": ("", [[-1, 3, 7]], [0, 3, 6]),
    "ROIPooling": (
        "roi_pooling_param { pooled_h: 2 pooled_w: 2 spatial_scale: 0.5 }",
        [GRID, [[0, 1, 0, 6, 4]]],  # columns 1 to 3 and rows 0 to 2, in bins of 1.5
        [[[[6, 7], [10, 11]]]],
    ),
    "ShuffleChannel": ("shuffle_channel_param { group: 2 }", [[[0, 1, 2, 3, 4, 5]]], [[0, 3, 1, 4, 2, 5]]),
    "SmoothL1Loss": (
        "smooth_l1_loss_param { sigma: 2 }",
        [[[0.1, 1]], [[0, 0]], [[2, 1]], [[1, 10]]],
        0.5 * 4 * 0.2**2 + 10 * (1 - 0.5 / 4),
    ),
    "Swish": ("swish_param { beta: 2 }", [[0, 1]], [0, 0.880797]),
    "Upsample": ("upsample_param { scale: 2 }", [[[[[1, 2]]]]], [[[[1, 1, 2, 2], [1, 1, 2, 2]]]]),
}


@pytest.mark.parametrize("kind", BY_HAND)
def test_by_hand(kind, make_net, tmp_path):
    body, bottoms, top = BY_HAND[kind]
    feed = {f"x{index}": torch.tensor(values, dtype=torch.float32) for index, values in enumerate(bottoms)}
    net = make_net(inputs(**{name: x.shape for name, x in feed.items()}), layer(kind, list(feed), "y", body))
    assert_every_form_gives(net, feed, {"y": top}, tmp_path)


def test_depthwise_convolution_has_a_group_for_each_channel(make_net):
    body = "convolution_param { num_output: 2 kernel_size: 1 weight_filler { value: 2 } }"
    net = make_net(inputs(x=(1, 2, 1, 1)), layer("ConvolutionDepthwise", body=body))
    assert net(torch.tensor([1.0, 10]).reshape(1, 2, 1, 1))["y"].flatten().tolist() == [2, 20]


def test_pspnets_batch_norm(make_net):
    net = make_net(inputs(x=(1, 1, 1, 1)), layer("BN"))
    for blob, value in zip(net.params["y"], (3, 10, 1, 4), strict=True):
        blob.data.fill_(value)
    assert_matches(net(torch.full((1, 1, 1, 1), 5.0))["y"].flatten(), [3 * (5 - 1) / 2 + 10])


def recurrent_net(make_net, kind, bottoms="x cont", tops="y", extra="", **shapes):
    body = f"recurrent_param {{ num_output: 3 {RANDOM} {extra} }}"
    return make_net(inputs(x=(4, 2, 5), cont=(4, 2), **shapes), layer(kind, bottoms, tops, body))


@torch.no_grad()
def test_lstm_is_torchs_with_its_gates_in_another_order(make_net, tmp_path):
    net, reference = recurrent_net(make_net, "LSTM"), nn.LSTM(5, 3)
    for ours, theirs in zip(net.params["y"], ("weight_ih_l0", "bias_ih_l0", "weight_hh_l0"), strict=True):
        admit, retain, emit, candidate = ours.chunk(4)
        getattr(reference, theirs).copy_(torch.cat([admit, retain, candidate, emit]))
    reference.bias_hh_l0.zero_()
    x, cont = torch.randn(8, 2, 5), torch.ones(8, 2)
    cont[0] = cont[6, 1] = 0
    expected = reference(x)[0]
    expected[6:, 1] = reference(x[6:, 1])[0]
    assert_every_form_gives(net, {"x": x[:4], "cont": cont[:4]}, {"y": expected[:4]}, tmp_path)
    assert_matches(net(x[4:], cont[4:])["y"], expected[4:])  # goes on from the call before
    assert export_source(net, tmp_path) == 0


@torch.no_grad()
def test_rnn_with_a_static_input_and_an_exposed_state(make_net):
    net = recurrent_net(make_net, "RNN", "x cont static h0", "y h", "expose_hidden: true", static=(2, 6), h0=(1, 2, 3))
    feed = {name: torch.randn(shape) for name, shape in net.inputs.items()} | {"cont": torch.ones(4, 2)}
    input_weight, bias, static_weight, hidden_weight, output_weight, output_bias = net.params["y"]
    hidden = feed["h0"][0]
    for x in feed["x"]:
        hidden = (x @ input_weight.T + bias + feed["static"] @ static_weight.T + hidden @ hidden_weight.T).tanh()
    outputs = net(**feed)
    assert_matches(outputs["h"][0], hidden)
    assert_matches(outputs["y"][-1], (hidden @ output_weight.T + output_bias).tanh())


OFFSET = 0.5


def shifted(x):
    return x + OFFSET


class Gain(nn.Module):
    def __init__(self, factors, mode):
        super().__init__()
        self.gain, self.mode = nn.Parameter(torch.tensor(factors)), mode

    def forward(self, x):
        return shifted(x * self.gain) if self.mode == "SHIFT" else x


@pytest.mark.usefixtures("own_registry")
class TestUsersLayers:
    def test_with_its_own_block_in_every_form(self, make_net, tmp_path):
        register_layer("Gain", blocks=["gain_param"])(lambda layer: partial(Gain, **layer.block("gain_param")))
        net = make_net(inputs(x=(1, 2)), layer("Gain", body="gain_param { factors: 2.0 factors: -3e0 mode: SHIFT }"))
        assert_every_form_gives(net, {"x": torch.ones(1, 2)}, {"y": [[2.5, -2.5]]}, tmp_path)
        with pytest.raises(CaffeError, match="the field other_param is not supported"):
            make_net(inputs(x=(1, 2)), layer("Gain", body="other_param {}"))

    def test_a_python_layer(self, make_net):
        text = layer("Python", body="python_param { module: 'my.layers' layer: 'Leaky' param_str: '0.5' }")

        @register_layer("my.layers.Leaky")
        def leaky(layer):
            return Translation(partial(nn.LeakyReLU, float(layer.proto.python_param.param_str)), layer.shapes)

        assert make_net(inputs(x=(1,)), text)(torch.tensor([-2.0]))["y"].item() == -1

    def test_a_ready_module_runs_but_has_no_source(self, make_net, tmp_path):
        register_layer("Ready")(lambda layer: nn.Flatten(0))
        net = make_net(inputs(x=(2, 3)), layer("Ready"))
        assert net.nodes[-1].shapes == ((6,),)
        with pytest.raises(CaffeError, match=r"layer 'y' .*must return partial"):
            export_source(net, tmp_path)


def test_the_table_of_layers_is_current():
    assert (RECORDINGS.parents[2] / "docs" / "layers.md").read_text().endswith(layer_tables())


def test_one_stage_may_be_given_as_a_word(make_net):
    net = make_net(inputs(x=(1, 2)), layer("ReLU", body="include { stage: 'deploy' }"), stages="deploy")
    assert net.outputs == ["y"]
