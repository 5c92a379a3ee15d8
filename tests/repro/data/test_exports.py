"""Folders as Roboflow, CVAT, LabelImg, Label Studio, Ultralytics and FiftyOne leave them."""

import json
import shutil

import pytest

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
NAMES = "names: [bus, car]\n"


def write_files(folder, image, label, splits=("train", "val")):
    """CONTENT under two patterns of paths. The label pattern's suffix chooses the format."""
    for split, images in zip(splits, CONTENT.values(), strict=True):
        if label.endswith(".json"):
            write(folder / label.format(split=split), json.dumps(coco_document(images)))
        for stem, objects in images.items():
            write_image(folder / image.format(split=split, stem=stem))
            if not label.endswith(".json"):
                text = xml(objects) if label.endswith(".xml") else yolo_rows(objects)
                write(folder / label.format(split=split, stem=stem, STEM=stem.upper()), text)
    return folder


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("Images/{split}/{stem}.jpg", "labels/{split}/{stem}.txt"),
        ("images/{split}2017/{stem}.jpg", "Labels/{split}2017/{STEM}.txt"),
        ("obj_{split}_data/{stem}.jpg", "obj_{split}_data/{stem}.jpg.txt"),
        ("{split}/JPEGImages/{stem}.jpg", "{split}/labels/{stem}.txt"),
        ("images/{split}/{stem}.jpg", "annotations/{split}/{stem}.xml"),
        ("images/{split}/{stem}.jpg", "annotations/{STEM}.xml"),
        ("{split}/data/{stem}.jpg", "{split}/labels/{stem}.xml"),
        ("{split}/data/{stem}.jpg", "{split}/labels.json"),
        ("images/{split}/flight 1/{stem}.jpg", "annotations/instances_{split}.json"),
    ],
)
def test_folder_layouts_keep_their_splits(tmp_path, image, label):
    write(write_files(tmp_path, image, label) / "classes.txt", "bus\ncar\n")
    dataset = load_dataset(tmp_path)
    assert content_of(dataset) == CONTENT and not dataset.held_out


@pytest.mark.parametrize("suffix", [".xml", ".txt"])
def test_labelimg_with_a_folder_for_each_flight(tmp_path, suffix):
    write_files(tmp_path, "{split}/{stem}.jpg", "{split}/{stem}" + suffix, ("flight 1", "flight 2"))
    write(tmp_path / "flight 1/classes.txt", "bus\ncar\n")
    assert content_of(load_dataset(tmp_path)) == CONTENT


@each_layout
def test_linked_folders_are_read_once(tmp_path, write_layout):
    folder = write_layout(tmp_path / "set")
    for index, path in enumerate([path.parent for path in folder.rglob("a.*")]):
        moved = shutil.move(path, tmp_path / f"disk{index}")
        path.symlink_to(moved)
        (moved / "again").symlink_to(moved)
        (moved / "up").symlink_to(tmp_path)
    assert content_of(load_dataset(folder)) == CONTENT


def test_a_linked_subfolder_beside_loose_images(tmp_path):
    for path in ("set/a", "elsewhere/b", "elsewhere/c"):
        write(write_image(tmp_path / f"{path}.jpg").with_suffix(".xml"), xml(CAR))
    (tmp_path / "set/more").symlink_to(tmp_path / "elsewhere")
    assert content_of(load_dataset(tmp_path / "set")) == {"train": {"a": CAR, "b": CAR}, "test": {"c": CAR}}


def test_a_test_folder_that_links_to_the_training_images_is_no_split(tmp_path):
    write_yolo(tmp_path, {"train": dict.fromkeys("abcde", CAR)})
    for kind in ("images", "labels"):
        (tmp_path / kind / "test").symlink_to("train")
    dataset = load_dataset(tmp_path)
    assert (len(dataset.train), len(dataset.test), dataset.held_out) == (4, 1, True)


@each_layout
def test_a_repeated_box_counts_once(tmp_path, write_layout):
    dataset = load_dataset(write_layout(tmp_path, {**CONTENT, "test": {"c": CAR * 3}}))
    assert (content_of(dataset), noticed(dataset, "repeating")) == (CONTENT, 2)


def test_names_that_differ_in_case_are_one_class(tmp_path):
    write(write_yolo(tmp_path) / "data.yaml", "names: [Car, car]")
    dataset = load_dataset(tmp_path)
    assert (dataset.classes, dataset.train[0].labels.tolist()) == (["Car"], [1, 1])


@pytest.mark.parametrize(
    "text",
    [
        "path: sets/cars\ntrain: images/train\nval: images/test",
        "path: /content/sets/cars\ntrain: ./images/train/\nvalid: [images/test]",
        "path: D:\\cars\nTrain: sets/cars/images/train\nValidation: sets/cars/images/test",
    ],
)
def test_yolo_path_key(tmp_path, text):
    (write_yolo(tmp_path / "sets/cars") / "data.yaml").unlink()
    write(tmp_path / "dataset.yaml", NAMES + text)
    assert content_of(load_dataset(tmp_path)) == CONTENT


@pytest.mark.parametrize(
    "text",
    [
        "path: ../set\ntrain: images/train\nval: images/test",
        "train: {set}/images/train\nval: ../set/images/test",
        "train: ../set/images/train\nval: list.txt",
    ],
)
def test_yolo_images_outside_the_folder_of_the_yaml(tmp_path, text):
    folder = write_yolo(tmp_path / "set")
    write(tmp_path / "configs/list.txt", f"{folder}/images/test/c.jpg\n")
    assert content_of(load_dataset(write(tmp_path / "configs/my.yaml", NAMES + text.format(set=folder)))) == CONTENT


def test_a_copied_yolo_set_reads_its_own_images(tmp_path):
    original = write_yolo(tmp_path / "original", {"train": {"x": CAR}, "test": {"y": CAR}})
    write(
        write_yolo(tmp_path / "copy") / "data.yaml", f"{NAMES}path: {original}\ntrain: images/train\nval: images/test"
    )
    assert content_of(load_dataset(tmp_path / "copy")) == CONTENT


def test_roboflow_with_a_training_folder_only(tmp_path):
    for stem in ("a.rf.1", "a.rf.2", "b.rf.1", "b.rf.2", "b.rf.3"):
        write_image(tmp_path / f"set/train/images/{stem}.jpg")
        write(tmp_path / f"set/train/labels/{stem}.txt", yolo_rows(CAR))
    write_files(tmp_path, "{split}/images/{stem}.jpg", "{split}/labels/{stem}.txt", ("other", "valid"))
    write(tmp_path / "set/data.yaml", NAMES + "train: ../train/images\nval: ../valid/images\ntest: ../test/images")
    dataset = load_dataset(tmp_path / "set")
    assert [sample.id for sample in dataset.test] == ["b.rf.1", "b.rf.2", "b.rf.3"]
    assert noticed(dataset, "listed but absent") == 2


def test_the_held_out_part_has_boxes(tmp_path):
    write_yolo(tmp_path, {"train": dict.fromkeys("abcde", CAR) | dict.fromkeys("vwxyz", ())})
    assert [sample.id for sample in load_dataset(tmp_path).test] == ["e", "z"]


def test_yolo_yaml_without_names_keeps_its_splits(tmp_path):
    write_files(tmp_path, "images/{split}/{stem}.jpg", "labels/{split}/{stem}.txt", ("north", "south"))
    write(tmp_path / "data.yaml", "train: images/north\nval: images/south\nnc: 3")
    dataset = load_dataset(tmp_path)
    assert (dataset.classes, [sample.id for sample in dataset.test]) == (["0", "1", "2"], ["c"])


def test_two_yamls_that_disagree_are_both_named(tmp_path):
    (write_yolo(tmp_path) / "data.yaml").rename(tmp_path / "my.yaml")
    shutil.copy(tmp_path / "my.yaml", tmp_path / "my copy.yaml")
    write(tmp_path / "args.yaml", "epochs: 3\nval: true\n")
    assert content_of(load_dataset(tmp_path)) == CONTENT
    write(tmp_path / "coco128.yaml", "names: [person, bicycle]")
    with pytest.raises(ReproError, match=r"coco128\.yaml and my copy\.yaml"):
        load_dataset(tmp_path)
    assert content_of(load_dataset(tmp_path / "my.yaml")) == CONTENT


def test_each_folder_of_labels_has_its_own_class_list(tmp_path):
    write(write_yolo(tmp_path) / "labels/train/classes.txt", "bus\ncar\n")
    write(tmp_path / "labels/test/classes.txt", "Car\n")
    write(tmp_path / "labels/test/c.txt", "0" + yolo_rows(CAR)[1:])
    with pytest.raises(ReproError, match=r"class 0 is 'Car' here, but 'bus' in .*data\.yaml"):
        load_dataset(tmp_path)
    (tmp_path / "data.yaml").unlink()
    assert content_of(load_dataset(tmp_path)) == CONTENT


@pytest.mark.parametrize("place", ["images/{split}", "voc files"])
def test_nameless_yolo_labels_take_the_names_in_xml_files(tmp_path, place):
    (write_yolo(tmp_path) / "data.yaml").unlink()
    write_files(tmp_path, "images/{split}/{stem}.jpg", place + "/{stem}.xml", ("train", "test"))
    dataset = load_dataset(tmp_path)
    assert (dataset.classes, content_of(dataset)) == (CLASSES, CONTENT)


def test_frames_that_are_not_labelled_yet_do_not_train_as_empty(tmp_path):
    for index in range(12):
        image = write_image(tmp_path / f"{index:02}.jpg")
        if index < 5:
            write(image.with_suffix(".txt"), yolo_rows(CAR))
    dataset = load_dataset(tmp_path)
    assert (len(dataset.train), len(dataset.test), noticed(dataset, "not labelled yet")) == (4, 1, 7)


def test_coco_parent_and_background_categories_are_no_classes(tmp_path):
    for path in write_coco(tmp_path).glob("annotations/*"):
        document = json.loads(path.read_text())
        extra = [{"id": 0, "name": "vehicles"}, {"id": 1, "name": "_background_"}, {"id": 20, "name": "van"}]
        document["categories"] = [row | {"supercategory": "vehicles"} for row in document["categories"]] + extra
        write(path, json.dumps(document))
    dataset = load_dataset(tmp_path)
    assert (dataset.classes, content_of(dataset)) == (["bus", "car", "van"], CONTENT)


def test_label_studio_coco_with_encoded_upload_paths(tmp_path):
    document = coco_document({"/data/upload/3/my%20a": CAR, "/data/upload/3/my%20b": CAR})
    write(tmp_path / "result.json", json.dumps(document))
    write_image(tmp_path / "images/my a.jpg"), write_image(tmp_path / "images/my b.jpg")
    assert content_of(load_dataset(tmp_path)) == {"train": {"my a": CAR}, "test": {"my b": CAR}}


def test_turned_boxes_become_their_upright_bounds(tmp_path):
    expected = {"c": [("car", 16, 8, 32, 32)]}
    turned = "</bndbox><attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
    rolabelimg = (
        "<annotation><object><name>car</name><robndbox><cx>24</cx><cy>20</cy><w>24</w><h>16</h>"
        "<angle>1.570796</angle></robndbox></object></annotation>"
    )
    for text in (xml([("car", 12, 12, 36, 28)]).replace("</bndbox>", turned), rolabelimg):
        write(write_voc(tmp_path / "voc") / "Annotations/c.xml", text)
        assert content_of(load_dataset(tmp_path / "voc"))["test"] == expected
    document = coco_document({"c": [("car", 12, 12, 36, 28)]})
    document["annotations"][0]["attributes"] = {"rotation": 270}
    write(write_coco(tmp_path / "coco") / "annotations/instances_test2017.json", json.dumps(document))
    assert content_of(load_dataset(tmp_path / "coco"))["test"] == expected
