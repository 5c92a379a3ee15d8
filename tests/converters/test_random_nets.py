"""Seeded random nets: every way of keeping a net gives the net's own outputs."""

import random

import pytest
import torch

from converters import CaffeError, Net
from converters.export.onnx_model import export_onnx
from converters.export.source import export_source, import_model
from tests.converters.support import RANDOM, assert_all_match, inputs, layer, run_onnx


def random_layer(rng, blobs, top):
    def n(low, high):
        return rng.randint(low, high)

    def flag():
        return rng.choice(["true", "false"])

    window = f"kernel_h: {n(1, 4)} kernel_w: {n(1, 4)} stride: {n(1, 3)} pad_h: {n(0, 2)} pad_w: {n(0, 2)}"
    filters = (
        f"convolution_param {{ num_output: {2 * n(1, 3)} group: {n(1, 2)} {window} dilation: {n(1, 2)} {RANDOM} }}"
    )
    pooling = f"pooling_param {{ pool: {rng.choice(['MAX', 'AVE'])} {window} ceil_mode: {flag()} }}"
    kind, bottoms, body = rng.choice(
        [
            *[("Convolution", 1, filters), ("Pooling", 1, pooling)] * 4,
            ("Deconvolution", 1, filters),
            ("Im2col", 1, filters),
            (
                "InnerProduct",
                1,
                f"inner_product_param {{ num_output: 3 axis: {n(1, 3)} transpose: {flag()} {RANDOM} }}",
            ),
            ("BatchNorm", 1, ""),
            ("BN", 1, ""),
            ("Scale", 1, f"scale_param {{ axis: {n(1, 2)} num_axes: {n(0, 2)} bias_term: {flag()} }}"),
            ("Normalize", 1, f"norm_param {{ across_spatial: {flag()} channel_shared: {flag()} eps: 0.01 }}"),
            ("LRN", 1, f"lrn_param {{ local_size: 3 norm_region: {n(0, 1)} }}"),
            ("PReLU", 1, f"prelu_param {{ channel_shared: {flag()} }}"),
            (rng.choice(["ReLU", "ReLU6", "ELU", "Sigmoid", "TanH", "Swish", "BNLL", "AbsVal", "Dropout"]), 1, ""),
            ("Softmax", 1, f"softmax_param {{ axis: {n(-2, 2)} }}"),
            ("Eltwise", 2, f"eltwise_param {{ operation: {n(0, 2)} }}"),
            ("Concat", 2, f"concat_param {{ axis: {n(1, 3)} }}"),
            ("Crop", 2, f"crop_param {{ offset: {n(0, 1)} }}"),
            ("Permute", 1, f"permute_param {{ order: {[0, *rng.sample([1, 2, 3], 3)]} }}"),
            ("Tile", 1, f"tile_param {{ axis: {n(1, 3)} tiles: 2 }}"),
            ("ShuffleChannel", 1, "shuffle_channel_param { group: 2 }"),
            ("Interp", 1, f"interp_param {{ zoom_factor: {n(1, 2)} shrink_factor: {n(1, 2)} }}"),
            ("Upsample", 1, ""),
            ("Flatten", 1, f"flatten_param {{ axis: {n(1, 3)} }}"),
        ]
    )
    return layer(kind, rng.choices(blobs[-3:], k=bottoms), top, body)


def random_net(seed, write):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    texts, blobs = [inputs(x=(rng.randint(1, 3), 4, rng.randint(5, 12), rng.randint(5, 12)))], ["x"]
    while len(blobs) < 9:
        text = random_layer(rng, blobs, f"b{len(blobs)}")
        try:
            net = Net(write(*texts, text))
        except CaffeError:
            continue
        texts.append(text)
        blobs.append(f"b{len(blobs)}")
    for node in net.nodes:
        for blob in node.blobs if not node.type.endswith(("volution", "Product")) else ():
            blob.data.uniform_(0.5, 1.5)
    return net, blobs[1:]


@pytest.mark.parametrize("seed", range(20))
def test_saved_weights_source_and_onnx_equal_the_net(seed, write, tmp_path):
    net, blobs = random_net(seed, write)
    x = torch.randn(net.inputs["x"])
    every = net.run({"x": x}, blobs)
    assert [tuple(blob.shape) for blob in every.values()] == [node.shapes[0] for node in net.nodes[1:]]
    expected = net(x)
    for name in ("net.caffemodel", "net.h5"):
        net.save(tmp_path / name)
        assert_all_match(Net(net.path, tmp_path / name)(x), expected, tolerance=0)
    export_source(net, tmp_path)
    assert_all_match(import_model(tmp_path).load()(x), expected, tolerance=1e-6)
    export_onnx(net, tmp_path / "net.onnx")
    assert_all_match(run_onnx(tmp_path / "net.onnx", {"x": x}), expected)
