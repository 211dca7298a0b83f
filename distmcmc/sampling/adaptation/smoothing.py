"""Estimation of the smoothing kernel's sigma, by maximum marginal likelihood on a crop.

Widening a Gaussian kernel is diffusion, so the derivative of the log likelihood with respect to
the kernel's variance is a sum over the Laplacian of the rate. By Fisher's identity, its posterior
mean is the derivative of the log marginal likelihood. The terms are weighted by the local count
level, since bright regions contribute most of the squared error.
"""

import math
from dataclasses import replace
from functools import partial
from itertools import pairwise

import dask
import numpy as np
from scipy import ndimage

from distmcmc.model.arrays import read_array
from distmcmc.model.posterior import Posterior
from distmcmc.model.prior import Frugal
from distmcmc.sampling.adaptation.pilot import PilotRunner, choose_pilot_box, run_pilot_chain
from distmcmc.sampling.sampler import DeviceName
from distmcmc.sampling.state import TileState
from distmcmc.tiling.boxes import Shape

# The optimal sigma suits the bulk of a scan, but would blur its few sharp edges, where intervals
# would then lose coverage. So this margin is subtracted from it in quadrature.
_SIGMA_MARGIN_PX = 0.7
_SIGMA_CANDIDATES_PX = (_SIGMA_MARGIN_PX, 1.2, 1.8, 2.6, 3.6)
_MIN_SIGMA_PX = 0.4  # A narrower kernel has a negligible effect.
# The estimate varies between pilot chains, and too wide a kernel does more harm than too narrow a
# one. So from this sigma on, the smaller of two estimates is used.
_MIN_REPEATED_SIGMA_PX = 1.6
_LEVEL_SIGMA_PX = 4  # Of the Gaussian filter that estimates the local count level.

_MAX_PILOT_PIXELS = 2**16
_PIXELS_PER_THREAD = 2**14
_THINNING = 4
# With shrinkage, a smaller τ would substitute for some of the smoothing.
_NO_SHRINKAGE = Frugal(1e-9)


def set_smoothing_sigma(
    posterior: Posterior, sigma_px: float, sigma_ratios: np.ndarray
) -> Posterior:
    """Return `posterior` with a smoothing kernel of `sigma_px` along the finest axis.

    `sigma_ratios` is the sigma along each axis over `sigma_px`, and is 0 along frames.
    """
    axis_sigmas_px = tuple((sigma_px * sigma_ratios).tolist()) if sigma_px else ()
    return replace(posterior, smoothing_sigma_px=axis_sigmas_px)


def estimate_smoothing_sigma(
    posterior: Posterior,
    centre: Shape,
    sigma_ratios: np.ndarray,
    seed: int,
    pilots: PilotRunner,
    has_frames: bool,
) -> float:
    """Estimate the sigma in pixels from a crop around `centre`. Return 0 for no smoothing."""
    box = choose_pilot_box(posterior.forward.image_shape, centre, _MAX_PILOT_PIXELS, has_frames)
    crop = replace(posterior.crop_to_box(box), prior=replace(posterior.prior, tau_g=_NO_SHRINKAGE))
    search = partial(_search_sigma, crop, sigma_ratios, device=pilots.device)
    sigma_px = pilots.call_on_device(partial(search, seed))
    if sigma_px >= _MIN_REPEATED_SIGMA_PX:
        sigma_px = min(sigma_px, pilots.call_on_device(partial(search, seed + 1)))
    return sigma_px


def _search_sigma(
    crop: Posterior, sigma_ratios: np.ndarray, seed: int, device: DeviceName
) -> float:
    """Find the first zero of the score, and subtract the margin from it.

    The zero is bracketed among `_SIGMA_CANDIDATES_PX`, and interpolated linearly in the variance.
    """
    score = _estimate_score(crop, _SIGMA_MARGIN_PX, sigma_ratios, seed, device)
    variance = 0.0
    for lower_sigma, upper_sigma in pairwise(_SIGMA_CANDIDATES_PX):
        if score <= 0:
            break
        lower_score = score
        score = _estimate_score(crop, upper_sigma, sigma_ratios, seed, device)
        variance_step = upper_sigma**2 - lower_sigma**2
        variance = lower_sigma**2 + variance_step * lower_score / (lower_score - min(score, 0))
    sigma_px: float = max(variance - _SIGMA_MARGIN_PX**2, 0) ** 0.5
    return round(sigma_px, 2) if sigma_px >= _MIN_SIGMA_PX else 0.0


def _estimate_score(
    crop: Posterior, sigma_px: float, sigma_ratios: np.ndarray, seed: int, device: DeviceName
) -> float:
    """Estimate the weighted derivative of the log marginal likelihood in the kernel's variance."""
    crop = set_smoothing_sigma(crop, sigma_px, sigma_ratios)
    forward = crop.latent_forward
    counts = read_array(forward.counts)
    background = read_array(forward.background)
    exposure = read_array(forward.exposure) / forward.exposure_unit
    inside_fraction = forward.operator.apply(np.ones(forward.image_shape))
    count_level = ndimage.gaussian_filter(counts, _LEVEL_SIGMA_PX * (sigma_ratios > 0))
    thread_count = min(
        dask.config.get("num_workers", 1), math.ceil(counts.size / _PIXELS_PER_THREAD)
    )

    def compute_score(tile: TileState) -> float:
        rate = forward.operator.apply(tile.get_latent_image()[0] ** 2) / inside_fraction
        laplacian = sum(
            ratio**2 * ndimage.convolve1d(rate, [1, -2, 1], axis, mode="nearest")
            for axis, ratio in enumerate(sigma_ratios)
        )
        relative_residual = counts / (exposure * rate + background + 1e-20) - 1
        return float((count_level * relative_residual * exposure * laplacian).sum() / 2)

    scores = run_pilot_chain(crop, seed, device, compute_score, _THINNING, thread_count)
    return float(np.mean(scores))
