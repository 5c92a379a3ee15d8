"""Weight files, solverstates, fillers and VGG."""

import math
import subprocess
import sys

import h5py
import numpy as np
import pytest
import torch

from converters import CaffeError, Solver
from converters.formats.schema import pb
from converters.formats.solverstate import read_solverstate, write_solverstate
from converters.formats.weights import read_weights
from converters.layers.fillers import fill_values
from tests.converters.support import CASES, RECORDINGS, assert_matches, convolution, inputs, layer, load_recording

X = inputs(x=(1, 2, 1, 1))


def test_every_layer_is_accounted_for(make_net, tmp_path):
    make_net(X, convolution("x", "a"), convolution("a", "old")).save(tmp_path / "weights")
    with pytest.warns(UserWarning, match=r"no weights for \['new'\]"):
        report = make_net(X, convolution("x", "a"), convolution("a", "new"), weights=tmp_path / "weights").report
    assert (report.loaded, report.left_at_filler, report.unused) == (["a"], ["new"], ["old"])


def test_a_saved_net_is_a_plain_net_parameter(make_net, tmp_path):
    net = make_net(X, convolution(), layer("ReLU", "y", "y"))  # the ReLU has its convolution's name
    net.save(tmp_path / "weights")
    (stored,) = (x for x in pb.NetParameter.FromString((tmp_path / "weights").read_bytes()).layer if x.name == "y")
    assert [(list(blob.shape.dim), list(blob.data)) for blob in stored.blobs] == [
        (list(blob.shape), blob.flatten().tolist()) for blob in net.params["y"]
    ]
    assert net.load(tmp_path / "weights").loaded == ["y"]


@pytest.mark.parametrize("name", ["weights", "weights.h5"])
def test_a_net_without_weights_saves_and_loads(name, make_net, tmp_path):
    net = make_net(X, layer("ReLU"))
    net.save(tmp_path / name)
    assert net.load(tmp_path / name).left_at_filler == []


def test_hdf5_is_laid_out_as_caffes(tmp_path):
    load_recording("weights_hdf5").save(tmp_path / "ours.h5")
    ours, caffes = (read_weights(x) for x in (tmp_path / "ours.h5", RECORDINGS / "weights_hdf5/weights.caffemodel.h5"))
    assert ours.keys() == caffes.keys()
    for name, blobs in caffes.items():
        assert [x and x.values.tolist() for x in ours[name]] == [x and x.values.tolist() for x in blobs]


def test_hdf5_holds_a_shared_blob_once(make_net, tmp_path):
    text = X + "".join(convolution(*pair, body="param { name: 'w' }") for pair in ("xa", "ab"))
    net = make_net(text)
    net.save(tmp_path / "weights.h5")
    with h5py.File(tmp_path / "weights.h5") as file:
        assert (list(file["data/a"]), list(file["data/b"])) == (["0", "1"], ["1"])
    assert torch.equal(make_net(text, weights=tmp_path / "weights.h5").params["b"][0], net.params["a"][0])


def test_an_hdf5_solverstate_resumes_like_the_binary_one(tmp_path):
    folder = RECORDINGS / "solver_resume"
    write_solverstate(tmp_path / "state.h5", read_solverstate(folder / CASES["solver_resume"]["solverstate"]))
    with h5py.File(tmp_path / "state.h5") as file:
        assert file["iter"][0] == 4 and "0" in file["history"]
    solver = Solver(folder / "solver.prototxt")
    solver.restore(tmp_path / "state.h5", folder / CASES["solver_resume"]["snapshot_weights"])
    losses = [solver.step(**np.load(folder / "inputs.npz")) for _ in range(2)]
    assert_matches(losses, np.load(folder / "outputs.npz")["loss"][4:6], tolerance=1e-3)
    with pytest.raises(CaffeError, match="not a solverstate"):
        solver.restore(RECORDINGS / "weights_hdf5/weights.caffemodel.h5")


@pytest.mark.parametrize(
    ("filler", "mean", "deviation"),
    [
        ({"type": "uniform", "min": 1, "max": 3}, 2, 1 / math.sqrt(3)),
        ({"type": "gaussian", "mean": 1, "std": 2}, 1, 2),
        ({"type": "gaussian", "sparse": 50}, 0, 0.5),
        ({"type": "xavier"}, 0, math.sqrt(1 / 400)),
        ({"type": "xavier", "variance_norm": "AVERAGE"}, 0, math.sqrt(1 / 600)),
        ({"type": "msra", "variance_norm": "FAN_OUT"}, 0, math.sqrt(2 / 800)),
        ({"type": "positive_unitball"}, 1 / 400, 1 / 400 / math.sqrt(3)),
    ],
)
def test_fillers(filler, mean, deviation):
    blob = torch.empty(200, 100, 2, 2)
    torch.manual_seed(0)
    fill_values(blob, pb.FillerParameter(**filler))
    assert blob.mean().item() == pytest.approx(mean, abs=0.02 * deviation)
    assert blob.std().item() == pytest.approx(deviation, rel=0.02)


def field_head(number, length):
    """How protobuf begins a field of so many bytes; a varint may be padded to five."""
    return bytes([number << 3 | 2, *(length >> 7 * i & 127 | 128 * (i < 4) for i in range(5))])


def write_full_vgg(path):
    """The large layers of the original file, in its V1 format, a row at a time. Each weight tells its own place."""
    with path.open("wb") as file:
        for name, outputs, width in (("fc6", 4096, 25088), ("fc7", 4096, 4096), ("fc8", 1000, 4096)):
            size, columns = 4 * outputs * width, np.arange(width, dtype="<f4")
            blob = pb.BlobProto(num=1, channels=1, height=outputs, width=width).SerializeToString()
            blob += field_head(5, size)
            bias = pb.BlobProto(num=1, channels=1, height=1, width=outputs, data=range(outputs))
            rest = pb.V1LayerParameter(name=name, type="INNER_PRODUCT", blobs=[bias]).SerializeToString()
            head = field_head(6, len(blob) + size) + blob
            file.write(field_head(2, len(head) + size + len(rest)) + head)
            file.writelines((row - columns).tobytes() for row in range(outputs))
            file.write(rest)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak of memory from /proc")
@pytest.mark.slow
def test_full_size_vgg_loads_into_the_reduced_net(write, tmp_path):
    weights, shapes = tmp_path / "vgg.caffemodel", {"fc6": (1024, 3), "fc7": (1024, 1), "fc8": (1000, 1)}
    write_full_vgg(weights)
    layers = (
        layer("Convolution", bottom, top, "convolution_param {{ num_output: {} kernel_size: {} }}".format(*shapes[top]))
        for bottom, top in zip(["x", *shapes], shapes, strict=False)
    )
    script = """
import re, sys
from converters import Net
peak = lambda: int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
imported = peak()  # a CUDA build of torch takes far more than the CPU's
net = Net(*sys.argv[1:])
assert net.report.subsampled == net.report.loaded == ["fc6", "fc7", "fc8"]
(fc6, bias6), (fc7, bias7), (fc8, bias8) = net.params.values()
assert fc6[5, 9, 1, 2] == 20 - (9 * 49 + 3 * 7 + 6) and fc7[5, 9] == 20 - 36 and fc8[5, 9] == 5 - 36
assert bias6[5] == bias7[5] == 20 and bias8[5] == 5
print(peak() - imported)
"""
    command = [sys.executable, "-c", script, write(inputs(x=(1, 512, 3, 3)), *layers), weights]
    result, size = (
        subprocess.run(command, capture_output=True, text=True, cwd=RECORDINGS.parents[2]),
        weights.stat().st_size,
    )
    weights.unlink()
    assert result.returncode == 0, result.stderr
    assert int(result.stdout) * 1024 < 2.5 * size


def test_shared_statistics_stay_shared_in_another_type(make_net):
    shared = "param { name: 'mean' } param { name: 'variance' } param { name: 'count' }"
    net = make_net(inputs(x=(2, 3)), *(layer("BatchNorm", "x", top, shared) for top in "ab")).double()
    assert all(a is b and a.dtype == torch.float64 for a, b in zip(net.params["a"], net.params["b"], strict=True))


def test_a_file_too_large_to_open_again_is_not_written(make_net, tmp_path, monkeypatch):
    monkeypatch.setattr("converters.formats.blobs.MAX_BINARY_BYTES", 10)
    with pytest.raises(CaffeError, match="save as HDF5"):
        make_net(inputs(x=(1, 3, 4, 4)), convolution()).save(tmp_path / "large.caffemodel")
    assert not (tmp_path / "large.caffemodel").exists()
