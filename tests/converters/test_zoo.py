"""Other people's nets."""

import json

import numpy as np
import pytest
import torch

from converters import CaffeError, Net, Solver
from converters.export.onnx_model import export_onnx
from converters.export.source import export_source, import_model
from converters.formats.prototxt import read_net
from converters.formats.schema import pb
from converters.graph.build import build_graph
from converters.layers import DetectionRows
from converters.net.assumptions import assume_shapes
from tests.converters.support import assert_all_match, assert_matches, run_onnx

REFUSED = {
    "deeplab_v1": r":20: layer 'data': unknown layer type IMAGE_SEG_DATA; the nearest known is IMAGE_DATA",
    "faceboxes": r"layer '(detection_out|mbox_loss)' .*\d+ priors need",
    "faster_rcnn_vgg16/train": r"\(Python\): .*register_layer\('roi_data_layer\.",
}


@pytest.fixture(scope="module")
def zoo(shared):
    return shared / "caffe" / "zoo"


def translated(path):
    """The layers and outputs, without the memory for their weights."""
    definition, state = read_net(path), pb.NetState(phase="TRAIN" if "train" in path.name else "TEST")
    return assume_shapes(lambda shapes: build_graph(definition, path, state, shapes), definition, {}, {}, "")


def test_every_net_has_caffes_shapes_or_is_refused_for_its_reason(zoo):
    compared = 0
    for path in zoo.glob("*/*.prototxt"):
        if "solver" in path.name:
            continue
        if reason := REFUSED.get(path.parent.name) or REFUSED.get(f"{path.parent.name}/{path.stem}"):
            with pytest.raises(CaffeError, match=reason):
                translated(path)
            continue
        graph = translated(path)
        nodes, outputs = graph.nodes, list(graph.outputs)
        if path.with_suffix(".shapes.json").exists():
            expected = json.loads(path.with_suffix(".shapes.json").read_text())
            shapes = {top: list(shape) for node in nodes for top, shape in zip(node.tops, node.shapes, strict=True)}
            assert {name: shapes[name] for name in outputs} == expected["outputs"], path
            assert {top: shapes[top] for node in nodes if not node.module for top in node.tops} == expected["inputs"]
            compared += 1
    assert compared == len(list(zoo.glob("*/*.shapes.json"))) > 0


@pytest.mark.parametrize(
    "name", ["cifar10_quick_v1", "lenet_v1", "mtcnn_det1", "mtcnn_det2", "ultralight_rfb320", "yufacedetectnet_v1"]
)
def test_net_source_and_onnx_give_caffes_outputs(name, zoo, tmp_path):
    (reference,), (weights,) = ((zoo / name).glob(pattern) for pattern in ("*.reference.npz", "*.caffemodel"))
    net = Net(str(reference).replace("reference.npz", "prototxt"), weights)
    feed, expected = (
        {key.removeprefix(side): torch.tensor(value) for key, value in np.load(reference).items() if side in key}
        for side in ("input/", "output/")
    )
    assert not net.report.left_at_filler
    assert bool(net.report.unused) == (name == "mtcnn_det2")
    assert_all_match(net(**feed), expected)
    export_source(net, tmp_path)
    assert_all_match(import_model(tmp_path).load()(**feed), expected)
    export_onnx(net, tmp_path / "net.onnx")
    assert_all_match(run_onnx(tmp_path / "net.onnx", feed), expected)


@pytest.mark.parametrize(
    ("path", "size", "shapes"),
    [
        ("se_resnet50/SE-ResNet-50.prototxt", 224, [(1, 1000)]),
        ("waifu2x_upresnet10/scale2.0x_model.prototxt", 40, [(1, 3, 28, 28)]),
        ("yoloface_500k/yoloface-500k-v2.prototxt", 64, [(1, 18, 2, 2), (1, 18, 4, 4), (1, 18, 8, 8)]),
    ],
)
@torch.no_grad()
def test_nets_of_other_forks_run(path, size, shapes, zoo):
    weights = next((zoo / path).parent.glob("*.caffemodel"), None)
    net = Net(zoo / path, weights)
    assert not weights or not net.report.left_at_filler
    outputs = list(net(torch.rand(1, 3, size, size)).values())
    assert not weights or all(blob.isfinite().all() for blob in outputs)
    assert [blob.shape for blob in outputs] == shapes


@torch.no_grad()
def test_shufflenet_follows_its_layers_definitions_and_detects(zoo):
    torch.manual_seed(0)
    net, image = Net(zoo / "bdig_shufflenet_v2/deploy.prototxt"), {"data": torch.rand(1, 3, 64, 64)}
    for node in net.nodes:
        if node.type == "BatchNorm":  # without weights, these would divide by a variance of 0
            node.module.use_global_stats = False
    shuffle, depthwise = (next(n for n in net.nodes if n.type == t) for t in ("ShuffleChannel", "ConvolutionDepthwise"))
    x, y = net.run(image, [*shuffle.bottoms, *shuffle.tops]).values()
    assert x.std() > 0.1 and torch.cat([y[:, 0::2], y[:, 1::2]], 1).equal(x)
    x, (weight, *_) = net.run(image, depthwise.bottoms)[depthwise.bottoms[0]], depthwise.blobs
    assert_matches(depthwise.module(x)[0, :, 1, 1], (x[0, :, 1:4, 1:4] * weight[:, 0]).sum((1, 2)))  # stride 2, pad 1
    found = DetectionRows.of(net(**image)["detection_out"])
    assert len(found.score) == 500 and found.score.min() > 0.01 and found.boxes.isfinite().all()
    assert set(found.label.tolist()) <= set(range(1, 7))


def test_pspnet_runs(zoo):
    net = Net(zoo / "pspnet50/pspnet50_ADE20K_473.prototxt").to("meta")  # shapes only: a real pass takes a minute
    assert [blob.shape for blob in net(torch.empty(1, 3, 473, 473)).values()] == [(1, 150, 473, 473)]


@pytest.mark.parametrize("name", ["lenet", "lenet_v1"])
def test_lenet_trains_on_without_its_database(name, zoo):
    solver = Solver(zoo / name / "lenet_solver.prototxt", zoo / name / "lenet_iter_10000.caffemodel")
    assert solver.net.assumed == {"data": (64, 1, 28, 28)}
    strokes = torch.zeros(2, 1, 28, 28)
    strokes[:, 0, 5:23, 13:16] = 1
    assert solver.net.run({"data": strokes}, ["ip2"])["ip2"].argmax(1).tolist() == [1, 1]
    losses = [solver.step(data=strokes, label=torch.tensor([7, 7])) for _ in range(5)]
    assert losses[-1] < 1 < losses[0]


def test_resuming_a_snapshot_of_2014(zoo):
    folder = zoo / "cifar10_quick_v1"
    solver = Solver(folder / "cifar10_quick_solver_lr1.prototxt")
    solver.restore(folder / "cifar10_quick_iter_5000.solverstate")
    assert solver.iter == 5000 and not solver.net.report.left_at_filler
    reference = np.load(folder / "cifar10_quick.reference.npz")
    scores = solver.net.run({"data": reference["input/data"]}, ["ip2"])["ip2"]
    assert_all_match({"prob": scores.softmax(1)}, {"prob": reference["output/prob"]})
    assert all(history.any() for history in solver.history[0])
    assert np.isfinite(solver.step(data=reference["input/data"], label=np.zeros(1)))


def test_a_file_like_the_reduced_vgg_loads_as_it_is(zoo, tmp_path):
    (path,), stored = (zoo / "vgg16_fc_reduced_v1").glob("*.prototxt"), pb.StoredNet()
    for index, node in enumerate(translated(path).nodes):
        blobs = stored.layers.add(name=node.name.encode()).blobs
        for blob in node.blobs:
            sizes = dict(zip(("num", "channels", "height", "width"), (1, 1, 1, *blob.shape)[-4:], strict=True))
            blobs.add(**sizes, data=[np.float32(index).tobytes() * blob.numel()])
    (tmp_path / "weights").write_bytes(stored.SerializeToString())
    net = Net(path, tmp_path / "weights")
    assert (len(net.report.loaded), net.report.subsampled) == (16, [])
    assert all(blob.min() == blob.max() == index for index, node in enumerate(net.nodes) for blob in node.blobs)
