"""Public data sets that come in a general layout, recognised by their classes and image names."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from repro.data.dataset import Dataset, Sample, class_key

XDUAV_CLASSES = ("car", "bus", "truck", "motor", "bicycle", "tanker")


@dataclass(frozen=True)
class KnownSet:
    name: str
    ids: str  # a pattern that every image's stem matches; its group is the sequence
    classes: Sequence[str]  # in any order and lower case; empty where the stems alone identify the set
    protocol: str
    credit: str
    thermal: bool = False


KNOWN_SETS = (
    KnownSet(
        "xduav",
        r"(DJI_\d{4})_\d{5}",
        XDUAV_CLASSES,
        "voc",
        "XDUAV, Xidian University, with the split of the BDIG-Net authors (github.com/03100076/BDIG)",
    ),
    KnownSet(
        "hit-uav",
        r"([01]_\d{2,3}_\d{2}_\d)_\d{5}",
        (),
        "voc",
        "Suo et al., HIT-UAV (thermal infrared), Scientific Data 10, 227 (2023), CC BY 4.0",
        thermal=True,
    ),
    KnownSet(
        "aerial-cars",
        r"(DJI[-_]\d+(?=-)|(?:\w+-)?MOS)-?\d+",
        ("car", "truck", "bus", "minibus", "cyclist"),
        "counting",
        "Y. Kharuzhy and the Minsk OSM community, CC BY-SA; KIT AIS data set, CC BY 3.0",
    ),
)


def recognised(dataset: Dataset) -> Dataset:
    """Give a known data set its public name, credit, protocol and sequences. Any other is returned as it is."""
    for known in KNOWN_SETS:
        numbered = known.name == "xduav" and list(dataset.classes) == list("123456")
        classes = known.classes if numbered else dataset.classes
        if known.classes and set(map(class_key, classes)) != set(known.classes):
            continue
        pattern = re.compile(known.ids)
        if all(pattern.fullmatch(sample.id) for sample in (*dataset.train, *dataset.test)):
            named = replace(dataset, name=known.name, classes=classes, protocol=known.protocol, credit=known.credit)
            return named.map_samples(partial(_in_sequence, pattern=pattern))
    return dataset


def _in_sequence(sample: Sample, pattern: re.Pattern[str]) -> Sample:
    return replace(sample, sequence=sample.sequence or pattern.sub(r"\1", sample.id))
