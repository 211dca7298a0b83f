"""The noise power of small, uniform patches at low frequencies, from their DCT spectrum.

At low frequencies the noise cannot be separated from the scene, so a model is fitted at higher ones
and extrapolated. The model is Poisson noise under a Gaussian filter, times frequency^p within the
slice. Tomographic reconstruction gives an exponent p of up to 1.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from scipy import fft, linalg, optimize, stats

MIN_PATCHES = 4
UNIFORM_PATCH_FRACTION = 0.2
# Over the 10% quantile of the patches' power. A patch above it contains a source, even if its
# low-order coefficients are small.
MAX_POWER_RATIO = 30.0
TIE_FACTOR = 1 - 1e-5  # Relaxes thresholds, so that rounding does not separate equal patches.
REGION_FREQUENCY = 0.3  # In radians per voxel: typical of the sum over a region 10 voxels wide.
MIN_FREQUENCY = 0.1  # The power does not vanish at 0: the total is noisy too.
MAX_FILTER_SIGMA = 3.0  # In voxels.
FIT_ITERATION_COUNT = 4


class NoiseSpectrum(NamedTuple):
    """The power φ (f / `REGION_FREQUENCY`)^p exp(-Σ σ² k²) for each unit of activity."""

    noise_scale: float
    exponent: float
    filter_sigmas: np.ndarray  # For the last two or three axes.

    def correlate_noise(self, images: np.ndarray) -> np.ndarray:
        """Filter white noise along the last axes of `images` to this spectrum, with φ = 1."""
        axes = tuple(range(-len(self.filter_sigmas), 0))
        frequencies = np.ix_(*(np.pi * np.arange(n) / n for n in images.shape[axes[0] :]))
        slice_frequency = np.hypot(*frequencies[-2:]).clip(MIN_FREQUENCY)
        log_response = sum(
            (s * k) ** 2 for s, k in zip(self.filter_sigmas, frequencies, strict=True)
        )
        power = (slice_frequency / REGION_FREQUENCY) ** self.exponent * np.exp(-log_response)
        coefficients = fft.dctn(images, axes=axes, norm="ortho") * np.sqrt(power)
        return np.asarray(fft.idctn(coefficients, axes=axes, norm="ortho"))

    def compute_autocovariance(self) -> list[float]:
        """Return the covariance at lags from 0 along the last axis, with φ = 1."""
        radius = 12
        impulse = np.pad(np.ones((1,) * len(self.filter_sigmas)), radius)
        covariance = self.correlate_noise(self.correlate_noise(impulse))
        return list(map(float, covariance[(radius,) * (impulse.ndim - 1)][radius:]))


def fit_noise_spectrum(patches: np.ndarray) -> NoiseSpectrum | None:
    """Fit the spectrum to (patch, *patch shape) values. Return None if they show no noise.

    Structure can only add power, so non-uniform and high-power patches are excluded.
    """
    patch_shape = patches.shape[1:]
    patch_axes = tuple(range(1, patches.ndim))
    levels = patches.mean(patch_axes)[:, None]
    squared_coefficients = fft.dctn(patches, axes=patch_axes, norm="ortho") ** 2
    orders = np.indices(patch_shape)
    total_order = orders.sum(axis=0)
    # Gradients and edges mostly affect the coefficients that vary along one axis. Those select the
    # patches and the others give φ, so that the selection does not bias φ downwards.
    is_multiaxial = np.count_nonzero(orders, axis=0) >= 2
    is_low_order = ~is_multiaxial & (total_order > 0) & (total_order <= 3)

    power = squared_coefficients[:, is_multiaxial] / levels
    mean_power = power.mean(axis=1)
    reference_power = np.quantile(mean_power, 0.1)
    is_low_power = mean_power <= MAX_POWER_RATIO * reference_power
    if is_low_power.sum() < MIN_PATCHES or reference_power < 1e-12:
        return None
    nonuniformity = (squared_coefficients[:, is_low_order] / levels**2)[is_low_power].sum(axis=1)
    last_rank = max(int(is_low_power.sum() * UNIFORM_PATCH_FRACTION), MIN_PATCHES - 1)
    power = power[is_low_power][nonuniformity * TIE_FACTOR <= np.sort(nonuniformity)[last_rank]]

    filter_sigmas = np.ones(len(patch_shape))
    for _ in range(FIT_ITERATION_COUNT):
        response = _compute_filter_response(filter_sigmas, patch_shape)[is_multiaxial]
        spectrum = power[_is_noise_only(power, response)].mean(axis=0)
        fit = _fit_spectrum(spectrum, response, is_multiaxial)
        filter_sigmas = fit.filter_sigmas
    return fit


def _compute_filter_response(sigmas: np.ndarray, patch_shape: Sequence[int]) -> np.ndarray:
    """Compute the variance of each DCT coefficient of unit white noise after a Gaussian filter."""
    frequencies = np.linspace(0, np.pi, 65)
    axis_variances = []
    for sigma, length in zip(sigmas, patch_shape, strict=True):
        autocovariance = fft.irfft(np.exp(-((sigma * frequencies) ** 2)))[:length]
        axis_variances.append(fft.dctn(linalg.toeplitz(autocovariance), norm="ortho").diagonal())
    return np.asarray(reduce(np.multiply.outer, axis_variances))


def _is_noise_only(power: np.ndarray, response: np.ndarray) -> np.ndarray:
    """Test each patch's total power against a chi-squared law that matches the 20% quantile."""
    total_power = power.sum(axis=1)
    satterthwaite_degrees = response.sum() ** 2 / (response**2).sum()
    distribution = stats.chi2(satterthwaite_degrees)
    # The noise is not exactly stationary, so a ratio of 2 is always accepted.
    max_ratio = max(distribution.ppf(0.995) / distribution.ppf(0.2), 2)
    return np.asarray(total_power <= np.quantile(total_power, 0.2) * max_ratio)


def _fit_spectrum(
    spectrum: np.ndarray, response: np.ndarray, is_multiaxial: np.ndarray
) -> NoiseSpectrum:
    """Fit the model to the log of `spectrum`, which has the coefficients in `is_multiaxial`.

    The weights follow `response`, because real filters differ from a Gaussian where it is small.
    The fitted parameters are the exponent p, and the filter's variance along each axis.
    """
    patch_shape = is_multiaxial.shape
    weights = response / response.sum()
    log_spectrum = np.log(spectrum + 1e-9 * spectrum.mean())
    axis_frequencies = (np.pi * np.arange(length) / length for length in patch_shape)
    *_, frequency_y, frequency_x = np.meshgrid(*axis_frequencies, indexing="ij")
    log_frequency = np.log(np.hypot(frequency_y, frequency_x)[is_multiaxial] / REGION_FREQUENCY)

    def compute_log_scales(parameters: np.ndarray) -> np.ndarray:
        fitted_response = _compute_filter_response(np.sqrt(parameters[1:]), patch_shape)
        log_response = np.log(fitted_response[is_multiaxial])
        return np.asarray(log_spectrum - log_response - parameters[0] * log_frequency)

    def compute_residuals(parameters: np.ndarray) -> np.ndarray:
        log_scales = compute_log_scales(parameters)
        return np.asarray(np.sqrt(weights) * (log_scales - weights @ log_scales))

    upper_bounds = np.array([1.0] + [MAX_FILTER_SIGMA**2] * len(patch_shape))
    solution = optimize.least_squares(compute_residuals, upper_bounds / 9, bounds=(0, upper_bounds))
    return NoiseSpectrum(
        noise_scale=float(weights @ np.exp(compute_log_scales(solution.x))),
        exponent=float(solution.x[0]),
        filter_sigmas=np.sqrt(solution.x[1:]),
    )
