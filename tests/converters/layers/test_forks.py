"""The layers of Faster R-CNN, R-FCN, SegNet, ENet, YOLO, C3D and NVCaffe, against values worked by hand."""

import math

import numpy as np
import pytest
import torch

from converters import CaffeError, Net, Solver
from converters.export.onnx_model import export_onnx
from converters.formats import Blob, pb
from tests.converters.support import (
    RANDOM,
    assert_all_match,
    assert_every_form_gives,
    assert_matches,
    inputs,
    layer,
    run_onnx,
)

PROPOSAL = "python_param { module: 'rpn.proposal_layer' layer: 'ProposalLayer' param_str: \"'feat_stride': 16%s\" }"
POOL = "pooling_param { pool: MAX kernel_size: 2 stride: 2 }"


@pytest.fixture
def check(make_net, tmp_path):
    """Builds the layers on these inputs, and compares Net, the written source and ONNX with the expected outputs."""

    def run(text, feed, expected, weights=()):
        feed = {name: torch.as_tensor(x, dtype=torch.float32) for name, x in feed.items()}
        net = make_net(inputs(**{name: x.shape for name, x in feed.items()}), text)
        for blob, value in zip(net.params.get("y", ()), weights, strict=True):
            blob.data.fill_(value)
        assert_every_form_gives(net, feed, expected, tmp_path)

    return run


def test_proposals_are_decoded_clipped_filtered_and_suppressed(check):
    # At scale 2 the anchors are 46 x 24, 32 x 32 and 22 x 44, centred on (8, 8) and (24, 8).
    scores, offsets = torch.zeros(1, 6, 1, 2), torch.zeros(1, 12, 1, 2)
    scores[0, 3:, 0] = torch.tensor([[0.6, 0.5], [0.9, 0.7], [0.4, 0.95]])
    offsets[0, 10, 0, 1] = -1  # the best one becomes 8 wide, and is dropped
    offsets[0, 4, 0, 1] = -0.45  # this square moves onto the other, and is suppressed
    offsets[0, 1, 0, 1], offsets[0, 2, 0, 1] = 1, math.log(2)  # 24 down, and twice as wide
    # The remaining two, (0, 0, 31, 20) and (0, 0, 19, 30), have IoUs of 0.68 and 0.67 with the square.
    regions = [[0, 0, 0, 24, 24], [0, 0, 0, 31, 20], [0, 0, 20, 59, 39], [0, 0, 0, 19, 30]]
    text = layer("Python", "scores offsets im_info", "y s", PROPOSAL % r"\n'scales': !!python/tuple [2]")
    feed = {"scores": scores, "offsets": offsets, "im_info": [[40, 60, 1]]}
    check(text, feed, {"y": regions, "s": [[0.9], [0.6], [0.5], [0.4]]})


def test_a_changed_proposal_layer_is_not_taken_for_the_stock_one(make_net):
    head = inputs(a=(1, 18, 2, 2), b=(1, 36, 2, 2), im_info=(1, 3))
    with pytest.raises(CaffeError, match="register a changed layer"):
        make_net(head, layer("Python", "a b im_info", "y", PROPOSAL % r"\n'ratios': [1, 2, 3]"))


def test_position_sensitive_pooling(check):
    x = torch.arange(2 * 4 * 4 * 4).reshape(2, 4, 4, 4)  # 64 n + 16 c + 4 row + column
    # Rows 0 to 2 in bins of 1, and columns 0.5 to 3.5 in bins of 1.5; the second region lies outside.
    fields = "psroi_pooling_param { spatial_scale: 0.5 output_dim: 1 group_size: 2 }"
    expected = [[[[64.5, 82.5], [100.5, 118.5]]], [[[0, 0], [0, 0]]]]
    rois = [[1, 0.5, 0, 6, 3], [0, 20, 20, 30, 30]]
    check(layer("PSROIPooling", "x rois", "y", fields), {"x": x, "rois": rois}, {"y": expected})


def test_dropout_without_scale_train(check, make_net):
    text = layer("Dropout", body="dropout_param { dropout_ratio: 0.25 scale_train: false }")
    check(text, {"x": [[4]]}, {"y": [[3]]})
    assert set(make_net(inputs(x=(99,)), text, phase="TRAIN")(torch.ones(99))["y"].tolist()) == {0, 1}


def test_bayesian_segnet_drops_in_testing_too(make_net):
    net = make_net(inputs(x=(99,)), layer("Dropout", body="dropout_param { sample_weights_test: true }"))
    assert set(net(torch.ones(99))["y"].tolist()) == {0, 2}


def test_enets_dropout_scales_in_testing_too(check):
    fields = "module: 'spatial_dropout' layer: 'SpatialDropoutLayer' param_str: \"{'phase': 'TEST', 'p': '0.2'}\""
    check(layer("Python", body=f"python_param {{ {fields} }}"), {"x": [[[[4]]]]}, {"y": [[[[5]]]]})


@pytest.mark.parametrize("fields", ["scale: 2 pad_out_h: true", "upsample_h: 3 upsample_w: 4"])
def test_unpooling_puts_the_maxima_back(fields, check):
    plane = [[1, 5, 2, 2], [3, 0, 2, 1], [7, 8, 9, 6]]  # of equal values, the first counts
    text = layer("Pooling", "x", "p mask", POOL) + layer("Upsample", "p mask", "y", f"upsample_param {{ {fields} }}")
    restored = [[0, 5, 2, 0], [0, 0, 0, 0], [0, 8, 9, 0]]
    check(text, {"x": [[plane] * 2] * 2}, {"y": [[restored] * 2] * 2})


def test_a_pooling_mask_counts_within_each_channel(check):
    x = [[[[1, 5], [3, 0]], [[1, 2], [3, 0]]]]
    check(layer("Pooling", "x", "p mask", POOL), {"x": x}, {"p": [[[[5]], [[3]]]], "mask": [[[[1]], [[2]]]]})


def test_segnets_bn(check):
    check(layer("BN", body="bn_param { bn_mode: INFERENCE }"), {"x": [[[[3]]]]}, {"y": [[[[6.5]]]]}, (2, 0.5))
    learning = layer("BN", "x", "y mean variance", "bn_param { scale_filler {} }")
    check(learning, {"x": [[[[1, 5]]]]}, {"y": [[[[-1.5, 2.5]]]], "mean": [[[[3]]]], "variance": [[[[4]]]]}, (2, 0.5))


def test_class_weights(check):
    fields = "loss_param { weight_by_label_freqs: true class_weighting: [1, 3] ignore_label: 2 }"
    feed = {"x": torch.zeros(3, 2), "label": [0, 1, 2]}
    check(layer("SoftmaxWithLoss", "x label", "y", fields), feed, {"y": (1 + 3) * math.log(2) / 2})


def test_nvcaffes_batch_norm(check, make_net):
    text = layer("BatchNorm", body="batch_norm_param { scale_bias: true moving_average_fraction: 0.9 }")
    check(text, {"x": [[[[3]]]]}, {"y": [[[[3.5]]]]}, (1, 4, 7, 3, 0.5))  # the third blob has no effect
    net = make_net(inputs(x=(2, 1)), text, phase="TRAIN")
    for x in ([0.0, 9], [1.0, 5], [12.0, 14]):
        assert_matches(net(torch.tensor(x)[:, None])["y"], [[-1], [1]])
    assert_matches(torch.cat(net.params["y"][:2]), [0.9 * 3 + 0.1 * 13, 0.9 * 4 + 0.1 * 1])


def test_digits_stored_scale_and_bias_first(make_net):
    net = make_net(inputs(x=(1, 2, 1, 1)), layer("BatchNorm", body="batch_norm_param { scale_filler { value: 1 } }"))
    net.load({"y": [*(Blob(np.full((1, 2, 1, 1), value)) for value in (3, 0.5, 1, 4)), Blob(np.ones((1, 1, 1, 1)))]})
    assert_matches(net(torch.full((1, 2, 1, 1), 3.0))["y"].flatten(), [3.5, 3.5])


@pytest.mark.parametrize(("code", "dtype"), [(0, "<f8"), (1, "<f4"), (2, "<f2"), (3, "<i4")])
def test_raw_data(code, dtype, write, tmp_path):
    path, stored = write(inputs(x=(1, 2)), layer("Scale")), pb.StoredNet()
    values = np.array([1.5, -2], dtype).tobytes()
    stored.layer.add(name=b"y").blobs.add(shape={"dim": [2]}, raw_data_type=code, raw_data=values)
    (tmp_path / "w").write_bytes(stored.SerializeToString())
    if code == 3:
        with pytest.raises(CaffeError, match="raw_data is not of type"):
            Net(path, tmp_path / "w")
    else:
        assert Net(path, tmp_path / "w").params["y"][0].tolist() == [1.5, -2]


def test_fields_that_change_nothing_stop_nothing(make_net, write):
    text = layer("Scale", body="forward_type: FLOAT16") + layer("Reduction", "y", "loss", "loss_weight: 1")
    make_net("default_forward_type: FLOAT16 global_grad_scale: 1000\n", inputs(x=(1, 2)), text)
    solver = write("net: 'net.prototxt' base_lr: 1 lr_policy: 'fixed' store_blobs_in_old_format: true", name="solver")
    assert Solver(solver).step(x=torch.ones(1, 2)) == 2


def test_opencvs_clip_in_detection_output(check):
    text = layer("DetectionOutput", "loc conf priors", "y", "detection_output_param { num_classes: 2 clip: 1 }")
    feed = {"loc": [[0] * 4], "conf": [[0, 0.9]], "priors": [[[-0.5, 0.2, 0.5, 1.5], [0.1] * 4]]}
    check(text, feed, {"y": [[[[0, 1, 0.9, 0, 0.2, 0.5, 1]]]]})


def test_reorg_has_darknets_order(check):
    x, reordered = torch.arange(16).reshape(1, 4, 2, 2), [0, 2, 8, 10, 1, 3, 9, 11, 4, 6, 12, 14, 5, 7, 13, 15]
    check(layer("Reorg", body="reorg_param { stride: 2 }"), {"x": x}, {"y": np.reshape(reordered, (1, 16, 1, 1))})
    reverse = layer("Reorg", body="reorg_param { stride: 2 reverse: true }")
    check(reverse, {"x": np.reshape(reordered, (1, 4, 2, 2))}, {"y": x.reshape(1, 1, 4, 4)})


def two_cells():
    """One anchor and two classes, on a map of 1 x 2. The boxes are centred on x = 0.25 and 0.75."""
    head = torch.zeros(1, 7, 1, 2)
    head[0, 4, 0, 1] = math.log(3)  # objectness 0.5 and 0.75
    head[0, 5, 0, 0] = head[0, 6, 0, 1] = math.log(4)  # probability 0.8 for class 0 and class 1
    return head


@pytest.mark.parametrize(("width", "kept"), [(1, 2), (3, 1)])  # IoU 0, or 0.5, which equals the threshold
def test_yolo_outputs(width, kept, check):
    fields = f"num_classes: 2 num_box: 1 nms_threshold: 0.5 biases: [{width}, 0.5]"
    rows = [
        [0, label, score, x - width / 4, 0.25, x + width / 4, 0.75]
        for label, score, x in ((2, 0.6, 0.75), (1, 0.4, 0.25))
    ]
    v2 = layer("YoloDetectionOutput", body=f"yolo_detection_output_param {{ {fields} }}")
    check(v2, {"x": two_cells()}, {"y": [[rows[:kept]]]})
    fields += f" biases: [{8 * width}, 4] mask: [0, 1] anchors_scale: [16, 8]"
    v3 = layer("Yolov3DetectionOutput", "empty x", "y", f"yolov3_detection_output_param {{ {fields} }}")
    check(v3, {"empty": torch.full((1, 7, 1, 1), -9), "x": two_cells()}, {"y": [[rows[:kept]]]})


def test_yolo_keeps_the_images_of_a_batch_apart(check):
    text = layer("YoloDetectionOutput", body="yolo_detection_output_param { num_classes: 2 num_box: 1 biases: [8, 1] }")
    row = [2, 0.6, -1.25, 0, 2.75, 1]
    check(text, {"x": two_cells().repeat(2, 1, 1, 1)}, {"y": [[[[0, *row], [1, *row]]]]})
    check(text, {"x": torch.full((2, 7, 1, 2), -9)}, {"y": [[[[0] + [-1] * 6, [1] + [-1] * 6]]]})


def test_caffe_yolov2_keeps_the_earlier_box_and_gives_its_centre(check):
    text = layer("DetectionOutput", body="detection_output_param { num_classes: 2 num_box: 1 biases: [3, 0.5] }")
    check(text, {"x": two_cells()}, {"y": [[[[0, 0, 0.4, 0.25, 0.5, 1.5, 0.5]]]]})


def test_region_loss(make_net):
    fields = "region_loss_param { num_class: 2 num: 1 biases: [1, 1] thresh: 0.6 coord_scale: 2 object_scale: 4 }"
    net = make_net(inputs(x=(2, 7, 1, 2), label=(2, 150)), layer("RegionLoss", "x label", "y", fields))
    x, label = torch.zeros(2, 7, 1, 2, requires_grad=True), torch.zeros(2, 150)
    label[:, :5] = torch.tensor([1, 0.875, 0.5, 0.5, 1 / math.e])  # 0.75 into the second cell
    owner = [2 * (0.5 - 0.75) / 4, 0, 0, 2 * 1, 4 * (0.5 - 1) / 4, 0.5, -0.5]
    other = [0, 0, 0, 0, 0.5 * 0.5 / 4, 0, 0]
    gradient, loss = torch.tensor([other, owner]).T[:, None].expand(2, 7, 1, 2), net(x, label)["y"]
    loss.backward()
    assert_matches(loss, gradient.square().sum())
    assert_matches(x.grad, gradient / 2)


def test_a_region_loss_without_anchors_is_left_out_in_testing(make_net):
    loss = layer("RegionLoss", "map label", "y", "region_loss_param { num_class: 2 num: 1 }")
    text = inputs(x=(1, 7, 1, 2), label=(1, 150)) + layer("ReLU", "x", "map") + loss
    assert make_net(text).outputs == ["map"]
    with pytest.raises(CaffeError, match="needs two biases"):
        make_net(text, phase="TRAIN")


def test_c3ds_convolution_is_caffes_own(make_net):
    shapes = "kernel_shape { dim: [3, 2, 1] } stride_shape { dim: [1, 2, 2] } pad_shape { dim: [1, 0, 0] }"
    forms = {"NdConvolution": shapes, "Convolution": "kernel_size: [3, 2, 1] stride: [1, 2, 2] pad: [1, 0, 0]"}
    x, results = torch.randn(1, 2, 3, 4, 5), []
    for kind, fields in forms.items():
        torch.manual_seed(0)
        text = layer(kind, body=f"convolution_param {{ num_output: 2 {fields} {RANDOM} }}")
        results.append(make_net(inputs(x=x.shape), text)(x))
    assert_all_match(*results)


@pytest.mark.parametrize(("method", "expected"), [("MAX", [4, 5]), ("AVE", [2, 3.5])])
def test_c3ds_pooling_rounds_up(method, expected, check):
    fields = f"pooling_param {{ pool: {method} kernel_shape {{ dim: [2, 1, 2] }} stride_shape {{ dim: [2, 1, 2] }} }}"
    check(layer("NdPooling", body=fields), {"x": torch.arange(6).reshape(1, 1, 2, 1, 3)}, {"y": [[[[expected]]]]})


@pytest.mark.parametrize(
    ("name", "sizes", "shapes"),
    [
        ("c3d", {"data": (1, 3, 16, 32, 32)}, {"prob": (1, 101)}),
        ("enet", {"data": (1, 3, 64, 96)}, {"deconv6_0_0": (1, 19, 64, 96)}),
        ("faster_rcnn_zf", {"data": (1, 3, 96, 128)}, {"bbox_pred": (84,), "cls_prob": (21,)}),
        ("nv_resnet18", {"data": (1, 3, 224, 224), "label": (1,)}, {"fc": (1, 1000)}),
        ("rfcn", {"data": (1, 3, 96, 128)}, {"bbox_pred": (8,), "cls_prob": (21,)}),
        ("yolov2", {"data": (1, 3, 64, 64)}, {"conv22": (1, 425, 2, 2)}),
        ("yolov3_tiny", {"data": (1, 3, 64, 64)}, {"layer24-yolo": (7,)}),
    ],
)
@torch.no_grad()
def test_published_nets_reach_onnx(name, sizes, shapes, shared, tmp_path):
    torch.manual_seed(0)
    net = Net(shared / "caffe" / "wanted" / name / "net.prototxt", input_shapes=sizes)
    for node in net.nodes:  # many have no fillers, and zeros would check nothing
        if node.type in ("Convolution", "Deconvolution", "NdConvolution", "InnerProduct"):
            node.blobs[0].normal_(0, node.blobs[0][0].numel() ** -0.5)
        if node.type == "BatchNorm":
            node.blobs[1].fill_(1), node.blobs[2].fill_(1)
    assert export_onnx(net, tmp_path / "net.onnx", list(shapes)).difference < 1e-3
    feed = {"data": torch.randn(net.inputs["data"]), "im_info": torch.tensor([[*net.inputs["data"][-2:], 1.0]])}
    for blob, values in run_onnx(tmp_path / "net.onnx", feed).items():
        assert values.shape[-len(shapes[blob]) :] == shapes[blob] and values.size > 7 and values.std() > 0
