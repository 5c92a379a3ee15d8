"""Faults that users of other converters and ports have reported, each with a value worked by hand."""

import math

import cv2
import numpy as np
import pytest
import torch

from converters import CaffeError, Net, Solver
from converters.formats.schema import pb
from tests.converters.support import assert_matches, convolution, inputs, layer


def test_pooled_size_rounds_up(make_net):
    net = make_net(inputs(x=(1, 1, 5, 5)), layer("Pooling", body="pooling_param { kernel_size: 2 stride: 2 }"))
    assert net(torch.arange(25.0).reshape(1, 1, 5, 5))["y"][0, 0, :, -1].tolist() == [9, 19, 24]


def test_average_divisor_counts_padding_but_not_overhang(make_net):
    pooling = layer("Pooling", body="pooling_param { pool: AVE kernel_size: 3 stride: 2 pad: 1 }")
    y = make_net(inputs(x=(1, 1, 4, 4)), pooling)(torch.ones(1, 1, 4, 4))["y"]
    assert_matches(y[0, 0].diagonal(), [4 / 9, 1, 1 / 4])


def test_batch_norm_divides_by_its_third_blob(make_net):
    net = make_net(inputs(x=(1, 1)), layer("BatchNorm"))
    for blob, value in zip(net.params["y"], (10, 40, 10), strict=True):
        blob.fill_(value)
    assert_matches(net(torch.tensor([[5.0]]))["y"], [[2.0]])


def test_an_unknown_layer_is_not_skipped(make_net):
    with pytest.raises(CaffeError, match="unknown layer type"):
        make_net(inputs(x=(1, 1)), layer("Mish", "x", "x", name="mish"))


def test_the_graph_is_the_prototxts(make_net, tmp_path):
    make_net(inputs(x=(1, 1, 4, 4)), convolution(), convolution("y", "z")).save(tmp_path / "weights")
    edited = convolution(fields="kernel_size: 1 stride: 2")
    net = make_net(inputs(x=(1, 1, 4, 4)), edited, weights=tmp_path / "weights")
    assert net(torch.ones(1, 1, 4, 4))["y"].shape == (1, 2, 2, 2)
    assert (net.report.loaded, net.report.unused) == (["y"], ["z"])


def test_a_blob_with_a_shape_and_no_data_is_refused(write, tmp_path):
    stored = pb.NetParameter(layer=[{"name": "y", "blobs": [{"shape": {"dim": [1]}}]}])
    (tmp_path / "weights").write_bytes(stored.SerializeToString())
    with pytest.raises(CaffeError, match="holds 0 values"):
        Net(write(inputs(x=(1, 1)), layer("Bias")), tmp_path / "weights")


def test_images_arrive_as_bgr(make_net, write, tmp_path):
    (tmp_path / "red.ppm").write_bytes(b"P6 1 1 255\n\xff\x00\x00")
    cv2.imwrite(str(tmp_path / "red.png"), cv2.imread(str(tmp_path / "red.ppm")))
    write("red.png 0", name="list.txt")
    data = layer(
        "ImageData", "", "x", "image_data_param { source: 'list.txt' } transform_param { mean_value: [1, 2, 3] }"
    )
    assert make_net(data)()["x"].flatten().tolist() == [-1, -2, 252]


def multibox_loss(make_net, box, objectness=None):
    """Two priors, the left and right halves of the image; logits and offsets are 0."""
    corners = [0, 0, 0.5, 1, 0.5, 0, 1, 1]
    feed = {"loc": torch.zeros(1, 8), "conf": torch.zeros(1, 4), "priors": torch.tensor([[corners, [1] * 8]])}
    feed["label"] = torch.tensor(box).reshape(1, 1, 1, 8)
    if objectness is not None:
        feed |= {"arm_conf": torch.tensor([[1 - objectness, objectness] * 2]), "arm_loc": torch.zeros(1, 8)}
    loss = layer("MultiBoxLoss", list(feed), "loss", "multibox_loss_param { num_classes: 2 code_type: CENTER_SIZE }")
    net = make_net(inputs(**{name: blob.shape for name, blob in feed.items()}), loss, phase="TRAIN")
    value = net(**feed | {"conf": feed["conf"].requires_grad_()})["loss"]
    value.backward()
    assert feed["conf"].grad.isfinite().all()
    return value.item()


def test_difficult_boxes_are_trained_on(make_net):
    assert multibox_loss(make_net, [0, 1, 0, 0, 0, 0.5, 1, 1]) == pytest.approx(2 * math.log(2))


def test_a_box_without_width_gives_a_finite_loss(make_net):
    assert multibox_loss(make_net, [0, 1, 0, 0.2, 0, 0.2, 1, 0]) == 0


def test_no_positives_give_no_nan(make_net):
    assert multibox_loss(make_net, [-1.0] * 8) == 0


def test_the_arm_filter_removes_negatives_only(make_net):
    assert multibox_loss(make_net, [0, 1, 0, 0, 0, 0.5, 1, 0], objectness=0.001) == pytest.approx(math.log(2))


def test_the_rate_is_inside_the_momentum(write):
    write(inputs(x=(1, 1)), layer("Bias", body="loss_weight: 1"))
    settings = "net: 'net.prototxt' base_lr: 1 momentum: 0.5 lr_policy: 'step' stepsize: 1 gamma: 0.1"
    solver = Solver(write(settings, name="solver.prototxt"))
    for _ in range(2):
        solver.step(x=np.zeros((1, 1)))
    assert solver.net.params["y"][0].item() == pytest.approx(-1 - (0.5 + 0.1))  # torch's SGD gives -1.15
