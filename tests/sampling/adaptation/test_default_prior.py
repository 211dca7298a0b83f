"""The empirical Bayes estimates of the default prior, and the bias that each one removes."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from distmcmc.model.edges import Edges
from distmcmc.model.operators import ConvolutionOperator
from distmcmc.model.prior import MODELS
from distmcmc.model.spec import ModelSpec
from distmcmc.sampling.adaptation import build_posterior, weight_factors
from distmcmc.sampling.adaptation.pilot import choose_pilot_box
from distmcmc.sampling.in_memory import run_chains
from distmcmc.sampling.warmup import choose_tuning_round
from distmcmc.simulation import simulate
from distmcmc.tiling.boxes import Box, partition_box
from tests.support.scenes import simulate_scene

NONADAPTIVE_PRIOR = replace(MODELS["default"], adaptive=False)
RADIUS_PX = np.hypot(*(np.indices((64, 64)) - 32))


def simulate_model_spec(truth, psf_sigma_px, prior=MODELS["default"]):
    scene = simulate_scene("", truth, psf_sigma_px, np.random.default_rng(0))
    return ModelSpec(
        counts=scene.counts,
        exposure=np.ones(truth.shape),
        background=np.zeros(truth.shape),
        operator=ConvolutionOperator(scene.psf, truth.shape),
        prior=prior,
        spatial_edges=Edges.create_uniform(truth.shape, (1.0, 1.0)),
    )


def simulate_posterior(truth, prior=MODELS["default"]):
    return build_posterior(simulate_model_spec(truth, 1.3, prior), seed=0).posterior


def estimate_posterior_mean(posterior):
    run = run_chains(
        posterior,
        warmup_sweep_count=200,
        draw_count=200,
        record=lambda sampler: sampler.tiles[0].get_activity()[0],
    )
    return np.mean(run.records, axis=0)


def test_smoothing_is_selected_only_where_it_reduces_the_error():
    sharp_truth = 30.0 + 400 * (RADIUS_PX < 14)
    assert not simulate_posterior(sharp_truth).smoothing_sigma_px
    smooth_truth = ndimage.gaussian_filter(sharp_truth, 3)
    posterior = simulate_posterior(smooth_truth)
    assert min(posterior.smoothing_sigma_px) > 1
    smoothed_mean = estimate_posterior_mean(posterior)
    unsmoothed_mean = estimate_posterior_mean(replace(posterior, smoothing_sigma_px=()))
    assert np.std(smoothed_mean - smooth_truth) < 0.8 * np.std(unsmoothed_mean - smooth_truth)


def test_weight_factors_reduce_background_bias():
    truth = np.pad(simulate("organs", shape=(32, 32), peak=500).truth.values, 16)
    is_background = RADIUS_PX > 26
    posterior = simulate_posterior(truth)
    assert (posterior.edges.edge_weight_factor[truth > 0] == 1).all()
    adaptive_mean = estimate_posterior_mean(posterior)
    nonadaptive_mean = estimate_posterior_mean(simulate_posterior(truth, NONADAPTIVE_PRIOR))
    assert adaptive_mean[is_background].sum() < 0.2 * nonadaptive_mean[is_background].sum()


def test_sparse_scan_limit_preserves_faint_source(monkeypatch):
    truth = np.pad(20.0 * (RADIUS_PX < 3), 64)
    source_sum = estimate_posterior_mean(simulate_posterior(truth))[truth > 0].sum()
    monkeypatch.setattr(weight_factors, "_LIMIT_TIMES_ROOT_MEAN_COUNT", 0)
    control_sum = estimate_posterior_mean(simulate_posterior(truth))[truth > 0].sum()
    assert source_sum > 1.08 * control_sum


def test_isolated_source_in_flat_scan_is_preserved():
    source = 30 * np.exp(-0.5 * (RADIUS_PX / 1.3) ** 2)  # 5 sigma in a matched filter.

    def estimate_recovered_fraction(posterior):
        return (estimate_posterior_mean(posterior) - 100)[RADIUS_PX < 5].sum() / source.sum()

    posterior = simulate_posterior(100 + source)
    control = replace(posterior, edges=replace(posterior.edges, edge_weight_factor=None))
    assert estimate_recovered_fraction(posterior) > 0.5 > estimate_recovered_fraction(control)


@pytest.mark.parametrize("mean_count", [0.05, 10_000])
def test_uniform_scan_converges_to_uniform_mean(mean_count, run_short_sample):
    counts = np.random.default_rng(0).poisson(mean_count, (40, 40))
    result = run_short_sample(counts, chains=4, warmup=None, draws=None)
    assert result.attrs["converged"]
    assert result["maps/mean"].std() < 0.1 * mean_count**0.5


def test_totals_of_low_count_frames_are_conserved(run_short_sample):
    disc = np.hypot(*(np.indices((40, 40)) - 20)) < 7
    truth = np.multiply.outer([2000, 2000, 2000, 0.5, 0.5], disc + 0.02)
    counts = np.random.default_rng(0).poisson(ndimage.gaussian_filter(truth, (0, 1.06, 1.06)))
    observed_totals = counts.sum((1, 2))

    def estimate_max_z_score(model):
        result = run_short_sample(
            counts, model=model, axes="tyx", warmup=200, draws=100, time_link=1
        )
        fitted_totals = result["maps/mean"].sum(["y", "x"]).values
        return np.abs((fitted_totals - observed_totals) / observed_totals**0.5).max()

    assert estimate_max_z_score("default") < 4 < estimate_max_z_score(NONADAPTIVE_PRIOR)


def test_shrinkage_shape_bounds_bias_of_total():
    truth = 0.2 + 0.6 * (np.indices((256, 256)).sum(axis=0) % 32 < 16)
    posterior = simulate_posterior(truth, NONADAPTIVE_PRIOR)
    posterior = replace(posterior, resolution_cell_count=10 * posterior.resolution_cell_count)
    observed_total = posterior.forward.counts.sum()

    def estimate_deficit_z_score(shrinkage_shape):
        mean = estimate_posterior_mean(replace(posterior, shrinkage_shape=shrinkage_shape))
        return (observed_total - mean.sum()) / observed_total**0.5

    assert abs(estimate_deficit_z_score(posterior.shrinkage_shape)) < 1.5
    assert estimate_deficit_z_score(1e9) > 3


def test_known_boundaries_reduce_the_partial_volume_bias_of_the_map(run_short_sample):
    scene = simulate("spheres", shape=(48, 48), peak=200, sigma=1.3)
    organ = scene.regions.values == 5

    def estimate_bias(boundaries):
        options = {"fwhm": scene.fwhm, "warmup": 200, "draws": 100, "boundaries": boundaries}
        result = run_short_sample(scene.counts, **options)
        return (result["maps/mean"].values - scene.truth.values)[organ].sum()

    assert abs(estimate_bias(scene.regions)) < 0.5 * abs(estimate_bias(None))


@pytest.mark.parametrize("is_flat", [True, False])
def test_estimates_are_independent_of_task_boxes(is_flat):
    truth = 20 + 40.0 * (RADIUS_PX < 2) if is_flat else 300.0 * (RADIUS_PX < 9)
    spec = replace(simulate_model_spec(truth, 1.0), smoothing_sigma_px=0)
    expected = build_posterior(spec, seed=0).posterior
    task_boxes = list(partition_box(truth.shape, (16, 32)))
    chunked = build_posterior(spec, seed=0, task_boxes=task_boxes).posterior
    expected_factors = expected.edges.edge_weight_factor
    assert expected.is_flat == is_flat
    assert np.ptp(expected_factors) > 0.5
    np.testing.assert_allclose(chunked.edges.edge_weight_factor, expected_factors, rtol=1e-3)
    assert chunked.pixel_count == expected.pixel_count
    assert chunked.component_count == 1
    assert chunked.resolution_cell_count == pytest.approx(expected.resolution_cell_count)


def test_smoothing_is_isotropic_in_mm_and_preserves_uniform_image(run_short_sample):
    mask = np.ones((6, 30, 40), bool)
    mask[..., 25:] = False
    options = {"axes": "zyx", "spacing": (4, 2, 2), "fwhm": "3mm", "mask": mask, "warmup": 60}
    result = run_short_sample(np.full(mask.shape, 10_000), grain=1.2, **options)
    assert result.attrs["grain_px"] == [0.6, 1.2, 1.2]
    np.testing.assert_allclose(result["maps/mean"][..., :25], 10_000, rtol=0.01)
    psf_radius_px = 2
    assert np.isfinite(result["maps/mean"][0, 0]).sum() == 25 + psf_radius_px


def test_warmup_doubles_while_traces_drift():
    traces = np.random.default_rng(0).normal(size=(300, 4, 7))
    assert choose_tuning_round(traces, range(300)) == range(300)
    traces[..., 1] += np.linspace(10, 0, 300)[:, None]
    assert choose_tuning_round(traces, range(300)) == range(300, 600)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 600), min_size=2, max_size=4), st.booleans(), st.data())
def test_pilot_box_is_bounded_and_contains_its_centre(shape, has_frames, data):
    centre = tuple(data.draw(st.integers(0, length - 1)) for length in shape)
    box = choose_pilot_box(tuple(shape), centre, 2**16, has_frames)
    assert box == box & Box.from_shape(shape)
    assert 0 < box.size < 1.2 * 2**16
    assert (box & Box(centre, centre).add_margin(0, 1)).size == 1
