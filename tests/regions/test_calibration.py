"""Calibrated draws cover where the plain draws do not, and share what regions have in common."""

import warnings
from functools import cache

import numpy as np
import pytest
from scipy import ndimage, stats

import distmcmc
from distmcmc.errors import InputError, ResultWarning
from distmcmc.executors.resources import Node
from distmcmc.model.psf import FWHM_PER_SIGMA
from distmcmc.regions import Box, calibrated_sums, measure_regions, region_sums
from distmcmc.regions.summaries import summarise_values
from distmcmc.simulation.tomography import parallel_beam
from tests.regions.cached_results import LABELS, get_dynamic_result, get_static_result
from tests.support.outlines import create_irregular_scene

SIGMA_PX = 1.5


def sample_briefly(counts, **options):
    options = {"fwhm": f"{SIGMA_PX * FWHM_PER_SIGMA}px", "warmup": 100, "draws": 200} | options
    with warnings.catch_warnings(action="ignore", category=ResultWarning):
        return distmcmc.sample(counts, chains=1, keep=200, progress=False, **options)


def count_covered(draws, true_sums):
    summary = summarise_values(draws)
    return int(((summary.lower <= true_sums) & (true_sums <= summary.upper)).sum())


def get_min_covered_count(interval_count):
    return stats.binom.ppf(0.001, interval_count, 0.95)


@cache
def sample_scene(seed):
    scene = create_irregular_scene(1000 + seed, sigma_px=SIGMA_PX, peak=(20, 500)[seed % 2])
    return scene, sample_briefly(scene.draw_counts(np.random.default_rng(seed)), grain=0)


def test_calibrated_intervals_cover_and_plain_intervals_do_not():
    covered_counts = np.zeros(2)
    for seed in range(3):
        scene, result = sample_scene(seed)
        measurement = measure_regions(result, scene.labels, fwhm_sd=0)
        true_sums = np.bincount(scene.labels.ravel(), scene.truth.ravel())[1:]
        plain_sums = region_sums(result["images/activity"], measurement.regions)
        covered_counts += [
            count_covered(draws, true_sums) for draws in (measurement.sums, plain_sums)
        ]
        np.testing.assert_allclose(measurement.posterior_totals.sum, plain_sums, rtol=1e-5)
    assert covered_counts[1] < get_min_covered_count(48) <= covered_counts[0]


def test_tight_outlines_at_high_counts_are_flagged_and_a_wide_region_is_not():
    scene, result = sample_scene(1)
    tight_mask = scene.labels == scene.kinds.index("hot aligned") + 1
    table = measure_regions(
        result, {"tight": tight_mask, "all": scene.labels >= 0}, fwhm_sd=0
    ).table
    assert table.too_tight.tolist() == [True, False]


def test_sum_of_the_whole_image_has_the_mean_and_variance_of_its_counts():
    scene, result = sample_scene(0)
    row = measure_regions(result, {"all": scene.labels >= 0}).table.iloc[0]
    assert row["sum"] == pytest.approx(row.raw_sum, abs=row.raw_sum**0.5)
    assert row.sum_sd == pytest.approx(row.raw_sum**0.5, rel=0.2)
    assert row.map_sum == pytest.approx(float(result["maps/mean"].sum()), rel=1e-5)


def test_point_source_in_a_wide_aperture_has_the_sum_of_its_counts():
    distance = np.hypot(*(np.indices((32, 32)) - 16))
    counts = np.random.default_rng(0).poisson(
        ndimage.gaussian_filter(300.0 * (distance == 0), SIGMA_PX)
    )
    row = measure_regions(sample_briefly(counts), {"source": distance < 5.5}).table.iloc[0]
    assert row["sum"] == pytest.approx(counts.sum(), abs=counts.sum() ** 0.5)


def test_regions_share_the_noise_of_their_common_counts_only():
    _, result = sample_scene(0)
    row_ranges = {"first": (0, 39), "overlapping": (0, 49), "distant": (70, 103)}
    regions = {name: Box((first, 0), (last, 103)) for name, (first, last) in row_ranges.items()}
    correlations = np.corrcoef(measure_regions(result, regions, fwhm_sd=0).sums[0].T)[0]
    assert correlations[1] > 0.5
    assert abs(correlations[2]) < 4 / 200**0.5


def test_draws_of_a_region_are_reproducible_and_independent_of_the_other_regions():
    result = get_static_result()
    alone = measure_regions(result, {"2": LABELS == 2}).sums.sel(region="2")
    np.testing.assert_array_equal(alone, measure_regions(result, LABELS).sums.sel(region="2"))


def test_psf_uncertainty_predicts_the_effect_of_a_wrong_width():
    truth = np.pad(np.full((6, 6), 20_000.0), 13, constant_values=1000)
    counts = np.random.default_rng(0).poisson(ndimage.gaussian_filter(truth, SIGMA_PX))
    regions = {"hot": truth > 1000}
    result = sample_briefly(counts, fwhm_sd="10%", grain=0)
    uncertain_sums = measure_regions(result, regions).sums
    exact_sums = measure_regions(result, regions, fwhm_sd=0).sums
    wide_result = sample_briefly(counts, fwhm=f"{1.1 * SIGMA_PX * FWHM_PER_SIGMA}px", grain=0)
    shift = measure_regions(wide_result, regions, fwhm_sd=0).sums.mean() - exact_sums.mean()
    assert 0.5 < float((uncertain_sums - exact_sums).std() / shift) < 2


@pytest.mark.parametrize("value", ["5", "-1%", "1mm", "2,5%", float("nan"), True])
def test_invalid_fwhm_sd_is_rejected(value):
    with pytest.raises(InputError, match=r"--fwhm-sd .* such as 5%"):
        measure_regions(get_static_result(), LABELS, fwhm_sd=value)


def test_curves_cover_in_frames_of_unequal_duration():
    sums = measure_regions(get_dynamic_result(), LABELS, fwhm_sd=0).sums
    true_sums = np.array([[2 * 192 + 3 * 60], [2 * 192 + 7 * 60], [2 * 48]])
    assert count_covered(sums, true_sums) >= get_min_covered_count(15)
    relative_sds = (sums.std(("chain", "draw")) / true_sums).mean("region")
    assert relative_sds[0] > 1.5 * relative_sds[-1]


@pytest.mark.parametrize("case", ["measured", "matrix"])
def test_intervals_cover_with_other_operators_under_a_mask_and_a_background(case):
    rng = np.random.default_rng(0)
    labels = np.kron(np.arange(1, 10).reshape(3, 3), np.pad(np.ones((4, 4), int), 3))
    truth = np.r_[10, rng.uniform(30, 90, 9)][labels]
    if case == "matrix":
        matrix = parallel_beam(30, 24) / 24
        projection = (matrix @ truth.ravel()).reshape(24, -1)
        options = {"matrix": matrix, "shape": truth.shape}
    else:
        kernel = np.pad(rng.uniform(0, 1, (4, 5)), ((1, 0), (0, 0)))
        kernel /= kernel.sum()
        blur = lambda image: ndimage.convolve(image, kernel, mode="constant")  # noqa: E731
        projection = blur(truth) / blur(np.ones(truth.shape))
        options = {"psf": kernel, "psf_origin": "centre"}
    sensitivity = rng.uniform(1, 3, projection.shape) * (rng.random(projection.shape) > 0.1)
    counts = rng.poisson(sensitivity * projection + 8)
    result = sample_briefly(counts, fwhm=None, sensitivity=sensitivity, background=8, **options)
    sums = measure_regions(result, labels, fwhm_sd=0).sums
    true_sums = np.bincount(labels.ravel(), truth.ravel())[1:]
    assert count_covered(sums, true_sums) >= get_min_covered_count(9)
    assert (sums.std(("chain", "draw")) < 0.3 * true_sums).all()


def test_region_that_exceeds_the_memory_is_rejected(monkeypatch):
    monkeypatch.setattr(calibrated_sums, "detect_local_node", lambda: Node(1, 1e4))
    with pytest.raises(InputError, match="split it"):
        measure_regions(get_static_result(), LABELS).sums.mean()


def test_draws_of_two_scans_with_one_seed_are_uncorrelated():
    rng = np.random.default_rng(0)
    truth = ndimage.gaussian_filter(np.pad(np.full((12, 12), 80.0), 6, constant_values=9), 1.5)
    results = [sample_briefly(rng.poisson(truth), grain=0) for _ in range(2)]
    draws = [stats.zscore(result["images/activity"].values[0]) for result in results]
    assert abs((draws[0] * draws[1]).mean()) < 0.05  # It is 0.3 with common random numbers.
