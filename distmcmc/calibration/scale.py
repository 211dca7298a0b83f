"""The noise scale φ of a reconstruction: the variance of a regional sum over its expectation."""

import itertools
import math
from collections.abc import Iterator

import numpy as np
import xarray as xr
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage

from distmcmc.calibration.inputs import ensure_scan
from distmcmc.calibration.noise_spectrum import (
    MIN_PATCHES,
    TIE_FACTOR,
    NoiseSpectrum,
    fit_noise_spectrum,
)
from distmcmc.config.data import ImageSource
from distmcmc.errors import InputError
from distmcmc.formats.read_errors import wrap_read_errors
from distmcmc.model.scan import get_spatial_dims

# By the number of spatial axes.
PATCH_LENGTH = {2: 16, 3: 8}
BOX_LENGTH = {2: 256, 3: 64}  # A large frame is sampled in boxes.
MIN_BRIGHT_PATCHES = {2: 32, 3: 128}  # So that a small source is not in all of them.

MIN_PATCH_LENGTH = 4
MAX_PATCHES = 2048
MAX_FRAMES = 48
MAX_FRAME_VOXELS = 2**22
MAX_TOTAL_VOXELS = 2**24
FOREGROUND_ACTIVITY_FRACTION = 0.95  # The brightest patches that contain it are the foreground.
MAX_POOLED_LOG_RATIO = math.log(2)  # A frame whose φ is nearer to its neighbours' gets theirs.
# A frame of known duration whose φ exceeds its neighbours' by more is biased by structure.
OUTLIER_LOG_RATIO = math.log(10)


def estimate_noise_scale(scan: ImageSource) -> float | np.ndarray:
    """Estimate the noise scale φ, for which `scan` / φ is approximately Poisson.

    The variance of the sum over a region about 10 voxels wide is then φ times that sum. φ is
    extrapolated from the noise spectrum of small, uniform patches.

    Parameters
    ----------
    scan
        A path, an array, or a result of `distmcmc.read`. A large scan is subsampled.

    Returns
    -------
    float or numpy.ndarray
        φ in the scan's units. If the scan has a time axis, an array with one value for each frame.

    Raises
    ------
    InputError
        If no frame has enough patches with both activity and noise.
    """
    scan = ensure_scan(scan)
    frame_count = scan.sizes.get("time", 1)
    frame_indices = np.unique(np.linspace(0, frame_count - 1, MAX_FRAMES).round().astype(int))
    max_voxels = min(MAX_FRAME_VOXELS, MAX_TOTAL_VOXELS // len(frame_indices))
    scales = np.full(frame_count, np.nan)
    for index in frame_indices:
        frame = scan.isel(time=index, missing_dims="ignore").transpose(..., *get_spatial_dims(scan))
        if spectrum := _fit_frame_spectrum(frame, max_voxels):
            scales[index] = spectrum.noise_scale
    if np.isnan(scales).all():
        raise InputError(
            "The noise scale cannot be estimated, because the scan has too few patches with both "
            "activity and noise: specify it with --noise-scale."
        )
    return _pool_frame_scales(scales, scan) if "time" in scan.dims else float(scales[0])


def estimate_noise_spectrum(counts: xr.DataArray) -> NoiseSpectrum | None:
    """Fit the spectrum of the frame with the most `counts`. Return None if it shows no noise."""
    if "x" not in counts.dims:  # The data of a system matrix.
        return None
    if "time" in counts.dims:
        counts = counts.isel(time=int(np.argmax(counts.sum(counts.dims[1:]).values)))
    return _fit_frame_spectrum(counts, MAX_FRAME_VOXELS)


def _fit_frame_spectrum(frame: xr.DataArray, max_voxels: int) -> NoiseSpectrum | None:
    """Use up to `max_voxels` of `frame`. Return None if it has too few patches."""
    axis_count = 3 if frame.sizes.get("z", 1) >= MIN_PATCH_LENGTH else 2
    patch_shape = tuple(
        min(length, PATCH_LENGTH[axis_count]) for length in frame.shape[-axis_count:]
    )
    if min(patch_shape) < MIN_PATCH_LENGTH:
        return None
    boxes = _sample_boxes(frame, axis_count, max_voxels)
    patches = np.concatenate([_extract_patches(box, patch_shape) for box in boxes])
    if len(patches) < MIN_PATCHES:
        return None
    max_value = float(patches.max())
    spectrum = fit_noise_spectrum(_select_bright_patches(patches) / max_value)
    if spectrum is None:
        return None
    # Rounding makes the equivalent counts identical for a scan in another unit.
    return spectrum._replace(noise_scale=max_value * float(f"{spectrum.noise_scale:.3g}"))


def _sample_boxes(frame: xr.DataArray, axis_count: int, max_voxels: int) -> Iterator[np.ndarray]:
    """Read all of `frame`, or a reproducible random sample of boxes with about `max_voxels`."""
    frame_shape = np.array(frame.shape)
    box_shape = frame_shape
    if frame.size > max_voxels:
        max_box_shape = [1] * (frame.ndim - axis_count) + [BOX_LENGTH[axis_count]] * axis_count
        box_shape = np.minimum(frame_shape, max_box_shape)
    grid_shape = -(-frame_shape // box_shape)
    box_count = min(grid_shape.prod(), max(max_voxels // box_shape.prod(), 1))
    for index in np.random.default_rng(0).choice(grid_shape.prod(), box_count, replace=False):
        start = np.minimum(np.unravel_index(index, grid_shape) * box_shape, frame_shape - box_shape)
        slices = tuple(map(slice, start, start + box_shape, strict=True))
        with wrap_read_errors("the scan's pixels"):
            yield np.asarray(frame.data[slices], float)


def _extract_patches(box: np.ndarray, patch_shape: tuple[int, ...]) -> np.ndarray:
    """Extract the half-overlapping patches with a positive sum, as (patch, *patch_shape)."""
    patch_axes = tuple(range(-len(patch_shape), 0))
    leading_slices = [slice(None)] * (box.ndim - len(patch_shape))
    strided_slices = [slice(0, None, length // 2) for length in patch_shape]
    windows = sliding_window_view(box, patch_shape, patch_axes)[*leading_slices, *strided_slices]
    sums = windows.sum(patch_axes)
    return np.asarray(windows[np.isfinite(sums) & (sums > 0)])


def _select_bright_patches(patches: np.ndarray) -> np.ndarray:
    """Select a reproducible random sample of up to `MAX_PATCHES` from the foreground."""
    sums = patches.reshape(len(patches), -1).sum(axis=1)
    min_sum = min(
        np.quantile(sums, 1 - FOREGROUND_ACTIVITY_FRACTION, weights=sums, method="inverted_cdf"),
        np.sort(sums)[-MIN_BRIGHT_PATCHES[patches.ndim - 1] :][0],
    )
    bright_indices = np.flatnonzero(sums >= min_sum * TIE_FACTOR)
    return patches.take(np.random.default_rng(0).permutation(bright_indices)[:MAX_PATCHES], axis=0)


def _pool_frame_scales(scales: np.ndarray, scan: xr.DataArray) -> np.ndarray:
    """Median-filter the consistent `scales` and interpolate the NaN, after removing their trend."""
    known_indices = np.flatnonzero(~np.isnan(scales))
    log_scales = np.log(scales[known_indices])

    def compute_total_variation(log_trend: np.ndarray) -> float:
        return float(np.abs(np.diff(log_scales - log_trend[known_indices])).sum())

    log_trend = min(_list_scaling_models(scan), key=compute_total_variation)
    residuals = log_scales - log_trend[known_indices]
    local_medians = ndimage.median_filter(residuals, 5, mode="mirror")
    deviations = residuals - local_medians
    is_outlier = (deviations > OUTLIER_LOG_RATIO) & ("frame_duration" in scan.coords)
    is_pooled = is_outlier | (np.abs(deviations) < MAX_POOLED_LOG_RATIO)
    pooled_residuals = np.where(is_pooled, local_medians, residuals)
    interpolated_residuals = np.interp(np.arange(len(scales)), known_indices, pooled_residuals)
    return np.asarray(np.exp(log_trend + interpolated_residuals))


def _list_scaling_models(scan: xr.DataArray) -> list[np.ndarray]:
    """List the possible trends of log φ over the frames, the most probable first.

    Headers do not always state whether the values are rates, or are corrected for decay.
    """
    constant = np.zeros(scan.sizes["time"])
    duration_terms = [constant]
    decay_terms = [constant]
    if "frame_duration" in scan.coords:
        rate_term = -np.log(scan["frame_duration"].values)
        is_counts = scan.attrs.get("units") == "counts"
        duration_terms = [constant, rate_term] if is_counts else [rate_term, constant]
    if "time" in scan.coords and (half_life_s := scan.attrs.get("half_life_s")):
        correction_term = math.log(2) * scan["time"].values / half_life_s
        is_corrected = scan.attrs.get("decay_corrected")
        decay_terms = [correction_term, constant] if is_corrected else [constant, correction_term]
    return [duration + decay for duration, decay in itertools.product(duration_terms, decay_terms)]
