"""The fit check has lower limits, and expects the noise that a reconstruction has."""

import numpy as np
import pytest
from scipy import ndimage

from distmcmc.sampling.diagnostics.goodness_of_fit import NoiseMoments, check_fit, compute_fit_sums

WHITE_NOISE = np.random.default_rng(0).standard_normal((64, 64))
FILTERED_NOISE = ndimage.gaussian_filter(WHITE_NOISE, 0.8)
FILTERED_MOMENTS = NoiseMoments(variance=0.124, neighbour_correlation=0.68)


@pytest.mark.parametrize(
    ("residuals", "noise", "expected_message"),
    [
        (WHITE_NOISE, None, "passes"),
        (0.3 * WHITE_NOISE, None, "smaller than Poisson"),
        (np.diff(WHITE_NOISE, append=0) / 2**0.5, None, "have structure"),
        (FILTERED_NOISE, FILTERED_MOMENTS, "passes"),
        (0.3 * FILTERED_NOISE, FILTERED_MOMENTS, "smaller than Poisson"),
        (2.8 * FILTERED_NOISE, NoiseMoments(variance=1, neighbour_correlation=0), "have structure"),
    ],
)
def test_fit_check_names_the_failure(residuals, noise, expected_message):
    expected_counts = np.full(residuals.shape, 100.0)
    sums = compute_fit_sums(
        expected_counts + 10 * residuals, expected_counts, expected_counts[None]
    )
    assert expected_message in check_fit(sums, noise)["verdict"]
