"""Compiling kernels for the host, with a cache on disk."""

import hashlib
import os
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
from llvmlite import binding, ir

from converters.fast.cpu.machine import features
from converters.files import write_atomically


def cache_folder() -> Path:
    """In the user's cache, so that the installation itself may be read-only."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "uav-repro" / "kernels"


def _target_machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(binding.get_host_cpu_name(), features(), opt=2, jit=True)


@cache
def _engine() -> Any:
    return binding.create_mcjit_compiler(binding.parse_assembly(""), _target_machine())


@cache
def _environment() -> bytes:
    """All that compiled code depends on besides its own settings."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    host = (llvmlite.__version__, binding.get_process_triple(), binding.get_host_cpu_name(), features())
    return hashlib.sha256(sources + repr(host).encode()).digest()


def _compile(module: ir.Module) -> bytes:
    machine = _target_machine()
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    parsed = binding.parse_assembly(str(module))
    parsed.verify()
    # The kernels are vectorised and unrolled as written.
    options = binding.create_pipeline_tuning_options(speed_level=1)
    options.loop_unrolling = options.loop_vectorization = options.slp_vectorization = False
    passes = binding.create_pass_builder(machine, options)
    passes.getModulePassManager().run(parsed, passes)
    return bytes(machine.emit_object(parsed))


def _read_cached(path: Path) -> bytes | None:
    """A file is the code's checksum and then the code: running a damaged one would end the process."""
    with suppress(OSError):
        content = path.read_bytes()
        if content[:32] == hashlib.sha256(content[32:]).digest():
            return content[32:]
    return None


def _write_cached(path: Path, code: bytes) -> None:
    with suppress(OSError):  # without a cache, every start compiles
        path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
        write_atomically(path, hashlib.sha256(code).digest() + code)


_LOCK = threading.Lock()
_ADDRESSES: dict[str, int] = {}


def function_address(settings: str, write: Callable[[str], ir.Module]) -> int:
    """Load the function that `settings` identifies. If it is not cached, `write` gives its module for a name."""
    name = "kernel_" + hashlib.sha256(_environment() + settings.encode()).hexdigest()[:32]
    with _LOCK:
        if name not in _ADDRESSES:
            path = cache_folder() / name
            if (code := _read_cached(path)) is None:
                code = _compile(write(name))
                _write_cached(path, code)
            _engine().add_object_file(binding.ObjectFileRef.from_data(code))
            _engine().finalize_object()
            _ADDRESSES[name] = _engine().get_function_address(name)
        return _ADDRESSES[name]
