"""A model of a run's peak host memory: the maximum over initialization, sampling and the merge.

The coefficients count the temporaries of each stage. `python -m benchmarks.memory` compares the
model with measured peaks.
"""

import math
from typing import NamedTuple

from distmcmc.pipeline.driver import TYPICAL_DRAW_COUNT
from distmcmc.sampling.memory import estimate_tile_bytes
from distmcmc.sampling.sampler import WorkerAssignment
from distmcmc.sampling.schedule import Schedule
from distmcmc.sampling.state import MOMENT_COUNT, STATE_ROW_COUNT
from distmcmc.storage.intermediate import get_draws_per_chunk
from distmcmc.tiling.blocks import Grid
from distmcmc.tiling.boxes import Shape, split_into_slabs

_FLOAT_BYTES = 4
_DRIVER_BYTES = 330e6  # Python, the libraries and the compiled kernels.
_RAY_BYTES = 220e6  # Ray's daemons, and its client in the driver.
_RAY_WORKER_BYTES = 190e6  # An actor's or a task's process, excluding shared pages.
_CUDA_RUNTIME_BYTES = 400e6  # An allowance for CuPy and the driver's libraries, in each worker.
_SETUP_BYTES_PER_PIXEL = 110  # float64 temporaries of an initialization task, or of loading a tile.
_RETAINED_FRACTION = 0.6  # Of those temporaries, which the allocator keeps after they are freed.
_MATRIX_BYTES_PER_ENTRY = 40  # While a worker of the Metropolis sampler builds its system matrix.
_MERGE_IMAGE_COPIES = 2.3
_MERGE_MOMENT_COPIES = 4


class MemoryEstimate(NamedTuple):
    """Peak sizes in bytes."""

    total_bytes: float  # Of all processes together.
    max_process_bytes: float  # Of the largest worker or task, which must fit on one node.


class ProcessLayout(NamedTuple):
    """The processes and threads of a run."""

    assignments: list[WorkerAssignment]  # One for each worker.
    task_count: int  # Dask tasks that may run concurrently.
    has_actors: bool
    has_remote_tasks: bool
    has_gpus: bool  # If so, the tiles' arrays are in device memory.


def estimate_memory(
    grid: Grid, chain_count: int, schedule: Schedule, layout: ProcessLayout, matrix_entry_count: int
) -> MemoryEstimate:
    """Estimate the peak. A run without a fixed length is assumed to have `TYPICAL_DRAW_COUNT`."""
    draw_count = schedule.get_next_check(schedule.draw_count or TYPICAL_DRAW_COUNT)
    setup_task_count = min(layout.task_count, _count_boxes(grid.shape, grid.task_shape))
    merge_task_count = min(layout.task_count, _count_boxes(grid.shape, grid.storage_chunk_shape))
    setup_bytes = setup_task_count * _estimate_task_bytes(grid, grid.shape)

    chunk_bytes = _FLOAT_BYTES * chain_count * math.prod(grid.storage_chunk_shape)
    segment_count = len(schedule.get_boundaries_until(draw_count)) - 1
    moment_bytes = _MERGE_MOMENT_COPIES * MOMENT_COUNT * segment_count * chunk_bytes
    image_bytes = _MERGE_IMAGE_COPIES * len(schedule.get_retained_draws(draw_count)) * chunk_bytes
    merge_task_bytes = moment_bytes + image_bytes

    workers = [
        _estimate_worker_bytes(grid, assignment, schedule, layout.has_gpus)
        for assignment in layout.assignments
    ]
    matrix_bytes = _MATRIX_BYTES_PER_ENTRY * matrix_entry_count
    worker_bytes = [worker.state_bytes + worker.write_bytes + matrix_bytes for worker in workers]
    sampling_bytes = sum(worker_bytes)
    if schedule.draw_count is None:  # Convergence checks read the moments while the workers run.
        sampling_bytes += merge_task_count * moment_bytes
    loading_bytes = sum(worker.load_bytes for worker in workers)
    if layout.has_actors:
        sampling_bytes += _RAY_BYTES + len(workers) * _RAY_WORKER_BYTES
        retained_bytes = _RETAINED_FRACTION * setup_bytes
        sampling_bytes += _RETAINED_FRACTION * loading_bytes
    else:
        retained_bytes = _RETAINED_FRACTION * max(setup_bytes, loading_bytes)

    stage_bytes = max(sampling_bytes, merge_task_count * merge_task_bytes) + retained_bytes
    total_bytes = _DRIVER_BYTES + max(setup_bytes, stage_bytes)
    if layout.has_remote_tasks:
        total_bytes += merge_task_count * _RAY_WORKER_BYTES
    return MemoryEstimate(total_bytes, max(*worker_bytes, merge_task_bytes))


class _WorkerBytes(NamedTuple):
    state_bytes: float
    load_bytes: float  # Temporaries while its tiles are loaded.
    write_bytes: float  # Buffered draws, and the copy of one slab for a checkpoint.


def _estimate_worker_bytes(
    grid: Grid, assignment: WorkerAssignment, schedule: Schedule, has_gpu: bool
) -> _WorkerBytes:
    tile_owners = zip(assignment.tiles, assignment.tile_owners, strict=True)
    tiles = [tile for tile, owner in tile_owners if owner == assignment.rank]
    chain_count = len(assignment.chain_ids)
    written_value_count = STATE_ROW_COUNT * next(split_into_slabs(tiles[0], grid.chunk[0])).size
    if (buffered_draw_count := min(get_draws_per_chunk(grid), len(schedule.slot_by_draw))) > 1:
        written_value_count += 2 * buffered_draw_count * sum(tile.size for tile in tiles)
    tile_bytes = sum(estimate_tile_bytes(grid, tile, chain_count) for tile in tiles)
    return _WorkerBytes(
        state_bytes=_CUDA_RUNTIME_BYTES if has_gpu else tile_bytes,
        load_bytes=_estimate_task_bytes(grid, tiles[0].shape),
        write_bytes=_FLOAT_BYTES * chain_count * written_value_count,
    )


def _estimate_task_bytes(grid: Grid, shape: Shape) -> float:
    """Estimate the temporaries for one task box of an array of `shape`, with the PSF's margin."""
    pixel_count = math.prod(
        min(task_length, length) + 2 * radius
        for task_length, length, radius in zip(grid.task_shape, shape, grid.radius, strict=True)
    )
    return _SETUP_BYTES_PER_PIXEL * pixel_count


def _count_boxes(shape: Shape, box_shape: Shape) -> int:
    lengths = zip(shape, box_shape, strict=True)
    return math.prod(math.ceil(length / box_length) for length, box_length in lengths)
