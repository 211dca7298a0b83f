"""The block kernel's arithmetic, as a fraction of the float32 peak that one core reaches.

Run with `python -m benchmarks.peak`. Only the convolutions, kicks and drifts of the trajectories
are counted, while the time also includes random numbers and logarithms, so it is a lower bound.
"""

import time
import timeit
from functools import partial

import numba
import numpy as np

from distmcmc.kernels import hmc, precisions, state
from distmcmc.kernels.cpu.convolution import TAP_START, TAP_STOP
from distmcmc.kernels.layout import BLOCK_REGION, DATA_REGION, get_vector_offsets
from distmcmc.kernels.regions import get_buffers
from distmcmc.kernels.simd import LANE_COUNT
from distmcmc.sampling.buffer_layout import create_scratch
from distmcmc.sampling.in_memory import run_chains
from tests.support.chains import CASES, create_default_posterior


def measure_peak_flops(matrix_size: int = 1536) -> float:
    """Return the FLOPs per CPU second of the BLAS's matrix product."""
    matrix = np.ones((matrix_size, matrix_size), np.float32)
    seconds = timeit.repeat(lambda: matrix @ matrix, timer=time.process_time, number=3, repeat=10)
    return 3 * 2 * matrix_size**3 / min(seconds)


@partial(numba.njit, _nrt=False)
def count_pixels(offsets, region):
    return LANE_COUNT * (offsets.region_bounds[region, 1] - offsets.region_bounds[region, 0])


@partial(numba.njit, _nrt=False)
def count_operations(jobs, sweep, arrays, layout, scratch):
    """Count the FLOPs of the trajectories that `update_blocks` would run for chain 0."""
    buffers = get_buffers(scratch, layout)
    hyperparameters = sweep.hyperparameters[0]
    total = 0
    for job in range(len(jobs)):
        block = jobs[job, 1]
        offsets = get_vector_offsets(layout, arrays.blocks[block, state.BLOCK_SHAPE_INDEX])
        view = state.get_block_view(arrays, 0, block)
        step_size = arrays.step_sizes[0, block]
        key = state.create_random_key(sweep, 0, arrays.blocks[block, state.BLOCK_ID])
        precisions.draw_labels(buffers, offsets, view, hyperparameters, key)
        precisions.draw_precisions(buffers, layout, offsets, view, hyperparameters, key)
        _, fraction = hmc.draw_momentum(buffers, layout, offsets, view, step_size, key)
        outer_step_count, inner_step_count = hmc.choose_step_counts(step_size, fraction)
        pixel_count = count_pixels(offsets, BLOCK_REGION)
        kick_cost = 3 * count_pixels(offsets, DATA_REGION) + 4 * pixel_count
        for parameters in layout.passes:  # Each pixel meets each tap in both directions.
            kick_cost += 4 * (parameters[TAP_STOP] - parameters[TAP_START]) * pixel_count
        step_cost = pixel_count * (6 * len(layout.strides) + 5)
        step_count = outer_step_count * inner_step_count
        total += (outer_step_count + 1) * kick_cost + step_count * step_cost
    return total


def measure_kernel_flops(case: str, sweep_count: int = 100) -> float:
    """Return the FLOPs per CPU second of `update_blocks`."""
    posterior = create_default_posterior(case)
    sampler = run_chains(posterior, warmup_sweep_count=300).sampler
    tile = sampler.tiles[0]
    scratch = create_scratch(tile.psf_layout)
    colour_count = 2 ** len(tile.box.shape)
    scaling_moves = np.zeros((1, state.SCALING_COLUMN_COUNT))
    operation_count = 0
    cpu_seconds = 0.0
    for index in range(sweep_count):
        sweep_index = sampler.sweep_count + 1 + index
        sweep = state.SweepParameters(
            0, sweep_index, np.array([0]), sampler.hyperparameters, scaling_moves
        )
        for colour in range(colour_count):
            jobs = tile.create_colour_jobs(index % 2, colour, halos=[]).interior
            arguments = (jobs, sweep, tile.arrays, tile.psf_layout, scratch)
            operation_count += count_operations(*arguments)
            start_time = time.process_time()
            hmc.update_blocks(*arguments)
            cpu_seconds += time.process_time() - start_time
    return operation_count / cpu_seconds


if __name__ == "__main__":
    peak_flops = measure_peak_flops()
    print(f"Peak: {peak_flops / 1e9:.0f} GFLOP/s")
    for case in CASES:
        flops = measure_kernel_flops(case)
        print(f"{case}: {flops / 1e9:.1f} GFLOP/s, {flops / peak_flops:.0%} of the peak")
