"""The two devices that run CUDA kernels: a GPU through CuPy, and the emulator."""

import os
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from distmcmc.errors import InputError
from distmcmc.kernels.cuda import ptx
from distmcmc.kernels.cuda.compiler import Parameter, flatten_argument
from distmcmc.kernels.cuda.emulator import MAX_THREAD_COUNT, load_emulated_kernel
from distmcmc.kernels.cuda.ptx import LaunchShape
from distmcmc.kernels.layout import BufferLayout

EMULATOR_VARIABLE = "DISTMCMC_CUDA_EMULATOR"

_MIN_DRIVER_VERSION = 13000  # CUDA 13.0, as the driver reports it.
_RESERVED_SHARED_BYTES = 2048  # For each thread block: the driver's, and the shared integers.
_ERROR_NO_DEVICE = 100


class Launch(NamedTuple):
    """A kernel with its arguments."""

    words: NDArray[np.int64]  # The parameters that are not compiled in. They may be modified.
    start: Callable[[], None]  # Enqueues the kernel after all earlier work.


class GpuInfo(NamedTuple):
    """A GPU that this process can use."""

    name: str
    free_bytes: int
    multiprocessor_count: int


class Device(Protocol):
    """Memory and execution of CUDA kernels. Device arrays have NumPy's interface."""

    @property
    def multiprocessor_count(self) -> int:
        """The number of streaming multiprocessors."""

    def fit_launch_shape(self, shape: LaunchShape) -> LaunchShape:
        """Reduce `shape` to the limits of the device."""

    def get_shared_bytes(self, shape: LaunchShape) -> int:
        """Return the dynamic shared memory that one thread block of `shape` may use."""

    def allocate_zeros(self, shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
        """Allocate a device array."""

    def copy_to_device[T: np.generic](self, array: NDArray[T]) -> NDArray[T]:
        """Return a C-contiguous device copy of a host array."""

    def copy_to_host[T: np.generic](self, array: NDArray[T]) -> NDArray[T]:
        """Wait for all kernels, and return a host copy of a device array."""

    def overwrite_array[T: np.generic](self, target: NDArray[T], source: NDArray[T]) -> None:
        """Copy the host array `source` to the contiguous device array `target`."""

    def prepare_launch(
        self,
        ir_path: Path,
        arguments: tuple[object, ...],
        shape: LaunchShape,
        block_count: int,
        shared_bytes: int,
    ) -> Launch:
        """Compile a lowered kernel for `arguments`, whose arrays must outlive the launch."""


def is_emulated() -> bool:
    """Return whether CUDA kernels run on the CPU emulator in this process."""
    return os.environ.get(EMULATOR_VARIABLE) == "1"


def open_device() -> Device:
    """Return the emulator if it is selected, and otherwise the first visible GPU."""
    return EmulatedDevice() if is_emulated() else GpuDevice()


def _import_cupy() -> Any:
    """Import CuPy, and check that it can reach a GPU."""
    try:
        import cupy
    except ImportError as error:
        raise InputError(
            "--device cuda requires CuPy: install the extra distmcmc[cuda], or use --device cpu."
        ) from error
    runtime = cupy.cuda.runtime
    if (version := runtime.driverGetVersion()) < _MIN_DRIVER_VERSION:
        state = f"supports only CUDA {version // 1000}" if version else "is not installed"
        raise InputError(
            f"The NVIDIA driver {state}: install release 580 or later, or use --device cpu."
        )
    try:
        runtime.getDeviceCount()
    except runtime.CUDARuntimeError as error:
        cause = (
            "No GPU is visible" if error.status == _ERROR_NO_DEVICE else f"CUDA failed ({error})"
        )
        raise InputError(
            f"{cause}: check nvidia-smi, CUDA_VISIBLE_DEVICES and the job's GPU request, or use "
            "--device cpu."
        ) from error
    return cupy


def count_gpus() -> int:
    """Return the number of visible GPUs. If there is none, raise an `InputError` with the cause."""
    return int(_import_cupy().cuda.runtime.getDeviceCount())


def query_gpu(index: int = 0) -> GpuInfo:
    """Describe a visible GPU. If it is unusable, raise an `InputError` with the cause."""
    cupy = _import_cupy()
    properties = cupy.cuda.runtime.getDeviceProperties(index)
    name = properties["name"].decode()
    if (properties["major"], properties["minor"]) < ptx.MIN_COMPUTE_CAPABILITY:
        raise InputError(
            f"The GPU {name} has compute capability {properties['major']}.{properties['minor']}: "
            "use one with {}.{} or later, or --device cpu.".format(*ptx.MIN_COMPUTE_CAPABILITY)
        )
    with cupy.cuda.Device(index) as device:
        # CuPy's pool retains the memory of this process's earlier runs for reuse.
        free_bytes = device.mem_info[0] + cupy.get_default_memory_pool().free_bytes()
    return GpuInfo(name, free_bytes, properties["multiProcessorCount"])


def split_parameters(
    arguments: tuple[object, ...], get_address: Callable[[Any], int]
) -> tuple[list[Parameter], list[int]]:
    """Return a GPU kernel's parameters and its launch words.

    The geometry of a `BufferLayout` is compiled in. Its other arrays are on the device.
    """
    parameters: list[Parameter] = []
    words = []

    def visit(value: object) -> None:
        if isinstance(value, BufferLayout):
            for name, field in value._asdict().items():
                if name in CONSTANT_LAYOUT_FIELDS:
                    items = flatten_argument(field, lambda array: array)
                    parameters.extend(str(item) if np.isscalar(item) else item for item in items)
                else:
                    visit(field)
        elif isinstance(value, tuple):
            for item in value:
                visit(item)
        else:
            for word in flatten_argument(value, get_address):
                parameters.append(None)
                words.append(word)

    visit(arguments)
    return parameters, words


CONSTANT_LAYOUT_FIELDS = ("strides", "buffer_size", "buffer_starts", "tap_offsets", "passes")


@cache
def _load_ptx(path: Path, shared_bytes: int) -> Any:
    kernel = _import_cupy().RawModule(path=str(path)).get_function(ptx.ENTRY_NAME)
    kernel.max_dynamic_shared_size_bytes = shared_bytes
    return kernel


class GpuDevice:
    """A `Device` for the first visible GPU. All work is in order on CUDA's default stream."""

    def __init__(self) -> None:
        self._cupy = _import_cupy()
        self._attributes = self._cupy.cuda.Device().attributes
        self.multiprocessor_count: int = self._attributes["MultiProcessorCount"]

    def fit_launch_shape(self, shape: LaunchShape) -> LaunchShape:
        """Limit the thread blocks of a multiprocessor to those whose threads fit."""
        max_block_count = self._attributes["MaxThreadsPerMultiProcessor"] // shape.thread_count
        return LaunchShape(
            shape.thread_count, min(shape.blocks_per_multiprocessor, max_block_count)
        )

    def get_shared_bytes(self, shape: LaunchShape) -> int:
        """Divide a multiprocessor's shared memory among its thread blocks."""
        total_bytes: int = self._attributes["MaxSharedMemoryPerMultiprocessor"]
        return total_bytes // shape.blocks_per_multiprocessor - _RESERVED_SHARED_BYTES

    def allocate_zeros(self, shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
        """Allocate a CuPy array."""
        return self._cupy.zeros(shape, dtype)  # type: ignore[no-any-return]

    def copy_to_device[T: np.generic](self, array: NDArray[T]) -> NDArray[T]:
        """Return a CuPy copy of `array`."""
        target = self._cupy.empty(array.shape, array.dtype)
        target.set(np.ascontiguousarray(array))
        return target  # type: ignore[no-any-return]

    def copy_to_host[T: np.generic](self, array: NDArray[T]) -> NDArray[T]:
        """Return a NumPy copy of a CuPy array."""
        return self._cupy.asnumpy(array)  # type: ignore[no-any-return]

    def overwrite_array[T: np.generic](self, target: NDArray[T], source: NDArray[T]) -> None:
        """Copy `source` to the CuPy array `target`."""
        target.set(source)  # type: ignore[attr-defined]

    def prepare_launch(
        self,
        ir_path: Path,
        arguments: tuple[object, ...],
        shape: LaunchShape,
        block_count: int,
        shared_bytes: int,
    ) -> Launch:
        """Specialize the kernel, and load its PTX."""
        parameters, word_values = split_parameters(arguments, lambda array: array.data.ptr)
        kernel = _load_ptx(ptx.compile_ptx(ir_path, parameters, shape), shared_bytes)
        words = np.array(word_values, np.int64)
        by_value = (words.view([("words", np.int64, len(words))]),)  # CuPy passes it as a struct.

        def start() -> None:
            kernel((block_count,), (shape.thread_count,), by_value, shared_mem=shared_bytes)

        return Launch(words, start)


class EmulatedDevice:
    """A `Device` on the CPU. It is small, so that it also uses global scratch and the job queue."""

    multiprocessor_count = 2
    thread_count = 32
    shared_bytes = 2**15

    def fit_launch_shape(self, shape: LaunchShape) -> LaunchShape:
        """Use few fibers, as each barrier switches through all of them."""
        return LaunchShape(min(self.thread_count, MAX_THREAD_COUNT), 1)

    def get_shared_bytes(self, shape: LaunchShape) -> int:
        """Return `shared_bytes`."""
        return self.shared_bytes

    def allocate_zeros(self, shape: Sequence[int], dtype: DTypeLike) -> NDArray[Any]:
        """Allocate a NumPy array."""
        return np.zeros(shape, dtype)

    def copy_to_device[T: np.generic](self, array: NDArray[T]) -> NDArray[T]:
        """Return a copy of `array`."""
        return array.copy()

    def copy_to_host[T: np.generic](self, array: NDArray[T]) -> NDArray[T]:
        """Return a copy of `array`."""
        return array.copy()

    def overwrite_array[T: np.generic](self, target: NDArray[T], source: NDArray[T]) -> None:
        """Copy `source` to `target`."""
        target[...] = source

    def prepare_launch(
        self,
        ir_path: Path,
        arguments: tuple[object, ...],
        shape: LaunchShape,
        block_count: int,
        shared_bytes: int,
    ) -> Launch:
        """Load the kernel's machine code, which takes all parameters at run time."""
        words = np.array(list(flatten_argument(arguments, lambda array: array.ctypes.data)))
        kernel = load_emulated_kernel(ir_path, len(words))
        return Launch(
            words, lambda: kernel.launch(words, block_count, shape.thread_count, shared_bytes)
        )
