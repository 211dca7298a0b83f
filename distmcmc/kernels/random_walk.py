"""Kernels of the paper's Table 1: Metropolis updates of one pixel, label or scalar at a time.

The caller draws the random numbers. A proposal is accepted if its log acceptance ratio exceeds the
corresponding element of `log_uniform`.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmcmc.kernels import state
from distmcmc.kernels.hyperparameters import (
    Hyperprior,
    SufficientStatistics,
    compute_log_prior,
    set_hyperparameter,
    update_log_odds,
)
from distmcmc.kernels.primitives import jit_inline, jit_kernel
from distmcmc.kernels.state import RHO, TAU_G, TAU_L


class MetropolisModel(NamedTuple):
    """The posterior's constants, with the image and the data flattened."""

    is_squared: bool
    active_pixels: NDArray[np.int64]  # The indices of those that are not dropped.
    neighbours: NDArray[np.uint32]  # (pixels, 2 × axes)
    edge_weights: NDArray[np.float64]  # (pixels, 2 × axes): γ, which is 0 where there is no edge
    is_label_sampled: NDArray[np.bool]  # (pixels,)
    field: NDArray[np.float64]  # (pixels,): the weight in the total.
    counts: NDArray[np.float64]
    # The system matrix in CSC format.
    column_starts: NDArray[np.int64]
    row_indices: NDArray[np.uint32]
    matrix_entries: NDArray[np.float64]


class ChainState(NamedTuple):
    """One chain's arrays, which the kernels update in place."""

    rows: NDArray[np.float32]  # (CHAIN_ROW_COUNT, pixels)
    theta: NDArray[np.float64]  # (pixels,)
    rate: NDArray[np.float64]  # The expected counts λ.
    hyperparameters: NDArray[np.float64]


@jit_inline
def _compute_log_prior_change(
    model: MetropolisModel, chain: ChainState, pixel: int, new_u: float
) -> float:
    u = chain.rows[state.U]
    tau_l = chain.hyperparameters[TAU_L]
    tau_g = chain.hyperparameters[TAU_G]
    change = 0.0
    for edge in range(model.edge_weights.shape[1]):
        neighbour = model.neighbours[pixel, edge]
        gamma = model.edge_weights[pixel, edge]
        if gamma:
            old_difference = gamma * abs(float(u[pixel]) - u[neighbour])
            new_difference = gamma * abs(new_u - u[neighbour])
            laplace_count = chain.theta[pixel] + chain.theta[neighbour]
            change -= laplace_count * (new_difference - old_difference) / tau_l
            square_change = new_difference**2 - old_difference**2
            change -= (2 - laplace_count) * square_change / (2 * tau_g**2)
    return change


@jit_inline
def _compute_log_likelihood_change(
    model: MetropolisModel, rate: NDArray[np.float64], pixel: int, activity_change: float
) -> float:
    change = 0.0
    for entry in range(model.column_starts[pixel], model.column_starts[pixel + 1]):
        row = model.row_indices[entry]
        rate_change = model.matrix_entries[entry] * activity_change
        change -= rate_change
        if model.counts[row]:
            change += model.counts[row] * math.log(1 + rate_change / rate[row])
    return change


@jit_kernel
def update_pixels_metropolis(
    model: MetropolisModel,
    chain: ChainState,
    proposal_sd: float,
    normal: NDArray[np.float64],
    log_uniform: NDArray[np.float64],
) -> tuple[float, float]:
    """Update each pixel in turn. Return the acceptance rate and the log likelihood's change."""
    u = chain.rows[state.U]
    accepted_count = 0
    log_likelihood_change = 0.0
    for index, pixel in enumerate(model.active_pixels):
        old_u = float(u[pixel])
        new_u = float(np.float32(u[pixel] + proposal_sd * normal[index]))
        if new_u < 0:  # Drawing again would make the proposal asymmetric.
            continue
        activity_change = new_u * new_u - old_u * old_u if model.is_squared else new_u - old_u
        change = _compute_log_likelihood_change(model, chain.rate, pixel, activity_change)
        if change + _compute_log_prior_change(model, chain, pixel, new_u) > log_uniform[index]:
            u[pixel] = new_u
            accepted_count += 1
            log_likelihood_change += change
            for entry in range(model.column_starts[pixel], model.column_starts[pixel + 1]):
                row = model.row_indices[entry]
                chain.rate[row] += model.matrix_entries[entry] * activity_change
    return accepted_count / len(model.active_pixels), log_likelihood_change


@jit_kernel
def update_labels_metropolis(
    model: MetropolisModel, chain: ChainState, log_uniform: NDArray[np.float64]
) -> tuple[SufficientStatistics, float]:
    """Propose to flip each label, and update the moments. Also return the total activity."""
    rows = chain.rows
    flat_log_odds = chain.hyperparameters[state.LOG_ODDS]
    tau_l = chain.hyperparameters[TAU_L]
    tau_g = chain.hyperparameters[TAU_G]
    laplace_count = 0.0
    s1_sum = 0.0
    s2_sum = 0.0
    total_activity = 0.0
    for index, pixel in enumerate(model.active_pixels):
        u = float(rows[state.U, pixel])
        s1 = 0.0
        s2 = 0.0
        for edge in range(model.edge_weights.shape[1]):
            neighbour = model.neighbours[pixel, edge]
            difference = model.edge_weights[pixel, edge] * abs(u - rows[state.U, neighbour])
            s1 += difference
            s2 += difference * difference
        log_odds = flat_log_odds - s1 / tau_l + s2 / (2 * tau_g**2)
        log_ratio = -log_odds if chain.theta[pixel] else log_odds
        if model.is_label_sampled[pixel] and log_ratio > log_uniform[index]:
            chain.theta[pixel] = 1 - chain.theta[pixel]
        theta = chain.theta[pixel]
        activity = u * u if model.is_squared else u
        laplace_count += theta
        s1_sum += theta * s1
        s2_sum += (1 - theta) * s2
        total_activity += activity * model.field[pixel]
        deviation = activity - rows[state.MOMENT_REFERENCE, pixel]
        rows[state.DEVIATION_SUM, pixel] += deviation
        rows[state.SQUARED_DEVIATION_SUM, pixel] += deviation**2
        rows[state.THETA_SUM, pixel] += theta
        rows[state.ACTIVITY, pixel] = activity
    return SufficientStatistics(laplace_count, s1_sum, s2_sum), total_activity


@jit_kernel
def update_hyperparameters_metropolis(
    prior: Hyperprior,
    statistics: SufficientStatistics,
    hyperparameters: NDArray[np.float64],
    increments: NDArray[np.float64],
    log_uniform: NDArray[np.float64],
    accepted_counts: NDArray[np.float64],
) -> float:
    """Propose to add `increments` to τ_l, τ_g and ρ in turn. Return the final log prior density."""
    log_density = compute_log_prior(prior, statistics, hyperparameters)
    for column in TAU_L, TAU_G, RHO:
        old_value = hyperparameters[column]
        new_value = old_value + increments[column]
        if prior.is_sampled[column] and 0 < new_value < (1 if column == RHO else math.inf):
            set_hyperparameter(prior, hyperparameters, column, new_value)
            new_log_density = compute_log_prior(prior, statistics, hyperparameters)
            if new_log_density - log_density > log_uniform[column]:
                log_density = new_log_density
                accepted_counts[column] += 1
            else:
                set_hyperparameter(prior, hyperparameters, column, old_value)
    update_log_odds(prior, hyperparameters)
    return log_density
