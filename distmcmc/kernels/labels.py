"""The conditional distribution of the labels θ: 1 for a Laplace pixel, 0 for a Gaussian one."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmcmc.kernels import state
from distmcmc.kernels.elementary import exp
from distmcmc.kernels.primitives import Floats, broadcast_float, fabs, jit_inline
from distmcmc.kernels.state import BlockView, get_constant_row, load_constant, load_with_prefetch


class LabelCoefficients(NamedTuple):
    """The log odds of θ = 1 are ``log_odds - laplace * S1 + gaussian * S2``."""

    log_odds: Floats
    laplace: Floats
    gaussian: Floats


@jit_inline
def compute_label_coefficients(hyperparameters: NDArray[np.float64]) -> LabelCoefficients:
    """Broadcast the coefficients that one chain's hyperparameters imply."""
    return LabelCoefficients(
        broadcast_float(hyperparameters[state.LOG_ODDS]),
        broadcast_float(1 / hyperparameters[state.TAU_L]),
        broadcast_float(0.5 / hyperparameters[state.TAU_G] ** 2),
    )


@jit_inline
def compute_edge_sums(view: BlockView, j: int) -> tuple[Floats, Floats]:
    """Compute S1 and S2: the sums of |γ d| and (γ d)² over a pixel's edges, for differences d."""
    u = view.u
    s1 = broadcast_float(0)
    s2 = broadcast_float(0)
    for axis, stride in enumerate(view.strides):
        weight = get_constant_row(view, state.EDGE_WEIGHT + axis)
        forward = load_with_prefetch(weight, j) * (u[j + stride] - u[j])
        backward = weight[j - stride] * (u[j - stride] - u[j])
        s1 += fabs(forward) + fabs(backward)
        s2 += forward * forward + backward * backward
    return s1, s2


@jit_inline
def compute_laplace_probability(
    view: BlockView, j: int, s1: Floats, s2: Floats, coefficients: LabelCoefficients
) -> Floats:
    """Compute P(θ = 1 | u) from a pixel's edge sums `s1` and `s2`."""
    log_odds = coefficients.log_odds + load_constant(view, state.LABEL_BIAS, j)
    return 1.0 / (1.0 + exp(s1 * coefficients.laplace - s2 * coefficients.gaussian - log_odds))
