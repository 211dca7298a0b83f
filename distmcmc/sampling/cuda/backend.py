"""The `Backend` for CUDA: a tile's arrays stay on the device, and a thread block runs a job."""

import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from distmcmc.kernels import fixed_point, hmc, scaling, state, statistics
from distmcmc.kernels.cuda.compiler import flatten_argument, lower_kernel
from distmcmc.kernels.cuda.ptx import LaunchShape
from distmcmc.kernels.layout import BufferLayout
from distmcmc.kernels.state import SweepParameters, TileArrays
from distmcmc.model.psf import Psf
from distmcmc.sampling.backend import TileKernel
from distmcmc.sampling.cuda.buffer_layout import build_cuda_layout, place_buffers
from distmcmc.sampling.cuda.devices import CONSTANT_LAYOUT_FIELDS, Device, Launch
from distmcmc.tiling.blocks import Grid
from distmcmc.tiling.boxes import Shape

# The buffers of each kernel. Those with the most accesses for their size get shared memory first.
BUFFERS_BY_KERNEL: dict[TileKernel, tuple[str, ...]] = {
    hmc.update_blocks: (
        *("u", "u_next", "data", "spare", "precision", "momentum", "step_over_mass"),
        *("initial_rate", "counts", "gain", "initial_force"),
    ),
    scaling.compute_block_log_ratios: ("data", "spare", "initial_rate"),
    statistics.sample_labels_and_accumulate_statistics: ("data", "spare", "momentum"),
}

_REDUCTION_JOB_ROWS = 256
_LOWERING_POOL = ThreadPoolExecutor(os.process_cpu_count())  # Each task waits for a subprocess.


def choose_launch_shape(
    kernel: Callable[..., None], block_size: int, jobs_per_multiprocessor: float
) -> LaunchShape:
    """Choose the launch shape of `kernel`, for blocks of `block_size` pixels.

    A job gets a whole multiprocessor if its buffers need all the shared memory, or if the jobs are
    so few that the latency of one is the duration of the launch.
    """
    if kernel not in BUFFERS_BY_KERNEL:
        return LaunchShape(256, 8)
    if jobs_per_multiprocessor <= 1 or (kernel is hmc.update_blocks and block_size > 1024):
        return LaunchShape(1024, 1)
    return LaunchShape(256, 4)


class CudaBackend:
    """A `Backend` on a GPU or on the emulator. Launches are asynchronous, and run in order."""

    range_job_size = 2048

    def __init__(
        self,
        device: Device,
        choose_shape: Callable[
            [Callable[..., None], int, float], LaunchShape
        ] = choose_launch_shape,
    ) -> None:
        self._device = device
        self._choose_shape = choose_shape
        self.copy_to_device = device.copy_to_device
        self.copy_to_host = device.copy_to_host
        self._job_counter = device.allocate_zeros((1,), np.int64)
        self._scratch_by_shape: dict[Shape, NDArray[np.float32]] = {}
        self._ir_paths: dict[object, Future[Path]] = {}
        self._block_size = 0
        self._sweep: SweepParameters | None = None
        self._sweep_index = 0

    def allocate_array(self, shape: Sequence[int]) -> NDArray[np.float32]:
        """Allocate a zeroed device array."""
        return self._device.allocate_zeros(shape, np.float32)

    def create_layout(
        self, grid: Grid, psf: Psf, block_shapes: NDArray[np.int64], tile_strides: Shape
    ) -> BufferLayout:
        """Build the layout, with its geometry on the host and its tables on the device."""
        self._block_size = math.prod(grid.block)
        layout = build_cuda_layout(grid, psf, block_shapes, tile_strides)
        tables: dict[str, Any] = {
            name: self.copy_to_device(array)
            for name, array in layout._asdict().items()
            if name not in CONSTANT_LAYOUT_FIELDS
        }
        return layout._replace(**tables)

    def set_sweep(self, sweep: SweepParameters) -> None:
        """Copy the chains' scalars to the device, in one transfer."""
        scalars = np.concatenate([sweep.hyperparameters.ravel(), sweep.scaling_moves.ravel()])
        if self._sweep is None:
            self._scalars = self.copy_to_device(scalars)
            split = sweep.hyperparameters.size
            self._sweep = sweep._replace(
                chain_ids=self.copy_to_device(sweep.chain_ids),
                hyperparameters=self._scalars[:split].reshape(sweep.hyperparameters.shape),
                scaling_moves=self._scalars[split:].reshape(sweep.scaling_moves.shape),
            )
        self._device.overwrite_array(self._scalars, scalars)
        self._sweep_index = sweep.sweep_index

    def bind_kernel(
        self, kernel: TileKernel, jobs: NDArray[np.int64], arrays: TileArrays, layout: BufferLayout
    ) -> Callable[[], None]:
        """Compile `kernel`, place its buffers, and return the function that launches it."""
        if not len(jobs):
            return lambda: None
        shape = self._get_launch_shape(kernel, jobs)
        buffer_names = BUFFERS_BY_KERNEL.get(kernel, ())
        placement = place_buffers(layout, buffer_names, self._device.get_shared_bytes(shape) // 4)
        scratch_shape = (self._count_thread_blocks(shape, jobs), placement.global_float_count)
        if scratch_shape not in self._scratch_by_shape:  # Launches do not overlap in time.
            self._scratch_by_shape[scratch_shape] = self.allocate_array(scratch_shape)
        layout = layout._replace(buffer_starts=placement.starts)
        arguments = (self._sweep, arrays, layout, self._scratch_by_shape[scratch_shape])
        get_launch = self._prepare_launch(
            kernel, jobs, arguments, shape, placement.shared_float_count
        )
        preceding_words = flatten_argument((self._job_counter, jobs), lambda _: 0)
        index_word = len(list(preceding_words)) + SweepParameters._fields.index("sweep_index")

        def launch_kernel() -> None:
            launch = get_launch()
            launch.words[index_word] = self._sweep_index
            launch.start()

        return launch_kernel

    def bind_reduction(
        self, block_statistics: Sequence[NDArray[np.float64]]
    ) -> Callable[[], NDArray[np.int64]]:
        """Return the function that sums `block_statistics` on the device."""
        chain_count = len(block_statistics[0])
        sums = self.copy_to_device(fixed_point.create_sums(chain_count, state.STATISTIC_COUNT))
        kernel = fixed_point.accumulate_and_reset
        launches = []
        for values in block_statistics:
            jobs = fixed_point.create_row_jobs(chain_count, values.shape[1], _REDUCTION_JOB_ROWS)
            if len(jobs):
                shape = self._get_launch_shape(kernel, jobs)
                launches.append(self._prepare_launch(kernel, jobs, (values, sums), shape, 0))

        def reduce_statistics() -> NDArray[np.int64]:
            sums.fill(0)
            for get_launch in launches:
                get_launch().start()
            return self.copy_to_host(sums)

        return reduce_statistics

    def _get_launch_shape(
        self, kernel: Callable[..., None], jobs: NDArray[np.int64]
    ) -> LaunchShape:
        jobs_per_multiprocessor = len(jobs) / self._device.multiprocessor_count
        shape = self._choose_shape(kernel, self._block_size, jobs_per_multiprocessor)
        return self._device.fit_launch_shape(shape)

    def _count_thread_blocks(self, shape: LaunchShape, jobs: NDArray[np.int64]) -> int:
        return min(len(jobs), self._device.multiprocessor_count * shape.blocks_per_multiprocessor)

    def _prepare_launch(
        self,
        kernel: Callable[..., None],
        jobs: NDArray[np.int64],
        arguments: tuple[object, ...],
        shape: LaunchShape,
        shared_float_count: int,
    ) -> Callable[[], Launch]:
        """Start lowering `kernel`, concurrently with the others. The result finishes the work."""
        loop_arguments = (self._job_counter, self.copy_to_device(jobs), arguments)
        if kernel not in self._ir_paths:
            self._ir_paths[kernel] = _LOWERING_POOL.submit(lower_kernel, kernel, loop_arguments)
        ir_path = self._ir_paths[kernel]
        block_count = self._count_thread_blocks(shape, jobs)
        device = self._device
        return cache(  # The closure also keeps the arrays alive.
            lambda: device.prepare_launch(
                ir_path.result(), loop_arguments, shape, block_count, 4 * shared_float_count
            )
        )
