"""Centre-surround filters of the counts. A "level" is the square root of a smoothed count rate."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from distmcmc.model.arrays import orient_along_axis, read_zero_padded
from distmcmc.model.posterior import Posterior
from distmcmc.tiling.boxes import Box


class LocalMeans(NamedTuple):
    """Levels under a Gaussian and a wide box filter, and the error of their difference.

    Both levels include `background_rate`, the known background under the box filter, so that their
    noise does not depend on it. The structure of the background is subtracted.
    """

    centre: np.ndarray
    surround: np.ndarray
    standard_error: np.ndarray
    background_rate: np.ndarray
    background_rate_error: np.ndarray  # The standard error that it causes in the box filter.


def compute_filter_sigmas(
    posterior: Posterior, source_width: float = 1, temporal_sigma: float = 0
) -> np.ndarray:
    """Compute the matched filter's sigmas for a source of `source_width` times the PSF's width."""
    psf = posterior.forward.require_convolution().psf
    sigmas: np.ndarray = np.maximum(1.4 * psf.sigmas, 1.2) * source_width
    if posterior.edges.frame_scale is not None:
        sigmas[0] = temporal_sigma
    return sigmas


def compute_local_means(posterior: Posterior, box: Box, sigmas: np.ndarray) -> LocalMeans:
    """Apply a centre-surround filter to the count rate in `box`, with a flattened background."""
    forward = posterior.forward
    radius = (4 * sigmas).astype(int)
    surround_shape = 2 * radius + 1
    padded_box = box.add_margin(radius) & Box.from_shape(forward.image_shape)
    background = read_zero_padded(forward.background, padded_box).astype(np.float32)
    net_counts = read_zero_padded(forward.counts, padded_box).astype(np.float32) - background
    exposure = forward.read_relative_exposure(padded_box).astype(np.float32)
    frame_scale = posterior.edges.frame_scale
    if frame_scale is not None and not sigmas[0]:
        # Each frame is filtered separately, in counts: the edge weights include its exposure.
        frame_exposure = np.square(frame_scale[padded_box.slices[0]])
        exposure /= orient_along_axis(frame_exposure, 0, exposure.ndim)
    interior = box.get_slices_within(padded_box)

    def filter_centre(image: np.ndarray) -> np.ndarray:
        filtered = ndimage.gaussian_filter(image, sigmas, mode="constant", truncate=2.5)
        return np.asarray(filtered[interior])

    def filter_surround(image: np.ndarray) -> np.ndarray:
        return np.asarray(ndimage.uniform_filter(image, surround_shape, mode="constant")[interior])

    centre_exposure = filter_centre(exposure).clip(1e-6)
    surround_exposure = filter_surround(exposure).clip(1e-6)
    centre_area = np.prod(2 * np.sqrt(np.pi) * sigmas[sigmas > 0])
    surround_area = np.prod(surround_shape)
    # The surround includes the centre, so their covariance reduces the variance.
    variance = (1 / centre_area - 1 / surround_area) / (4 * centre_exposure)
    background_rate = np.zeros(box.shape, np.float32)
    if background.any():
        background_rate = filter_surround(background).clip(0) / surround_exposure
    return LocalMeans(
        centre=np.sqrt((filter_centre(net_counts) / centre_exposure + background_rate).clip(0)),
        surround=np.sqrt(
            (filter_surround(net_counts) / surround_exposure + background_rate).clip(0)
        ),
        standard_error=np.sqrt(variance),
        background_rate=background_rate,
        background_rate_error=np.sqrt(background_rate / (surround_area * surround_exposure)),
    )
