"""R-hat, ESS, and the schedule of the segments from which they are computed."""

from itertools import pairwise

import numpy as np
import pytest
from arviz_stats.base import array_stats
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.signal import lfilter

from distmcmc.sampling.diagnostics.convergence import ConvergenceReport, is_converged
from distmcmc.sampling.diagnostics.draws import compute_r_hat_and_ess
from distmcmc.sampling.diagnostics.moments import (
    Moments,
    compute_batch_means_ess,
    compute_split_r_hat,
)
from distmcmc.sampling.schedule import MAX_DRAWS, Schedule

CHAIN_COUNT = 4
PIXEL_COUNT = 1000
BURN_IN = 500


def simulate_ar1_chains(autocorrelation, draw_count):
    """Simulate (chain, draw, pixel) values of a stationary AR(1) process with a mean of 50."""
    shape = (CHAIN_COUNT, draw_count + BURN_IN, PIXEL_COUNT)
    innovations = np.random.default_rng(0).standard_normal(shape)
    return 50 + lfilter([1], [1, -autocorrelation], innovations, axis=1)[:, BURN_IN:]


def compute_batch_moments(draws):
    schedule = Schedule(None, 100)
    draw_count = draws.shape[1]
    boundaries = [boundary for boundary in schedule.segment_boundaries if boundary <= draw_count]
    segments = [draws[:, start:stop] for start, stop in pairwise(boundaries)]
    moments = Moments(
        boundaries,
        mean=np.stack([segment.mean(axis=1) for segment in segments], axis=1),
        variance=np.stack([segment.var(axis=1) for segment in segments], axis=1),
    )
    return moments.pool_segments(schedule.get_batch_boundaries(draw_count))


@pytest.mark.parametrize(("autocorrelation", "draw_count"), [(0.0, 312), (0.5, 937), (0.7, 1250)])
def test_pixel_diagnostics_match_theory_and_arviz(autocorrelation, draw_count):
    draws = simulate_ar1_chains(autocorrelation, draw_count)
    batches = compute_batch_moments(draws)
    expected_moments = [draws.mean((0, 1)), draws.var((0, 1))]
    np.testing.assert_allclose(batches.compute_mean_and_variance(), expected_moments)
    expected_ess = CHAIN_COUNT * draw_count * (1 - autocorrelation) / (1 + autocorrelation)
    # One estimate has a relative error of 25% to 45%, so that of the mean of 1000 is under 1.5%.
    assert compute_batch_means_ess(batches).mean() == pytest.approx(expected_ess, rel=0.06)
    expected_r_hat = array_stats.rhat(draws, 0, 1, method="split")
    np.testing.assert_allclose(compute_split_r_hat(batches), expected_r_hat, atol=1e-3)


@pytest.mark.parametrize("defect", ["none", "shifted_chain", "drift", "slow_mixing"])
def test_unconverged_pixels_are_detected(defect):
    draws = simulate_ar1_chains(0.99 if defect == "slow_mixing" else 0, 625)
    draws[0] += defect == "shifted_chain"
    draws += (defect == "drift") * np.linspace(0, 2, 625)[:, None]
    batches = compute_batch_moments(draws)
    r_hat = compute_split_r_hat(batches)
    converged_fraction = is_converged(r_hat, compute_batch_means_ess(batches)).mean()
    assert converged_fraction == 1 if defect == "none" else converged_fraction < 0.01


@pytest.mark.parametrize("autocorrelation", [-0.5, 0, 0.9])
@pytest.mark.parametrize("transform", [np.exp, np.rint], ids=["skewed", "tied"])
def test_scalar_diagnostics_match_arviz(autocorrelation, transform):
    draws = transform(simulate_ar1_chains(autocorrelation, 301)[..., :30] - 50)
    draws[0, :, :10] += 1
    r_hat, ess = compute_r_hat_and_ess(draws)
    np.testing.assert_allclose(r_hat, array_stats.rhat(draws, 0, 1), rtol=1e-3)
    np.testing.assert_allclose(ess, array_stats.ess(draws, 0, 1), rtol=0.02)


def test_convergence_requires_scalars_and_pixels():
    draws = np.random.default_rng(0).normal(size=(2, 400))
    converged = compute_r_hat_and_ess(draws)
    unconverged = compute_r_hat_and_ess(draws + np.array([[0], [2]]))
    constant = compute_r_hat_and_ess(np.ones((2, 400)))

    report = ConvergenceReport(400, {"total": converged}, 0.995)
    assert report.diagnostic_message.startswith("Converged")
    report = ConvergenceReport(400, {"total": converged}, 0.98)
    assert "2.0% of the pixels fail" in report.diagnostic_message
    report = ConvergenceReport(400, {"total": converged, "tau_g": unconverged}, 1.0)
    assert "tau_g has R-hat" in report.diagnostic_message
    assert not ConvergenceReport(400, {"total": constant}, 1.0).is_converged
    assert not is_converged(*compute_r_hat_and_ess(np.arange(400.0)[None]))


@settings(derandomize=True, deadline=None)
@given(st.none() | st.integers(1, 3000), st.integers(1, 500))
def test_schedule_invariants(draw_count, max_retained_draws):
    schedule = Schedule(draw_count, max_retained_draws)
    assert schedule.check_draws[-1] == (draw_count or MAX_DRAWS)
    for previous_check, check in pairwise([0, *schedule.check_draws]):
        retained_draws = schedule.get_retained_draws(check)
        # A draw that the previous check did not retain has been deleted.
        earlier_draws = {draw for draw in retained_draws if draw <= previous_check}
        assert earlier_draws <= set(schedule.get_retained_draws(previous_check))
        assert set(retained_draws) <= schedule.slot_by_draw.keys()
        if draw_count:
            assert len(retained_draws) == min(max_retained_draws, draw_count)
        else:
            assert min(max_retained_draws, check) // 2 <= len(retained_draws) <= max_retained_draws
        assert 1 <= retained_draws[0] <= retained_draws[-1] <= check
        boundaries = schedule.get_batch_boundaries(check)
        assert boundaries[0] == 0
        assert boundaries[-1] == check
        assert np.ptp(np.diff(boundaries)) <= 1
