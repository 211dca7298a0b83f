"""Detection of compact sources, and their profiles. `local_means` defines a "level"."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.special import xlogy

from distmcmc.model.arrays import read_zero_padded
from distmcmc.model.posterior import Posterior
from distmcmc.model.psf import Psf
from distmcmc.sampling.adaptation.local_means import compute_filter_sigmas, compute_local_means
from distmcmc.tiling.boxes import Box, Shape

_PEAK_SIGNIFICANCE = 4.0  # In standard errors, as is the next.
_PROFILE_SIGNIFICANCE = 2.5
_RING_SIGMAS = 2.7  # In sigmas of the matched filter, as is the next.
_WINDOW_SIGMAS = 6
# The decrease from a peak to its ring, over that to its surround. It is 0.7 for a wide object.
_MIN_COMPACTNESS = 0.9
_POINT_SIGMA_PX = 0.35  # A point between pixel centres has about this width.
_RESOLVED_SIGMA = 0.8  # Of the alternative to a point, in sigmas of the PSF.
_MIN_RESOLVED_SIGMA_PX = 0.8
_MIN_RATE = 1e-3  # In counts: an isolated count must not decide between two profiles.
_ITERATION_COUNT = 30


class CompactSource(NamedTuple):
    """A source on a uniform rate, with the data in a window around it."""

    window: Box
    psf: Psf
    counts: np.ndarray
    gain: np.ndarray
    base_rate: float
    base_counts: np.ndarray  # Expected without the source.
    excess_rate: np.ndarray  # Smoothed, and 0 where it is not significant.

    def deconvolve_levels(self) -> np.ndarray:
        """Return the excess of u in `window`, by Richardson-Lucy iterations."""
        sensitivity = self.psf.convolve_adjoint(self.gain).clip(0.1 * self.gain.max())
        excess = self.excess_rate
        for _ in range(_ITERATION_COUNT):
            count_ratio = self.counts / (self.gain * self.psf.convolve(excess) + self.base_counts)
            excess = excess * self.psf.convolve_adjoint(self.gain * count_ratio) / sensitivity
        return np.asarray(np.sqrt(self.base_rate + excess) - np.sqrt(self.base_rate))

    def is_unresolved(self) -> bool:
        """Return whether a point explains the counts better than a small Gaussian."""
        resolved_sigmas = np.maximum(_RESOLVED_SIGMA * self.psf.sigmas, _MIN_RESOLVED_SIGMA_PX)
        point_log_likelihood = self._compute_log_likelihood(np.array(_POINT_SIGMA_PX))
        return point_log_likelihood > self._compute_log_likelihood(resolved_sigmas)

    def _compute_log_likelihood(self, sigmas_px: np.ndarray) -> float:
        """Fit the amplitude of a Gaussian profile at the source's centroid."""
        kernel_centre = np.subtract(ndimage.center_of_mass(self.psf.kernel**2), self.psf.radius)
        centre = ndimage.center_of_mass(self.excess_rate**2) - kernel_centre
        offsets = (np.indices(self.window.shape).T - centre) / sigmas_px
        template = self.gain * self.psf.convolve(np.exp(-0.5 * (offsets**2).sum(-1).T))
        for _ in range(_ITERATION_COUNT):
            source_count = (self.counts * template / (template + self.base_counts)).sum()
            template *= source_count / (template.sum() + 1e-300)
        return float((xlogy(self.counts, template + self.base_counts) - template).sum())


def find_compact_sources(posterior: Posterior, box: Box) -> list[CompactSource]:
    """List the compact sources whose windows intersect `box`. A scan with frames has none."""
    if posterior.edges.frame_scale is not None:  # Noise would vary the detections between frames.
        return []
    image_box = Box.from_shape(posterior.forward.image_shape)
    radius = (_WINDOW_SIGMAS * compute_filter_sigmas(posterior)).astype(int)
    sources = []
    for index in _find_compact_peaks(posterior, box.add_margin(radius) & image_box):
        window = Box(index, index).add_margin(radius, radius + 1) & image_box
        source = _read_source(posterior, index, window)
        if source.excess_rate.any():
            sources.append(source)
    return sources


def _find_compact_peaks(posterior: Posterior, box: Box) -> list[Shape]:
    """List the local maxima in `box` that exceed a ring around them on every side."""
    sigmas = compute_filter_sigmas(posterior)
    directions = np.array([step for step in product((-1, 0, 1), repeat=len(sigmas)) if any(step)])
    directions = directions / np.linalg.norm(directions, axis=1, keepdims=True)
    ring_offsets = np.round(_RING_SIGMAS * sigmas * directions).astype(int)
    padded_box = box.add_margin(ring_offsets.max(0)) & Box.from_shape(posterior.forward.image_shape)
    centre, surround, standard_error, *_ = compute_local_means(posterior, padded_box, sigmas)
    is_peak = (centre == ndimage.maximum_filter(centre, 3)) & (centre > surround + standard_error)
    indices = np.argwhere(is_peak)
    ring_indices = indices[:, None] + ring_offsets
    is_inside = ((ring_indices >= 0) & (ring_indices < centre.shape)).all(-1)
    ring = centre[*np.moveaxis(ring_indices * is_inside[..., None], -1, 0)] * is_inside
    peak = centre[is_peak]
    ring_rate = (ring**2).sum(1) / is_inside.sum(1).clip(1)
    is_compact = peak**2 - ring_rate > _MIN_COMPACTNESS * (peak**2 - surround[is_peak] ** 2)
    is_significant = peak - ring.max(1) > _PEAK_SIGNIFICANCE * standard_error[is_peak]
    indices += padded_box.start
    is_in_box = ((indices >= box.start) & (indices < box.stop)).all(1)
    is_selected = is_compact & is_significant & is_in_box & is_inside.any(1)
    return list(map(tuple, indices[is_selected].tolist()))


def _read_source(posterior: Posterior, index: Shape, window: Box) -> CompactSource:
    forward = posterior.forward.require_convolution()
    means = compute_local_means(posterior, window, compute_filter_sigmas(posterior))
    gain = forward.compute_gain(window)
    base_level = np.median(means.centre[gain > 0])
    min_level = base_level + _PROFILE_SIGNIFICANCE * means.standard_error
    excess_rate = (means.centre**2 - min_level**2).clip(0)
    components, _ = ndimage.label(excess_rate)
    excess_rate *= components == components[*np.subtract(index, window.start)]
    base_rate = max(float(base_level**2 - means.background_rate.mean()), 0)
    base_counts = read_zero_padded(forward.background, window) + gain * base_rate + _MIN_RATE
    counts = read_zero_padded(forward.counts, window)
    return CompactSource(window, forward.psf, counts, gain, base_rate, base_counts, excess_rate)
