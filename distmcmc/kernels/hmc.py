"""Hamiltonian Monte Carlo on one block at a time, conditional on everything outside it.

The prior's force is stiff and cheap, and the likelihood's is slowly varying and expensive. So the
integrator has multiple time steps: several leapfrog steps on the prior between two kicks from the
likelihood. It is still reversible and volume-preserving, and the Metropolis test makes it exact.
"""

import math

import numpy as np
from numpy.typing import NDArray

from distmcmc.kernels import likelihood, philox, precisions, state
from distmcmc.kernels.elementary import multiply_by_sign
from distmcmc.kernels.layout import (
    BLOCK_REGION,
    BlockBuffers,
    BufferLayout,
    VectorOffsets,
    get_vector_offsets,
)
from distmcmc.kernels.philox import RandomKey
from distmcmc.kernels.precisions import compute_prior_force
from distmcmc.kernels.primitives import (
    Span,
    add_to_sum,
    broadcast_float,
    clear_convolution_inputs,
    create_sum,
    exp_scalar,
    get_thread_index,
    jit_function,
    jit_inline,
    jit_kernel,
    reduce_sum,
    sqrt,
    where,
)
from distmcmc.kernels.regions import count_random_numbers, get_buffers, iterate_region
from distmcmc.kernels.state import BlockView, SweepParameters, TileArrays

_STEP_SIZE_JITTER = 0.3  # The half-width of a uniform factor around 1.
_PRIOR_ENDPOINT_CORRECTION = 1 / 16
_LIKELIHOOD_ENDPOINT_CORRECTION = 1 / 24
# A trajectory's duration, times the frequency of the modes that each term dominates.
_PRIOR_PHASE = 3.7
_LIKELIHOOD_PHASE = 0.8
_MAX_DURATION = 12.0
_MAX_STEP_COUNT = 128
_INNER_STEP_FACTOR = 1.1  # Leapfrog steps between two kicks, times the likelihood's frequency.
_MAX_INNER_STEP_COUNT = 7


@jit_function
def draw_momentum(
    buffers: BlockBuffers,
    layout: BufferLayout,
    offsets: VectorOffsets,
    view: BlockView,
    step_size: float,
    key: RandomKey,
) -> tuple[float, float]:
    """Set the diagonal mass matrix, and draw the momentum.

    Return the kinetic energy, and the mean fraction of the mass that is the likelihood's curvature.
    """
    normal_count = count_random_numbers(offsets, BLOCK_REGION)
    philox.fill_normal(buffers.normal, normal_count, key, philox.MOMENTUM_STREAM)
    twice_energy = create_sum()
    fraction_sum = create_sum()
    pixel_count = create_sum()
    for i, j, k in iterate_region(offsets, BLOCK_REGION):
        curvature = state.load_constant(view, state.LIKELIHOOD_CURVATURE, j)
        is_active = where(curvature > 0.0, 1.0, 0.0)
        prior_precision = precisions.compute_total_precision(buffers.precision, layout, i)
        mass = prior_precision + curvature + (1.0 - is_active)
        momentum = buffers.normal[k] * sqrt(mass)
        inverse_mass = is_active / mass
        buffers.momentum[i] = momentum
        buffers.step_over_mass[i] = inverse_mass * step_size
        buffers.initial_force[i] = compute_prior_force(buffers.u, buffers.precision, layout, i)
        twice_energy = add_to_sum(twice_energy, momentum * momentum * inverse_mass)
        fraction_sum = add_to_sum(fraction_sum, curvature * inverse_mass)
        pixel_count = add_to_sum(pixel_count, is_active)
    return reduce_sum(twice_energy) / 2, reduce_sum(fraction_sum) / reduce_sum(pixel_count)


@jit_function
def _apply_leapfrog_step(
    buffers: BlockBuffers,
    layout: BufferLayout,
    offsets: VectorOffsets,
    u: Span,
    u_next: Span,
    kick_duration: float,
) -> None:
    """Apply a kick from the prior for `kick_duration`, and then the drift of a full step.

    A pixel that would cross u = 0 keeps its position and negates its momentum. That too is
    reversible and volume-preserving, and its energy error is of second order in the step size,
    where that of a reflection is of first order.
    """
    duration = broadcast_float(kick_duration)
    for i, _, _ in iterate_region(offsets, BLOCK_REGION):
        force = compute_prior_force(u, buffers.precision, layout, i)
        momentum = buffers.momentum[i] + duration * force
        position = u[i] + buffers.step_over_mass[i] * momentum
        u_next[i] = where(position < 0.0, u[i], position)
        buffers.momentum[i] = multiply_by_sign(momentum, position)


@jit_function
def _compute_final_energy(
    buffers: BlockBuffers,
    layout: BufferLayout,
    offsets: VectorOffsets,
    view: BlockView,
    u: Span,
    step_size: float,
    kick_duration: float,
) -> float:
    """Compute the kinetic energy after the prior's last kick, plus the prior's energy change."""
    kinetic_sum = create_sum()
    twice_work = create_sum()
    for i, j, _ in iterate_region(offsets, BLOCK_REGION):
        force = compute_prior_force(u, buffers.precision, layout, i)
        momentum = buffers.momentum[i] + force * kick_duration
        kinetic_sum = add_to_sum(kinetic_sum, momentum * momentum * buffers.step_over_mass[i])
        # The trapezoidal rule is exact for a quadratic energy.
        twice_work = add_to_sum(twice_work, (u[i] - view.u[j]) * (force + buffers.initial_force[i]))
    return (reduce_sum(kinetic_sum) / step_size - reduce_sum(twice_work)) / 2


@jit_inline
def _get_kick_weight(kick_index: int, step_count: int, endpoint_correction: float) -> float:
    """Return the duration in steps of kick 0 to `step_count`. The weights are symmetric in time.

    Leapfrog's energy error comes from the two ends of a trajectory. Moving a sixteenth of a step
    from each end's kick to its neighbour cancels the leading term for a quadratic energy.
    """
    adjacent_end_count = int(kick_index == 1) + int(kick_index == step_count - 1)
    base_weight = 0.5 - endpoint_correction if kick_index in (0, step_count) else 1.0
    return base_weight + adjacent_end_count * endpoint_correction


@jit_inline
def choose_step_counts(tuned_step_size: float, likelihood_fraction: float) -> tuple[int, int]:
    """Return the number of outer steps, and of leapfrog steps in each. Neither may depend on u.

    Modes that the prior dominates oscillate at a frequency near sqrt(1 - `likelihood_fraction`),
    and those that the likelihood dominates near sqrt(`likelihood_fraction`). A trajectory is long
    enough for the slower kind, or for the slowest mode that the block's fixed boundary allows.
    """
    prior_frequency = math.sqrt(max(1 - likelihood_fraction, 1e-6))
    likelihood_frequency = math.sqrt(likelihood_fraction)
    duration = max(_PRIOR_PHASE / prior_frequency, _LIKELIHOOD_PHASE / likelihood_frequency)
    step_count = min(min(duration, _MAX_DURATION) / tuned_step_size, _MAX_STEP_COUNT)
    inner_step_count = min(_INNER_STEP_FACTOR / likelihood_frequency, _MAX_INNER_STEP_COUNT)
    outer_step_count = max(int(step_count / inner_step_count + 0.5), 1)
    return outer_step_count, max(int(step_count / outer_step_count + 0.5), 1)


@jit_function
def _run_trajectory(
    buffers: BlockBuffers,
    layout: BufferLayout,
    offsets: VectorOffsets,
    view: BlockView,
    tuned_step_size: float,
    key: RandomKey,
) -> tuple[float, float]:
    """Integrate one trajectory, and write its end to the tile if it is accepted.

    Return the acceptance probability, and the resulting change in the log likelihood.
    """
    jitter = 2 * philox.draw_uniform(key, philox.TRAJECTORY_STREAM, 0) - 1
    step_size = float(np.float32(tuned_step_size * (1 + _STEP_SIZE_JITTER * jitter)))
    initial_energy, fraction = draw_momentum(buffers, layout, offsets, view, step_size, key)
    outer_step_count, inner_step_count = choose_step_counts(tuned_step_size, fraction)
    step_count = outer_step_count * inner_step_count
    outer_step_size = inner_step_count * step_size
    u = buffers.u
    u_next = buffers.u_next

    likelihood.load_rates(buffers, layout, offsets, view)
    for outer_step in range(outer_step_count):
        weight = _get_kick_weight(outer_step, outer_step_count, _LIKELIHOOD_ENDPOINT_CORRECTION)
        duration = outer_step_size * weight
        likelihood.apply_likelihood_kick(buffers, layout, offsets, u, view.is_squared, duration)
        for inner_step in range(inner_step_count):
            step = outer_step * inner_step_count + inner_step
            duration = step_size * _get_kick_weight(step, step_count, _PRIOR_ENDPOINT_CORRECTION)
            _apply_leapfrog_step(buffers, layout, offsets, u, u_next, duration)
            u_previous = u
            u = u_next
            u_next = u_previous
        likelihood.compute_rate_change(buffers, layout, offsets, view, u)
    log_likelihood_change = likelihood.compute_log_likelihood_change(buffers, offsets)
    weight = _get_kick_weight(outer_step_count, outer_step_count, _LIKELIHOOD_ENDPOINT_CORRECTION)
    duration = outer_step_size * weight
    likelihood.apply_likelihood_kick(buffers, layout, offsets, u, view.is_squared, duration)
    duration = step_size * _get_kick_weight(0, step_count, _PRIOR_ENDPOINT_CORRECTION)
    final_energy = _compute_final_energy(buffers, layout, offsets, view, u, step_size, duration)

    error = final_energy - initial_energy - log_likelihood_change
    acceptance_probability = exp_scalar(-max(error, 0.0)) if math.isfinite(error) else 0.0
    if philox.draw_uniform(key, philox.TRAJECTORY_STREAM, 1) >= acceptance_probability:
        return acceptance_probability, 0.0
    for i, j, _ in iterate_region(offsets, BLOCK_REGION):
        view.u[j] = u[i]
    return acceptance_probability, log_likelihood_change


@jit_kernel
def update_blocks(
    jobs: NDArray[np.int64],
    sweep: SweepParameters,
    arrays: TileArrays,
    layout: BufferLayout,
    scratch: NDArray[np.float32],
) -> None:
    """Update each (chain, block) of `jobs`. The blocks must have the same colour."""
    buffers = get_buffers(scratch, layout)
    previous_shape_index = -1
    for job in range(len(jobs)):
        chain = jobs[job, 0]
        block = jobs[job, 1]
        shape_index = arrays.blocks[block, state.BLOCK_SHAPE_INDEX]
        if shape_index != previous_shape_index:
            clear_convolution_inputs(buffers, layout)
            previous_shape_index = shape_index
        offsets = get_vector_offsets(layout, shape_index)
        view = state.get_block_view(arrays, chain, block)
        key = state.create_random_key(sweep, chain, arrays.blocks[block, state.BLOCK_ID])
        hyperparameters = sweep.hyperparameters[chain]
        precisions.draw_labels(buffers, offsets, view, hyperparameters, key)
        precisions.draw_precisions(buffers, layout, offsets, view, hyperparameters, key)
        step_size = arrays.step_sizes[chain, block]
        probability, change = _run_trajectory(buffers, layout, offsets, view, step_size, key)
        if get_thread_index() == 0:
            statistics = arrays.block_statistics[chain, block]
            statistics[state.BLOCK_COUNT] = 1.0
            statistics[state.STEP_SIZE] = step_size
            statistics[state.ACCEPTANCE_PROBABILITY] = probability
            statistics[state.LOG_LIKELIHOOD_CHANGE] = change
