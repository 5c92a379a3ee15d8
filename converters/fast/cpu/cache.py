"""The cache of compiled kernels on disk, and the digest that tells when a kernel's source has changed."""

import hashlib
import os
import sys
from contextlib import suppress
from functools import cache
from inspect import getmodule
from pathlib import Path
from types import ModuleType

from converters.files import write_atomically

MAX_BYTES = 64 << 20
_CHECKSUM_BYTES = 32


def cache_folder() -> Path:
    """The folder is in the user's cache, so that the installation itself may be read-only."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "uav-repro" / "kernels"


def _is_constant(value: object) -> bool:
    return all(map(_is_constant, value)) if isinstance(value, tuple) else isinstance(value, int | float | str)


def _is_ours(module: ModuleType | None) -> bool:
    return module is not None and module.__name__.split(".")[0] == __name__.split(".")[0]


@cache
def source_digest(module_name: str) -> bytes:
    """Hash a module's source and constants, with those of every module of ours that it uses, however indirectly.

    Constants count by value, because an imported number does not tell which module it came from.
    """
    digest, modules = hashlib.sha256(), [sys.modules[module_name]]
    for module in modules:  # the list grows on the way
        digest.update(Path(str(module.__file__)).read_bytes())
        for name, value in vars(module).items():
            if name.startswith("__"):
                continue
            if _is_constant(value):
                digest.update(repr((name, value)).encode())
            elif _is_ours(home := getmodule(value)) and home and home not in modules and not hasattr(home, "__path__"):
                modules.append(home)
    return digest.digest()


def read(name: str) -> bytes | None:
    """Return the cached machine code, or None. Its checksum is verified: running damaged code would end the process."""
    path = cache_folder() / name
    with suppress(OSError):
        content = path.read_bytes()
        checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if checksum == hashlib.sha256(code).digest():
            with suppress(OSError):
                os.utime(path)  # marks it as recently used
            return code
    return None


def write(name: str, code: bytes) -> None:
    """Store machine code, and delete the least recently used files beyond MAX_BYTES."""
    with suppress(OSError):  # without a cache, every start compiles
        cache_folder().mkdir(parents=True, exist_ok=True, mode=0o700)
        write_atomically(cache_folder() / name, hashlib.sha256(code).digest() + code)
        files = {path: path.stat() for path in cache_folder().glob("kernel_*")}
        total = 0
        for path in sorted(files, key=lambda path: -files[path].st_mtime):
            total += files[path].st_size
            if total > MAX_BYTES:
                path.unlink(missing_ok=True)
