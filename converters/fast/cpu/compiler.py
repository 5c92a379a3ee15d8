"""Compiling kernels for the host's processor, and loading them into the process."""

import hashlib
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import llvmlite
from llvmlite import binding, ir

from converters.fast.cpu import cache as disk
from converters.fast.cpu.machine import features


def _target_machine() -> Any:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(binding.get_host_cpu_name(), features(), opt=2, jit=True)


@cache
def _engine() -> Any:
    return binding.create_mcjit_compiler(binding.parse_assembly(""), _target_machine())


@cache
def _host() -> str:
    """Describe the compiler and the processor, on which compiled code also depends."""
    return repr((llvmlite.__version__, binding.get_process_triple(), binding.get_host_cpu_name(), features()))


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


_LOCK = threading.Lock()
_ADDRESSES: dict[str, int] = {}


def function_address(module_name: str, variant: str, write: Callable[[str], ir.Module]) -> int:
    """Load one variant of a function that is written in this Python module, and return its address.

    Unless the variant is cached, `write` is called with a symbol name and returns the LLVM module that defines it.
    """
    name = "kernel_" + hashlib.sha256(disk.source_digest(module_name) + (_host() + variant).encode()).hexdigest()[:32]
    with _LOCK:
        if name not in _ADDRESSES:
            if (code := disk.read(name)) is None:
                code = _compile(write(name))
                disk.write(name, code)
            _engine().add_object_file(binding.ObjectFileRef.from_data(code))
            _engine().finalize_object()
            _ADDRESSES[name] = _engine().get_function_address(name)
        return _ADDRESSES[name]
