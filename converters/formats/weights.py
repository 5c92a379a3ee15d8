"""Weight files: caffemodel and HDF5. Only layer names and blobs are read; the graph is the prototxt's."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np

from converters.errors import CaffeError
from converters.formats.blobs import MAX_BINARY_BYTES, Blob, decode_blob, encode_blob, read_binary
from converters.formats.files import PathLike, replacing, write_atomically
from converters.formats.schema import pb

Weights: TypeAlias = dict[str, list[Blob | None]]  # by layer name; HDF5 leaves out a blob that another layer owns

_HDF5_SUFFIXES = (".h5", ".hdf5")


class SavedLayer(NamedTuple):
    name: str
    type: str
    blobs: list[np.ndarray]
    borrowed: frozenset[int] = frozenset()  # indices of the blobs that an earlier layer owns


def is_hdf5(path: PathLike) -> bool:
    return Path(path).suffix.lower() in _HDF5_SUFFIXES


def read_weights(path: PathLike) -> Weights:
    weights = _read_hdf5(path) if is_hdf5(path) else _read_caffemodel(path)
    if not weights:
        raise CaffeError(f"{path}: holds no layer with weights; is it a caffemodel?")
    return weights


def write_weights(path: PathLike, net_name: str, layers: Iterable[SavedLayer]) -> None:
    """Write HDF5 where the name ends in .h5 or .hdf5, and a caffemodel otherwise."""
    if is_hdf5(path):
        _write_hdf5(path, layers)
        return
    net = pb.StoredNet(name=net_name.encode())
    for layer in layers:
        stored = net.layer.add(name=layer.name.encode(), type=layer.type.encode())
        for values in layer.blobs:
            encode_blob(values, stored.blobs.add())
    write_atomically(path, net.SerializeToString())


def _read_caffemodel(path: PathLike) -> Weights:
    net = read_binary(path, pb.StoredNet(), "caffemodel")
    weights: Weights = {}
    for layer in [*net.layer, *(old.layer if old.HasField("layer") else old for old in net.layers)]:
        name = layer.name.decode(errors="replace")
        if layer.blobs:
            weights[name] = [decode_blob(blob, f"{path}: layer {name!r}") for blob in layer.blobs]
    return weights


def _read_hdf5(path: PathLike) -> Weights:
    import h5py

    datasets: dict[str, dict[int, h5py.Dataset]] = {}

    def collect(key: str, node: h5py.HLObject) -> None:
        if isinstance(node, h5py.Dataset):
            name, _, index = key.rpartition("/")
            datasets.setdefault(name, {})[int(index)] = node

    try:
        with h5py.File(path, "r") as file:
            file["data"].visititems(collect)
            if sum(node.nbytes for nodes in datasets.values() for node in nodes.values()) > MAX_BINARY_BYTES:
                raise CaffeError(f"{path}: holds more than {MAX_BINARY_BYTES >> 20} MB of weights")
            return {
                name: [Blob(np.asarray(nodes[i], np.float32)) if i in nodes else None for i in range(max(nodes) + 1)]
                for name, nodes in datasets.items()
            }
    except (OSError, KeyError, ValueError, TypeError, RuntimeError, AttributeError) as error:
        raise CaffeError(f"{path}: not a whole HDF5 weight file: {error}") from None


def _write_hdf5(path: PathLike, layers: Iterable[SavedLayer]) -> None:
    import h5py

    with replacing(path) as scratch, h5py.File(scratch, "w") as file:
        data = file.create_group("data")
        for layer in layers:
            group = data.require_group(layer.name.lstrip("/"))
            for index, values in enumerate(layer.blobs):
                if index not in layer.borrowed:
                    group[str(index)] = values
