"""Caffe's HDF5 files as plain arrays by path."""

import io
from collections.abc import Mapping

import numpy as np

from converters.errors import CaffeError, first_line
from converters.files import PathLike, write_atomically
from converters.formats.files import read_start
from converters.limits import MAX_HDF5_BYTES

HDF5_SUFFIXES = (".h5", ".hdf5")


def is_hdf5(path: PathLike) -> bool:
    return read_start(path).startswith(b"\x89HDF\r\n\x1a\n")


def read_arrays(path: PathLike, group: str = "/") -> dict[str, np.ndarray]:
    """Read every data set under the group, keyed by its path within the group."""
    import h5py

    nodes: dict[str, h5py.HLObject] = {}
    try:
        with h5py.File(path, "r") as file:
            file[group].visititems(nodes.__setitem__)
            datasets = {key: node for key, node in nodes.items() if isinstance(node, h5py.Dataset)}
            if sum(max(node.nbytes, 4 * node.size) for node in datasets.values()) > MAX_HDF5_BYTES:
                raise CaffeError(f"{path}: holds more than the limit of {MAX_HDF5_BYTES >> 20} MB")
            return {key: np.asarray(node[()]) for key, node in datasets.items()}
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, AttributeError, OverflowError) as error:
        cause = "it is truncated, damaged or an HDF5 file of another kind"
        raise CaffeError(f"{path}: {cause}: {first_line(error)}") from None


def write_arrays(path: PathLike, group: str, arrays: Mapping[str, np.ndarray]) -> None:
    import h5py

    content = io.BytesIO()  # the HDF5 library crashes the process if a write of its own fails, as on a full disk
    with h5py.File(content, "w") as file:
        file.require_group(group).update(arrays)
    write_atomically(path, content.getvalue())
