"""The block sampler against midpoint quadrature, on scans of a few pixels."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from distmcmc.model.prior import MODELS, Beta, Fixed, Frugal, LogNormal, Normal, Prior, Ratio
from distmcmc.model.psf import Psf
from distmcmc.sampling.in_memory import run_chains
from distmcmc.sampling.state import TRACE_NAMES
from tests.support.chains import create_posterior
from tests.support.density import ReferenceDensity

CHAIN_COUNT = 64
DRAW_COUNT = 4000
FIXED_HYPERPARAMETERS = {"tau_l": 3.0, "tau_g": 0.8, "rho": 0.4}


def compute_midpoints(lower, upper, count):
    return lower + (upper - lower) * (np.arange(count) + 0.5) / count


def compute_exact_means(density, max_u, point_count, compute_log_prior, **hyperparameter_grids):
    """Return the means of x, x² and each hyperparameter. The grid is uniform in sqrt(u)."""
    pixel_count = density.counts.size
    root_grids = [compute_midpoints(0, max_u**0.5, point_count)] * pixel_count
    mesh = np.meshgrid(*root_grids, *hyperparameter_grids.values(), indexing="ij")
    points = np.reshape(mesh, (len(mesh), -1)).T
    roots = points[:, :pixel_count]
    hyperparameters = points[:, pixel_count:]
    u = (roots**2).reshape(-1, *density.counts.shape)
    arguments = {
        name: values.reshape(-1, 1, 1)
        for name, values in zip(hyperparameter_grids, hyperparameters.T, strict=True)
    }
    log_jacobian = np.log(roots).sum(1)
    log_weights = (
        density.compute_log_likelihood(u) + compute_log_prior(u, **arguments) + log_jacobian
    )
    activity = density.compute_activity(u).reshape(len(u), -1)
    quantities = np.hstack([activity, activity**2, hyperparameters])
    return np.average(quantities, 0, np.exp(log_weights - log_weights.max()))


def compute_max_z_score(density, prior, exact_means, trace_names=(), **posterior_fields):
    """Compare the sampler's means with `exact_means`, by the variance of independent chains.

    Blocks of two rows split the scan.
    """
    psf = Psf.create_gaussian(density.sigma, density.counts.shape)
    posterior = create_posterior(
        density.counts, psf, prior, density.exposure, density.background, density.gamma
    )
    posterior = replace(
        posterior,
        edges=replace(posterior.edges, edge_weight_factor=density.edge_weight_factor),
        smoothing_sigma_px=(density.smoothing_sigma_px,) * 2,
        **posterior_fields,
    )
    run = run_chains(
        posterior,
        warmup_sweep_count=200,
        draw_count=DRAW_COUNT,
        chain_count=CHAIN_COUNT,
        record=lambda sampler: sampler.tiles[0].get_activity(),
        min_block_shape=(2, 16),
    )
    activity = np.array(run.records, float).reshape(DRAW_COUNT, CHAIN_COUNT, -1)
    hyperparameters = run.traces[..., [TRACE_NAMES.index(name) for name in trace_names]]
    chain_means = np.concatenate([activity, activity**2, hyperparameters], axis=-1).mean(0)
    standard_error = chain_means.std(0, ddof=1) / CHAIN_COUNT**0.5
    return np.abs((chain_means.mean(0) - exact_means) / standard_error).max()


def create_fixed_prior(is_squared, **overrides):
    values = FIXED_HYPERPARAMETERS | overrides
    hyperpriors = {name: Fixed(value) for name, value in values.items()}
    return Prior(**hyperpriors, squared=is_squared, offset=0.7)


@pytest.fixture(scope="module", params=[True, False], ids=["squared", "linear"])
def three_pixel_case(request):
    """Return a density with a zero count, exposure, background and γ, and its exact means."""
    density = ReferenceDensity(
        counts=np.array([[0.0], [2], [9]]),
        sigma=(0.6, 0.6),
        is_squared=request.param,
        laplace_offset=0.7,
        exposure=np.array([[0.5], [1.0], [1.5]]),
        background=np.array([[0.0], [0.3], [0.1]]),
        gamma=(0.7, 1),
    )
    max_u = 6 if density.is_squared else 30
    compute_log_prior = partial(density.compute_log_mixture, **FIXED_HYPERPARAMETERS)
    return density, compute_exact_means(density, max_u, 110, compute_log_prior)


def test_means_are_exact_with_fixed_hyperparameters(three_pixel_case):
    density, exact_means = three_pixel_case
    assert compute_max_z_score(density, create_fixed_prior(density.is_squared), exact_means) < 4


def test_a_20_percent_error_in_tau_is_detected(three_pixel_case):
    density, exact_means = three_pixel_case
    prior = create_fixed_prior(density.is_squared, tau_l=3.6, tau_g=0.96)
    assert compute_max_z_score(density, prior, exact_means) > 6


def test_means_are_exact_with_tied_scales_and_the_normalizer():
    density = ReferenceDensity(
        np.array([[1.0, 7]]), (0.5, 0.5), is_squared=True, laplace_offset=1.0
    )

    def compute_log_prior(u, tau_g, rho):
        log_tau_prior = -(np.log(tau_g / 0.5) ** 2) / (2 * 0.4**2)
        log_hyperprior = log_tau_prior + 2 * np.log(rho) + np.log(1 - rho)
        return density.compute_log_mixture(u, 4 * tau_g, tau_g, rho) + log_hyperprior.ravel()

    grids = {"tau_g": compute_midpoints(0, 3.5, 40), "rho": compute_midpoints(0, 1, 24)}
    exact_means = compute_exact_means(density, 6, 70, compute_log_prior, **grids)
    prior = replace(
        MODELS["default"], offset=1.0, tau_l=Ratio(4), tau_g=LogNormal(0.5, 0.4), rho=Beta(3, 2)
    )
    assert compute_max_z_score(density, prior, exact_means, grids) < 4
    assert compute_max_z_score(density, replace(prior, normalised=False), exact_means, grids) > 6


def test_means_are_exact_with_smoothing_edge_weight_factors_shrinkage_and_tau_min():
    density = ReferenceDensity(
        counts=np.array([[1.0], [12]]),
        sigma=(0.4, 0.4),
        is_squared=True,
        laplace_offset=1.0,
        smoothing_sigma_px=0.5,
        edge_weight_factor=np.array([[1.5], [3.0]]),
    )

    def compute_log_prior(u, tau_g):
        log_hyperprior = -(np.log(tau_g) ** 2) / 18 - 9 * np.log(1 + 3 * tau_g / 9)
        return density.compute_log_mixture(u, 10 * tau_g, tau_g, 0.5) + log_hyperprior.ravel()

    grids = {"tau_g": compute_midpoints(0.2, 7, 170)}
    exact_means = compute_exact_means(density, 7, 120, compute_log_prior, **grids)
    prior = replace(MODELS["default"], offset=1.0, tau_g=Frugal(0.5), rho=Fixed(0.5))
    compute_score = partial(
        compute_max_z_score,
        density,
        prior,
        exact_means,
        grids,
        resolution_cell_count=6,
        tau_min=0.2,
    )
    assert compute_score(shrinkage_shape=9) < 4
    assert compute_score(shrinkage_shape=99) > 6


def test_means_are_exact_with_two_sampled_scales():
    density = ReferenceDensity(np.array([[3.0], [14]]), (0.5, 0.5), is_squared=False)

    def compute_log_prior(u, tau_l, tau_g):
        log_hyperprior = -((tau_l - 9) ** 2) / (2 * 2**2) - (tau_g - 3) ** 2 / (2 * 0.6**2)
        return density.compute_log_mixture(u, tau_l, tau_g, 0.3) + log_hyperprior.ravel()

    grids = {"tau_l": compute_midpoints(0, 19, 19), "tau_g": compute_midpoints(0, 6, 20)}
    exact_means = compute_exact_means(density, 45, 90, compute_log_prior, **grids)
    prior = Prior(Normal(9, 2), Normal(3, 0.6), Fixed(0.3))
    assert compute_max_z_score(density, prior, exact_means, grids) < 4
