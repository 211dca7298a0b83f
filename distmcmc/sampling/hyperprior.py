"""Conversion of a posterior's hyperpriors to the numeric form that kernels take."""

import numpy as np
from numpy.typing import NDArray

from distmcmc.kernels.hyperparameters import Hyperprior, ScalePrior
from distmcmc.kernels.state import HYPERPARAMETER_COLUMN_COUNT, RHO, TAU_G, TAU_L
from distmcmc.model import prior as priors
from distmcmc.model.posterior import Posterior


def _build_scale_prior(hyperprior: object, posterior: Posterior) -> ScalePrior:
    match hyperprior:
        case priors.Frugal(k):
            return _build_scale_prior(priors.VAGUE, posterior)._replace(
                rate=float(k * posterior.resolution_cell_count),
                shape=float(posterior.shrinkage_shape),
            )
        case priors.Normal(mean, sd):
            return ScalePrior(mean=float(mean), sd=float(sd))
        case priors.LogNormal(median, log_sd):
            return ScalePrior(median=float(median), log_sd=float(log_sd), power=-1.0)
        case priors.Reciprocal():
            return ScalePrior(power=-1.0)
    return ScalePrior()


def build_hyperprior(posterior: Posterior) -> Hyperprior:
    """Build the kernels' `Hyperprior`. All numbers are floats, so that one compilation serves."""
    prior = posterior.prior
    alpha = 1.0
    beta = 1.0
    if isinstance(prior.rho, priors.Beta):
        alpha = prior.rho.alpha
        beta = prior.rho.beta
    elif isinstance(prior.rho, priors.Anchored):
        alpha = prior.rho.k * posterior.pixel_count + 0.5
        beta = alpha
    sampled_names = prior.sampled_hyperparameters
    return Hyperprior(
        is_sampled=("tau_l" in sampled_names, "tau_g" in sampled_names, "rho" in sampled_names),
        scale_priors=(
            _build_scale_prior(prior.tau_l, posterior),
            _build_scale_prior(prior.tau_g, posterior),
        ),
        tau_ratio=float(prior.tau_l.ratio if isinstance(prior.tau_l, priors.Ratio) else 0),
        alpha=float(alpha),
        beta=float(beta),
        laplace_offset=float(prior.get_laplace_offset(posterior.edges.effective_axis_count)),
        pixel_count=float(posterior.pixel_count),
        normalizer_power=float(posterior.component_count if prior.normalised else 0),
        tau_min=float(posterior.tau_min),
    )


def create_initial_hyperparameters(prior: priors.Prior, chain_count: int) -> NDArray[np.float64]:
    """Return (chains, columns) for the first labels: each fixed value, or a hyperprior's centre."""
    values = np.zeros(HYPERPARAMETER_COLUMN_COUNT)
    for column, hyperprior, default in (
        (TAU_G, prior.tau_g, 1.0),  # First, as τ_l may be tied to it.
        (TAU_L, prior.tau_l, 1.0),
        (RHO, prior.rho, 0.5),
    ):
        match hyperprior:
            case priors.Fixed(value):
                values[column] = value
            case priors.Normal(centre, _) | priors.LogNormal(centre, _):
                values[column] = max(centre, 2 * priors.TAU_MIN)
            case priors.Ratio(ratio):
                values[column] = ratio * values[TAU_G]
            case _:
                values[column] = default
    if prior.rho is None:
        values[RHO] = prior.tau_l is not None
    return np.tile(values, (chain_count, 1))
