"""Pascal VOC, YOLO and COCO, clean and as people really save them."""

import json
import re
import shutil
import unicodedata

import pytest
from PIL import Image

from repro.data.load import load_dataset
from repro.errors import ReproError
from tests.repro.data.layouts import (
    CLASSES,
    CONTENT,
    coco_document,
    content_of,
    noticed,
    write,
    write_coco,
    write_image,
    write_voc,
    write_yolo,
    xml,
    yolo_rows,
)

each_layout = pytest.mark.parametrize("write_layout", [write_voc, write_yolo, write_coco])
CAR = [("car", 16, 8, 32, 24)]


def replace_in(path, old, new):
    assert old in path.read_text()
    write(path, path.read_text().replace(old, new))


@each_layout
def test_layouts_give_the_same_samples(tmp_path, write_layout):
    dataset = load_dataset(write_layout(tmp_path / "my données"))
    assert (dataset.name, list(dataset.classes), dataset.notices) == ("my données", CLASSES, [])
    assert content_of(dataset) == CONTENT
    assert dataset.test[0].read().shape == (40, 80, 3)


@each_layout
def test_files_saved_on_windows_or_a_mac(tmp_path, write_layout):
    for path in [path for path in write_layout(tmp_path).rglob("*") if path.is_file()]:
        if path.suffix != ".jpg":
            write(path, "\ufeff" + path.read_text().replace("\n", " \r\n\r\n"))
        write(path.with_name(f"._{path.name}"), b"\0\5\x16\7")
        path.rename(path.with_suffix(path.suffix.upper()))
    assert content_of(load_dataset(tmp_path)) == CONTENT


@each_layout
def test_names_with_spaces_dots_and_accents(tmp_path, write_layout):
    content = {"train": {"vol 1.2 é": CAR}, "test": {"路口 #2": CAR}}
    for path in list(write_layout(tmp_path, content).rglob("*.jpg")):
        path.rename(path.with_name(unicodedata.normalize("NFD", path.name)))
    assert content_of(load_dataset(tmp_path)) == content


@each_layout
def test_a_wrapping_folder_is_looked_through(tmp_path, write_layout):
    write_layout(tmp_path / "download" / "export")
    assert content_of(load_dataset(tmp_path)) == CONTENT


@each_layout
def test_bad_boxes_are_left_out_and_counted(tmp_path, write_layout):
    bad = [("car", 8, 8, 8, 16), ("car", 16, 8, 8, 16), ("bus", 88, 8, 96, 16), ("bus", 72, -4, 88, 16)]
    dataset = load_dataset(write_layout(tmp_path, {**CONTENT, "test": {"c": bad}}))
    assert content_of(dataset)["test"] == {"c": [("bus", 72, 0, 80, 16)]}
    assert (noticed(dataset, "empty or inverted"), noticed(dataset, "outside their image")) == (2, 1)


@each_layout
def test_an_unreadable_image_is_named(tmp_path, write_layout):
    write(next(write_layout(tmp_path).rglob("a.jpg")), b"")
    with pytest.raises(ReproError, match=r"a\.jpg: unreadable image"):
        load_dataset(tmp_path)


def test_voc_decimals_flags_case_and_size_of_zero(tmp_path):
    text = xml([(" Car ", "16.5", " 8 ", 32, 24), ("car", 1, 2, 3, 4)], size=(0, 0))
    write(write_voc(tmp_path) / "Annotations/c.xml", text.replace("<difficult>0", "<difficult>1", 1))
    (sample,) = load_dataset(tmp_path).test
    assert sample.boxes.tolist() == [[16.5, 8, 32, 24], [1, 2, 3, 4]]
    assert sample.labels[0] == sample.labels[1]
    assert (sample.size, sample.difficult.tolist()) == ((80, 40), [True, False])


def test_voc_label_map_orders_the_classes_and_leaves_others_out(tmp_path):
    write(write_voc(tmp_path) / "labelmap.prototxt", 'item { name: "none" label: 0 } item { name: "car" label: 1 }')
    dataset = load_dataset(tmp_path)
    assert content_of(dataset)["train"]["a"] == [("car", 40, 10, 60, 30)]
    assert noticed(dataset, "unlisted class 'bus'") == 1


def test_voc_boxes_follow_a_resized_image(tmp_path):
    write(write_voc(tmp_path) / "Annotations/c.xml", xml([("car", 32, 16, 64, 48)], size=(160, 80)))
    dataset = load_dataset(tmp_path)
    assert content_of(dataset) == CONTENT
    assert noticed(dataset, "resized") == 1


@pytest.mark.parametrize(("stated", "box"), [((40, 80), (16, 8, 32, 24)), ((80, 40), (8, 8, 24, 24))])
def test_voc_boxes_on_a_turned_image_whichever_way_they_were_drawn(tmp_path, stated, box):
    tags = Image.Exif()
    tags[0x0112] = 6
    write_image(write_voc(tmp_path) / "JPEGImages/c.jpg", exif=tags)
    write(tmp_path / "Annotations/c.xml", xml([("car", *box)], size=stated))
    assert content_of(load_dataset(tmp_path)) == CONTENT


def test_voc_side_by_side_in_split_folders(tmp_path):
    for split, images in CONTENT.items():
        for stem, objects in images.items():
            write(write_image(tmp_path / split / f"{stem}.jpg").with_suffix(".xml"), xml(objects))
    assert content_of(load_dataset(tmp_path)) == CONTENT


def test_yolo_with_split_folders_on_top_and_paths_from_elsewhere(tmp_path):
    write(tmp_path / "data.yaml", "train: ../train/images\nval: C:\\sets\\valid\\images\nnames:\n  0: bus\n  1: car\n")
    for split, images in zip(("train", "valid"), CONTENT.values(), strict=True):
        for stem, objects in images.items():
            write_image(tmp_path / split / "images" / f"{stem}.jpg")
            if objects:
                write(tmp_path / split / "labels" / f"{stem}.txt", yolo_rows(objects))
    dataset = load_dataset(tmp_path)
    assert content_of(dataset) == CONTENT
    assert noticed(dataset, "without a label file") == 1


def test_yolo_as_darknet_keeps_it(tmp_path):
    write(tmp_path / "obj.names", "bus\ncar\n")
    for split, images in CONTENT.items():
        write(tmp_path / f"{split}.txt", "".join(f"data/obj/{stem}.jpg\n" for stem in images))
        for stem, objects in images.items():
            write(write_image(tmp_path / "obj" / f"{stem}.jpg").with_suffix(".txt"), yolo_rows(objects))
    assert content_of(load_dataset(tmp_path)) == CONTENT


@pytest.mark.parametrize("splits", ["", "train: images/train\nval:\n", "val: images/test\n"])
def test_yolo_split_that_the_yaml_leaves_out_goes_by_its_folder(tmp_path, splits):
    write(write_yolo(tmp_path) / "data.yaml", f"{splits}names: [bus, car]\n")
    assert content_of(load_dataset(tmp_path)) == CONTENT


def test_yolo_outline_becomes_its_box(tmp_path):
    write(write_yolo(tmp_path) / "labels/test/c.txt", "1 0.2 0.3 0.3 0.2 0.4 0.6\n")
    assert content_of(load_dataset(tmp_path)) == CONTENT


def test_yolo_images_of_one_stem_go_by_their_path(tmp_path):
    write_yolo(tmp_path, {"train": CONTENT["train"], "test": {"day/1": CAR, "night/1": CAR}})
    assert [sample.id for sample in load_dataset(tmp_path).test] == ["images/test/day/1", "images/test/night/1"]


def test_coco_beside_its_images_with_a_crowd(tmp_path):
    for split, images in CONTENT.items():
        document = coco_document(images)
        document["annotations"].append({"image_id": 0, "category_id": 3, "bbox": [1, 2, 3, 4], "iscrowd": 1})
        write(tmp_path / split / "_annotations.coco.json", json.dumps(document))
        for stem in images:
            write_image(tmp_path / split / f"{stem}.jpg")
    dataset = load_dataset(tmp_path)
    assert content_of(dataset) == CONTENT
    assert dataset.test[0].ignore.tolist() == [[1, 2, 4, 6]]


def test_coco_splits_that_number_their_categories_differently(tmp_path):
    replace_in(write_coco(tmp_path) / "annotations/instances_test2017.json", 'id": 10', 'id": 1')
    assert content_of(load_dataset(tmp_path)) == CONTENT


@pytest.mark.parametrize(
    ("write_layout", "file", "old", "new", "message"),
    [
        (write_voc, "Annotations/c.xml", ">16<", ">16,5<", "c.xml, object 1, <xmin>: expected a number"),
        (write_voc, "Annotations/c.xml", ">16<", ">nan<", "c.xml, object 1, <xmin>: expected a number"),
        (write_voc, "Annotations/c.xml", "</annotation>", "", "c.xml: not valid XML: no element found: line 5"),
        (write_voc, "Annotations/c.xml", ">80<", ">40<", "c.xml: states a size of 40x40, but c.jpg is 80x40"),
        (write_voc, "ImageSets/Main/test.txt", "c", "c\n\nd", "test.txt:3: lists 'd', but there is no such image"),
        (write_yolo, "labels/test/c.txt", "1 ", "2 ", "c.txt:1: unknown class 2"),
        (write_yolo, "labels/test/c.txt", "0.3", "24", "c.txt:1: YOLO coordinates are shares"),
        (write_yolo, "labels/test/c.txt", ".", ",", "c.txt:1: expected a number such as 12.5, found '0,3'"),
        (write_yolo, "labels/test/c.txt", "\n", " 0.9\n", "c.txt:1: expected class, x, y, width and height"),
        (write_yolo, "data.yaml", "images/test", "images/gone", "data.yaml: val names 'images/gone'"),
        (write_yolo, "data.yaml", "names", "kpt_shape: [2, 2]\nnames", "data.yaml: keypoint labels"),
        (write_yolo, "data.yaml", "bus", "car", "two classes are called 'car'"),
        (write_coco, "annotations/instances_test2017.json", 'y_id": 10', 'y_id": 7', "[0]: unknown category_id 7"),
        (write_coco, "annotations/instances_test2017.json", "c.jpg", "d.jpg", "images[0]: the image 'd.jpg' is not"),
        (write_coco, "annotations/instances_test2017.json", "bbox", "box", "annotations[0]: has no bbox"),
    ],
)
def test_an_ambiguous_file_is_refused_with_place_and_cause(tmp_path, write_layout, file, old, new, message):
    replace_in(write_layout(tmp_path) / file, old, new)
    with pytest.raises(ReproError, match=re.escape(message)):
        load_dataset(tmp_path)


def test_a_listed_image_needs_its_label_file(tmp_path):
    (write_voc(tmp_path) / "Annotations/b.xml").unlink()
    with pytest.raises(ReproError, match=r"b\.jpg: is in a split list but has no label file"):
        load_dataset(tmp_path)


def test_a_test_image_never_trains(tmp_path):
    write(write_voc(tmp_path) / "ImageSets/Main/train.txt", "a\nb\nc\n")
    dataset = load_dataset(tmp_path)
    assert content_of(dataset) == CONTENT
    assert noticed(dataset, "being test images too") == 1


def test_without_a_split_the_last_fifth_is_held_out(tmp_path):
    write_voc(tmp_path, {"train": {f"f{index}": CAR for index in range(10)}})
    shutil.rmtree(tmp_path / "ImageSets")
    dataset = load_dataset(tmp_path)
    assert ([sample.id for sample in dataset.test], len(dataset.train)) == (["f8", "f9"], 8)
    assert dataset.held_out and not load_dataset(write_voc(tmp_path / "given")).held_out
    assert noticed(dataset, "held out") == 2
