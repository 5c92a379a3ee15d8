"""Weight files: caffemodel, HDF5 and safetensors. Only layer names and blobs are read; the graph is the prototxt's."""

from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple, TypeAlias
from urllib.parse import quote, unquote

import numpy as np

from converters.errors import CaffeError
from converters.files import PathLike
from converters.formats.blobs import Blob, decode_blob, encode_blob, read_binary, write_binary
from converters.formats.files import read_start
from converters.formats.hdf5 import HDF5_SUFFIXES, is_hdf5, read_arrays, write_arrays
from converters.formats.schema import pb

Weights: TypeAlias = dict[str, list[Blob | None]]  # by layer name; HDF5 leaves out a blob that another layer owns

_SAFETENSORS = ".safetensors"
_ESCAPED = "%"  # begins the group of a layer whose name is no plain HDF5 path


class SavedLayer(NamedTuple):
    name: str
    type: str
    blobs: list[np.ndarray]
    borrowed: list[int]  # indices of the blobs that an earlier layer owns


def read_weights(path: PathLike) -> Weights:
    if Path(path).suffix.lower() == _SAFETENSORS:
        return _read_safetensors(path)
    return _read_hdf5(path) if is_hdf5(path) else _read_caffemodel(path)


def write_weights(path: PathLike, net_name: str, layers: Iterable[SavedLayer]) -> None:
    """Write HDF5 where the name ends in .h5 or .hdf5, and a caffemodel otherwise."""
    if Path(path).suffix.lower() == _SAFETENSORS:
        raise CaffeError(f"{Path(path).name}: Caffe's weights go in a .caffemodel or .h5 file; -o writes safetensors")
    if Path(path).suffix.lower() in HDF5_SUFFIXES:
        owned = ((layer, i) for layer in layers for i in range(len(layer.blobs)) if i not in layer.borrowed)
        return write_arrays(path, "data", {f"{_hdf5_group(layer.name)}/{i}": layer.blobs[i] for layer, i in owned})
    net = pb.StoredNet(name=net_name.encode())
    for layer in layers:
        stored = net.layer.add(name=layer.name.encode(), type=layer.type.encode())
        for values in layer.blobs:
            encode_blob(values, stored.blobs.add())
    write_binary(path, net)


def _read_caffemodel(path: PathLike) -> Weights:
    net = read_binary(path, pb.StoredNet(), "caffemodel")
    if not net.layer and not net.layers:
        raise CaffeError(f"{path}: holds no layer; is it a caffemodel?")
    weights: Weights = {}
    for layer in [*net.layer, *(old.layer if old.HasField("layer") else old for old in net.layers)]:
        name = layer.name.decode(errors="replace")
        if layer.blobs:
            weights[name] = [decode_blob(blob, f"{path}: layer {name!r}") for blob in layer.blobs]
    return weights


def _read_hdf5(path: PathLike) -> Weights:
    weights: Weights = {}
    for key, values in read_arrays(path, "data").items():
        group, _, index = key.rpartition("/")
        if not (index.isdecimal() and len(index) < 4 and values.dtype.kind in "fiu"):
            raise CaffeError(f"{path}: data/{key} is not a layer's blob; is it an HDF5 file of another kind?")
        blobs = weights.setdefault(unquote(group[1:]) if group.startswith(_ESCAPED) else group, [])
        blobs += [None] * (int(index) + 1 - len(blobs))
        blobs[int(index)] = Blob(values.astype(np.float32, copy=False))
    return weights


def _read_safetensors(path: PathLike) -> Weights:
    """Read the state_dict of a written model.py. The result goes by that model's names for the layers."""
    from safetensors import SafetensorError
    from safetensors.torch import load_file  # NumPy has no bfloat16

    read_start(path)
    try:
        tensors = load_file(path)
    except SafetensorError:
        raise CaffeError(f"{path}: not a whole safetensors file: it is truncated, damaged or of another kind") from None
    weights: Weights = {}
    # Largest first, so that a layer's first blob is its weight, as in a caffemodel.
    for name, tensor in sorted(tensors.items(), key=lambda item: -item[1].numel()):
        attribute, _, key = name.partition(".")
        weights.setdefault(attribute, []).append(Blob(tensor.float().numpy(), key=key or name))
    return weights


def _hdf5_group(name: str) -> str:
    parts = name.split("/")
    # A later part that is a number could be taken for a blob of the layer before the slash.
    awkward = {"", "."} & set(parts) or any(map(str.isdecimal, parts[1:])) or not name.isprintable()
    return _ESCAPED + quote(name, safe="") if awkward or name.startswith(_ESCAPED) else name
