"""Overdispersed initial images."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from distmcmc.model.arrays import read_zero_padded
from distmcmc.model.posterior import Posterior
from distmcmc.tiling.boxes import Box

# The relative range of the chains' mean levels.
_LEVEL_RANGE = 0.2
_FLAT_LEVEL_RANGE = 0.005
_FLAT_FILTER_RADIUS_PX = 12
_GOLDEN_RATIO_CONJUGATE = (5**0.5 - 1) / 2


def draw_initial_images(
    posterior: Posterior, box: Box, seed: int, chain_count: int
) -> NDArray[np.float32]:
    """Draw u as (chains, *box): the smoothed counts, with another level and noise in each chain."""
    estimate = posterior.latent_forward.estimate_initial_activity(box)
    is_active = posterior.latent_forward.compute_sensitivity(box) > 0
    noise_scale = np.ones(())
    level_range = _LEVEL_RANGE
    if posterior.edges.edge_weight_factor is not None:
        # Divide the noise by the factor, so that background pixels start near zero.
        noise_scale = 1 / read_zero_padded(posterior.edges.edge_weight_factor, box)
    if posterior.is_flat:  # From the usual initial image, τ would take thousands of sweeps to fall.
        estimate = np.where(noise_scale > 2, estimate, _compute_local_mean(posterior, box))
        noise_scale = noise_scale * posterior.tau_min * 2
        level_range = _FLAT_LEVEL_RANGE

    images = np.empty((chain_count, *box.shape), np.float32)
    for chain in range(chain_count):
        quantile = (chain * _GOLDEN_RATIO_CONJUGATE) % 1  # A low-discrepancy sequence in [0, 1).
        activity = estimate * (1 + level_range * (quantile - 0.5)) + 1e-4
        u = np.sqrt(activity) if posterior.prior.squared else activity
        poisson_sd = 0.5 if posterior.prior.squared else np.sqrt(activity + 0.01)
        noise = np.random.default_rng([seed, chain, *box.start]).standard_normal(box.shape)
        images[chain] = (
            np.abs(u + 0.1 * 10**quantile * poisson_sd * noise_scale * noise) * is_active
        )
    return images


def _compute_local_mean(posterior: Posterior, box: Box) -> NDArray[np.float64]:
    """Estimate the activity in `box` with a wide uniform filter, which does not mix frames."""
    forward = posterior.forward
    radius = np.full(len(box.shape), _FLAT_FILTER_RADIUS_PX)
    if posterior.edges.frame_scale is not None:
        radius[0] = 0
    padded_box = box.add_margin(radius)
    inner_slices = box.get_slices_within(padded_box)
    counts, background, exposure = (
        ndimage.uniform_filter(read_zero_padded(image, padded_box), 2 * radius + 1)[inner_slices]
        for image in (forward.counts, forward.background, forward.exposure)
    )
    relative_exposure = (exposure / forward.exposure_unit).clip(1e-6)
    return np.asarray((counts - background).clip(0) / relative_exposure)
