"""Small data sets, written as their tools write them."""

import json

import numpy as np
from PIL import Image

SIZE = (80, 40)
# By split and stem: the objects, as class and corners.
CONTENT = {
    "train": {"a": [("bus", 8, 4, 24, 20), ("car", 40, 10, 60, 30)], "b": []},
    "test": {"c": [("car", 16, 8, 32, 24)]},
}
CLASSES = ["bus", "car"]


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_image(path, size=SIZE, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    random = np.random.default_rng(list(path.stem.encode()))
    Image.fromarray(random.integers(0, 256, (size[1], size[0], 3), np.uint8)).save(path, **options)
    return path


def xml(objects, size=SIZE):
    items = "".join(
        f"<object><name>{name}</name><difficult>0</difficult><bndbox>"
        f"<xmin>{left}</xmin><ymin>{top}</ymin><xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox></object>\n"
        for name, left, top, right, bottom in objects
    )
    return f"<annotation>\n<size><width>{size[0]}</width><height>{size[1]}</height></size>\n{items}</annotation>\n"


def yolo_rows(objects):
    rows = []
    for name, x0, y0, x1, y1 in objects:
        shares = np.divide([(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0], SIZE * 2)
        rows.append(" ".join(map(str, [CLASSES.index(name), *shares])) + "\n")
    return "".join(rows)


def coco_document(images):
    objects = [(index, *each) for index, found in enumerate(images.values()) for each in found]
    return {
        "images": [
            {"id": index, "file_name": f"{stem}.jpg", "width": SIZE[0], "height": SIZE[1]}
            for index, stem in enumerate(images)
        ],
        "categories": [{"id": 10, "name": "car"}, {"id": 3, "name": "bus"}],
        "annotations": [
            {"image_id": image, "category_id": {"bus": 3, "car": 10}[name], "bbox": [x0, y0, x1 - x0, y1 - y0]}
            for image, name, x0, y0, x1, y1 in objects
        ],
    }


def write_voc(folder, content=CONTENT):
    for split, images in content.items():
        write(folder / "ImageSets/Main" / f"{split}.txt", "".join(f"{stem}\n" for stem in images))
        for stem, objects in images.items():
            write_image(folder / "JPEGImages" / f"{stem}.jpg")
            write(folder / "Annotations" / f"{stem}.xml", xml(objects))
    return folder


def write_yolo(folder, content=CONTENT):
    write(folder / "data.yaml", "train: images/train\nval: images/test\nnames: [bus, car]\n")
    for split, images in content.items():
        for stem, objects in images.items():
            write_image(folder / "images" / split / f"{stem}.jpg")
            write(folder / "labels" / split / f"{stem}.txt", yolo_rows(objects))
    return folder


def write_coco(folder, content=CONTENT):
    for split, images in content.items():
        write(folder / "annotations" / f"instances_{split}2017.json", json.dumps(coco_document(images), indent=1))
        for stem in images:
            write_image(folder / f"{split}2017" / f"{stem}.jpg")
    return folder


def content_of(dataset):
    """A data set in the form of CONTENT."""
    return {
        split: {
            sample.id: [
                (dataset.classes[label - 1], *box)
                for label, box in zip(sample.labels, sample.boxes.astype(float).round(3).tolist(), strict=True)
            ]
            for sample in samples
        }
        for split, samples in (("train", dataset.train), ("test", dataset.test))
    }


def noticed(dataset, words):
    """The count in the one notice that has these words."""
    (line,) = (line for line in dataset.notices if words in line)
    return int(line.split(" (first")[0].rpartition(": ")[2].replace(",", ""))
