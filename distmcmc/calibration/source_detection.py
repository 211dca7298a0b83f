"""Greedy detection of point sources and segments of line sources in an image."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import ndimage, signal, special

from distmcmc.calibration.source_models import (
    MAX_SIGMA_PX,
    SIGNIFICANCE,
    SourceFit,
    compute_support_radius,
    extract_window,
    fit_line_source,
    fit_point_source,
    rotate_offsets,
)
from distmcmc.model.psf import FWHM_PER_SIGMA

MAX_CANDIDATES = 80
MAX_EXCESS_FAILURES = 4  # The search ends once failures exceed half of the fits by this many.
MIN_RELATIVE_HEIGHT = 0.1  # Of the brightest source.
# The ranges overlap, because non-uniform activity gives a line a curvature along its length.
MIN_POINT_ROUNDNESS = 0.15
MAX_LINE_ROUNDNESS = 0.6
MAX_POINT_ASPECT_RATIO = 6.0


class _Orientation(NamedTuple):
    angle: float  # Of the direction of the largest curvature, in radians from y.
    roundness: float  # The smallest principal curvature over the largest.


class _PeakFit(NamedTuple):
    source: SourceFit | None
    # Tests which (axis, point) offsets from the peak are too near to be another source.
    is_suppressed: Callable[[np.ndarray], np.ndarray]


def detect_sources(image: np.ndarray, spacing: np.ndarray) -> list[SourceFit | None]:
    """Fit the peaks of `image`, brightest first, with None for each that is no point or line.

    `spacing` is the pixel size along each axis over the smallest one, which is the unit of the
    fitted sigmas.
    """
    smoothed_image = ndimage.gaussian_filter(image, 1.0)
    smoothed_image -= np.median(smoothed_image)
    is_ridge = _find_ridge_pixels(smoothed_image)
    candidates = np.argwhere(is_ridge)[np.argsort(-smoothed_image[is_ridge], kind="stable")]
    sources: list[SourceFit | None] = []
    while len(candidates) and len(sources) < MAX_CANDIDATES:
        peak_index = candidates[0]
        initial_sigma = _estimate_initial_sigma_px(smoothed_image, peak_index) * spacing
        peak_fit = _fit_peak(image, peak_index, initial_sigma, spacing)
        sources.append(peak_fit.source)
        if sources.count(None) > len(sources) / 2 + MAX_EXCESS_FAILURES:
            break
        offsets = ((candidates - peak_index) * spacing).T
        candidates = candidates[~peak_fit.is_suppressed(offsets)]
    return sources


def _fit_peak(
    image: np.ndarray, peak_index: np.ndarray, sigma: np.ndarray, spacing: np.ndarray
) -> _PeakFit:
    """Fit a point source at `peak_index`, or a line source if that fails at an elongated peak."""
    angle, roundness = _estimate_orientation(image, peak_index, sigma.min(), spacing)
    source = None
    if roundness > MIN_POINT_ROUNDNESS and sigma.max() < MAX_POINT_ASPECT_RATIO * sigma.min():
        source = fit_point_source(image, peak_index, sigma, spacing)
    if source or image.ndim > 2 or roundness > MAX_LINE_ROUNDNESS:
        radius = compute_support_radius(sigma, spacing)
        return _PeakFit(source, lambda offsets: (np.abs(offsets.T) <= radius).all(axis=1))
    sigma_across = sigma.min() * max(abs(np.cos(angle)), abs(np.sin(angle)))
    # Across and along the line.
    radii = compute_support_radius(sigma_across, spacing.max()) * np.array([[1], [2]])
    return _PeakFit(
        fit_line_source(image, peak_index, sigma_across, angle, spacing),
        lambda offsets: (np.abs(rotate_offsets(offsets, angle)) <= radii).all(axis=0),
    )


def _find_ridge_pixels(smoothed_image: np.ndarray) -> np.ndarray:
    """Find the pixels that are significantly above the noise, and a maximum along some axis."""
    noise_sd = np.median(np.abs(smoothed_image)) / special.ndtri(
        0.75
    )  # By median absolute deviation.
    is_maximum = np.zeros(smoothed_image.shape, bool)
    for axis in range(smoothed_image.ndim):
        is_maximum |= smoothed_image == ndimage.maximum_filter1d(smoothed_image, 5, axis)
    threshold = max(MIN_RELATIVE_HEIGHT * smoothed_image.max(), SIGNIFICANCE * noise_sd)
    return np.asarray(is_maximum & (smoothed_image > threshold))


def _estimate_initial_sigma_px(smoothed_image: np.ndarray, peak_index: np.ndarray) -> np.ndarray:
    """Estimate the sigma along each axis from the FWHM, without the smoothing filter's 1 px."""
    fwhm_px = []
    for axis, position in enumerate(peak_index):
        profile = np.pad(smoothed_image[*peak_index[:axis], :, *peak_index[axis + 1 :]], 1)
        peaks = [position + 1]
        prominence_data = (profile[peaks], np.array([0]), np.array([len(profile) - 1]))
        widths, *_ = signal.peak_widths(profile, peaks, prominence_data=prominence_data)
        fwhm_px.append(widths[0])
    variance = (np.array(fwhm_px) / FWHM_PER_SIGMA) ** 2 - 1
    return np.asarray(np.sqrt(np.clip(variance, 0.25, MAX_SIGMA_PX**2)))


def _estimate_orientation(
    image: np.ndarray, peak_index: np.ndarray, sigma: float, spacing: np.ndarray
) -> _Orientation:
    """Decompose the Gaussian-smoothed Hessian at `peak_index`. A peak in 3D counts as round."""
    if image.ndim != 2:
        return _Orientation(angle=0.0, roundness=1.0)
    filter_sigma = max(1.5 * sigma, spacing.max())
    window = extract_window(image, peak_index, np.array(4 * filter_sigma), spacing)
    values = window.values.ravel()
    offsets = window.offsets.reshape(2, -1) / filter_sigma
    weights = np.exp(-0.5 * (offsets**2).sum(axis=0))
    weights *= values - np.average(values, weights=weights)
    (major_curvature, minor_curvature), directions = np.linalg.eigh((offsets * weights) @ offsets.T)
    normal_y, normal_x = directions[:, 0]
    return _Orientation(
        angle=float(np.arctan2(normal_x, normal_y)),
        roundness=minor_curvature / major_curvature if major_curvature < 0 else 1.0,
    )
