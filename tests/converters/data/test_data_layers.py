"""Data layers: as inputs where their source is absent, and as feeds where it is there."""

import cv2
import h5py
import lmdb
import numpy as np
import pytest
import torch

from converters import CaffeError
from converters.formats.blobs import encode_blob
from converters.formats.schema import pb
from tests.converters.support import assert_all_match, convolution, inner_product, inputs, layer

ABSENT = {
    "Data": "data_param { source: 'absent' batch_size: 4 backend: LMDB } transform_param { mean_file: 'absent' }",
    "ImageData": "image_data_param { source: 'absent' batch_size: 4 is_color: false }",
    "HDF5Data": "hdf5_data_param { source: 'absent' batch_size: 4 }",
    "WindowData": "window_data_param { source: 'absent' batch_size: 4 } transform_param { force_gray: true }",
}
CLASSIFIER = (
    convolution(fields="kernel_size: 3") + inner_product("y", "fc") + layer("SoftmaxWithLoss", "fc label", "loss")
)


def data(kind="Data", tops="x label", body=None):
    return layer(kind, "", tops, ABSENT[kind] if body is None else body)


@pytest.fixture
def trained(make_net, tmp_path):
    """A net for an input size that nobody would guess, saved as `weights`."""
    net = make_net(inputs(x=(4, 1, 13, 13), label=(4,)), CLASSIFIER)
    net.save(tmp_path / "weights")
    return net


@pytest.mark.parametrize("kind", ABSENT)
def test_the_input_size_is_found_from_the_weights(kind, trained, make_net, tmp_path):
    net, feed = (
        make_net(data(kind), CLASSIFIER, weights=tmp_path / "weights"),
        (torch.rand(2, 1, 13, 13), torch.ones(2)),
    )
    assert net.assumed == {"x": (4, 1, 13, 13)}
    with pytest.raises(CaffeError, match=r"'absent' was not found|reads no data"):
        net()
    with pytest.raises(CaffeError, match=r"layer 'fc' .*loaded weights"):
        net(torch.rand(2, 1, 14, 14), feed[1])
    assert_all_match(net(*feed), trained(*feed), tolerance=0)


def test_weights_may_come_later(trained, make_net, tmp_path):
    net = make_net(data(), CLASSIFIER)
    assert net.load(tmp_path / "weights").loaded == ["y", "fc"]
    assert net.inputs["x"] == (4, 1, 13, 13)


def test_a_second_file_leaves_the_first_ones_weights_protected(trained, make_net, tmp_path):
    make_net(inputs(x=(4, 1, 13, 13)), convolution(fields="kernel_size: 3")).save(tmp_path / "second")
    net = make_net(data(), CLASSIFIER, weights=tmp_path / "weights")
    assert net.load(tmp_path / "second").loaded == ["y"]
    with pytest.raises(CaffeError, match=r"layer 'fc' .*loaded weights"):
        net(torch.rand(2, 1, 14, 14), torch.ones(2))


def test_the_search_for_a_size_is_not_misled_by_a_name(make_net, tmp_path):
    layers = convolution(fields="kernel_size: 40", name="speed_limit") + inner_product("y", "fc")
    make_net(inputs(x=(4, 1, 41, 41)), layers).save(tmp_path / "weights")
    assert make_net(data(), layers, weights=tmp_path / "weights").assumed == {"x": (4, 1, 41, 41)}


def test_without_weights_the_first_call_decides(make_net):
    net = make_net(data(), CLASSIFIER, phase="TRAIN")
    optimizer, feed = torch.optim.SGD(net.parameters(), 0.1), (torch.rand(2, 1, 5, 7), torch.ones(2))
    before = net.loss(net(*feed))
    before.backward()
    optimizer.step()
    assert net.loss(net(*feed)) < before
    assert net.params["fc"][0].shape == (2, 2 * 3 * 5) and not net.assumed
    with pytest.raises(CaffeError, match="layer 'fc'"):
        net(torch.rand(2, 1, 6, 7), feed[1])


def test_a_size_that_cannot_be_found_is_asked_for(make_net, tmp_path):
    make_net(inputs(x=(4, 1, 5, 9), label=(4,)), CLASSIFIER).save(tmp_path / "weights")
    with pytest.raises(CaffeError, match=r"layer 'fc'.*--input-shape"):
        make_net(data(), CLASSIFIER, weights=tmp_path / "weights")
    net = make_net(data(), CLASSIFIER, weights=tmp_path / "weights", input_shapes={"x": (1, 1, 5, 9)})
    assert net.inputs == {"x": (1, 1, 5, 9), "label": (1,)}


def test_flat_inputs_and_regression_targets(make_net, tmp_path):
    rest = inner_product(outputs=3) + layer("EuclideanLoss", "y label", "loss")
    make_net(inputs(x=(4, 7), label=(4, 3)), rest).save(tmp_path / "weights")
    assert make_net(data("HDF5Data"), rest, weights=tmp_path / "weights").inputs == {"x": (4, 7), "label": (4, 3)}


def test_dummy_data_fills_what_is_not_passed(make_net):
    body = "dummy_data_param { num: 1 channels: 2 height: 1 width: 1 data_filler { value: 3 } }"
    net = make_net(data("DummyData", "a b", body), layer("Eltwise", "a b"))
    assert net()["y"].flatten().tolist() == [6, 6]
    assert net(b=torch.ones(1, 2, 1, 1))["y"].flatten().tolist() == [4, 4]


def test_lmdb_with_a_mean_file_and_a_centre_crop(make_net, tmp_path):
    with lmdb.open(str(tmp_path / "db")) as database, database.begin(write=True) as transaction:
        for index in range(3):
            datum = pb.Datum(channels=1, height=3, width=3, data=bytes(range(10 * index, 10 * index + 9)), label=index)
            transaction.put(b"%d" % index, datum.SerializeToString())
    mean = pb.StoredBlob()
    encode_blob(np.arange(9).reshape(1, 1, 3, 3) / 2, mean)
    (tmp_path / "mean.binaryproto").write_bytes(mean.SerializeToString())
    transform = "transform_param { mean_file: 'mean.binaryproto' crop_size: 1 scale: 0.5 }"
    net = make_net(data(body=f"data_param {{ source: 'db' batch_size: 2 backend: LMDB }} {transform}"))
    assert net.inputs == {"x": (2, 1, 1, 1), "label": (2,)} and not net.assumed
    net()
    assert_all_match(net(), {"x": [[[[11]]], [[[1]]]], "label": [2, 0]})


@pytest.mark.parametrize("shuffle", ["true", "false"])
def test_image_list(shuffle, make_net, write, tmp_path):
    (tmp_path / "images").mkdir()
    for index in range(6):
        cv2.imwrite(str(tmp_path / "images" / f"a {index}.png"), np.full((3 + index, 4, 3), index, np.uint8))
    write(*(f"a {index}.png {index}\r\n" for index in range(6)), "\r\n", name="list.txt")
    fields = f"source: 'list.txt' root_folder: 'images/' batch_size: 6 new_height: 2 new_width: 5 shuffle: {shuffle}"
    batch = make_net(data("ImageData", body=f"image_data_param {{ {fields} }}"))()
    assert torch.equal(batch["x"], batch["label"].reshape(6, 1, 1, 1).expand(6, 3, 2, 5))
    assert sorted(batch["label"]) == list(range(6))
    assert (batch["label"].tolist() == list(range(6))) == (shuffle == "false")


@pytest.mark.parametrize("shuffle", ["true", "false"])
def test_hdf5_files(shuffle, make_net, write, tmp_path):
    for name, rows in (("a.h5", range(5)), ("b.h5", range(5, 8))):
        with h5py.File(tmp_path / name, "w") as file:
            file.update(x=np.outer(rows, [1, -1]), label=np.array(rows))
    write("a.h5\nb.h5\n", name="list.txt")
    net = make_net(data("HDF5Data", body=f"hdf5_data_param {{ source: 'list.txt' batch_size: 4 shuffle: {shuffle} }}"))
    assert net.inputs == {"x": (4, 2), "label": (4,)}
    batches = [net() for _ in range(4)]
    labels = torch.cat([batch["label"] for batch in batches]).tolist()
    assert all(torch.equal(batch["x"][:, 1], -batch["label"]) for batch in batches)
    assert sorted(labels[:8]) == sorted(labels[8:]) == list(range(8))
    assert (labels == list(range(8)) * 2) == (shuffle == "false")


@pytest.mark.parametrize("encoded", [False, True])
def test_data_resizes_encoded_records_only_and_never_augments(encoded, make_net, tmp_path):
    image = np.full((4, 4, 1), 50, np.uint8)
    content = cv2.imencode(".png", image)[1].tobytes() if encoded else image.tobytes()
    with lmdb.open(str(tmp_path / "db")) as database, database.begin(write=True) as transaction:
        transaction.put(
            b"0", pb.Datum(channels=1, height=4, width=4, data=content, encoded=encoded).SerializeToString()
        )

    def read(fields):
        source = "data_param { source: 'db' batch_size: 1 backend: LMDB }"
        return make_net(data(body=f"{source} transform_param {{ {fields} }}"))()["x"]

    augmenting = "distort_param { brightness_prob: 1 brightness_delta: 40 } expand_param { max_expand_ratio: 4 }"
    assert read(augmenting + " resize_param { height: 4 width: 4 }").unique().tolist() == [50]
    with pytest.raises(CaffeError, match=r"cannot read data with transform_param\.img_rand_resize_lower"):
        read("img_rand_resize_lower: 3")
    if encoded:
        assert read("resize_param { height: 2 width: 3 }").shape == (1, 1, 2, 3)
    else:
        with pytest.raises(CaffeError, match="not encoded"):
            read("resize_param { height: 2 width: 3 }")


@pytest.mark.parametrize(
    ("kind", "body", "shapes"),
    [
        (
            "DenseImageData",
            "dense_image_data_param { batch_size: 2 new_height: 16 new_width: 32 label_divide_factor: 8 }",
            [(2, 3, 16, 32), (2, 1, 2, 4)],
        ),
        (
            "BoxData",
            "data_param { batch_size: 2 side: 13 } transform_param { force_color: true crop_size: 8 }",
            [(2, 3, 8, 8), (2, 150)],
        ),
        (
            "VideoData",
            "video_data_param { source: 'absent' batch_size: 2 new_length: 16 } transform_param { crop_size: 8 }",
            [(2, 3, 16, 8, 8), (2,)],
        ),
    ],
)
def test_data_layers_of_other_forks_are_inputs(kind, body, shapes, make_net):
    assert list(make_net(data(kind, body=body)).inputs.values()) == shapes
