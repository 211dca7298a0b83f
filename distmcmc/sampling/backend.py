"""Where the block sampler's arrays are allocated and its kernels run."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from distmcmc.kernels import fixed_point, state
from distmcmc.kernels.jit import compile_entry_point
from distmcmc.kernels.layout import BufferLayout
from distmcmc.kernels.state import SweepParameters, TileArrays
from distmcmc.model.psf import Psf
from distmcmc.sampling.buffer_layout import build_buffer_layout, create_scratch
from distmcmc.sampling.memory import allocate_aligned
from distmcmc.sampling.threads import ThreadPool
from distmcmc.tiling.blocks import Grid
from distmcmc.tiling.boxes import Shape

#: A kernel of a batch of jobs, the sweep, a tile's arrays, a layout and scratch memory.
type TileKernel = Callable[
    [NDArray[np.int64], SweepParameters, TileArrays, BufferLayout, NDArray[np.float32]], None
]


class DeviceMemory(Protocol):
    """The memory of one device. Its arrays have NumPy's interface, but mix only with each other."""

    def allocate_array(self, shape: Sequence[int]) -> NDArray[np.float32]:
        """Allocate one of a tile's arrays, zeroed and aligned for the kernels."""

    def copy_to_device[T: np.generic](self, array: NDArray[T]) -> NDArray[T]:
        """Return a device array with the values of a host array. It may be the same object."""

    def copy_to_host[T: np.generic](self, array: NDArray[T]) -> NDArray[T]:
        """Return a host array with the values of a device array. It may be the same object."""


class Backend(DeviceMemory, Protocol):
    """The memory and the processors of one device. Kernels run in the order of their launches."""

    @property
    def range_job_size(self) -> int:
        """The pixels in one job of an elementwise kernel."""

    def create_layout(
        self, grid: Grid, psf: Psf, block_shapes: NDArray[np.int64], tile_strides: Shape
    ) -> BufferLayout:
        """Lay out the buffers for one tile's distinct `block_shapes`, of shape (shapes, axes)."""

    def set_sweep(self, sweep: SweepParameters) -> None:
        """Pass the current values of `sweep` to later launches. Call it before `bind_kernel`."""

    def bind_kernel(
        self, kernel: TileKernel, jobs: NDArray[np.int64], arrays: TileArrays, layout: BufferLayout
    ) -> Callable[[], None]:
        """Return a function that runs `kernel` on all rows of `jobs`, in any order."""

    def bind_reduction(
        self, block_statistics: Sequence[NDArray[np.float64]]
    ) -> Callable[[], NDArray[np.int64]]:
        """Return a function that sums the tiles' statistics in fixed point, and resets them."""


class HostMemory:
    """The `DeviceMemory` of the CPU, which needs no copies."""

    def allocate_array(self, shape: Sequence[int]) -> NDArray[np.float32]:
        """Allocate a zeroed array that starts on a cache line."""
        return allocate_aligned(shape)

    def copy_to_device[T: np.generic](self, array: NDArray[T]) -> NDArray[T]:
        """Return `array`."""
        return array

    def copy_to_host[T: np.generic](self, array: NDArray[T]) -> NDArray[T]:
        """Return `array`."""
        return array


class KernelCaller:
    """Calls CPU kernels without type checks: arguments must have the types of the first call."""

    def __init__(self) -> None:
        self._entry_points: dict[object, Callable[..., None]] = {}

    def __call__[*Arguments](
        self, kernel: Callable[[*Arguments], None], *arguments: *Arguments
    ) -> None:
        """Run `kernel` on the calling thread."""
        if kernel not in self._entry_points:
            self._entry_points[kernel] = compile_entry_point(kernel, arguments)
        self._entry_points[kernel](*arguments)


class CpuBackend(HostMemory):
    """A `Backend` that runs numba's kernels on the threads of `thread_pool`."""

    range_job_size = 2**14

    def __init__(self, thread_pool: ThreadPool) -> None:
        self._thread_pool = thread_pool
        self._scratch_by_thread: list[NDArray[np.float32]] = []
        self._call_kernel = KernelCaller()

    def create_layout(
        self, grid: Grid, psf: Psf, block_shapes: NDArray[np.int64], tile_strides: Shape
    ) -> BufferLayout:
        """Build the layout. The first one sizes the scratch, so it must be that of the PSF."""
        layout = build_buffer_layout(grid, psf, block_shapes, tile_strides)
        if not self._scratch_by_thread:
            thread_count = self._thread_pool.thread_count
            self._scratch_by_thread = [create_scratch(layout) for _ in range(thread_count)]
        return layout

    def set_sweep(self, sweep: SweepParameters) -> None:
        """Keep a reference to `sweep`."""
        self._sweep = sweep

    def bind_kernel(
        self, kernel: TileKernel, jobs: NDArray[np.int64], arrays: TileArrays, layout: BufferLayout
    ) -> Callable[[], None]:
        """Return a function that runs `kernel` on batches of `jobs` in parallel, and waits."""

        def run_batch(batch: NDArray[np.int64], thread_index: int) -> None:
            scratch = self._scratch_by_thread[thread_index]
            self._call_kernel(kernel, batch, self._sweep, arrays, layout, scratch)

        if not len(jobs):
            return lambda: None
        return partial(self._thread_pool.run_parallel, run_batch, jobs)

    def bind_reduction(
        self, block_statistics: Sequence[NDArray[np.float64]]
    ) -> Callable[[], NDArray[np.int64]]:
        """Return a function that sums `block_statistics` on the calling thread."""
        chain_count = len(block_statistics[0])
        jobs_by_tile = [
            fixed_point.create_row_jobs(chain_count, values.shape[1], self.range_job_size)
            for values in block_statistics
        ]

        def reduce_statistics() -> NDArray[np.int64]:
            sums = fixed_point.create_sums(chain_count, state.STATISTIC_COUNT)
            for jobs, values in zip(jobs_by_tile, block_statistics, strict=True):
                self._call_kernel(fixed_point.accumulate_and_reset, jobs, values, sums)
            return sums

        return reduce_statistics
