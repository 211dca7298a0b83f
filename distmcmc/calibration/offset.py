"""The flat offset of a measured PSF: a camera's baseline, or a uniform background.

The image is averaged in elliptical shells around the source. With an offset, that profile reaches a
plateau. The tails of a PSF decay at least as 1 / r², or have minima between diffraction rings.
"""

from typing import NamedTuple

import numpy as np
from scipy import ndimage, optimize

from distmcmc.model.psf import FWHM_PER_SIGMA

SHELL_COUNT = 16
MIN_SHELL_SIZE = 4
MIN_INNER_SHELL_SIZE = 16
MIN_PIXELS = 49  # A smaller kernel has no outer region in which to estimate an offset.
MAX_CORE_FRACTION = 0.2  # Of the pixels. A tighter crop shows no background.
SIGNIFICANCE = 3.0  # In standard errors.
MIN_OFFSET_FRACTION = 0.02  # Of the image's sum. A smaller offset is not removed.
MAX_SHELL_DEFICIT = 0.2  # Of the offset: how far a shell's mean may lie below it.
MAX_TAIL_FRACTION = 0.4  # Of the outer level: how much of it a 1 / r² tail may explain.
MAX_MISFIT = 0.05  # Of the offset.
MAX_FITTED_PIXELS = 2**16
INVERSE_BETA_RANGE = (1e-4, 1.0)


class RadialProfile(NamedTuple):
    """One entry for each shell, from the source outwards. Radii are in sigmas of the core."""

    radius: np.ndarray
    mean: np.ndarray
    standard_error: np.ndarray
    pixel_count: np.ndarray


def remove_flat_offset(values: np.ndarray) -> tuple[np.ndarray, float]:
    """Return the PSF image `values` minus its flat offset, and that offset, which may be 0.

    Where nothing but the offset and its noise was measured, the returned image is 0.
    """
    if values.size < MIN_PIXELS or np.ptp(values) == 0:
        return values, 0.0
    core = _locate_core(values)
    if core.mean() > MAX_CORE_FRACTION:
        return values, 0.0
    radius = _compute_radii(core)
    shells = _assign_shells(radius)
    profile = _compute_profile(values, radius, shells)
    is_outer = radius >= np.quantile(radius, 0.75)
    level = float(values[is_outer].mean())
    level_error = float(values[is_outer].std() / np.sqrt(is_outer.sum()))
    if (
        abs(level) <= SIGNIFICANCE * level_error
        or abs(level) * values.size < MIN_OFFSET_FRACTION * values.sum()
    ):
        return values, 0.0
    if level < 0 or _is_plateau(profile, level):
        return _subtract_plateau(values, shells, profile, level)
    offset = _fit_offset_under_moffat(values, core, radius, shells)
    return values - offset, offset


def _locate_core(values: np.ndarray) -> np.ndarray:
    """Return the mask of the connected pixels above half of the source's height."""
    smoothed_values = ndimage.gaussian_filter(
        values, 1.0
    )  # A hot pixel must not be selected as the peak.
    near_peak = np.zeros(values.shape, bool)
    near_peak.flat[smoothed_values.argmax()] = True
    near_peak = ndimage.binary_dilation(near_peak)
    half_height = (values[near_peak].max() + np.quantile(values, 0.1)) / 2
    labels, _ = ndimage.label(values >= half_height)
    return np.isin(labels, labels[near_peak & (labels > 0)])


def _compute_radii(core: np.ndarray) -> np.ndarray:
    """Compute each pixel's Mahalanobis distance from the source, in sigmas of its core."""
    indices = np.argwhere(core)
    # A uniform ellipsoid has the variance R² / (n + 2), and a Gaussian's core has R² = 2 ln 2 σ².
    axis_count = np.count_nonzero(np.array(core.shape) > 1)
    covariance = np.cov(indices.T, bias=True) + np.eye(core.ndim) / 12
    precision = np.linalg.inv(covariance * (axis_count + 2) / (2 * np.log(2)))
    centre = indices.mean(axis=0)
    offsets = np.ix_(*(np.arange(size) - centre[axis] for axis, size in enumerate(core.shape)))
    squared_radii = sum(
        precision[i, j] * offsets[i] * offsets[j] for i, j in np.ndindex(precision.shape)
    )
    return np.asarray(np.sqrt(np.maximum(squared_radii, 0)))


def _assign_shells(radius: np.ndarray) -> np.ndarray:
    """Assign each pixel a shell index from 0. Shells have equal sizes, but shrink at the core."""
    shell_count = min(SHELL_COUNT, radius.size // MIN_SHELL_SIZE)
    fractions = [index / shell_count for index in range(1, shell_count)]
    while fractions[0] * radius.size >= 2 * MIN_INNER_SHELL_SIZE:
        fractions.insert(0, fractions[0] / 2)
    rounded_radius = radius.round(6)
    edges = np.quantile(rounded_radius, fractions)
    return np.unique(np.digitize(rounded_radius, edges), return_inverse=True)[1]


def _compute_profile(values: np.ndarray, radius: np.ndarray, shells: np.ndarray) -> RadialProfile:
    pixel_count = np.bincount(shells.ravel())

    def average_shells(image: np.ndarray) -> np.ndarray:
        return np.bincount(shells.ravel(), image.ravel()) / pixel_count

    mean = average_shells(values)
    variance = average_shells((values - mean[shells]) ** 2)
    standard_error = np.sqrt(variance / np.maximum(pixel_count - 1, 1))
    return RadialProfile(average_shells(radius), mean, standard_error, pixel_count)


def _is_plateau(profile: RadialProfile, level: float) -> bool:
    """Test that the outer half of `profile` is constant, and no shell is well below `level`."""
    upper_bounds = profile.mean + SIGNIFICANCE * profile.standard_error
    if (upper_bounds < (1 - MAX_SHELL_DEFICIT) * level).any():
        return False
    is_outer = profile.pixel_count.cumsum() > profile.pixel_count.sum() / 2
    if is_outer.sum() < 2:
        return False
    design = np.vander(profile.radius[is_outer] ** -2, 2)
    intercept_weights = np.linalg.pinv(design)[1]  # The limit of b + a / r² for large r.
    intercept = intercept_weights @ profile.mean[is_outer]
    intercept_error = np.linalg.norm(intercept_weights * profile.standard_error[is_outer])
    return bool(intercept - intercept_error > (1 - MAX_TAIL_FRACTION) * level)


def _subtract_plateau(
    values: np.ndarray, shells: np.ndarray, profile: RadialProfile, level: float
) -> tuple[np.ndarray, float]:
    """Subtract the mean of the shells from the first that reaches `level`, and zero those."""
    reaches_level = profile.mean <= level + profile.standard_error
    reaches_level[0] = False  # The source's own shell.
    reaches_level[-1] = True
    plateau = shells > min(reaches_level.argmax(), shells.max() - 1)
    offset = float(values[plateau].mean())
    return np.where(plateau, 0.0, values - offset), offset


def _fit_offset_under_moffat(
    values: np.ndarray, core: np.ndarray, radius: np.ndarray, shells: np.ndarray
) -> float:
    """Fit a Moffat function plus a constant, for a crop whose border still contains the PSF's tail.

    The function ranges from a Gaussian to a Lorentzian, so wide tails need no constant.
    Returns the constant, or 0 unless the model explains the image to within its noise.
    """
    if values.size > MAX_FITTED_PIXELS:
        return 0.0
    image = values.squeeze() / values.max()
    positions = np.indices(image.shape).reshape(image.ndim, -1).T
    core_indices = np.argwhere(core.squeeze())
    upper_triangle = np.triu_indices(image.ndim)

    def compute_residuals(parameters: np.ndarray) -> np.ndarray:
        offset, height, inverse_beta = parameters[:3]
        centre = parameters[3 : 3 + image.ndim]
        whitening = np.zeros((image.ndim, image.ndim))
        whitening[upper_triangle] = parameters[3 + image.ndim :]
        squared_radii = (((positions - centre) @ whitening) ** 2).sum(axis=1)
        moffat = np.exp(-np.log1p(inverse_beta * squared_radii / 2) / inverse_beta)
        return np.asarray(offset + height * moffat - image.ravel())

    whitening = np.diag(FWHM_PER_SIGMA / (np.ptp(core_indices, axis=0) + 1))
    initial_parameters = [
        image.min(),
        np.ptp(image),
        0.2,
        *core_indices.mean(axis=0),
        *whitening[upper_triangle],
    ]
    bounds = np.full((2, len(initial_parameters)), [[-np.inf], [np.inf]])
    bounds[:, 2] = INVERSE_BETA_RANGE
    fit = optimize.least_squares(
        compute_residuals, initial_parameters, bounds=tuple(bounds), max_nfev=40
    )
    offset = fit.x[0]
    offset_error = fit.fun.std() * np.linalg.norm(np.linalg.pinv(fit.jac)[0])
    residuals = _compute_profile(fit.fun.reshape(values.shape), radius, shells)
    misfit = (np.abs(residuals.mean) - SIGNIFICANCE * residuals.standard_error).max()
    if (
        offset < SIGNIFICANCE * offset_error
        or offset * image.size < MIN_OFFSET_FRACTION * image.sum()
        or misfit > MAX_MISFIT * offset
    ):
        return 0.0
    return float(offset * values.max())
