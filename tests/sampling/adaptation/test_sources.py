"""Compact sources keep their flux, empty fields stay empty, and wrong boundaries are rejected."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import ndimage

from distmcmc.sampling.adaptation import build_posterior
from distmcmc.sampling.adaptation.compact_sources import find_compact_sources
from distmcmc.storage.backends import open_storage
from distmcmc.storage.posterior import load_posterior
from distmcmc.tiling.boxes import Box, partition_box
from tests.sampling.adaptation.test_default_prior import (
    RADIUS_PX,
    estimate_posterior_mean,
    simulate_model_spec,
    simulate_posterior,
)

APERTURE = RADIUS_PX < 5


def simulate_spec_on_background(truth, background):
    spec = simulate_model_spec(truth, 1.3)
    counts = spec.counts + np.random.default_rng(1).poisson(background, truth.shape)
    return replace(spec, counts=counts, background=np.full(truth.shape, float(background)))


def test_point_source_in_an_empty_field_keeps_its_flux():
    posterior = simulate_posterior(30.0 * (RADIUS_PX == 0))
    min_flux = 0.9 * posterior.forward.counts.sum()
    assert estimate_posterior_mean(posterior)[APERTURE].sum() > min_flux
    factors = posterior.edges.edge_weight_factor.clip(1)
    control = replace(posterior, edges=replace(posterior.edges, edge_weight_factor=factors))
    assert estimate_posterior_mean(control)[APERTURE].sum() < min_flux


@pytest.mark.parametrize(("radius_px", "is_unresolved"), [(0.5, True), (2.5, False)])
def test_points_are_distinguished_from_small_discs(radius_px, is_unresolved):
    disc = radius_px > RADIUS_PX
    posterior = simulate_posterior(2 + 2000 * disc / disc.sum())
    (source,) = find_compact_sources(posterior, Box.from_shape(disc.shape))
    assert source.is_unresolved() == is_unresolved


def test_known_background_does_not_inflate_the_total():
    posterior = build_posterior(
        simulate_spec_on_background(300.0 * (RADIUS_PX == 0), 2), 0
    ).posterior
    emitted_count = simulate_model_spec(300.0 * (RADIUS_PX == 0), 1.3).counts.sum()
    tolerance = 3 * (2 * APERTURE.sum()) ** 0.5  # The noise of the background under the source.
    assert estimate_posterior_mean(posterior).sum() == pytest.approx(emitted_count, abs=tolerance)
    control = replace(posterior, empty_field=None)
    assert estimate_posterior_mean(control).sum() > emitted_count + tolerance


def test_diffuse_activity_under_a_known_background_is_not_an_empty_field():
    spec = simulate_spec_on_background(0.15 + 300.0 * (RADIUS_PX == 0), 2)
    assert build_posterior(spec, 0).posterior.empty_field is None


def test_empty_field_is_stored_and_adds_an_exponential_prior(run_short_sample, tmp_path):
    spec = simulate_spec_on_background(300.0 * (RADIUS_PX == 0), 2)
    run_short_sample(spec.counts, output=tmp_path / "result", background=2)
    posterior = load_posterior(open_storage(tmp_path / "result")).posterior
    box = Box.from_shape(APERTURE.shape)
    is_empty = posterior.edges.edge_weight_factor >= posterior.empty_field.min_factor

    def compute_log_ratio(forward):
        rates = forward.predict_counts(np.multiply.outer([0.5, 0.2], np.ones(box.shape)), box)
        return np.subtract(*(spec.counts * np.log(rates) - rates).sum((1, 2)))

    log_prior_ratio = compute_log_ratio(posterior.latent_forward) - compute_log_ratio(
        posterior.forward
    )
    assert log_prior_ratio == pytest.approx(-0.3 * posterior.empty_field.penalty * is_empty.sum())


def test_source_factors_do_not_depend_on_the_task_boxes():
    spec = simulate_spec_on_background(300.0 * (RADIUS_PX == 0), 2)
    factors = [
        build_posterior(spec, 0, boxes).posterior.edges.edge_weight_factor
        for boxes in (None, list(partition_box(APERTURE.shape, (32, 16))))
    ]
    np.testing.assert_allclose(*factors, rtol=1e-4)


def test_only_boundaries_on_a_sharp_edge_are_used():
    disc = np.hypot(*(np.indices((24, 24)) - 12)) < 5.5
    blob = ndimage.gaussian_filter(1.0 * disc, 2.5)
    truth = 20 + 200 * np.block([[disc, disc], [blob, 0 * disc]])
    labels = np.block([[disc, 2 * ndimage.binary_erosion(disc)], [3 * disc, 4 * disc]])
    spec = replace(simulate_model_spec(truth, 1.3), smoothing_sigma_px=0)
    spec = replace(spec, spatial_edges=replace(spec.spatial_edges, boundaries=labels))
    posterior = build_posterior(spec, 0, list(partition_box(truth.shape, (16, 32)))).posterior
    assert posterior.edges.rejected_boundaries == (2, 3, 4)
    is_reduced = posterior.compute_edge_weights(Box.from_shape(truth.shape))[:, :-1, :-1] < 0.2
    assert is_reduced[:, :24, :24].any()
    assert is_reduced[:, :24, :24].sum() == is_reduced.sum()
