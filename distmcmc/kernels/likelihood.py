"""The Poisson likelihood of the counts that one block affects.

Rates here are expected counts divided by the gain, so the log likelihood is
``counts * log(rate) - gain * rate``.
"""

from distmcmc.kernels import state
from distmcmc.kernels.elementary import compute_log_ratio
from distmcmc.kernels.layout import (
    ADJOINT_TAPS,
    BLOCK_REGION,
    DATA_REGION,
    DATA_TO_BLOCK,
    READ_REGION,
    READ_TO_DATA,
    VALID_TAPS,
    BlockBuffers,
    BufferLayout,
    VectorOffsets,
)
from distmcmc.kernels.primitives import (
    Floats,
    Span,
    add_to_sum,
    broadcast_float,
    convolve_full,
    convolve_valid,
    create_sum,
    jit_function,
    jit_inline,
    reduce_sum,
    where,
)
from distmcmc.kernels.regions import iterate_region
from distmcmc.kernels.state import BlockView, load_activity, load_constant

_MIN_RATE_FRACTION = 2.0**-24  # Of the initial rate. Below it, rounding could make a rate negative.


@jit_function
def load_rates(
    buffers: BlockBuffers, layout: BufferLayout, offsets: VectorOffsets, view: BlockView
) -> None:
    """Copy the data into `buffers`, and compute their rates at the start of a trajectory."""
    for i, j, _ in iterate_region(offsets, READ_REGION):
        buffers.read[i] = load_activity(view, j)
    blurred = convolve_valid(buffers, layout, offsets, VALID_TAPS, READ_TO_DATA)
    for i, j, _ in iterate_region(offsets, DATA_REGION):
        buffers.counts[i] = load_constant(view, state.COUNTS, j)
        buffers.gain[i] = load_constant(view, state.GAIN, j)
        buffers.initial_rate[i] = blurred[i] + load_constant(view, state.BACKGROUND_OVER_GAIN, j)
        buffers.data[i] = broadcast_float(0)


@jit_function
def compute_rate_change(
    buffers: BlockBuffers, layout: BufferLayout, offsets: VectorOffsets, view: BlockView, u: Span
) -> None:
    """Write to `buffers.data` the change in the rates if the block moves to `u`."""
    for i, j, _ in iterate_region(offsets, BLOCK_REGION):
        change = u[i] - view.u[j]
        buffers.convolution_input[i] = change * (u[i] + view.u[j]) if view.is_squared else change
    convolve_full(buffers, layout, offsets)


@jit_inline
def _compute_poisson_log_ratio(
    counts: Floats, gain: Floats, new_rate: Floats, old_rate: Floats
) -> Floats:
    return counts * compute_log_ratio(new_rate, old_rate) - gain * (new_rate - old_rate)


@jit_function
def compute_log_likelihood_change(buffers: BlockBuffers, offsets: VectorOffsets) -> float:
    """Compute the change in the log likelihood, after `compute_rate_change`."""
    change = create_sum()
    for i, _, _ in iterate_region(offsets, DATA_REGION):
        old_rate = buffers.initial_rate[i]
        new_rate = old_rate + buffers.data[i]
        min_rate = old_rate * _MIN_RATE_FRACTION
        new_rate = where(new_rate < min_rate, min_rate, new_rate)
        change = add_to_sum(
            change,
            _compute_poisson_log_ratio(buffers.counts[i], buffers.gain[i], new_rate, old_rate),
        )
    return reduce_sum(change)


@jit_function
def apply_likelihood_kick(
    buffers: BlockBuffers,
    layout: BufferLayout,
    offsets: VectorOffsets,
    u: Span,
    is_squared: bool,
    duration: float,
) -> None:
    """Add `duration` times the log likelihood's gradient to the momentum.

    `buffers.data` must contain the change in the rates, and is overwritten.
    """
    for i, _, _ in iterate_region(offsets, DATA_REGION):
        rate = buffers.data[i] + buffers.initial_rate[i]
        buffers.data[i] = buffers.counts[i] / rate - buffers.gain[i]
    gradient = convolve_valid(buffers, layout, offsets, ADJOINT_TAPS, DATA_TO_BLOCK)
    for i, _, _ in iterate_region(offsets, BLOCK_REGION):
        factor = u[i] * (2 * duration) if is_squared else broadcast_float(duration)
        buffers.momentum[i] += gradient[i] * factor


@jit_function
def convolve_activity(
    buffers: BlockBuffers, layout: BufferLayout, offsets: VectorOffsets, view: BlockView
) -> Span:
    """Return a buffer with the convolution of the tile's activity, at the block's pixels."""
    for i, j, _ in iterate_region(offsets, DATA_REGION):
        buffers.data[i] = load_activity(view, j)
    return convolve_valid(buffers, layout, offsets, VALID_TAPS, DATA_TO_BLOCK)


@jit_function
def compute_block_log_likelihood_ratio(
    buffers: BlockBuffers,
    layout: BufferLayout,
    offsets: VectorOffsets,
    old: BlockView,
    new: BlockView,
) -> float:
    """Compute the log likelihood ratio of two entire images, over the counts inside the block."""
    blurred = convolve_activity(buffers, layout, offsets, old)
    for i, _, _ in iterate_region(offsets, BLOCK_REGION):
        buffers.initial_rate[i] = blurred[i]
    blurred = convolve_activity(buffers, layout, offsets, new)
    change = create_sum()
    for i, j, _ in iterate_region(offsets, BLOCK_REGION):
        counts = load_constant(old, state.COUNTS, j)
        gain = load_constant(old, state.GAIN, j)
        background = load_constant(old, state.BACKGROUND_OVER_GAIN, j)
        new_rate = blurred[i] + background
        old_rate = buffers.initial_rate[i] + background
        change = add_to_sum(change, _compute_poisson_log_ratio(counts, gain, new_rate, old_rate))
    return reduce_sum(change)
