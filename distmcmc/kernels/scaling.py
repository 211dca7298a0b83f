"""Joint Metropolis-Hastings scaling of the τs and of the image, with the labels marginalized.

The conditional distribution of τ given u is much narrower than its posterior, so Gibbs updates mix
slowly. The centred scaling move multiplies the τs by s, and scales each pixel's deviation from its
centre r, which is its mean over a window of warm-up:

    φ(u') = s φ(u),    φ(u) = u - (1 - k) r - k r² / u.

φ is nearly u - r, but tends to minus infinity at u = 0, so u' stays positive. The move is lifted:
log s keeps its sign until a rejection, which explores faster than a random walk.

Every few sweeps, the global scaling move uses r = 0 instead. It changes the total activity, which
block updates can hardly do under a stiff prior.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmcmc.kernels import labels, philox, state
from distmcmc.kernels.elementary import compute_log_ratio, exp
from distmcmc.kernels.fixed_point import convert_to_float
from distmcmc.kernels.hyperparameters import Hyperprior, SufficientStatistics, compute_log_prior
from distmcmc.kernels.layout import (
    BLOCK_REGION,
    BufferLayout,
    VectorOffsets,
    get_vector_offsets,
)
from distmcmc.kernels.likelihood import compute_block_log_likelihood_ratio
from distmcmc.kernels.primitives import (
    Floats,
    add_to_sum,
    broadcast_float,
    create_sum,
    fabs,
    get_span,
    get_thread_index,
    jit_function,
    jit_inline,
    jit_kernel,
    reduce_sum,
    sqrt,
    where,
)
from distmcmc.kernels.regions import get_buffers, iterate_range, iterate_region
from distmcmc.kernels.state import RHO, TAU_G, TAU_L, BlockView, SweepParameters, TileArrays

_BARRIER_WEIGHT = 0.2  # k
_MIN_DIVISOR = 1e-12  # A dropped pixel has u = r = 0.
_MAX_LOG_RATIO = 1e20  # A block whose terms are larger, or NaN, forces a rejection.
_GLOBAL_SCALING_PERIOD = 5  # Sweeps.


class _MixtureTerms(NamedTuple):
    """A pixel's mixture density, in the form that the log-sum-exp trick uses."""

    is_laplace: Floats  # 1 where the Laplace component is the larger one, and otherwise 0.
    energy: Floats  # Of the larger component.
    relative_density: Floats  # The mixture's density over that of the larger component.


@jit_inline
def get_log_scale_column(sweep_index: int) -> int:
    """Return the column of the hyperparameters that has log s for this sweep's kind of move."""
    if sweep_index % _GLOBAL_SCALING_PERIOD:
        return state.CENTRED_LOG_SCALE
    return state.GLOBAL_LOG_SCALE


@jit_inline
def _get_centre_weight(sweep: SweepParameters) -> Floats:
    is_centred = get_log_scale_column(sweep.sweep_index) == state.CENTRED_LOG_SCALE
    return broadcast_float(1.0 if is_centred else 0.0)


@jit_kernel
def choose_scales(sweep: SweepParameters) -> None:
    """Set s - 1 of each chain's proposal in `sweep.scaling_moves`."""
    for chain in range(len(sweep.chain_ids)):
        log_scale = sweep.hyperparameters[chain, get_log_scale_column(sweep.sweep_index)]
        sweep.scaling_moves[chain, state.SCALE_MINUS_ONE] = np.float32(math.expm1(log_scale))


@jit_kernel
def propose_scaling(
    jobs: NDArray[np.int64],
    sweep: SweepParameters,
    arrays: TileArrays,
    _layout: BufferLayout,
    _scratch: NDArray[np.float32],
) -> None:
    """For each (chain, start, stop), write u' for that range of pixels, halo included."""
    row_stride = arrays.chain_rows.shape[2]
    for job in range(len(jobs)):
        chain = jobs[job, 0]
        rows = get_span(arrays.chain_rows[chain], 0)
        scale_minus_one = broadcast_float(sweep.scaling_moves[chain, state.SCALE_MINUS_ONE])
        centre_weight = _get_centre_weight(sweep)
        for j in iterate_range(jobs[job, 1], jobs[job, 2]):
            u = rows[j]
            centre = rows[state.SCALING_CENTRE * row_stride + j] * centre_weight
            # u' is the positive root of u'² - z u' - q.
            q = _BARRIER_WEIGHT * centre * centre
            z = u - q / (u + _MIN_DIVISOR)
            z += scale_minus_one * (z - (1 - _BARRIER_WEIGHT) * centre)
            stable_sum = sqrt(z * z + 4.0 * q) + fabs(z)
            proposal = where(z < 0.0, 2.0 * q / stable_sum, 0.5 * stable_sum)
            rows[state.SCALING_PROPOSAL * row_stride + j] = proposal


@jit_kernel
def apply_proposal(
    jobs: NDArray[np.int64],
    sweep: SweepParameters,
    arrays: TileArrays,
    _layout: BufferLayout,
    _scratch: NDArray[np.float32],
) -> None:
    """For each (chain, start, stop), copy u' to u in that range if the chain accepted it."""
    row_stride = arrays.chain_rows.shape[2]
    for job in range(len(jobs)):
        chain = jobs[job, 0]
        if not sweep.scaling_moves[chain, state.IS_SCALING_ACCEPTED]:
            continue
        rows = get_span(arrays.chain_rows[chain], 0)
        for j in iterate_range(jobs[job, 1], jobs[job, 2]):
            rows[j] = rows[state.SCALING_PROPOSAL * row_stride + j]


@jit_inline
def _compute_derivative(u: Floats, centre: Floats) -> Floats:
    """Compute φ'(u)."""
    ratio = centre / (u + _MIN_DIVISOR)
    return 1.0 + _BARRIER_WEIGHT * ratio * ratio


@jit_inline
def _compute_mixture_terms(
    prior_log_odds: Floats, laplace_energy: Floats, gaussian_energy: Floats
) -> _MixtureTerms:
    log_odds = prior_log_odds - laplace_energy + gaussian_energy
    return _MixtureTerms(
        where(log_odds > 0.0, 1.0, 0.0),
        where(log_odds > 0.0, laplace_energy, gaussian_energy),
        1.0 + exp(0.0 - fabs(log_odds)),
    )


@jit_function
def _compute_log_prior_change(
    offsets: VectorOffsets, old: BlockView, new: BlockView, sweep: SweepParameters, chain: int
) -> float:
    """Compute a block's log prior ratio plus log Jacobian, less the powers of s that cancel."""
    log_odds, laplace, gaussian = labels.compute_label_coefficients(sweep.hyperparameters[chain])
    scale = 1 + sweep.scaling_moves[chain, state.SCALE_MINUS_ONE]
    centre_weight = _get_centre_weight(sweep)
    s1_correction = broadcast_float(1 / scale - 1)
    s2_correction = broadcast_float(1 / scale**2 - 1)
    centres = state.get_chain_row(old, state.SCALING_CENTRE)
    change = create_sum()
    for _, j, _ in iterate_region(offsets, BLOCK_REGION):
        biased_log_odds = log_odds + state.get_constant_row(old, state.LABEL_BIAS)[j]
        s1, s2 = labels.compute_edge_sums(old, j)
        before = _compute_mixture_terms(biased_log_odds, s1 * laplace, s2 * gaussian)
        s1, s2 = labels.compute_edge_sums(new, j)
        s1 = s1 + s1 * s1_correction
        s2 = s2 + s2 * s2_correction
        after = _compute_mixture_terms(biased_log_odds, s1 * laplace, s2 * gaussian)
        centre = state.load_with_prefetch(centres, j) * centre_weight
        log_remainder = compute_log_ratio(
            after.relative_density * _compute_derivative(old.u[j], centre),
            before.relative_density * _compute_derivative(new.u[j], centre),
        )
        label_change = after.is_laplace - before.is_laplace
        change = add_to_sum(
            change, label_change * log_odds + (before.energy - after.energy) + log_remainder
        )
    return reduce_sum(change)


@jit_kernel
def compute_block_log_ratios(
    jobs: NDArray[np.int64],
    sweep: SweepParameters,
    arrays: TileArrays,
    layout: BufferLayout,
    scratch: NDArray[np.float32],
) -> None:
    """For each (chain, block), write its pixels' terms of the log acceptance ratio."""
    buffers = get_buffers(scratch, layout)
    for job in range(len(jobs)):
        chain = jobs[job, 0]
        block = jobs[job, 1]
        offsets = get_vector_offsets(layout, arrays.blocks[block, state.BLOCK_SHAPE_INDEX])
        old = state.get_block_view(arrays, chain, block)
        proposal = state.get_chain_row(old, state.SCALING_PROPOSAL)
        new = BlockView(old.strides, old.row_stride, old.is_squared, proposal, old.constants)
        likelihood_change = compute_block_log_likelihood_ratio(buffers, layout, offsets, old, new)
        prior_change = _compute_log_prior_change(offsets, old, new, sweep, chain)
        is_valid = abs(likelihood_change + prior_change) < _MAX_LOG_RATIO
        if get_thread_index() == 0:
            statistics = arrays.block_statistics[chain, block]
            statistics[state.LOG_LIKELIHOOD_CHANGE] = (
                likelihood_change if is_valid else -_MAX_LOG_RATIO
            )
            statistics[state.LOG_PRIOR_CHANGE] = prior_change if is_valid else 0.0


@jit_kernel
def accept_or_reject(
    prior: Hyperprior,
    sweep: SweepParameters,
    sums: NDArray[np.int64],
    log_likelihood: NDArray[np.float64],
) -> None:
    """Apply the Metropolis-Hastings test to each chain, and update all of its state but the image.

    `sums` are the fixed-point sums of the statistics of all blocks. `log_likelihood` has shape
    (chains,). The outcome is written to `sweep.scaling_moves`.
    """
    for chain in range(len(sums)):
        hyperparameters = sweep.hyperparameters[chain]
        scale = 1 + sweep.scaling_moves[chain, state.SCALE_MINUS_ONE]
        # The blocks' terms are relative to a constant image whose labels are all equal.
        laplace_count = prior.pixel_count if hyperparameters[RHO] == 1 else 0.0
        baseline = SufficientStatistics(laplace_count, 0.0, 0.0)
        old_log_prior = compute_log_prior(prior, baseline, hyperparameters)
        old_tau_l = hyperparameters[TAU_L]
        old_tau_g = hyperparameters[TAU_G]
        hyperparameters[TAU_L] *= scale if prior.is_sampled[TAU_L] or prior.tau_ratio else 1.0
        hyperparameters[TAU_G] *= scale if prior.is_sampled[TAU_G] else 1.0
        dimension = prior.pixel_count + int(prior.is_sampled[TAU_L]) + int(prior.is_sampled[TAU_G])
        likelihood_change = convert_to_float(sums[chain, state.LOG_LIKELIHOOD_CHANGE])
        new_log_prior = compute_log_prior(prior, baseline, hyperparameters)
        log_ratio = new_log_prior - old_log_prior + dimension * math.log(scale)
        log_ratio += likelihood_change + convert_to_float(sums[chain, state.LOG_PRIOR_CHANGE])
        move = sweep.scaling_moves[chain]
        move[state.SCALING_PROBABILITY] = math.exp(min(log_ratio, 0.0))
        key = state.create_random_key(sweep, chain, 0)
        uniform = philox.draw_uniform(key, philox.SCALING_STREAM, 0)
        move[state.IS_SCALING_ACCEPTED] = uniform < move[state.SCALING_PROBABILITY]
        if move[state.IS_SCALING_ACCEPTED]:
            log_likelihood[chain] += likelihood_change
        else:
            hyperparameters[TAU_L] = old_tau_l
            hyperparameters[TAU_G] = old_tau_g
            hyperparameters[get_log_scale_column(sweep.sweep_index)] *= -1
