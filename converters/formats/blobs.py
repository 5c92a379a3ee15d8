"""Reading and writing Caffe's binary files. A blob's values are handled as bytes, never number by number."""

import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from google.protobuf.message import DecodeError, EncodeError

from converters.errors import CaffeError
from converters.files import PathLike, write_atomically
from converters.formats.files import mapped
from converters.formats.schema import Message, pb
from converters.limits import MAX_BINARY_BYTES

_RAW_TYPES = {0: "<f8", 1: "<f4", 2: "<f2"}  # NVCaffe's raw_data_type


@dataclass(frozen=True)
class Blob:
    """An array as a file stores it."""

    values: np.ndarray
    legacy: bool = False  # stored as num, channels, height, width, whatever its true rank
    key: str = ""  # its name within its module, such as "weight", if it comes from a state_dict

    def fits(self, shape: tuple[int, ...]) -> bool:
        return self.values.shape == ((1,) * (4 - len(shape)) + shape if self.legacy else shape)


def read_binary(path: PathLike, message: Message, kind: str) -> Message:
    try:
        with mapped(path, MAX_BINARY_BYTES) as content:
            message.ParseFromString(content)
    except DecodeError:
        raise CaffeError(f"{path}: not a whole {kind}: it is truncated, damaged or a file of another kind") from None
    return message


def write_binary(path: PathLike, message: Message) -> None:
    """Write a message, unless it is too large for Caffe and `read_binary` to open."""
    with suppress(EncodeError):  # some releases of protobuf refuse it themselves
        if len(content := message.SerializeToString()) <= MAX_BINARY_BYTES:
            return write_atomically(path, content)
    raise CaffeError(f"{path}: would pass the limit of {MAX_BINARY_BYTES >> 20} MB for a binary file; save as HDF5")


def decode_blob(stored: Message, where: str) -> Blob:
    dims = ("num", "channels", "height", "width")
    legacy = any(stored.HasField(dim) for dim in dims)
    shape = tuple(getattr(stored, dim) for dim in dims) if legacy else tuple(stored.shape.dim)
    chunks, dtype = (stored.double_data, np.dtype("<f8")) if stored.double_data else (stored.data, np.dtype("<f4"))
    if stored.raw_data and not chunks:
        if not stored.HasField("raw_data_type") or stored.raw_data_type not in _RAW_TYPES:
            raise CaffeError(f"{where}: a blob's raw_data is not of type DOUBLE, FLOAT or FLOAT16")
        chunks, dtype = [stored.raw_data], np.dtype(_RAW_TYPES[stored.raw_data_type])
    buffer = b"".join(chunks)
    if len(shape) > 32 or min(shape, default=1) < 1 or len(buffer) != math.prod(shape) * dtype.itemsize:
        raise CaffeError(f"{where}: a blob of shape {shape} holds {len(buffer) // dtype.itemsize} values")
    return Blob(np.frombuffer(buffer, dtype).reshape(shape), legacy)


def encode_blob(values: np.ndarray, stored: Message) -> None:
    stored.shape.SetInParent()
    stored.shape.dim.extend(values.shape)
    stored.data.append(values.astype("<f4", copy=False).tobytes())


def read_mean(path: PathLike) -> np.ndarray:
    """The image in a mean.binaryproto, as (C, H, W)."""
    values = decode_blob(read_binary(path, pb.StoredBlob(), "mean file"), str(path)).values
    if values.ndim < 3 or math.prod(values.shape[:-3]) != 1:
        raise CaffeError(f"{path}: a mean file holds one image, not a blob of shape {values.shape}")
    return values.reshape(values.shape[-3:]).astype(np.float32)
