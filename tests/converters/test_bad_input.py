"""Each fault of a user's file is one line that says where it is and why."""

import h5py
import numpy as np
import pytest
import torch

from converters import CaffeError, Net
from converters.formats.schema import pb
from tests.converters.support import assert_all_match, convolution, inner_product, inputs, layer

X = inputs(x=(1, 3, 8, 8))
CONVOLUTION = X + convolution()

BAD_NETS = {
    "syntax": (X + 'layer {\n name: "a"\n type "ReLU"\n}', r"net.prototxt:4: layer 'a': Expected \":\""),
    "unclosed": (X + 'layer {\n name: "a"\n', r"net.prototxt:3: layer 'a': the file ends where '}' is due"),
    "value": (X + convolution(outputs=-2), r"net.prototxt:2: layer 'y': .*-2"),
    "enum": (X + layer("Pooling", body="pooling_param { pool: AVG }"), r":2: layer 'y': .*AVG"),
    "twice": (X + layer("ReLU", body="type: 'ELU'"), r":2: layer 'y': .*multiple \"type\""),
    "type": (X + layer("Convolutoin"), "layer 'y' .*unknown layer type; the nearest known is 'Convolution'"),
    "type with a block": (X + layer("Relu7", body="relu7_param { a: [1, 2] b { c: D } }"), "unknown layer type.*'ReLU"),
    "V1 type": ('layers { name: "a" type: RELUU }', ":1: layer 'a': unknown layer type RELUU; .* is RELU"),
    "refused type": (X + layer("InfogainLoss"), "not supported: forks differ"),
    "field": (X + convolution(fields="kernel_size: 1\n hole: 2"), r":3: layer 'y' .*field convolution_param.hole"),
    "V1 field": (
        'input: "x" input_dim: [1, 1, 1, 1] layers { name: "y" type: RELU bottom: "x" top: "y" relu_param { a: 1 } }',
        r":1: layer 'y' \(ReLU\): the field relu_param.a is not",
    ),
    "field of the net": ('nmae: "a"', ":1: unknown field 'nmae'; the nearest known is 'name'"),
    "a solver": ("base_lr: 0.1", "is this a solver's prototxt"),
    "unimplemented value": (X + layer("Pooling", body="pooling_param { pool: STOCHASTIC }"), "STOCHASTIC is not"),
    "bottom": (inputs(data=(1, 1)) + layer("ReLU", "dta"), "no earlier layer has the top 'dta'; the nearest is 'data'"),
    "phase": (layer("Input", "", "x", "include { phase: TRAIN }") + layer("ReLU"), "phase TEST .* leaves it out"),
    "shapes": (CONVOLUTION + layer("Eltwise", "x y", "z"), r"layer 'z' .*\(1, 3, 8, 8\), \(1, 2, 8, 8\)"),
    "undeclared": ('input: "x"\n' + layer("ReLU"), "the shape of 'x' is not declared.*--input-shape"),
    "same name": (CONVOLUTION + convolution("y", "z", name="y"), "another layer with weights has this name"),
    "permissive": (
        X + convolution("x", "a", body="param { name: 'w' }")
        + convolution("a", "b", 3, body="param { name: 'w' share_mode: PERMISSIVE }"),
        "PERMISSIVE is supported for equal shapes only",
    ),
    "empty": ("# nothing\n", "holds no layer"),
    "deep": ("layer { " + "a { " * 5000, "nest too deeply"),
    "weights limit": (X + inner_product(outputs=2**24), "weights would hold .* the limit is 1,073,741,824"),
    "blob limit": (inputs(x=(2**16, 2**16)), "the limit is 2,147,483,647"),
    "activation limit": (
        inputs(x=(1, 2**29)) + layer("ReLU") + layer("ReLU", "y", "z") + layer("Eltwise", "x z", "sum"),
        "layer 'z' .*the activations would hold 1,610,612,736 values",
    ),
    "padding limit": (
        X + layer("Pooling", body="pooling_param { pool: AVE kernel_size: 99999 stride: 99999 pad: 99998 }"),
        "the limit is",
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", BAD_NETS)
def test_bad_nets(case, make_net):
    text, message = BAD_NETS[case]
    with pytest.raises(CaffeError, match=message) as caught:
        make_net(text)
    assert "net.prototxt" in str(caught.value) and "\n" not in str(caught.value)


def test_fields_that_change_nothing_do_not_stop_a_net(make_net):
    excluded = layer("Mystery", "x", "w", "include { phase: TRAIN } mystery_param { a: 1 }")
    net = make_net(X, layer("BatchNorm", body="batch_norm_param { engine: CUDNN }"), excluded)
    assert net.outputs == ["y"]


@pytest.mark.parametrize("newline", ["\r\n", "\r"])
@pytest.mark.parametrize("encoding", ["utf-8-sig", "gbk"])
def test_a_prototxt_saved_on_another_system(newline, encoding, make_net, tmp_path):
    net = make_net(CONVOLUTION)
    net.save(tmp_path / "weights")
    (tmp_path / "other").write_text(f"# 卷积层\n{CONVOLUTION}", encoding=encoding, newline=newline)
    x = torch.rand(1, 3, 8, 8)
    assert_all_match(Net(tmp_path / "other", tmp_path / "weights")(x), net(x), tolerance=0)


def stored_net(name, shapes, filled=True):
    net = pb.NetParameter()
    blobs = [{"shape": {"dim": shape}, "data": [1] * int(np.prod(shape)) * filled} for shape in shapes]
    net.layer.add(name=name, blobs=blobs)
    return net.SerializeToString()


GOOD = stored_net("y", [(2, 3, 1, 1), (2,)])
BAD_WEIGHTS = {
    "truncated": (GOOD[:-5], "truncated"),
    "empty": (b"", "holds no layer"),
    "a prototxt": (CONVOLUTION.encode(), "another kind"),
    "LFS": (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS pointer"),
    "HTML": (b"\n\n<!DOCTYPE html><html></html>", "an HTML page"),
    "archive": (b"PK\x03\x04", "unpack it"),
    "HDF5 cut short": (b"\x89HDF\r\n\x1a\n\0\0", "truncated"),
    "another net": (stored_net("z", [(1,)]), "none of the net's layers, such as 'y'; it has 'z'"),
    "shape": (
        stored_net("y", [(3, 2, 1, 1), (2,)]),
        r"layer 'y': blob 0 has shape \(3, 2, 1, 1\), the net needs \(2, 3",
    ),
    "too few": (stored_net("y", [(2, 3, 1, 1)]), "layer 'y': the file has no blob 1"),
    "too many": (stored_net("y", [(2, 3, 1, 1), (2,), (2,)]), "layer 'y': the file has 3 blobs"),
    "a shape and no data": (stored_net("y", [(2, 3, 1, 1), (2,)], filled=False), "layer 'y': .* holds 0 values"),
}


@pytest.mark.parametrize("suffix", [".caffemodel", ".h5"])
@pytest.mark.parametrize("case", BAD_WEIGHTS)
def test_bad_weights_change_nothing(case, suffix, make_net, tmp_path):
    content, message = BAD_WEIGHTS[case]
    net, path = make_net(CONVOLUTION), tmp_path / f"weights{suffix}"
    before = net.params["y"][0].clone()
    path.write_bytes(content)
    with pytest.raises(CaffeError, match=f"weights{suffix}: .*{message}"):
        net.load(path)
    assert torch.equal(net.params["y"][0], before)


def test_swapped_and_absent_files(write, tmp_path):
    (tmp_path / "weights").write_bytes(GOOD)
    with pytest.raises(CaffeError, match="weights in the prototxt's place"):
        Net(tmp_path / "weights", write(CONVOLUTION))
    with pytest.raises(CaffeError, match="absent: No such file"):
        Net(write(CONVOLUTION), tmp_path / "absent")


@pytest.mark.parametrize(
    ("key", "shape", "message"), [("y/0", (2**20, 2**20), "limit"), ("y/99999999999", (1,), "blob")]
)
def test_a_small_hdf5_file_cannot_claim_much_memory(key, shape, message, make_net, tmp_path):
    with h5py.File(tmp_path / "weights.h5", "w") as file:
        file.create_dataset(f"data/{key}", shape, "f4", chunks=True)
    with pytest.raises(CaffeError, match=message):
        make_net(CONVOLUTION, weights=tmp_path / "weights.h5")


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({"data": (1, 3, 8, 8)}, r"inputs are \['x'\], not \['data'\]"),
        ({"x": (3, 8, 8)}, r"needs the axes \(N, C, H, W\)"),
        ({"x": (1, 8, 8, 3)}, "layer 'y' .*3 channels"),
        ({}, r"pass \['x'\] as inputs"),
    ],
)
def test_bad_calls(feed, message, make_net):
    with pytest.raises(CaffeError, match=message):
        make_net(CONVOLUTION)(**{name: torch.zeros(shape) for name, shape in feed.items()})
