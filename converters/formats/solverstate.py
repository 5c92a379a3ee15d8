"""Solverstate files: a solver's iteration, the counters of its learning rate policy, and its momentum history."""

import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from converters.errors import CaffeError
from converters.files import PathLike
from converters.formats.blobs import Blob, decode_blob, encode_blob, read_binary, write_binary
from converters.formats.files import locate
from converters.formats.hdf5 import HDF5_SUFFIXES, is_hdf5, read_arrays, write_arrays
from converters.formats.schema import pb


@dataclass
class SolverState:
    iter: int = 0
    learned_net: str = ""
    current_step: int = 0
    minimum_loss: float = 1e38
    iter_last_event: int = 0
    history: list[Blob] = field(default_factory=list)


_SCALARS = ("iter", "learned_net", "current_step", "minimum_loss", "iter_last_event")


def read_solverstate(path: PathLike) -> SolverState:
    state = _read_hdf5(path) if is_hdf5(path) else _read_binary(path)
    if state is None or min(state.iter, state.current_step) < 0:
        raise CaffeError(f"{path}: not a solverstate")
    return state


def find_weights(path: Path, recorded: str) -> Path:
    """Find a solverstate's weight file. The recorded path is tried last, since the two files are often moved."""
    names = (Path(recorded).name, path.name.replace(".solverstate", ".caffemodel"))
    beside = (path.parent / name for name in names if name != path.name and os.path.isfile(path.parent / name))
    if (found := next(beside, None) or locate(recorded, path.parent)) is None:
        raise CaffeError(f"{path}: its weights {recorded!r} were not found")
    return found


def _read_binary(path: PathLike) -> SolverState | None:
    stored = read_binary(path, pb.StoredSolverState(), "solverstate")
    if not stored.HasField("iter") or not isinstance(stored.learned_net, str):
        return None
    history = [decode_blob(blob, str(path)) for blob in stored.history]
    return SolverState(history=history, **{name: getattr(stored, name) for name in _SCALARS})


def _read_hdf5(path: PathLike) -> SolverState | None:
    arrays, state = read_arrays(path), SolverState()
    try:
        for name in _SCALARS:
            if name in arrays or name == "iter":
                value = arrays.pop(name).item()
                setattr(state, name, value.decode() if name == "learned_net" else type(getattr(state, name))(value))
        state.history = [Blob(arrays[f"history/{index}"].astype(np.float32)) for index in range(len(arrays))]
    except (KeyError, ValueError, TypeError, AttributeError):
        return None
    return state


def write_solverstate(path: PathLike, state: SolverState) -> None:
    """Write HDF5 where the name ends in .h5 or .hdf5."""
    scalars = {name: getattr(state, name) for name in _SCALARS}
    if Path(path).suffix.lower() in HDF5_SUFFIXES:
        # Caffe reads a number as an array of one, and the path as a C string.
        arrays = {name: np.array([value]) for name, value in scalars.items()}
        arrays["learned_net"] = np.array(state.learned_net.encode(), f"S{len(state.learned_net.encode()) + 1}")
        write_arrays(path, "/", arrays | {f"history/{index}": blob.values for index, blob in enumerate(state.history)})
        return
    stored = pb.StoredSolverState(**scalars)
    for blob in state.history:
        encode_blob(blob.values, stored.history.add())
    write_binary(path, stored)
