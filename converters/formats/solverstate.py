"""Solverstate files: where a solver stands, and the history that its update rule keeps."""

from dataclasses import dataclass, field

from converters.errors import CaffeError
from converters.formats.blobs import Blob, decode_blob, encode_blob, read_binary
from converters.formats.files import PathLike, write_atomically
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
    stored = read_binary(path, pb.StoredSolverState(), "solverstate")
    if not stored.HasField("iter") or stored.iter < 0 or not isinstance(stored.learned_net, str):
        raise CaffeError(f"{path}: not a solverstate")
    history = [decode_blob(blob, str(path)) for blob in stored.history]
    return SolverState(history=history, **{name: getattr(stored, name) for name in _SCALARS})


def write_solverstate(path: PathLike, state: SolverState) -> None:
    stored = pb.StoredSolverState(**{name: getattr(state, name) for name in _SCALARS})
    for blob in state.history:
        encode_blob(blob.values, stored.history.add())
    write_atomically(path, stored.SerializeToString())
