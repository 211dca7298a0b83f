"""Geweke's joint-distribution test, across blocks and tiles.

If (u, τ, ρ) is a draw of the prior, then alternately drawing counts and running one sweep must
leave it a draw of the prior. The product's prior is flat in the level of u, so this test multiplies
it by exp(-(1 - THINNING) Σ λ) and draws counts with the mean THINNING λ. Together these are the
likelihood of the mean λ, which is what the sampler uses.

Here `positions` is (replicates, 3): log τ_l, log τ_g and logit ρ.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest

from distmcmc.kernels import state
from distmcmc.kernels.hyperparameters import update_log_odds
from distmcmc.model.prior import Beta, LogNormal, Prior, Ratio
from distmcmc.model.psf import Psf
from distmcmc.sampling.halo import HaloExchange
from distmcmc.sampling.hyperprior import build_hyperprior
from distmcmc.sampling.in_memory import run_chains
from distmcmc.tiling.boxes import Box
from tests.support.chains import create_posterior
from tests.support.density import ReferenceDensity

THINNING = 0.98
REPLICATE_COUNT = 150
SWEEP_COUNT = 16
TAU_G_MEDIAN = 0.5
TAU_L_MEDIAN = 4 * TAU_G_MEDIAN
TAU_LOG_SD = 0.1
RHO_SHAPE = 200
LAPLACE_OFFSET = 0.9


class Case:
    """A prior, as the product's `Prior` and as an independent density."""

    def __init__(self, shape, sigma, is_squared, tau_ratio, tile_shape):
        rng = np.random.default_rng(1)
        gamma = (0.6, 1.0, 0.8)[: len(shape)]
        exposure = rng.uniform(0.5, 1.5, shape)
        background = rng.uniform(0, 0.3, shape)
        self.tau_ratio = tau_ratio
        self.tile_shape = tile_shape
        self.density = ReferenceDensity(
            np.ones(shape), sigma, is_squared, LAPLACE_OFFSET, exposure, background, gamma
        )
        self.prior = Prior(
            tau_l=Ratio(tau_ratio) if tau_ratio else LogNormal(TAU_L_MEDIAN, TAU_LOG_SD),
            tau_g=LogNormal(TAU_G_MEDIAN, TAU_LOG_SD),
            rho=Beta(RHO_SHAPE, RHO_SHAPE),
            squared=is_squared,
            offset=LAPLACE_OFFSET,
            normalised=bool(tau_ratio),
        )
        unit_images = np.eye(np.prod(shape)).reshape(-1, *shape)
        sensitivity = (self.density.compute_rate(unit_images) - background).sum(self.density.axes)
        self.activity_penalty = (1 - THINNING) * sensitivity.reshape(shape)

    def compute_log_components(self, u, positions):
        log_tau_l, log_tau_g, logit_rho = positions.T.reshape(3, -1, *[1] * (u.ndim - 1))
        rho = 1 / (1 + np.exp(-logit_rho))
        return self.density.compute_log_components(u, np.exp(log_tau_l), np.exp(log_tau_g), rho)

    def compute_log_density(self, u, positions):
        scores = (positions[:, :2] - np.log([TAU_L_MEDIAN, TAU_G_MEDIAN])) / TAU_LOG_SD
        if self.tau_ratio:
            tau_term = positions[:, 1] - scores[:, 1] ** 2 / 2
        else:
            tau_term = -(scores**2).sum(1) / 2
        logit_rho = positions[:, 2]
        rho_term = -RHO_SHAPE * (np.logaddexp(0, logit_rho) + np.logaddexp(0, -logit_rho))
        log_mixture = np.logaddexp(*self.compute_log_components(u, positions))
        pixel_terms = log_mixture - self.activity_penalty * self.density.compute_activity(u)
        return pixel_terms.sum(self.density.axes) + tau_term + rho_term

    def compute_statistics(self, u, positions):
        """Return moments of u, of its differences along each axis and across tiles, and of τ, ρ."""
        axes = self.density.axes
        differences = [np.abs(np.diff(u, axis=axis)) for axis in axes]
        squared_differences = [difference * difference for difference in differences]
        border_differences = [
            difference.take([tile_length - 1], axis)
            for difference, tile_length, axis in zip(
                differences, self.tile_shape, axes, strict=True
            )
        ]
        images = [u, u * u, *differences, *squared_differences, *border_differences]
        return np.column_stack([*(image.mean(axes) for image in images), positions])


class PriorDraws(NamedTuple):
    """Independent draws of a case's prior, and the mean statistics of the chains that made them."""

    case: Case
    images: np.ndarray
    positions: np.ndarray
    expected_statistics: np.ndarray


def expand_to_images(values, u):
    """Reshape one value for each replicate so that it broadcasts against `u`."""
    return values.reshape(-1, *[1] * (u.ndim - 1))


def update_prior_pixels(case, u, positions, rng):
    """Draw the labels, and apply a checkerboard Metropolis update to every replicate's pixels."""
    density = case.density
    log_laplace, log_gaussian = case.compute_log_components(u, positions)
    theta = np.log(rng.random(u.shape)) < log_laplace - np.logaddexp(log_laplace, log_gaussian)
    l1_weight = theta * expand_to_images(np.exp(-positions[:, 0]), u)
    l2_weight = ~theta * expand_to_images(np.exp(-2 * positions[:, 1]), u) / 2
    for colour in 0, 1:
        is_updated = np.indices(u.shape[1:]).sum(0) % 2 == colour
        proposal = np.abs(u + is_updated * 0.7 * rng.standard_normal(u.shape))
        activity_change = density.compute_activity(proposal) - density.compute_activity(u)
        energy_change = case.activity_penalty * activity_change
        for axis, gamma in zip(density.axes, density.gamma, strict=True):
            trailing_slices = [slice(None)] * (-axis - 1)
            lower = (..., slice(-1), *trailing_slices)
            upper = (..., slice(1, None), *trailing_slices)
            old = gamma * np.abs(u[upper] - u[lower])
            new = gamma * np.abs(proposal[upper] - proposal[lower])
            l1_change = (l1_weight[lower] + l1_weight[upper]) * (new - old)
            l2_change = (l2_weight[lower] + l2_weight[upper]) * (new**2 - old**2)
            energy_change[lower] += l1_change + l2_change
            energy_change[upper] += l1_change + l2_change
        u = np.where(is_updated & (rng.exponential(size=u.shape) > energy_change), proposal, u)
    return u


def update_prior_jointly(case, u, positions, rng):
    """Propose to scale each image with its τs, shift its level, and perturb its hyperparameters."""
    log_scale = rng.normal(0, 0.05, len(u))
    shift = rng.normal(0, 0.1, len(u))
    increments = rng.normal(0, 0.03, positions.shape)
    if case.tau_ratio:
        increments[:, 0] = increments[:, 1]
    root_scale = expand_to_images(np.exp(log_scale / 2), u)
    new_u = (u * root_scale + expand_to_images(shift, u)) * root_scale
    new_positions = positions + increments + np.outer(log_scale, [1, 1, 0])
    log_ratio = case.compute_log_density(new_u, new_positions)
    log_ratio = log_ratio - case.compute_log_density(u, positions) + u[0].size * log_scale
    is_accepted = (np.log(rng.random(len(u))) < log_ratio) & (new_u.min(case.density.axes) > 0)
    u = np.where(expand_to_images(is_accepted, u), new_u, u)
    return u, np.where(is_accepted[:, None], new_positions, positions)


@pytest.fixture(
    scope="module",
    params=[
        ((5, 19), (0.33, 0.9), True, 4.0, (2, 16)),
        ((3, 3, 17), (0, 0.33, 0.9), False, None, (2, 2, 16)),
    ],
    ids=["2d-squared-tied", "frames-linear-free"],
)
def prior_draws(request):
    """Sample a case's prior with none of the product's code."""
    case = Case(*request.param)
    rng = np.random.default_rng(2)
    u = 0.5 + 0.2 * rng.random((REPLICATE_COUNT, *case.density.counts.shape))
    positions = np.tile(np.log([TAU_L_MEDIAN, TAU_G_MEDIAN, 1]), (REPLICATE_COUNT, 1))
    statistics = []
    for iteration in range(1000):
        u = update_prior_pixels(case, u, positions, rng)
        u, positions = update_prior_jointly(case, u, positions, rng)
        if iteration >= 600:
            statistics.append(case.compute_statistics(u, positions))
    return PriorDraws(case, u, positions, np.mean(statistics, axis=0))


def replace_counts(tile, counts):
    overlap = tile.padded_box & Box.from_shape(counts.shape)
    tile_counts = tile.arrays.constants[state.COUNTS].reshape(tile.padded_box.shape)
    tile_counts[overlap.get_slices_within(tile.padded_box)] = tile._memory.copy_to_device(
        counts[overlap.slices]
    )


def run_replicate(case, sampler, initial_u, rng):
    """Alternately draw counts and run a sweep. Return the mean statistics."""
    u = initial_u.copy()
    for tile in sampler.tiles:
        tile.set_latent_image(lambda box: u[box.slices])
    statistics = []
    for _ in range(SWEEP_COUNT):
        counts = rng.poisson(THINNING * case.density.compute_rate(u))
        for tile in sampler.tiles:
            replace_counts(tile, counts)
        tau_l, tau_g, rho = sampler.run_sweep()[0, :3]
        for tile in sampler.tiles:
            u[tile.box.slices] = tile.get_latent_image()[0]
        positions = np.log([[tau_l, tau_g, rho / (1 - rho)]])
        statistics.append(case.compute_statistics(u[None], positions)[0])
    return np.mean(statistics, axis=0)


def compute_max_z_score(prior_draws, prior):
    """Start the sampler of `prior` from each draw, and compare its statistics with the prior's."""
    case = prior_draws.case
    density = case.density
    psf = Psf.create_gaussian(density.sigma, density.counts.shape)
    posterior = create_posterior(
        density.counts, psf, prior, density.exposure, density.background, density.gamma
    )
    sampler = run_chains(
        posterior,
        warmup_sweep_count=100,
        min_block_shape=case.tile_shape,
        tile_shape=case.tile_shape,
    ).sampler
    assert len(sampler.tiles) >= 6
    hyperprior = build_hyperprior(posterior)
    hyperparameters = sampler.hyperparameters[0]
    rng = np.random.default_rng(3)
    statistics = []
    for u, position in zip(prior_draws.images, prior_draws.positions, strict=True):
        hyperparameters[[state.TAU_L, state.TAU_G]] = np.exp(position[:2])
        hyperparameters[state.RHO] = 1 / (1 + np.exp(-position[2]))
        update_log_odds(hyperprior, hyperparameters)
        statistics.append(run_replicate(case, sampler, u, rng))
    errors = np.array(statistics) - prior_draws.expected_statistics
    z_scores = errors.mean(0) / (errors.std(0, ddof=1) / REPLICATE_COUNT**0.5)
    return np.abs(z_scores).max()


def test_the_joint_distribution_is_invariant(prior_draws):
    assert compute_max_z_score(prior_draws, prior_draws.case.prior) < 4


def test_stale_halos_are_detected(prior_draws, monkeypatch):
    monkeypatch.setattr(HaloExchange, "receive_halos", lambda *_: None)
    assert compute_max_z_score(prior_draws, prior_draws.case.prior) > 6


def test_an_incorrect_laplace_offset_is_detected(prior_draws):
    assert compute_max_z_score(prior_draws, replace(prior_draws.case.prior, offset=1.2)) > 6
