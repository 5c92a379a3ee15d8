"""A hash of a data set's content, by which finished runs are recognised."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from repro.errors import ReproError

if TYPE_CHECKING:
    from repro.data.dataset import Dataset

BYTES_READ = 512 << 20  # at most; shared equally between the files
BLOCKS = 4
DRAWN_SCENES_READ = 8


def fingerprint(dataset: "Dataset") -> str:
    digest = hashlib.sha256(json.dumps([list(dataset.classes), dataset.protocol, len(dataset.train)]).encode())
    samples = [*dataset.train, *dataset.test]
    for sample in samples:
        facts = [sample.id, sample.size, len(sample.boxes), len(sample.ignore), sorted(sample.attributes.items())]
        digest.update(json.dumps(facts).encode())
        for array in (sample.boxes, sample.labels, sample.difficult, sample.ignore):
            digest.update(array.tobytes())
    files = dict.fromkeys(sample.file for sample in samples if sample.file)
    for file in files:
        for block in _content(file, BYTES_READ // len(files)):
            digest.update(block)
    for sample in [sample for sample in samples if not sample.file][:DRAWN_SCENES_READ]:
        digest.update(sample.read().tobytes())
    return digest.hexdigest()[:16]


def _content(file: Path, share: int) -> Iterator[bytes]:
    """Yield the file's length, then its bytes: all of them, or `share` of them in evenly spaced blocks."""
    try:
        with file.open("rb", buffering=0) as stream:
            length = stream.seek(0, 2)
            yield length.to_bytes(8, "little")
            step = -(-length // BLOCKS)
            for block in range(BLOCKS):
                stream.seek(block * step)
                yield stream.read(min(step, share // BLOCKS))
    except OSError as error:
        raise ReproError(f"{file}: {error.strerror}") from None
