"""A second opinion from OpenCV 4, which reads Caffe and Darknet files. OpenCV 5 does not, and these tests then skip."""

import cv2
import numpy as np
import pytest
import torch
from safetensors.torch import save_model

from converters import Net
from converters.export.source import export_source, import_model
from converters.formats import pb
from converters.layers import DetectionRows
from tests.converters.support import assert_matches, convolution, inner_product, inputs, layer

pytestmark = pytest.mark.skipif(not hasattr(cv2.dnn, "readNetFromCaffe"), reason="needs OpenCV 4")


def in_opencv(prototxt, weights=None, output="", **feed):
    net = cv2.dnn.readNetFromCaffe(str(prototxt), str(weights or ""))
    for name, x in feed.items():
        net.setInput(x.numpy(), name)
    return net.forward(output)


def in_darknet(section, x):
    size = "channels={}\nheight={}\nwidth={}".format(*x.shape[1:])
    net = cv2.dnn.readNetFromDarknet(np.frombuffer(f"[net]\n{size}\n{section}\n".encode(), np.uint8))
    net.setInput(x.numpy())
    return net.forward()


@pytest.mark.parametrize(
    ("kind", "fields"),
    [
        ("ROIPooling", "roi_pooling_param { pooled_h: 3 pooled_w: 2 spatial_scale: 0.0625 }"),
        ("PSROIPooling", "psroi_pooling_param { output_dim: 2 group_size: 3 spatial_scale: 0.0625 }"),
    ],
)
def test_region_pooling(kind, fields, make_net):
    net = make_net(inputs(x=(1, 18, 14, 19), rois=(40, 5)), layer(kind, "x rois", "y", fields))
    corner, x = torch.rand(40, 2) * 200, torch.randn(1, 18, 14, 19)
    rois = torch.cat([torch.zeros(40, 1), corner, corner + torch.rand(40, 2) * 150], 1)
    assert_matches(net(x, rois)["y"], in_opencv(net.path, x=x, rois=rois))


def test_proposals(make_net, write):
    head = inputs(scores=(1, 18, 20, 30), offsets=(1, 36, 20, 30), im_info=(1, 3))
    stock = "python_param { module: 'rpn.proposal_layer' layer: 'ProposalLayer' param_str: 'feat_stride: 16' }"
    net = make_net(head, layer("Python", "scores offsets im_info", "y", stock))
    fields = "proposal_param { feat_stride: 16 ratio: [0.5, 1, 2] scale: [8, 16, 32] pre_nms_topn: 6000 }"
    theirs = write(head, layer("Proposal", "scores offsets im_info", "y", fields), name="opencv.prototxt")
    # OpenCV has no least size for a region, which the scale of 0 turns off here.
    feed = {"scores": torch.rand(1, 18, 20, 30), "offsets": torch.randn(1, 36, 20, 30) / 5}
    feed["im_info"] = torch.tensor([[320.0, 480, 0]])
    assert_matches(net(**feed)["y"], in_opencv(theirs, **feed))


def test_opencvs_own_clip_in_detection_output(make_net):
    priors = layer("PriorBox", "x x", "priors", "prior_box_param { min_size: 3 variance: 0.2 clip: false }")
    fields = "num_classes: 2 code_type: CENTER_SIZE keep_top_k: 9 nms_param { nms_threshold: 0.6 top_k: 9 } clip: 1"
    fields += " share_location: true background_label_id: 0"
    output = layer("DetectionOutput", "loc conf priors", "y", f"detection_output_param {{ {fields} }}")
    net = make_net(inputs(x=(1, 1, 3, 3), loc=(1, 36), conf=(1, 18)), priors, output)
    feed = {name: torch.rand(shape) for name, shape in net.inputs.items()}
    rows = net(**feed)["y"]
    assert rows.shape[2] > 1 and rows[..., 3:].min() == 0
    assert_matches(rows, in_opencv(net.path, **feed)[:, :, : rows.shape[2]])


def test_dropout_without_scale_train(make_net):
    net = make_net(inputs(x=(1, 4)), layer("Dropout", body="dropout_param { dropout_ratio: 0.3 scale_train: false }"))
    x = torch.randn(1, 4)
    assert_matches(net(x)["y"], in_opencv(net.path, x=x))


def test_scale_bias_with_half_precision_weights(write, tmp_path):
    path = write(inputs(x=(2, 3, 4, 4)), layer("BatchNorm", body="batch_norm_param { scale_bias: true }"))
    stored, x = pb.StoredNet(), torch.randn(2, 3, 4, 4)
    blobs = stored.layer.add(name=b"y", type=b"BatchNorm").blobs
    for values in ([1, -2, 0.3], [4, 0.5, 1], [1], [3, -1, 0.7], [0.5, 0, 2]):
        blobs.add(shape={"dim": [len(values)]}, raw_data_type=2, raw_data=np.array(values, "<f2").tobytes())
    (tmp_path / "w").write_bytes(stored.SerializeToString())
    assert_matches(Net(path, tmp_path / "w")(x)["y"], in_opencv(path, tmp_path / "w", x=x))


def test_reorg(make_net):
    net, x = (
        make_net(inputs(x=(1, 8, 6, 10)), layer("Reorg", body="reorg_param { stride: 2 }")),
        torch.randn(1, 8, 6, 10),
    )
    assert_matches(net(x)["y"], in_darknet("[reorg]\nstride=2", x))


@pytest.mark.parametrize(
    ("kind", "fields", "section"),
    [
        ("YoloDetectionOutput", "yolo_detection_output_param {", "[region]\nsoftmax=1\ncoords=4"),
        (
            "Yolov3DetectionOutput",
            "yolov3_detection_output_param { mask: [0, 1] mask_group_num: 1 anchors_scale: 1",
            "[yolo]\nmask=0,1",
        ),
    ],
)
def test_yolo_decoding(kind, fields, section, make_net):
    """The boxes are too small to overlap, since OpenCV suppresses by another rule."""
    fields += " num_classes: 3 num_box: 2 biases: [0.1, 0.2, 0.3, 0.05] nms_threshold: 1 confidence_threshold: 0.3 }"
    net, x = make_net(inputs(x=(1, 16, 5, 5)), layer(kind, body=fields)), torch.randn(1, 16, 5, 5)
    cells = torch.tensor(in_darknet(f"{section}\nclasses=3\nnum=2\nanchors=0.1,0.2,0.3,0.05\nthresh=0", x))
    scores, labels = cells[:, 5:].max(1)
    order = scores.argsort(descending=True)[: (scores > 0.3).sum()]
    found, centres, sizes = DetectionRows.of(net(x)["y"]), cells[order, :2], cells[order, 2:4]
    assert len(order) > 10 and found.label.tolist() == (labels[order] + 1).tolist()
    assert_matches(found.score, scores[order])
    assert_matches(found.boxes, torch.cat([centres - sizes / 2, centres + sizes / 2], 1))


def test_fine_tuned_weights_go_back_to_caffe(make_net, tmp_path):
    scale = layer("Scale", "a/1", "a/1", "scale_param { bias_term: true }", name="class")
    net = make_net(
        inputs(x=(4, 3, 5, 5)),
        convolution("x", "a/1"),
        layer("BatchNorm", "a/1", "a/1", name="bn"),
        scale,
        inner_product("a/1", "y"),
    )
    export_source(net, tmp_path)
    model, x = import_model(tmp_path).load().train(), torch.randn(4, 3, 5, 5)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    for _ in range(3):
        model(x)["y"].square().mean().backward()
        optimizer.step()
    save_model(model, str(tmp_path / "tuned.safetensors"))
    Net(net.path, tmp_path / "tuned.safetensors").save(tmp_path / "tuned.caffemodel")
    assert_matches(model.eval()(x)["y"], in_opencv(net.path, tmp_path / "tuned.caffemodel", x=x))
