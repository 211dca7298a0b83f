"""Updates of τ_l, τ_g and ρ from sums over all pixels. Every worker draws the same values.

Each hyperparameter is updated on an unconstrained scale, as log τ or logit ρ.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmcmc.kernels import philox, state
from distmcmc.kernels.fixed_point import convert_to_float
from distmcmc.kernels.philox import HYPERPARAMETER_STREAM, RandomKey
from distmcmc.kernels.primitives import jit_function, jit_kernel
from distmcmc.kernels.state import RHO, TAU_G, TAU_L, SweepParameters

# Columns of a sweep's traces after TAU_L, TAU_G and RHO, as in `sampling.state.TRACE_NAMES`.
_TOTAL_TRACE = 3
_LOG_DENSITY_TRACE = 4
_ACCEPTANCE_TRACE = 5
_STEP_SIZE_TRACE = 6

_SLICE_UPDATE_COUNT = 3  # Enough for a nearly independent draw.
_INITIAL_SLICE_UPDATE_COUNT = 100  # Far from the mode, each update only halves the distance.
_SLICE_PERIOD = 4  # Sweeps. The others use overrelaxation.
_MAX_SLICE_POSITION = 200  # In the random stream, which limits the shrinkage steps.
_MODE_SEARCH_RADIUS = 24.0
_BISECTION_COUNT = 28


class ScalePrior(NamedTuple):
    """A density of τ: normal × log-normal × τ^power × (1 + rate τ / shape)^-shape.

    The defaults make each factor constant.
    """

    mean: float = 0.0
    sd: float = math.inf
    median: float = 1.0
    log_sd: float = math.inf
    power: float = 0.0
    rate: float = 0.0
    shape: float = 1.0


class Hyperprior(NamedTuple):
    """The prior of the hyperparameters, and the constants of the image's prior."""

    is_sampled: tuple[bool, bool, bool]  # Indexed by TAU_L, TAU_G and RHO.
    scale_priors: tuple[ScalePrior, ScalePrior]  # Indexed by TAU_L and TAU_G.
    tau_ratio: float  # τ_l / τ_g, or 0 if they are not tied.
    alpha: float  # Of the beta prior of ρ.
    beta: float
    laplace_offset: float  # Added to the log weight of the Laplace component.
    pixel_count: float
    normalizer_power: float  # The power of τ_g that normalizes the common scale.
    tau_min: float


class SufficientStatistics(NamedTuple):
    """All that the hyperparameters' conditional distribution needs of the image and the labels."""

    laplace_count: float
    s1_sum: float  # Over the Laplace pixels.
    s2_sum: float  # Over the Gaussian pixels.


@jit_function
def _compute_log_scale_prior(prior: ScalePrior, tau: float) -> float:
    normal_score = (tau - prior.mean) / prior.sd
    log_normal_score = math.log(tau / prior.median) / prior.log_sd
    shrinkage = prior.shape * math.log1p(prior.rate * tau / prior.shape)
    return prior.power * math.log(tau) - shrinkage - (normal_score**2 + log_normal_score**2) / 2


@jit_function
def _compute_log_laplace_weight(prior: Hyperprior, hyperparameters: NDArray[np.float64]) -> float:
    return math.log(hyperparameters[RHO] / (2 * hyperparameters[TAU_L])) + prior.laplace_offset


@jit_function
def _compute_log_gaussian_weight(hyperparameters: NDArray[np.float64]) -> float:
    return math.log((1 - hyperparameters[RHO]) / (math.sqrt(2 * math.pi) * hyperparameters[TAU_G]))


@jit_function
def compute_log_prior(
    prior: Hyperprior, statistics: SufficientStatistics, hyperparameters: NDArray[np.float64]
) -> float:
    """Compute the log prior density of the image, labels and hyperparameters, up to a constant."""
    tau_l = hyperparameters[TAU_L]
    tau_g = hyperparameters[TAU_G]
    log_density = prior.normalizer_power * math.log(tau_g)
    if statistics.laplace_count:
        log_weight = _compute_log_laplace_weight(prior, hyperparameters)
        log_density += statistics.laplace_count * log_weight - statistics.s1_sum / tau_l
    gaussian_count = prior.pixel_count - statistics.laplace_count
    if gaussian_count:
        log_weight = _compute_log_gaussian_weight(hyperparameters)
        log_density += gaussian_count * log_weight - statistics.s2_sum / (2 * tau_g**2)
    for column in TAU_L, TAU_G:
        if prior.is_sampled[column]:
            tau = hyperparameters[column]
            if tau < prior.tau_min:
                return -math.inf
            log_density += _compute_log_scale_prior(prior.scale_priors[column], tau)
    if prior.is_sampled[RHO]:
        log_density += (prior.alpha - 1) * math.log(hyperparameters[RHO])
        log_density += (prior.beta - 1) * math.log(1 - hyperparameters[RHO])
    return log_density


@jit_function
def set_hyperparameter(
    prior: Hyperprior, hyperparameters: NDArray[np.float64], column: int, value: float
) -> None:
    """Set one hyperparameter, and τ_l too if it is tied to τ_g."""
    hyperparameters[column] = value
    if prior.tau_ratio:
        hyperparameters[TAU_L] = prior.tau_ratio * hyperparameters[TAU_G]


class _Conditional(NamedTuple):
    """The conditional distribution of one column of one chain's hyperparameters."""

    prior: Hyperprior
    statistics: SufficientStatistics
    hyperparameters: NDArray[np.float64]
    column: int


@jit_function
def _set_position(conditional: _Conditional, position: float) -> float:
    """Set log τ or logit ρ to `position`, and return the log density on that scale."""
    prior, statistics, hyperparameters, column = conditional
    if column == RHO:
        value = 1 / (1 + math.exp(-position))
        log_jacobian = math.log(value * (1 - value))
    else:
        value = math.exp(position)
        log_jacobian = position
    set_hyperparameter(prior, hyperparameters, column, value)
    return compute_log_prior(prior, statistics, hyperparameters) + log_jacobian


@jit_function
def _draw_slice_level(conditional: _Conditional, key: RandomKey) -> tuple[float, float]:
    """Return the current log τ or logit ρ, and the log of a uniform height under its density."""
    value = conditional.hyperparameters[conditional.column]
    position = math.log(value / (1 - value) if conditional.column == RHO else value)
    log_uniform = math.log(philox.draw_uniform(key, HYPERPARAMETER_STREAM, 0))
    return position, _set_position(conditional, position) + log_uniform


@jit_function
def _apply_overrelaxation(conditional: _Conditional, key: RandomKey) -> None:
    """Propose the reflection about the mode, which moves further than an independent draw.

    The bisection for the mode does not depend on the current value, so the proposal is its own
    inverse, and a Metropolis test makes the update exact.
    """
    start, level = _draw_slice_level(conditional, key)
    mode = 0.0
    half_width = _MODE_SEARCH_RADIUS
    for _ in range(_BISECTION_COUNT):
        half_width /= 2
        density_below = _set_position(conditional, mode - half_width / 16)
        density_above = _set_position(conditional, mode + half_width / 16)
        mode += -half_width if density_above < density_below else half_width
    if not _set_position(conditional, 2 * mode - start) > level:
        _set_position(conditional, start)


@jit_function
def _apply_slice_update(conditional: _Conditional, key: RandomKey) -> None:
    """Apply Neal's slice sampler, with stepping out by 1 and shrinkage."""
    start, level = _draw_slice_level(conditional, key)
    lower = start - philox.draw_uniform(key, HYPERPARAMETER_STREAM, 1)
    upper = lower + 1
    while _set_position(conditional, lower) > level:
        lower -= 1
    while _set_position(conditional, upper) > level:
        upper += 1
    for stream_position in range(2, _MAX_SLICE_POSITION):
        uniform = philox.draw_uniform(key, HYPERPARAMETER_STREAM, stream_position)
        candidate = lower + (upper - lower) * uniform
        if _set_position(conditional, candidate) > level:
            return
        if candidate < start:
            lower = candidate
        else:
            upper = candidate
    _set_position(conditional, start)


@jit_kernel
def update_log_odds(prior: Hyperprior, hyperparameters: NDArray[np.float64]) -> None:
    """Recompute the log odds of one chain's labels from its τ_l, τ_g and ρ."""
    log_laplace_weight = _compute_log_laplace_weight(prior, hyperparameters)
    log_odds = log_laplace_weight - _compute_log_gaussian_weight(hyperparameters)
    hyperparameters[state.LOG_ODDS] = min(max(log_odds, -state.MAX_LOG_ODDS), state.MAX_LOG_ODDS)


@jit_kernel
def update_chain_hyperparameters(
    prior: Hyperprior,
    statistics: SufficientStatistics,
    hyperparameters: NDArray[np.float64],
    seed: int,
    chain_id: int,
    sweep_index: int,
) -> None:
    """Update each of one chain's sampled hyperparameters from its conditional distribution."""
    is_overrelaxed = sweep_index % _SLICE_PERIOD > 0
    if is_overrelaxed:
        cycle_count = 1
    elif sweep_index:
        cycle_count = _SLICE_UPDATE_COUNT
    else:
        cycle_count = _INITIAL_SLICE_UPDATE_COUNT
    for update_index in range(3 * cycle_count):
        column = update_index % 3
        if not prior.is_sampled[column]:
            continue
        conditional = _Conditional(prior, statistics, hyperparameters, column)
        key = RandomKey(seed, chain_id, sweep_index, update_index)
        if is_overrelaxed:
            _apply_overrelaxation(conditional, key)
        else:
            _apply_slice_update(conditional, key)
    update_log_odds(prior, hyperparameters)


@jit_kernel
def draw_hyperparameters(
    prior: Hyperprior,
    sweep: SweepParameters,
    sums: NDArray[np.int64],
    log_likelihood: NDArray[np.float64],
    traces: NDArray[np.float64],
) -> None:
    """Update `sweep.hyperparameters` and `log_likelihood` (chains,), and fill in `traces`.

    `sums` are the fixed-point sums of the statistics of all blocks. `traces` is (chains, 7).
    """
    for chain in range(len(sums)):
        hyperparameters = sweep.hyperparameters[chain]
        chain_sums = sums[chain]
        statistics = SufficientStatistics(
            convert_to_float(chain_sums[state.LAPLACE_COUNT]),
            convert_to_float(chain_sums[state.S1_SUM]),
            convert_to_float(chain_sums[state.S2_SUM]),
        )
        chain_id = sweep.chain_ids[chain]
        update_chain_hyperparameters(
            prior, statistics, hyperparameters, sweep.seed, chain_id, sweep.sweep_index
        )
        log_likelihood[chain] += convert_to_float(chain_sums[state.LOG_LIKELIHOOD_CHANGE])
        log_prior = compute_log_prior(prior, statistics, hyperparameters)
        block_count = max(convert_to_float(chain_sums[state.BLOCK_COUNT]), 1.0)
        acceptance_sum = convert_to_float(chain_sums[state.ACCEPTANCE_PROBABILITY])
        trace = traces[chain]
        for column in TAU_L, TAU_G, RHO:
            trace[column] = hyperparameters[column]
        trace[_TOTAL_TRACE] = convert_to_float(chain_sums[state.TOTAL_ACTIVITY])
        trace[_LOG_DENSITY_TRACE] = log_likelihood[chain] + log_prior
        trace[_ACCEPTANCE_TRACE] = acceptance_sum / block_count
        trace[_STEP_SIZE_TRACE] = convert_to_float(chain_sums[state.STEP_SIZE]) / block_count
