"""True float32 on a GPU. By default cuDNN rounds float32 to TensorFloat-32, which has 10 bits of mantissa, not 23."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress

import torch

_lock, _undo = threading.Lock(), ExitStack()
_users = 0


def true_float32(device: torch.device) -> AbstractContextManager[None]:
    """Turn TensorFloat-32 off for a block of work on this device, and put torch's settings back after it."""
    return _without_tf32() if device.type == "cuda" else nullcontext()


@contextmanager
def _without_tf32() -> Iterator[None]:
    """The settings belong to the whole process, so the first thread in changes them and the last one out undoes it."""
    global _users
    with _lock:
        if not _users:
            _change_settings()
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _undo.close()


def _change_settings() -> None:
    # torch has an old and a new switch, and reading the old one raises an error while the two disagree.
    with suppress(RuntimeError):
        if torch.backends.cudnn.allow_tf32:
            torch.backends.cudnn.allow_tf32 = False
            _undo.callback(setattr, torch.backends.cudnn, "allow_tf32", True)
    for operation in (torch.backends.cudnn.conv, torch.backends.cuda.matmul):  # type: ignore[attr-defined]
        if operation.fp32_precision == "tf32":
            operation.fp32_precision = "ieee"
            _undo.callback(setattr, operation, "fp32_precision", "tf32")
