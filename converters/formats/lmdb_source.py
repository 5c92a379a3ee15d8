"""Caffe's LMDB databases of Datum or AnnotatedDatum records."""

import weakref
from pathlib import Path

import cv2
import lmdb
import numpy as np
from google.protobuf.message import DecodeError

from converters.errors import CaffeError
from converters.formats.schema import Message, pb

# A process may open a database only once.
_OPEN: weakref.WeakValueDictionary[tuple[int, int], lmdb.Environment] = weakref.WeakValueDictionary()


class LmdbSource:
    """The records in key order. An index past the end wraps round, as in Caffe."""

    def __init__(self, path: Path, annotated: bool) -> None:
        self.path, self.annotated = path, annotated
        try:
            status = (path / "data.mdb").stat()
            identity = (status.st_dev, status.st_ino)
            self.database = _OPEN.get(identity) or lmdb.open(str(path), readonly=True, lock=False)
            _OPEN[identity] = self.database
            # Reading a mapped page past the end of the file would kill the process.
            if (self.database.info()["last_pgno"] + 1) * self.database.stat()["psize"] > status.st_size:
                raise CaffeError(f"{path}: the LMDB is truncated")
            with self.database.begin() as transaction:
                self.keys: list[bytes] = [bytes(key) for key in transaction.cursor().iternext(values=False)]
        except (OSError, lmdb.Error) as error:
            raise CaffeError(f"{path}: not a readable LMDB: {error}") from None
        if not self.keys:
            raise CaffeError(f"{path}: the LMDB is empty")

    def __reduce__(self) -> tuple[type, tuple[Path, bool]]:
        """Another process opens the database for itself."""
        return LmdbSource, (self.path, self.annotated)

    def __len__(self) -> int:
        return len(self.keys)

    def record(self, index: int) -> Message:
        key = self.keys[index % len(self)]
        kind = pb.AnnotatedDatum if self.annotated else pb.Datum
        try:
            with self.database.begin() as transaction:
                return kind.FromString(transaction.get(key))
        except (DecodeError, lmdb.Error):
            raise CaffeError(f"{self.path}: record {key!r} is not a {kind.__name__}") from None

    def pixels(self, datum: Message, flags: int = cv2.IMREAD_UNCHANGED) -> np.ndarray:
        """A Datum's image as (H, W, C), in BGR order if in colour."""
        if datum.encoded:
            image = cv2.imdecode(np.frombuffer(datum.data, np.uint8), flags) if datum.data else None
            if image is None:
                raise CaffeError(f"{self.path}: a record's image cannot be decoded")
            return np.atleast_3d(image)
        values = np.frombuffer(datum.data, np.uint8) if datum.data else np.array(datum.float_data, np.float32)
        if not 0 < values.size == datum.channels * datum.height * datum.width:
            raise CaffeError(f"{self.path}: a record's size does not match its data")
        return values.reshape(datum.channels, datum.height, datum.width).transpose(1, 2, 0)


def annotation_rows(record: Message) -> np.ndarray:
    """An AnnotatedDatum's boxes as rows of class, instance, corners in 0..1 and difficult."""
    rows = [
        (group.group_label, item.instance_id, box.xmin, box.ymin, box.xmax, box.ymax, box.difficult)
        for group in record.annotation_group
        for item in group.annotation
        for box in [item.bbox]
    ]
    return np.array(rows, np.float32).reshape(-1, 7)
