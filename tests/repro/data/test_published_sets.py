"""Each published data set in its own layout: on labels made up here, then on the real ones."""

import json
import os
import pickle
import re
import shutil
import tracemalloc
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest

from repro.data.load import load_dataset
from repro.data.readers import stanford
from repro.data.verification import verify
from repro.errors import ReproError
from tests.repro.data.layouts import content_of, noticed, write, write_image, xml

LMDB = Path(__file__).parents[2] / "converters/recordings/annotated_data"


def stand_ins(paths, size):
    """The same image under every name."""
    first, *others = paths
    write_image(first, size)
    for path in others:
        os.link(first, path)


def class_counts(dataset, samples):
    return Counter(dataset.classes[label - 1] for sample in samples for label in sample.labels)


def write_uavdt(folder, sequences, size=(80, 40)):
    for name, (split, frames, flags) in sequences.items():
        stand_ins([folder / "UAV-benchmark-M" / name / f"img{frame + 1:06}.jpg" for frame in range(frames)], size)
        write(folder / "M_attr" / split / f"{name} _attr.txt", flags)
    return folder / "UAV-benchmark-MOTD_v1.0/GT"


def write_video(path, frames, size=(64, 48)):
    """Frame n has the grey level 8 n."""
    path.parent.mkdir(parents=True)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"mp4v"), 30, size)
    for frame in range(frames):
        writer.write(np.full((size[1], size[0], 3), 8 * frame, np.uint8))
    writer.release()


@pytest.fixture
def uavdt(tmp_path):
    labels = write_uavdt(
        tmp_path, {"M0101": ("train", 1, "1,0,0,1,0,0,0,0,1,0"), "M0701": ("test", 3, "0,1,0,0,1,0,1,1,0,1\n")}
    )
    write(labels / "M0101_gt_whole.txt", "1,1,1,1,9,9,1,1,1\n")
    write(labels / "M0101_gt_ignore.txt", "")
    write(labels / "M0701_gt_whole.txt", "\ufeff2,1,4,5,6.5,7,1,1,3,\r\n\r\n1,2,0,0,8,8,1,1,2\r\n9,2,0,0,8,8,1,1,2\r\n")
    write(labels / "M0701_gt_ignore.txt", "3,1,10,0,30,20,1,-1,-1\n")
    return tmp_path


def test_uavdt(uavdt):
    dataset = load_dataset(uavdt)
    assert (dataset.name, dataset.protocol, len(dataset.train)) == ("uavdt", "uavdt", 1)
    assert content_of(dataset)["test"] == {
        "M0701/img000001": [("truck", 0, 0, 8, 8)],
        "M0701/img000002": [("bus", 4, 5, 10.5, 12)],
        "M0701/img000003": [],
    }
    assert [sample.ignore.tolist() for sample in dataset.test] == [[], [], [[10, 0, 40, 20]]]
    assert dataset.test[0].attributes == {
        "light": "night",
        "altitude": "medium",
        "view": "front|side",
        "duration": "long",
    }
    assert noticed(dataset, "frames without an image") == 1


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,1,1,1,9,9,1,1", "whole.txt:3: expected frame, id, left"),
        ("1,1,1,5,1,9,9,1,1,1", "found 10 values"),
        ("1,1,x,1,9,9,1,1,1", "whole.txt:3: expected a number such as 12.5, found 'x'"),
        ("#REF!,1,1,1,9,9,1,1,1", "whole.txt:3: expected a number"),
        ("1,1,inf,1,9,9,1,1,1", "whole.txt:3: expected a number"),
        ("1,1,1,1,9,9,1,1,4", "whole.txt:3: class is 4; expected a whole number from 1 to 3"),
    ],
)
def test_a_bad_row_is_named_by_its_line(uavdt, row, message):
    write(uavdt / "UAV-benchmark-MOTD_v1.0/GT/M0101_gt_whole.txt", f"1,1,1,1,9,9,1,1,1\n\n{row}\n")
    with pytest.raises(ReproError, match=re.escape(message)):
        load_dataset(uavdt)


def test_uavdt_trains_only_on_the_stretch_that_is_labelled(uavdt):
    labels = write_uavdt(uavdt, {"M0207": ("train", 6, "1,0,0,1,0,0,0,0,1,0")})
    write(labels / "M0207_gt_whole.txt", "2,1,1,1,9,9,1,1,1\n4,1,1,1,9,9,1,1,1\n")
    write(labels / "M0207_gt_ignore.txt", "")
    assert [sample.id[-1] for sample in load_dataset(uavdt).train if sample.sequence == "M0207"] == ["2", "3", "4"]


def test_uavdt_without_one_of_its_archives(uavdt):
    shutil.rmtree(uavdt / "M_attr")
    with pytest.raises(ReproError, match="M_attr not found"):
        load_dataset(uavdt)


def test_uavdt_frame_of_another_size_fails_the_check(uavdt):
    (frame := uavdt / "UAV-benchmark-M/M0701/img000002.jpg").unlink()
    write_image(frame, (40, 40))
    with pytest.raises(ReproError, match=r"img000002\.jpg: is 40x40, but its labels are for 80x40"):
        verify(load_dataset(uavdt))


def test_indexing_and_checking_keep_no_pixels(tmp_path):
    flags, size = "1,0,0,1,0,0,0,0,1,0", (400, 300)
    labels = write_uavdt(tmp_path, {"M1": ("train", 100, flags), "M2": ("test", 100, flags)}, size)
    for name in ("M1_gt_whole", "M1_gt_ignore", "M2_gt_whole", "M2_gt_ignore"):
        write(labels / f"{name}.txt", "1,1,1,1,9,9,1,1,1\n")
    tracemalloc.start()
    verify(load_dataset(tmp_path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * 400 * 300 * 3 / 4


def test_carpk(tmp_path):
    root = tmp_path / "CARPK_devkit/data"
    for split, stem in (("train", "20160331_NTU_00001"), ("test", "20161225_TPZ_00002")):
        write(root / "ImageSets" / f"{split}.txt", stem)
        write(root / "Annotations" / f"{stem}.txt", "1 2 11 22 1\n")
        write_image(root / "Images" / f"{stem}.png")
    for folder in (tmp_path, root.parent, root):
        dataset = load_dataset(folder)
        assert (dataset.name, dataset.protocol, dataset.test[0].sequence) == ("carpk", "counting", "20161225_TPZ")
        assert content_of(dataset)["test"] == {"20161225_TPZ_00002": [("car", 1, 2, 11, 22)]}
    (tmp_path / "PUCPR+_devkit").mkdir()
    with pytest.raises(ReproError, match="give one of them"):
        load_dataset(tmp_path)


def test_visdrone(tmp_path):
    # A car, an ignored region, a box of the class "others", and a car inside the region.
    rows = "1,2,10,20,1,4,0,0,\n5,5,9,9,0,0,0,0\n36,6,9,9,0,11,0,0\n6,6,9,9,1,4,0,0\n"
    for split in ("train", "val"):
        root = tmp_path / f"VisDrone2019-DET-{split}"
        write_image(root / "images" / f"{split}.jpg")
        write(root / "annotations" / f"{split}.txt", rows)
    dataset = load_dataset(tmp_path)
    assert content_of(dataset) == {
        "train": {"train": [("car", 1, 2, 11, 22)]},
        "test": {"val": [("car", 1, 2, 11, 22)]},
    }
    assert dataset.test[0].ignore.tolist() == [[5, 5, 14, 14]]
    assert (dataset.protocol, noticed(dataset, "half inside"), noticed(dataset, "others")) == ("visdrone", 2, 2)
    assert len(load_dataset(root).test) == 1


def test_stanford_drone_splits_by_video_and_reads_the_right_frames(tmp_path, monkeypatch):
    monkeypatch.setattr(stanford, "TRAIN_FRAMES", 10)
    monkeypatch.setattr(stanford, "TEST_FRAMES", 4)
    rows = [f'0 {frame} 2 {frame + 9} 20 {frame} {int(frame < 4)} 0 0 "Cart"' for frame in range(24)]
    for index in range(6):
        write_video(tmp_path / f"videos/gates/video{index}/video.mov", 24)
        write(
            tmp_path / f"annotations/gates/video{index}/annotations.txt",
            "\n".join([*rows, '1 1 1 5 5 0 0 0 0 "Biker"']),
        )
    dataset = load_dataset(tmp_path)
    frames = [4, 9, 14, 19]
    assert content_of(dataset)["test"] == {f"gates/video4/{n:06}": [("Cart", n, 2, n + 9, 20)] for n in frames}
    assert [round(sample.read().mean() / 8) for sample in dataset.test] == frames
    assert Counter(sample.sequence[-1] for sample in dataset.train) == dict.fromkeys("01235", 2)
    assert (noticed(dataset, "lost"), noticed(dataset, "bikers")) == (24, 6)


def test_lmdb_holds_what_its_xml_files_did(tmp_path):
    shutil.copytree(LMDB / "images", tmp_path / "voc")
    shutil.copy(LMDB / "labelmap.prototxt", tmp_path / "voc")
    source, stored = load_dataset(tmp_path / "voc"), load_dataset(LMDB / "lmdb")
    source, stored = pickle.loads(pickle.dumps((source, stored)))  # as a worker process gets them
    for split, images in content_of(source).items():
        assert {name: sorted(found) for name, found in content_of(stored)[split].items()} == {
            name: sorted(found) for name, found in images.items()
        }
    assert stored.test[0].difficult.sum() == source.test[0].difficult.sum() == 1
    np.testing.assert_allclose(stored.test[0].read(), source.test[0].read(), atol=2)


def test_lmdb_folders_go_by_their_names(tmp_path):
    for split in ("trainval", "test"):
        shutil.copytree(LMDB / "lmdb", tmp_path / "lmdb" / f"VOC0712_{split}_lmdb")
    dataset = load_dataset(tmp_path)
    assert (len(dataset.train), len(dataset.test), dataset.classes) == (4, 4, ["1", "2", "3"])
    write(tmp_path / "labelmap.prototxt", 'item { name: "kite" label: 1 }')
    with pytest.raises(ReproError, match=r"record '00000000_.*unknown class 2"):
        load_dataset(tmp_path)


def test_real_hit_uav(shared):
    dataset = load_dataset(shared / "data/hit-uav")
    assert (len(dataset.train), len(dataset.test), dataset.protocol) == (1122, 232, "voc")
    assert class_counts(dataset, dataset.train) == {"Car": 4989, "Bicycle": 3671, "OtherVehicle": 104}
    assert class_counts(dataset, dataset.test) == {"Car": 883, "Bicycle": 542, "OtherVehicle": 14}
    assert "Suo et al." in dataset.credit
    assert set(dataset.test[0].attributes) == {"light", "altitude", "view"}


def test_real_aerial_cars(shared):
    dataset = load_dataset(shared / "data/aerial-cars", one_class=True)
    assert (len(dataset.train), class_counts(dataset, dataset.train)) == (83, {"vehicle": 2422})
    assert (len(dataset.test), class_counts(dataset, dataset.test)) == (31, {"vehicle": 1026})
    assert "Kharuzhy" in dataset.credit


def test_real_xduav_lists(shared, tmp_path):
    shutil.copytree(shared / "data/labels-only/xduav", tmp_path, dirs_exist_ok=True, copy_function=shutil.copyfile)
    tmp_path.chmod(0o700)
    names = [name for split in ("trainval", "test") for name in (tmp_path / f"{split}.txt").read_text().split()]
    stand_ins([tmp_path / name for name in names[::2]], (80, 40))
    first = write(tmp_path / names[1], xml([("6", 1, 2, 30, 20)]))
    for name in names[3::2]:
        os.link(first, tmp_path / name)
    dataset = load_dataset(tmp_path)
    assert (dataset.name, len(dataset.train), len(dataset.test)) == ("xduav", 3475, 869)
    assert class_counts(dataset, dataset.test) == {"tanker": 869}
    assert len({s.sequence for s in dataset.train} & {s.sequence for s in dataset.test}) == 10


def test_real_uavdt_labels(shared, tmp_path):
    source, flags = shared / "data/labels-only/uavdt/GT", "1,0,0,1,0,0,0,0,1,0"
    sequences = {"M0207": ("train", 885, flags), "M0801": ("test", 298, flags), "M1004": ("test", 500, flags)}
    labels = write_uavdt(tmp_path, sequences, (1024, 540))
    labels.parent.mkdir()
    labels.symlink_to(source)
    dataset = load_dataset(tmp_path)
    rows = {
        kind: sum(len(path.read_text().split()) for path in source.glob(f"*{kind}.txt")) for kind in ("whole", "ignore")
    }
    samples = [*dataset.train, *dataset.test]
    assert sum(len(sample.boxes) for sample in samples) == rows["whole"]
    assert sum(len(sample.ignore) for sample in samples) == rows["ignore"]
    assert (len(dataset.train), noticed(dataset, "beyond their sequence's labels")) == (571, 314)


def test_real_pucpr_labels(shared, tmp_path):
    source, root = shared / "data/labels-only/pucpr", tmp_path / "PUCPR+_devkit/data"
    images = [
        json.loads(line) for split in ("train", "test") for line in (source / f"{split}.json").read_text().splitlines()
    ]
    stand_ins([root / "Images" / image["filename"] for image in images], (1280, 720))
    for image in images:
        rows = "".join(f"{x1} {y1} {x2} {y2} 1\n" for y1, x1, y2, x2 in image["boxes"])
        write((root / "Annotations" / image["filename"]).with_suffix(".txt"), rows)
    (root / "ImageSets").symlink_to(source / "ImageSets")
    dataset = load_dataset(root.parent)
    assert (dataset.name, len(dataset.train), len(dataset.test)) == ("pucpr", 100, 25)
    assert sum(not len(sample.boxes) for sample in dataset.train) == 5
    assert noticed(dataset, "empty or inverted") == 55
    assert sum(len(s.boxes) for s in (*dataset.train, *dataset.test)) == sum(len(i["boxes"]) for i in images) - 55


def test_real_visdrone_labels(shared, tmp_path):
    source = shared / "data/labels-only/visdrone"
    stand_ins([tmp_path / "val/images" / f"{path.stem}.jpg" for path in source.iterdir()], (1920, 1080))
    (tmp_path / "val/annotations").symlink_to(source)
    for sample in (samples := load_dataset(tmp_path).test):
        classes = [int(row.split(",")[5]) for row in (source / f"{sample.id}.txt").read_text().split()]
        assert sample.labels.tolist() == [label for label in classes if 0 < label < 11]
        assert len(sample.boxes) + len(sample.ignore) == len(classes)
    assert len(samples) == 4


def test_real_stanford_drone_labels(shared, tmp_path, monkeypatch):
    source = shared / "data/labels-only/stanford-drone/annotations"
    monkeypatch.setattr("repro.data.video.video_facts", lambda path: (2000, 2000, 10**6, 30))
    (tmp_path / "annotations").symlink_to(source)
    for name in ("deathCircle/video2", "nexus/video5"):
        write(tmp_path / "videos" / name / "video.mov", b"")
    dataset = load_dataset(tmp_path)
    rows = [line.split() for line in (source / "deathCircle/video2/annotations.txt").read_text().splitlines()]
    vehicles = Counter(row[9].strip('"') for row in rows if row[6] == "0" and row[9] in ('"Car"', '"Bus"', '"Cart"'))
    assert class_counts(dataset, dataset.train) == vehicles
    assert (len(dataset.test), {sample.sequence for sample in dataset.test}) == (562, {"nexus/video5"})
