"""The pass that ends each sweep: sufficient statistics of the labels, and running moments."""

import numpy as np
from numpy.typing import NDArray

from distmcmc.kernels import labels, philox, state
from distmcmc.kernels.layout import (
    BLOCK_REGION,
    BufferLayout,
    get_vector_offsets,
)
from distmcmc.kernels.likelihood import convolve_activity
from distmcmc.kernels.primitives import (
    Floats,
    add_to_sum,
    create_sum,
    get_thread_index,
    jit_inline,
    jit_kernel,
    reduce_sum,
    where,
)
from distmcmc.kernels.regions import count_random_numbers, get_buffers, iterate_region
from distmcmc.kernels.state import (
    BlockView,
    SweepParameters,
    TileArrays,
    get_chain_row,
    load_with_prefetch,
)


@jit_inline
def _add_to_row(view: BlockView, row: int, j: int, term: Floats) -> None:
    sums = get_chain_row(view, row)
    sums[j] = load_with_prefetch(sums, j) + term


@jit_inline
def _accumulate_moments(view: BlockView, j: int, activity: Floats, theta: Floats) -> None:
    """Store `activity`, and add it and the expected label `theta` to the running sums."""
    get_chain_row(view, state.ACTIVITY)[j] = activity
    deviation = activity - load_with_prefetch(get_chain_row(view, state.MOMENT_REFERENCE), j)
    _add_to_row(view, state.DEVIATION_SUM, j, deviation)
    _add_to_row(view, state.SQUARED_DEVIATION_SUM, j, deviation * deviation)
    _add_to_row(view, state.THETA_SUM, j, theta)


@jit_kernel
def sample_labels_and_accumulate_statistics(
    jobs: NDArray[np.int64],
    sweep: SweepParameters,
    arrays: TileArrays,
    layout: BufferLayout,
    scratch: NDArray[np.float32],
) -> None:
    """For each (chain, block), draw the labels, sum their statistics, and update the moments.

    `layout` is that of the smoothing kernel, not of the PSF.
    """
    buffers = get_buffers(scratch, layout)
    is_smoothed = len(layout.tap_weights) > 1
    field_row = state.EDGE_WEIGHT + len(arrays.strides) + is_smoothed
    has_field = field_row < len(arrays.constants)
    for job in range(len(jobs)):
        chain = jobs[job, 0]
        block = jobs[job, 1]
        view = state.get_block_view(arrays, chain, block)
        coefficients = labels.compute_label_coefficients(sweep.hyperparameters[chain])
        offsets = get_vector_offsets(layout, arrays.blocks[block, state.BLOCK_SHAPE_INDEX])
        key = state.create_random_key(sweep, chain, arrays.blocks[block, state.BLOCK_ID])
        random_count = count_random_numbers(offsets, BLOCK_REGION)
        philox.fill_uniform(buffers.uniform, random_count, key, philox.STATISTICS_STREAM)
        smoothed = buffers.data  # Not read unless is_smoothed.
        if is_smoothed:
            smoothed = convolve_activity(buffers, layout, offsets, view)
        smoothing_gain = state.get_constant_row(view, state.EDGE_WEIGHT + len(view.strides))
        laplace_count = create_sum()
        s1_sum = create_sum()
        s2_sum = create_sum()
        total_activity = create_sum()
        for i, j, k in iterate_region(offsets, BLOCK_REGION):
            s1, s2 = labels.compute_edge_sums(view, j)
            probability = labels.compute_laplace_probability(view, j, s1, s2, coefficients)
            is_laplace = buffers.uniform[k] < probability
            if is_smoothed:
                activity = smoothed[i] * load_with_prefetch(smoothing_gain, j)
            else:
                activity = state.load_activity(view, j)
            laplace_count = add_to_sum(laplace_count, where(is_laplace, 1.0, 0.0))
            s1_sum = add_to_sum(s1_sum, where(is_laplace, s1, 0.0))
            s2_sum = add_to_sum(s2_sum, where(is_laplace, 0.0, s2))
            _accumulate_moments(view, j, activity, probability)
            if has_field:
                activity = activity * state.load_constant(view, field_row, j)
            total_activity = add_to_sum(total_activity, activity)
        totals = (
            reduce_sum(laplace_count),
            reduce_sum(s1_sum),
            reduce_sum(s2_sum),
            reduce_sum(total_activity),
        )
        if get_thread_index() == 0:
            statistics = arrays.block_statistics[chain, block]
            statistics[state.LAPLACE_COUNT] = totals[0]
            statistics[state.S1_SUM] = totals[1]
            statistics[state.S2_SUM] = totals[2]
            statistics[state.TOTAL_ACTIVITY] = totals[3]
