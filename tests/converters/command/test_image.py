"""prototxt2torch --image."""

import cv2
import numpy as np
import pytest

from converters.formats import pb
from converters.formats.blobs import encode_blob
from tests.converters.support import assert_matches, inputs, layer

AVERAGE = layer("Pooling", body="pooling_param { pool: AVE global_pooling: true }")
NET = inputs(x=(10, 3, 4, 4)) + AVERAGE


@pytest.fixture(autouse=True)
def image(tmp_path):
    cv2.imwrite(tmp_path / "a.png", np.full((12, 20, 3), (10, 200, 30), np.uint8))


def data_layer(fields):
    return layer(
        "Data", "", "x label", f"data_param {{ source: 'absent' batch_size: 2 }} transform_param {{ {fields} }}"
    )


def write_mean(path, values):
    encode_blob(np.asarray(values, np.float32)[None], blob := pb.StoredBlob())
    path.write_bytes(blob.SerializeToString())


@pytest.mark.parametrize("text", ["blue\ngreen\nred", "\ufeffblue \r\ngreen\r\nred\r\n\r\n"])
def test_top_classes(text, run, write):
    write(NET), write(text, name="names.txt")
    lines = run("--image a.png --labels names.txt").splitlines()
    assert [line.split() for line in lines[-3:]] == [
        ["200.0000", "1", "green"],
        ["30.0000", "2", "red"],
        ["10.0000", "0", "blue"],
    ]
    assert "Mean: none" in lines[3]


@pytest.mark.parametrize(
    ("options", "expected", "said"),
    [
        ("", [4.5, 99, 13.5], "Mean: 1, 2, 3, from the data layer\nScale: 0.5, from the data layer"),
        ("--mean 10 --scale 2", [0, 380, 40], "Mean: 10, from --mean\nScale: 2, from --scale"),
        ("--rgb --mean 30,0,0", [0, 100, 5], "RGB"),
        ("--mean mean.npy", [4, 99, 14], "from mean.npy, averaged"),
    ],
)
def test_mean_and_scale(options, expected, said, run, write):
    loss = layer("SoftmaxWithLoss", "y label", "loss")
    write(data_layer("mean_value: [1, 2, 3] scale: 0.5 crop_size: 4"), AVERAGE, loss)
    np.save("mean.npy", np.full((3, 2, 2), [1, 3]))
    printed = run(f"--image a.png --save y=y.npy {options}")
    assert said in printed and "Left out, since they need more than an image: loss" in printed
    assert_matches(np.load("y.npy").ravel(), expected)


def test_a_data_layers_mean_image_is_subtracted_before_its_crop(run, write, tmp_path):
    write(data_layer("mean_file: 'mean.binaryproto' crop_size: 2"), layer("ReLU"))
    run("--image a.png", error="was not found; give the mean with --mean")
    write_mean(tmp_path / "mean.binaryproto", np.broadcast_to(np.arange(16).reshape(4, 4), (3, 4, 4)))
    assert "resized to 4x4 and cropped to the central 2x2" in run("--image a.png --save x=x.npy")
    assert np.load("x.npy")[0, 1].tolist() == [[195, 194], [191, 190]]


def test_faster_rcnn_gets_its_own_size_and_im_info(run, write):
    write(inputs(x=(1, 3, 4, 4), im_info=(1, 3)), AVERAGE)
    assert "from Faster R-CNN's configuration" in run("--image a.png --save im_info=info.npy")
    assert np.load("info.npy").tolist() == [[600, 1000, 50]]


def test_detections_are_listed_by_name(run, write):
    head = layer("Convolution", "x", "head", "convolution_param { num_output: 7 kernel_size: 4 }")
    fields = "yolo_detection_output_param { num_classes: 2 num_box: 1 biases: [0.5, 1] }"
    (
        write(inputs(x=(1, 3, 4, 4)), head, layer("YoloDetectionOutput", "head", "y", fields)),
        write("car\nbus", name="names"),
    )
    assert run("--image a.png --labels names").split()[-7:] == [
        "0.2500",
        "0.250",
        "0.000",
        "0.750",
        "1.000",
        "1",
        "car",
    ]


def test_a_net_that_holds_its_batch_size(run, write):
    write(NET, layer("Reshape", "y", "z", "reshape_param { shape { dim: [10, 3] } }"))
    assert "z: 10x3, from 10 to 200" in run("--image a.png")


def test_pictures(run, write):
    write(inputs(x=(1, 3, 4, 4)), layer("Concat", "x x"))
    run("--image a.png --save x=colour.png --save y=maps/grid.png")
    assert cv2.imread("colour.png")[0, 0].tolist() == [0, 255, 27]
    grid = cv2.imread("maps/grid.png", cv2.IMREAD_UNCHANGED)
    assert grid.shape == (9, 14) and grid[::5, ::5].tolist() == [[0, 255, 27]] * 2


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ("--mean 1", "--mean needs --image"),
        ("--image absent.png", "absent.png: No such file"),
        ("--image net.prototxt", "not an image"),
        ("--image a.png --mean 1,2", "has 2 channels"),
        ("--image a.png --mean absent.npy", "a file that exists"),
        ("--image a.png --mean a.png", "mean file"),
        ("--image a.png --scale nan", "--scale takes a number"),
        ("--image a.png --labels net.prototxt.txt --save y=y.npy", "its 2 names fit none of the outputs"),
        ("--image a.png --save y", "--save takes"),
        ("--image a.png --save yy=y.npy", "the nearest is 'y'"),
        ("--image a.png --save y=y.npy --save x=a.png", "exists with other content"),
    ],
)
def test_faults_are_one_line_and_write_nothing(options, error, run, write, tmp_path):
    write(NET), write("a\nb", name="net.prototxt.txt")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    run(options, error=error)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
