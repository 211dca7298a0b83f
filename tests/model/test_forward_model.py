"""End-to-end tests of masks, backgrounds, sensitivities, measured PSFs, borders and noise."""

import numpy as np
import pytest
import xarray as xr
from scipy import ndimage, signal

import distmcmc
from distmcmc.simulation import simulate
from tests.support.agreement import assert_z_scores_small, compare_results

CONVERGED_RUN_OPTIONS = {"warmup": 300, "draws": 300, "keep": 50}
ASYMMETRIC_KERNEL = np.array([[0, 1, 0], [1, 4, 6], [0, 2, 3]]) / 17
EVEN_KERNEL = np.outer([1, 3, 4, 1], [1, 2, 2, 1]) / 54
PSF_SIGMA_PX = 1.06  # That of the default FWHM of `run_short_sample`.


def draw_counts(mean, shape=None):
    return np.random.default_rng(0).poisson(mean, shape)


def assert_total_conserved(result, observed_total):
    expected_total = float(result["maps/expected_counts"].sum(dtype=float))
    assert abs(expected_total - observed_total) < 3 * observed_total**0.5


@pytest.mark.parametrize("shape", [(40, 50), (3, 20, 24)], ids=["2d", "psf-deeper-than-volume"])
def test_uniform_image_has_no_border_artefact(run_short_sample, shape):
    axes = "zyx"[-len(shape) :]
    result = run_short_sample(
        draw_counts(100, shape), axes=axes, fwhm="5px", **CONVERGED_RUN_OPTIONS
    )
    mean = result["maps/mean"].values
    is_border = ~ndimage.binary_erosion(np.ones(shape))
    assert mean[is_border].mean() == pytest.approx(mean[~is_border].mean(), rel=0.03)
    assert mean.mean() == pytest.approx(100, rel=0.03)


def test_source_at_border_does_not_wrap_around(run_short_sample):
    truth = np.full((32, 32), 5.0)
    truth[16, 0] = 5000
    blurred = ndimage.gaussian_filter(truth, PSF_SIGMA_PX, mode="constant")
    blurred /= ndimage.gaussian_filter(np.ones(truth.shape), PSF_SIGMA_PX, mode="constant")
    mean = run_short_sample(draw_counts(blurred), **CONVERGED_RUN_OPTIONS)["maps/mean"].values
    assert np.unravel_index(mean.argmax(), mean.shape) == (16, 0)
    assert mean[:, -3:].max() < 10


def test_single_count_gives_finite_ordered_bounds(run_short_sample):
    counts = np.zeros((20, 20), int)
    counts[5, 7] = 1
    maps = run_short_sample(counts, **CONVERGED_RUN_OPTIONS)["maps"]
    assert ((maps["lower"] >= 0) & (maps["lower"] < maps["upper"]) & (maps["upper"] < 1)).all()


def test_result_can_exceed_range_of_input_dtype(run_short_sample):
    truth = np.zeros((21, 21))
    truth[10, 10] = 1400
    counts = draw_counts(ndimage.gaussian_filter(truth, PSF_SIGMA_PX) + 1).astype(np.uint8)
    assert run_short_sample(counts, **CONVERGED_RUN_OPTIONS)["maps/mean"].max() > 255


def test_masked_pixels_are_imputed_within_psf_radius(run_short_sample):
    mask = np.ones((40, 48), bool)
    mask[5, 5] = False
    mask[15:35, 20:40] = False
    counts = np.where(mask, draw_counts(50, mask.shape), np.nan)
    result = run_short_sample(counts, mask=mask, **CONVERGED_RUN_OPTIONS)
    mean = result["maps/mean"].values
    np.testing.assert_array_equal(np.isnan(mean), ndimage.binary_erosion(~mask, np.ones((9, 9))))
    assert np.nanmin(mean) > 40
    assert_total_conserved(result, np.nansum(counts))


def test_likelihood_includes_background_and_sensitivity(run_short_sample):
    sensitivity = np.linspace(0.1, 0.6, 48) * np.ones((40, 1))
    background = np.linspace(0, 40, 40)[:, None] * np.ones(48)
    counts = draw_counts(200 * sensitivity + background)
    result = run_short_sample(
        counts, sensitivity=sensitivity, background=background, **CONVERGED_RUN_OPTIONS
    )
    quadrant_means = result["maps/mean"].coarsen(y=20, x=24).mean()
    # The tolerance is five standard errors in the noisiest quadrant.
    np.testing.assert_allclose(quadrant_means, 200, rtol=0.04)
    assert float(result["posterior/total"].mean()) == pytest.approx(200 * counts.size, rel=0.02)
    assert result.attrs["fit"]["passed"]


def test_rim_of_circular_field_is_unbiased(run_short_sample):
    radius = np.hypot(*np.indices((64, 64)) - 31.5)
    counts = draw_counts(200 * np.clip(29 - radius, 0, 1))
    scan = xr.DataArray(counts, dims=("y", "x"), attrs={"detector_field": True})
    is_rim = (radius > 26) & (radius < 29)
    result = run_short_sample(scan, **CONVERGED_RUN_OPTIONS)
    assert result["maps/mean"].values[is_rim].mean() == pytest.approx(200, rel=0.03)
    assert np.isnan(result["maps/mean"][0, 0])
    assert_total_conserved(result, counts.sum())
    assert run_short_sample(scan, whole_frame=True, **CONVERGED_RUN_OPTIONS)["maps/mean"][0, 0] < 1


@pytest.mark.parametrize("kernel", [ASYMMETRIC_KERNEL, EVEN_KERNEL], ids=["asymmetric", "even"])
def test_point_source_position_is_recovered(run_short_sample, kernel):
    truth = np.zeros((31, 41))
    truth[14, 22] = 20_000
    blurred = signal.convolve(truth, kernel, "same", method="direct")
    # The origin of an even-sized kernel is its centroid.
    expected_position = ndimage.center_of_mass(blurred if kernel is EVEN_KERNEL else truth)
    result = run_short_sample(draw_counts(blurred), fwhm=None, psf=kernel, **CONVERGED_RUN_OPTIONS)
    position = ndimage.center_of_mass(result["maps/mean"].values)
    assert np.abs(np.subtract(position, expected_position)).max() < 0.25
    assert "origin at" in distmcmc.summary(result)


@pytest.mark.parametrize("is_separable", [False, True])
def test_samplers_agree_with_asymmetric_kernel(run_short_sample, is_separable):
    kernel = np.outer([1, 4, 2], [1, 3, 9, 5, 0.5]) + (not is_separable) * np.eye(3, 5) * 9
    counts = draw_counts(20 + simulate("organs", shape=(18, 11), peak=80, sigma=1).truth.values)
    options = {"fwhm": None, "psf": kernel, "chains": 4, "warmup": 1000, "draws": 8000, "keep": 500}
    block_result = run_short_sample(counts, **options)
    metropolis_result = run_short_sample(counts, sampler="metropolis", **options)
    assert_z_scores_small(compare_results(block_result, metropolis_result))


def test_draws_with_measured_kernel_are_independent_of_tiling(run_short_sample):
    kernel = np.random.default_rng(1).random((7, 12)) ** 4
    counts = draw_counts(9, (50, 75))
    untiled_result = run_short_sample(counts, fwhm=None, psf=kernel)
    tiled_result = run_short_sample(counts, fwhm=None, psf=kernel, tile=(16, 32))
    assert tiled_result.attrs["layout"]["tiles"] > 4
    assert untiled_result["images/activity"].equals(tiled_result["images/activity"])


@pytest.mark.parametrize(
    ("misspecification", "message"),
    [
        ("none", "passes"),
        ("scaled", "larger than Poisson"),
        ("smoothed", "structure"),
        ("wide_psf", "structure"),
        ("background", "expects"),
    ],
)
def test_fit_check_detects_misspecification(run_short_sample, misspecification, message):
    scene = simulate("organs", shape=(64, 64), peak=300, sigma=1.0)
    counts = scene.counts.values + draw_counts(20, (64, 64))
    options = CONVERGED_RUN_OPTIONS | {"fwhm": scene.fwhm}
    match misspecification:
        case "scaled":
            counts = np.rint(1.4 * counts)
        case "smoothed":
            counts = ndimage.gaussian_filter(counts, 0.6)
        case "wide_psf":
            options["fwhm"] = "6px"
        case "background":
            options["background"] = 40
    result = run_short_sample(counts, **options)
    fit = result.attrs["fit"]
    assert message in fit["verdict"]
    assert fit["verdict"] in distmcmc.summary(result)
    assert fit["passed"] == (misspecification == "none")


def test_approximate_noise_preserves_unit_and_is_scale_equivariant(run_short_sample):
    truth = simulate("organs", shape=(12, 48, 48), peak=300, sigma=1).truth.values
    values = ndimage.gaussian_filter(draw_counts(truth + 30) * 0.37, 0.7)
    scan = xr.DataArray(values, dims=("z", "y", "x"), attrs={"units": "Bq/ml"})
    with pytest.raises(distmcmc.InputError, match="--noise approximate"):
        run_short_sample(scan)
    result = run_short_sample(scan, noise="approximate", warmup=40)
    scaled_result = run_short_sample(scan.copy(data=values * 1000), noise="approximate", warmup=40)
    assert result.attrs["noise_scale"] == pytest.approx(0.37, rel=0.3)
    assert result["maps/mean"].units == "Bq/ml"
    assert float(result["maps/mean"].sum()) == pytest.approx(values.sum(), rel=0.01)
    assert result["maps"].attrs["approximate"]
    assert "APPROXIMATE" in distmcmc.summary(result)
    for path in "maps/mean", "maps/sd", "maps/lower", "maps/upper":
        np.testing.assert_allclose(scaled_result[path], 1000 * result[path], rtol=1e-5)
    for path in "maps/theta", "maps/r_hat", "posterior/tau_g", "posterior/rho":
        np.testing.assert_array_equal(scaled_result[path], result[path])


def test_background_is_estimated_from_scatter_windows(run_short_sample):
    counts = draw_counts(np.reshape([50, 20], (2, 1, 1)), (2, 32, 32))
    attributes = {"energy_windows_kev": [[[126, 154]], [[112, 126]]]}
    scan = xr.DataArray(counts, dims=("window", "y", "x"), attrs=attributes)
    scan = scan.assign_coords({dim: (dim, np.arange(32) * 4.0, {"units": "mm"}) for dim in "yx"})
    result = run_short_sample(
        scan, select="window=0", background="scatter", **CONVERGED_RUN_OPTIONS
    )
    assert float(result["maps/mean"].mean()) == pytest.approx(30, abs=4 * (70 / 32**2) ** 0.5)
