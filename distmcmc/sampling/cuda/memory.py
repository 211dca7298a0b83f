"""The device memory of one worker."""

import math
from collections.abc import Sequence

from distmcmc.kernels import hmc, state
from distmcmc.sampling.cuda.backend import choose_launch_shape
from distmcmc.sampling.memory import compute_state_bytes, get_padded_box
from distmcmc.tiling.blocks import Grid
from distmcmc.tiling.boxes import Box

_FLOAT_BYTES = 4
_FIXED_BYTES = 2**28  # Loaded kernels, and the temporaries of one slab or task box.
# Upper bounds of a thread block's buffers: those with the size of the read region, and the others.
_READ_BUFFER_COUNT = 2
_DATA_BUFFER_COUNT = 11


def estimate_device_bytes(
    grid: Grid, tiles: Sequence[Box], chain_count: int, multiprocessor_count: int
) -> int:
    """Return an upper bound of the device memory that a worker with `tiles` allocates."""
    axis_count = len(grid.shape)
    pixel_count = sum(get_padded_box(grid, tile).size for tile in tiles)
    # Beside the state: the smoothing gain, and a contiguous copy of one image of each chain.
    image_bytes = compute_state_bytes(pixel_count, axis_count, chain_count)
    image_bytes += _FLOAT_BYTES * pixel_count * (1 + chain_count)

    block = Box.from_shape(grid.block)
    job_count = chain_count * 2 * math.ceil(pixel_count / block.size)
    statistics_bytes = 8 * (state.STATISTIC_COUNT + 5) * job_count  # With the tables of jobs.
    shape = choose_launch_shape(hmc.update_blocks, block.size, job_count / multiprocessor_count)
    thread_block_count = min(job_count, multiprocessor_count * shape.blocks_per_multiprocessor)
    scratch_floats = _READ_BUFFER_COUNT * block.add_margin(grid.read_radius).size
    scratch_floats += _DATA_BUFFER_COUNT * block.add_margin(grid.radius).size
    scratch_bytes = _FLOAT_BYTES * scratch_floats * thread_block_count
    return image_bytes + statistics_bytes + scratch_bytes + _FIXED_BYTES
