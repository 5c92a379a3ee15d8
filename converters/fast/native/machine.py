"""The host's vector unit, and compiling for it with a cache on disk."""

import hashlib
import os
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import llvmlite
from llvmlite import binding, ir


class VectorUnit(NamedTuple):
    lanes: int  # floats in a register
    registers: int


@cache
def _features() -> str:
    try:
        return str(binding.get_host_cpu_features().flatten())
    except RuntimeError:  # LLVM cannot list them on every system; the processor's name then implies them
        return ""


@cache
def vector_unit() -> VectorUnit:
    features = _features().split(",")
    if "+avx512f" in features:
        return VectorUnit(16, 32)
    if "+avx" in features:
        return VectorUnit(8, 16)
    return VectorUnit(4, 16 if "+sse2" in features else 32)


def is_ragged(count: int) -> bool:
    """Whether so many values leave the last vector part empty."""
    return count % vector_unit().lanes > 0


def cache_folder() -> Path:
    """In the user's cache, so that the installation itself may be read-only."""
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "uav-repro" / "kernels"


def _target_machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(binding.get_host_cpu_name(), _features(), opt=2, jit=True)


@cache
def _engine() -> Any:
    return binding.create_mcjit_compiler(binding.parse_assembly(""), _target_machine())


@cache
def _environment() -> bytes:
    """All that compiled code depends on besides its own settings."""
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    host = (llvmlite.__version__, binding.get_process_triple(), binding.get_host_cpu_name(), _features())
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
        with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
            file.write(hashlib.sha256(code).digest() + code)
        os.replace(file.name, path)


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
