import os
import shutil

import pytest

from repro.data import fingerprint
from repro.data.load import load_dataset
from repro.data.verification import verify
from repro.errors import ReproError
from tests.repro.data.layouts import CONTENT, noticed, write, write_image, write_voc, xml


@pytest.fixture
def folder(tmp_path):
    return write_voc(tmp_path / "set")


def test_a_folder_of_another_kind_is_refused(tmp_path):
    write_image(tmp_path / "holiday.jpg")
    with pytest.raises(ReproError, match="no data set found"):
        load_dataset(tmp_path)
    with pytest.raises(ReproError, match="not a folder"):
        load_dataset(tmp_path / "holiday.jpg")


def test_own_drone_frames_are_not_taken_for_a_public_set(tmp_path):
    objects = [(name, 1, 1, 9, 9) for name in ("car", "bus", "truck")]
    content = {"train": {"DJI_0001_00010": objects}, "test": {"DJI_0002_00010": objects}}
    dataset = load_dataset(write_voc(tmp_path / "mine", content))
    assert (dataset.name, dataset.credit) == ("mine", "")


def test_one_class(folder):
    dataset = load_dataset(folder, one_class=True)
    assert (dataset.classes, dataset.train[0].labels.tolist()) == (("vehicle",), [1, 1])


def test_a_notice_prints_once(folder, capsys):
    write_image(folder / "JPEGImages/extra.jpg")
    load_dataset(folder), load_dataset(folder)
    assert capsys.readouterr().err.count("set: images left out, without a label file: 1") == 1


def test_verify_finds_an_image_that_is_cut_short(folder):
    verify(load_dataset(folder))
    image = folder / "JPEGImages/c.jpg"
    dataset = load_dataset(write(image, image.read_bytes()[:1000]).parents[1])
    with pytest.raises(ReproError, match=r"c\.jpg: unreadable image"):
        verify(dataset)


def test_verify_needs_boxes_to_train_on(tmp_path):
    with pytest.raises(ReproError, match="training split has no boxes"):
        verify(load_dataset(write_voc(tmp_path, {"test": CONTENT["test"]})))


def test_fingerprint_ignores_place_and_time(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "elsewhere")
    os.utime(copy / "JPEGImages/a.jpg", (0, 0))
    assert load_dataset(copy).fingerprint() == load_dataset(folder).fingerprint()


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("Annotations/c.xml", xml([("car", 16, 8, 32, 25)])),
        ("Annotations/c.xml", xml([("bus", 16, 8, 32, 24)])),
        ("Annotations/c.xml", xml([("car", 16, 8, 32, 24)]).replace("<difficult>0", "<difficult>1")),
        ("ImageSets/Main/test.txt", "b\nc\n"),
        ("attributes.csv", "image,light\nc,night\n"),
        ("classes.txt", "car\nbus\n"),
    ],
)
def test_fingerprint_follows_the_labels(folder, file, content):
    before = load_dataset(folder).fingerprint()
    write(folder / file, content)
    assert load_dataset(folder).fingerprint() != before


@pytest.mark.parametrize("budget", [fingerprint.BYTES_READ, 1200])
def test_fingerprint_follows_the_pixels(folder, monkeypatch, budget):
    monkeypatch.setattr(fingerprint, "BYTES_READ", budget)
    before, content = load_dataset(folder).fingerprint(), (folder / "JPEGImages/a.jpg").read_bytes()
    write(folder / "JPEGImages/a.jpg", content[:1000] + content[1000:][::-1])
    assert load_dataset(folder).fingerprint() != before


@pytest.mark.parametrize(
    "text",
    [
        "image,light,view\na,day,\nb,Day,\nc,night,bird\n",
        '\ufeffFlights of May;;\r\n;;\r\nLight;View;Image\r\nday;;a.JPG\r\n day ;;b\r\n"night";bird;c.jpg\r\n;;\r\n',
        "image\tlight\tview\t\na\tday\nb\tday\nc\tnight\tbird\t\n",
    ],
)
def test_attributes(folder, text):
    dataset = load_dataset(write(folder / "attributes.csv", text).parent)
    found = [sample.attributes for sample in (*dataset.train, *dataset.test)]
    assert found == [{"light": "day"}, {"light": "day"}, {"light": "night", "view": "bird"}]


def test_attributes_give_sequences_and_count_what_is_missing(folder):
    dataset = load_dataset(write(folder / "attributes.csv", "image,sequence\nc,flight 1\nz,flight 2\n").parent)
    assert (dataset.test[0].sequence, dataset.test[0].attributes) == ("flight 1", {})
    assert (noticed(dataset, "images without a row"), noticed(dataset, "naming no image")) == (2, 1)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,light\nc,day\nc,night\n", "csv:3: 'c' has an earlier row"),
        ("image,light\nc,day,low\n", "csv:2: 3 values under 2 columns"),
        ("image,time\n" + "".join(f"{n},{n}\n" for n in range(51)), "'time' has 51 values"),
        ("c,day\n", "needs a header"),
        ("image,light\nz,day\n", "no row names an image"),
        ("image,light\nc,day\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_ambiguous_attributes_are_refused(folder, text, message):
    with pytest.raises(ReproError, match=message):
        load_dataset(write(folder / "attributes.csv", text).parent)
