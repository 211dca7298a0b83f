"""A posterior predictive check of the residuals against Poisson noise."""

from typing import NamedTuple, TypedDict

import numpy as np

# The limits for a valid fit, to which `_SIGNIFICANCE` standard errors are added.
MAX_DISPERSION = 1.1
MIN_DISPERSION = 0.7
MAX_NEIGHBOUR_CORRELATION = 0.1
_SIGNIFICANCE = 4


class _FitSums(NamedTuple):
    """Sums over the data. Neighbours are adjacent along the last axis."""

    squared_residuals: float
    neighbour_products: float
    neighbour_mean_squares: float
    squared_neighbour_products: float
    map_neighbour_products: float  # Of the posterior mean's residuals, as is the next.
    map_squared_residuals: float
    expected_squared_residuals: float  # Under Poisson noise, as is the variance.
    squared_residual_variance: float
    counts: float
    expected_counts: float


class NoiseMoments(NamedTuple):
    """A pixel's noise in a reconstruction, relative to that of its equivalent counts."""

    variance: float
    neighbour_correlation: float


class FitCheckAttributes(TypedDict):
    """The outcome of `check_fit`, under the keys of a result's `fit` attribute."""

    dispersion: float
    neighbour_correlation: float
    counts: float
    expected_counts: float
    passed: bool
    verdict: str


def compute_pearson_residuals(counts: np.ndarray, expected_counts: np.ndarray) -> np.ndarray:
    """Compute (y - λ) / √λ, which is NaN where the expected count λ is 0."""
    poisson_sd = np.sqrt(np.where(expected_counts > 0, expected_counts, np.nan))
    return np.asarray((counts - expected_counts) / poisson_sd)


def compute_fit_sums(
    counts: np.ndarray, expected_counts: np.ndarray, draw_expected_counts: np.ndarray
) -> np.ndarray:
    """Compute a vector of statistics of one chunk, whose sum over chunks `check_fit` takes.

    `expected_counts` is that of the posterior mean, and `draw_expected_counts`, of shape
    (draw, *counts.shape), that of a few draws. Residuals are taken from the draws: they then have
    the variance of the noise, whereas the mean fits some of it. Adding 1 to the variance keeps
    isolated counts in the background from dominating the sums.
    """
    draw_count = len(draw_expected_counts)
    padded_variance = expected_counts + 1
    residuals = (counts - draw_expected_counts) / np.sqrt(padded_variance)
    left = residuals[..., :-1]
    right = residuals[..., 1:]
    products = left * right
    squared_residual_variance = (expected_counts + 2 * expected_counts**2) / padded_variance**2
    map_residuals = (counts - expected_counts) / np.sqrt(padded_variance)
    sums = _FitSums(
        squared_residuals=(residuals**2).sum() / draw_count,
        neighbour_products=products.sum() / draw_count,
        neighbour_mean_squares=((left**2 + right**2) / 2).sum() / draw_count,
        squared_neighbour_products=(products**2).sum() / draw_count,
        map_neighbour_products=(map_residuals[..., :-1] * map_residuals[..., 1:]).sum(),
        map_squared_residuals=(map_residuals**2).sum(),
        expected_squared_residuals=(expected_counts / padded_variance).sum(),
        squared_residual_variance=squared_residual_variance.sum(),
        counts=counts.sum(),
        expected_counts=expected_counts.sum(),
    )
    return np.array(sums)


def check_fit(fit_sums: np.ndarray, noise: NoiseMoments | None = None) -> FitCheckAttributes:
    """Test for too large or too small residuals, for correlated ones, and for a wrong total count.

    `fit_sums` is the sum of `compute_fit_sums` over all chunks. `noise` is None for Poisson counts.
    A reconstruction's correlation is that of the posterior mean's residuals, since the draws vary
    as if its noise were white.
    """
    sums = _FitSums(*fit_sums.tolist())
    dispersion = sums.squared_residuals / sums.expected_squared_residuals
    correlation = sums.neighbour_products / (sums.neighbour_mean_squares or 1)
    correlation_error = sums.squared_neighbour_products**0.5 / (sums.neighbour_mean_squares or 1)
    max_correlation = MAX_NEIGHBOUR_CORRELATION + _SIGNIFICANCE * correlation_error
    has_structure = abs(correlation) > max_correlation
    min_dispersion = MIN_DISPERSION
    max_dispersion = MAX_DISPERSION
    if noise is not None:
        correlation = sums.map_neighbour_products / (sums.map_squared_residuals or 1)
        has_structure = correlation > max(noise.neighbour_correlation, 0) + max_correlation
        min_dispersion *= min(noise.variance, 1)
        max_dispersion *= max(noise.variance, 1)

    failures = []
    dispersion_error = sums.squared_residual_variance**0.5 / sums.expected_squared_residuals
    if dispersion > max_dispersion + _SIGNIFICANCE * dispersion_error:
        failures.append("the residuals are larger than Poisson noise")
    if dispersion < min_dispersion * (1 - _SIGNIFICANCE * dispersion_error):
        failures.append("the residuals are smaller than Poisson noise")
    if has_structure:
        failures.append("the residuals have structure")
    if abs(sums.expected_counts - sums.counts) > 5 * sums.counts**0.5 + 5:
        failures.append(f"the fit expects {sums.expected_counts:,.0f} of {sums.counts:,.0f} counts")

    statistics = f"dispersion {dispersion:.2f}, neighbour correlation {correlation:.2f}"
    if noise is not None:
        statistics += (
            f"; the noise alone has {noise.variance:.2f} and {noise.neighbour_correlation:.2f}"
        )
    message = f"The fit passes its check ({statistics})."
    if failures:
        message = (
            f"POOR FIT: {' and '.join(failures)} ({statistics}), so the intervals may be "
            "miscalibrated. Check the PSF's width, the background, dead pixels, whether the values "
            "were scaled or smoothed, and whether the prior oversmooths."
        )
    return FitCheckAttributes(
        dispersion=dispersion,
        neighbour_correlation=correlation,
        counts=sums.counts,
        expected_counts=sums.expected_counts,
        passed=not failures,
        verdict=message,
    )
