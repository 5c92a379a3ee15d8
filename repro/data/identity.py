"""Keys by which an image is recognised after it has been renamed, moved or put into another split."""

import hashlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from converters.files import sha256_of
from repro.data.dataset import Sample
from repro.data.images import IMAGE_SUFFIXES


def image_keys(samples: Sequence[Sample]) -> list[str]:
    """A hash of each image's file. A frame of a video or a record of a database goes by its name and boxes."""
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(_key, samples))


def _key(sample: Sample) -> str:
    if sample.file and sample.file.suffix.lower() in IMAGE_SUFFIXES:
        return sha256_of(sample.file)[:16]
    return hashlib.sha256(sample.id.encode(errors="replace") + sample.boxes.tobytes()).hexdigest()[:16]
