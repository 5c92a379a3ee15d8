"""Where each public data set comes from. The CSV file of its name lists its frames, splits, sequences and checksums."""

import csv
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from repro.data.dataset import Dataset, Sample
from repro.data.notices import Notices
from repro.data.readers import voc, yolo
from repro.data.readers.classes import ClassMap


class Frame(NamedTuple):
    """One row of a list. The paths are within the repository, and a checksum is the start of a SHA-256."""

    image: str
    labels: str
    split: str
    sequence: str
    image_checksum: str
    labels_checksum: str


@dataclass(frozen=True)
class PublicSet:
    name: str
    repository: str  # on GitHub
    commit: str
    megabytes: int  # of our frames
    licence: str
    frame_list: Path
    image_path: str  # within the repository, from the image's {name} or {stem}
    labels_path: str
    classes: tuple[str, ...]
    layout: str
    sample: Callable[[Path, Path, ClassMap, Notices], Sample]  # reads an image's labels

    @cached_property
    def frames(self) -> list[Frame]:
        _, *rows = csv.reader(self.frame_list.read_text(encoding="utf-8").splitlines())
        paths = self.image_path, self.labels_path
        return [
            Frame._make([*(path.format(name=name, stem=PurePosixPath(name).stem) for path in paths), *facts])
            for name, *facts in rows
        ]

    def read(self, folder: Path, notices: Notices) -> Dataset:
        """Read our frames from a folder that is laid out like the repository."""
        classes = ClassMap.of(self.classes)
        splits: dict[str, list[Sample]] = {"train": [], "test": []}
        for frame in self.frames:
            sample = self.sample(folder / frame.image, folder / frame.labels, classes, notices)
            splits[frame.split].append(replace(sample, sequence=frame.sequence))
        return Dataset(self.name, classes.names, splits["train"], splits["test"], layout=self.layout, public=True)


def _hit_uav_sample(image: Path, labels: Path, classes: ClassMap, notices: Notices) -> Sample:
    """A file's name holds the time of day, the altitude in metres, and the camera's angle below the horizon."""
    night, altitude, angle = map(int, image.stem.split("_")[:3])
    attributes = {
        "light": "night" if night else "day",
        "altitude": "high" if altitude >= 100 else "low",
        "view": "bird" if angle >= 70 else "oblique",
    }
    return replace(voc.as_sample(voc.read_annotation(labels, image, notices), classes, notices), attributes=attributes)


def _aerial_cars_sample(image: Path, labels: Path, classes: ClassMap, notices: Notices) -> Sample:
    return yolo.read_sample(image, labels, range(1, len(classes.names) + 1), notices)


_SETS = (
    PublicSet(
        name="hit-uav",
        repository="suojiashun/HIT-UAV-Infrared-Thermal-Dataset",
        commit="f8100db7ce3ab602005dd9f32854bb57d4de9b87",
        megabytes=96,
        licence="CC BY 4.0; credit Suo et al., Scientific Data 10, 227 (2023)",
        frame_list=Path(__file__).with_name("hit-uav.csv"),
        image_path="normal_xml/JPEGImages/{name}",
        labels_path="normal_xml/Annotations/{stem}.xml",
        classes=("Car", "Bicycle", "OtherVehicle"),
        layout="Pascal VOC",
        sample=_hit_uav_sample,
    ),
    PublicSet(
        name="aerial-cars",
        repository="jekhor/aerial-cars-dataset",
        commit="d2ed927fe2b06e4794e90d6320152b940808ddd9",
        megabytes=67,
        licence="CC BY-SA (Y. Kharuzhy and the Minsk OSM community) and CC BY 3.0 (KIT AIS data set)",
        frame_list=Path(__file__).with_name("aerial-cars.csv"),
        image_path="{name}",
        labels_path="{stem}.txt",
        classes=("car", "truck", "bus", "minibus", "cyclist"),
        layout="YOLO",
        sample=_aerial_cars_sample,
    ),
)
PUBLIC_SETS = {public.name: public for public in _SETS}
