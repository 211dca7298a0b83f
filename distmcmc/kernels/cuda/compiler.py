"""The steps from a kernel to LLVM IR that the GPU and the emulator share, and their disk cache."""

import hashlib
import os
import pickle
import subprocess
import sys
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
from llvmlite import binding
from numba.core.compiler_lock import global_compiler_lock
from numpy.typing import NDArray

from distmcmc.kernels import jit
from distmcmc.kernels.cuda import lowering

#: One parameter of numba's calling convention. It is the IR of a constant, or the values of a
#: constant array whose address is passed, or None for the next word of the launch's parameters.
type Parameter = str | NDArray[np.int64] | None

_LOCKS_BY_FILE: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)


@cache
def _get_temporary_cache() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="distmcmc-")


def get_cached_file(suffix: str, key: object, create_content: Callable[[], bytes]) -> Path:
    """Return the file of the kernel cache for ``repr(key)``, and create it if it is missing."""
    identity = repr((key, numba.__version__, llvmlite.__version__))
    name = f"cuda-{hashlib.sha256(identity.encode()).hexdigest()[:24]}{suffix}"
    path = Path(jit.CACHE_DIRECTORY or _get_temporary_cache().name, name)
    with _LOCKS_BY_FILE[name]:
        if not path.exists():
            content = create_content()
            with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as file:
                file.write(content)
            Path(file.name).replace(path)  # Atomically, as other processes may read it.
    return path


def lower_kernel(kernel: Callable[..., None], arguments: tuple[object, ...]) -> Path:
    """Return the file with the IR of `kernel`'s job loop, for (counter, jobs, other arguments)."""
    argument_types = tuple(numba.typeof(_create_host_example(argument)) for argument in arguments)
    request = (kernel.__module__, kernel.__name__, argument_types)

    def run_lowering() -> bytes:
        # Optimization waits until the barriers have their definitions, which it must not reorder.
        environment = os.environ | {"NUMBA_OPT": "0", "PYTHONPATH": os.pathsep.join(sys.path)}
        command = [sys.executable, "-P", "-m", lowering.__name__]
        return subprocess.run(
            command,
            input=pickle.dumps(request),
            stdout=subprocess.PIPE,
            env=environment,
            check=True,
        ).stdout

    return get_cached_file(".ll", request, run_lowering)


def _create_host_example(value: Any) -> object:
    """Replace each array in `value` by a NumPy array of the same numba type."""
    if isinstance(value, tuple):
        items: list[Any] = [_create_host_example(item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else tuple(items)
    return np.empty((1,) * value.ndim, value.dtype) if getattr(value, "ndim", 0) else value


def flatten_argument(value: Any, get_address: Callable[[Any], Any]) -> Iterator[Any]:
    """Yield the parameters that numba's calling convention has for `value`.

    `value` is an integer, a C-contiguous array on any device, or a nested tuple of those.
    """
    if isinstance(value, tuple):
        for item in value:
            yield from flatten_argument(item, get_address)
    elif getattr(value, "ndim", 0):
        assert value.flags.c_contiguous
        yield from (0, 0, value.size, value.itemsize, get_address(value))  # No owner or parent.
        yield from (*value.shape, *value.strides)
    else:
        yield int(value)


@global_compiler_lock  # LLVM's context is not thread-safe.
def build_module(
    kernel_ir: str,
    library_ir: str,
    parameters: Sequence[Parameter],
    machine: binding.TargetMachine,
    is_gpu: bool,
) -> binding.ModuleRef:
    """Link and optimize a lowered kernel.

    `library_ir` defines the ``simt_*`` functions, and entry points whose names start with
    ``entry``. Those call ``simt_main`` with the address of the launch's parameter words.
    """
    module = binding.parse_assembly(kernel_ir)
    main_ir = _format_main(module.get_function(lowering.JOB_LOOP_SYMBOL), parameters, is_gpu)
    library = binding.parse_assembly(library_ir + main_ir)
    for part in module, library:
        part.triple = machine.triple
        part.data_layout = str(machine.target_data)
    module.link_in(library)
    for value in *module.functions, *module.global_variables:
        if not value.is_declaration and not value.name.startswith("entry"):
            value.linkage = "internal"
            if is_gpu and value.is_function:
                value.add_function_attribute("alwaysinline")
                value.add_function_attribute("convergent")
    options = binding.create_pipeline_tuning_options(speed_level=3 if is_gpu else 1)
    options.loop_vectorization = False
    options.slp_vectorization = False
    passes = binding.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return module


def _format_main(job_loop: binding.ValueRef, parameters: Sequence[Parameter], is_gpu: bool) -> str:
    """Format ``simt_main``, which converts `parameters` to their types and calls the job loop."""
    global_pointer = "ptr addrspace(1)"
    type_names = [str(argument.type) for argument in job_loop.arguments][2:]  # After the outputs.
    constants = []
    body = []
    word_count = 0
    for index, (type_name, parameter) in enumerate(zip(type_names, parameters, strict=True)):
        if isinstance(parameter, np.ndarray):
            values = ", ".join(f"i64 {value}" for value in parameter.flat)
            constants.append(f"@table{index} = constant [{parameter.size} x i64] [{values}]")
            body.append(f"%p{index} = bitcast ptr @table{index} to ptr")
            continue
        if parameter is None:
            body.append(f"%a{index} = getelementptr i64, ptr %words, i64 {word_count}")
            body.append(f"%w{index} = load i64, ptr %a{index}")
            word_count += 1
        word = f"i64 {parameter or f'%w{index}'}"
        if type_name == "ptr" and is_gpu:
            body.append(f"%g{index} = inttoptr {word} to {global_pointer}")
            body.append(f"%p{index} = addrspacecast {global_pointer} %g{index} to ptr")
        else:
            instruction = {"ptr": "inttoptr", "i64": "bitcast"}.get(type_name, "trunc")
            body.append(f"%p{index} = {instruction} {word} to {type_name}")
    arguments = ", ".join(f"{type_name} %p{index}" for index, type_name in enumerate(type_names))
    return "\n".join(
        [
            *constants,
            f"declare i32 @{job_loop.name}(ptr, ptr, {', '.join(type_names)})",
            "define void @simt_main(ptr %words) {",
            "%result = alloca ptr",
            "%exception = alloca ptr",
            *body,
            f"call i32 @{job_loop.name}(ptr %result, ptr %exception, {arguments})",
            "ret void }",
        ]
    )
