"""Regional statistics compared with NumPy reductions of the stored draws."""

import arviz
import dask.array as da
import nibabel
import numpy as np
import pytest
import xarray as xr
from scipy import sparse

from distmcmc import InputError, measure_regions, read
from distmcmc.model.scan import make_scan
from distmcmc.regions import Box, Regions, probability_above, region_sums, summarise
from tests.regions.cached_results import (
    FRAME_DURATIONS_S,
    FRAME_STARTS_S,
    LABELS,
    REGION_NAMES,
    draw_counts,
    get_dynamic_result,
    get_static_result,
    get_volume_result,
)


def test_sums_are_computed_per_draw():
    result = get_static_result()
    measurement = measure_regions(result, LABELS, names=REGION_NAMES, above={"sum": 9850})
    plain_sums = result["images/activity"].values[..., LABELS == 2].sum(-1, dtype=float)
    sums = measurement.sums.sel(region="right").values
    row = measurement.table.iloc[1]
    assert (row.region, row.frame, row.pixels) == ("right", 0, 192)
    assert row["sum"] == pytest.approx(sums.mean())
    assert row["mean"] == pytest.approx(sums.mean() / 192)
    bounds = np.quantile(sums, [0.025, 0.975], method="weibull")
    assert [row.sum_lower, row.sum_upper] == pytest.approx(bounds)
    diagnostics = [float(arviz.rhat(plain_sums)), float(arviz.ess(plain_sums))]
    assert [row.r_hat, row.ess] == pytest.approx(diagnostics, rel=1e-3)
    assert 0 < row.p_sum_above == (sums > 9850).mean() < 1
    assert row.raw_sum == row.raw_counts == result["observed_data/counts"].values[LABELS == 2].sum()
    # With a margin, the sd of the sum is the Poisson sd. Its Monte Carlo error is about 5%.
    assert row.sum_sd == pytest.approx(row.raw_sum**0.5, rel=0.25)


def test_missing_pixels_are_counted_and_reported():
    measurement = measure_regions(get_static_result(), LABELS, names=REGION_NAMES)
    row = measurement.table.iloc[0]
    mean = get_static_result()["maps/mean"].values[LABELS == 1]
    assert row.dropped_pixels == np.isnan(mean).sum() > 0
    assert (row.pixels + row.dropped_pixels, row.raw_pixels) == (192, 192 - 36)
    assert row.map_sum == pytest.approx(np.nansum(mean, dtype=float))
    assert row["mean"] == pytest.approx(np.nanmean(mean), abs=row.mean_sd)
    assert f"left excludes up to {row.dropped_pixels} pixels" in str(measurement)
    assert "without measured counts" in str(measurement)


def test_constant_rate_is_recovered_in_frames_of_unequal_duration():
    table = measure_regions(
        get_dynamic_result(), LABELS, names=REGION_NAMES, background="background"
    ).table
    right = table[table.region == "right"]
    assert (list(right.start_s), list(right.duration_s)) == (FRAME_STARTS_S, FRAME_DURATIONS_S)
    assert set(table.units) == {"counts/s"}
    np.testing.assert_allclose(right.raw_sum * FRAME_DURATIONS_S, right.raw_counts, rtol=1e-6)
    raw_net_sd = np.sqrt((804 + 4**2 * 96) / np.array(FRAME_DURATIONS_S))
    assert (abs(right.raw_net - 420) < 4 * raw_net_sd).all()
    assert (abs(right.net - 420) < 4 * raw_net_sd).all()
    assert table.net[table.region == "background"].isna().all()


def test_ratios_and_split_function_are_computed_per_draw():
    measurement = measure_regions(
        get_dynamic_result(),
        LABELS,
        names=REGION_NAMES,
        background="background",
        ratios=[("left", "right")],
        split=("left", "right"),
        window=(5, 51),
        above={"split": 0.3},
    )
    left, right, background = measurement.means.transpose("region", ...).values
    areas = [(mean - background) @ [0, 0, 1, 20, 20] for mean in (left, right)]
    splits = areas[0] / sum(areas)
    rows = measurement.quantities.set_index("quantity")
    assert rows.loc["split", "median"] == pytest.approx(np.median(splits))
    assert rows.loc["split", "p_above"] == (splits > 0.3).mean()
    assert abs(np.median(splits) - 0.3) < 4 * splits.std() < 0.1
    ratios = np.median((left - background) / (right - background), (0, 1))
    np.testing.assert_allclose(rows.loc["ratio", "median"], ratios, rtol=1e-5)
    assert rows.loc["half_time", "p_not_reached"].iloc[1] == 1
    assert "not reached" in str(measurement)


def test_apply_is_lazy_and_receives_only_region_pixels():
    draws = measure_regions(get_static_result(), LABELS, names=REGION_NAMES).apply(
        np.median, "left"
    )
    assert isinstance(draws.data, da.Array)
    expected = np.nanmedian(get_static_result()["images/activity"].values[..., LABELS == 1], -1)
    np.testing.assert_allclose(draws, expected)
    assert summarise(draws * 2).converged


def test_regions_may_move_between_frames():
    moving_mask = np.array([np.roll(LABELS == 3, frame, 1) for frame in range(5)])
    measurement = measure_regions(
        get_dynamic_result(), {"fixed": LABELS == 3, "moving": moving_mask}
    )
    images = get_dynamic_result()["images/activity"].values
    for name, mask in {"fixed": LABELS == 3, "moving": moving_mask}.items():
        expected = (images * mask).sum((-2, -1), dtype=float)
        plain_sums = measurement.posterior_totals.sum.sel(region=name)
        np.testing.assert_allclose(plain_sums, expected, rtol=1e-5)
        sums = measurement.sums.sel(region=name).values
        assert (abs((sums - expected).mean((0, 1))) < 2 * sums.std((0, 1))).all()
        np.testing.assert_allclose(measurement.apply(np.sum, name), expected, rtol=1e-5)


def test_only_chunks_in_the_bounding_box_are_read_and_only_once():
    rng = np.random.default_rng(0)
    read_block_ids = []
    values = rng.random((2, 6, 5, 8, 30, 30), np.float32)
    labels = np.zeros(values.shape[-3:], np.uint8)
    labels[:, :20] = rng.integers(101, size=(8, 20, 30))

    def record_read(block, block_id=None):
        read_block_ids.append(block_id)
        return block

    lazy_values = da.from_array(values, (1, 4, 2, 4, 10, 16)).map_blocks(
        record_read, meta=values[:0]
    )
    regions = Regions(tuple(map(str, range(100))), labels, np.eye(100, 101, 1, bool))
    sums = region_sums(xr.DataArray(lazy_values, dims=["chain", "draw", "gate", *"zyx"]), regions)
    assert not read_block_ids
    expected = [values[..., labels == label].sum(-1, dtype=float) for label in range(1, 101)]
    np.testing.assert_allclose(sums.values, np.stack(expected, -1), rtol=1e-6)
    assert len(read_block_ids) == len(set(read_block_ids)) == lazy_values.npartitions * 2 // 3


def test_approximate_result_keeps_its_unit_and_quality_flag():
    measurement = measure_regions(get_volume_result(), {"slab": Box([1, 0, 0], [2, 99, 99])})
    row = measurement.table.iloc[0]
    counts = get_volume_result()["observed_data/counts"].values[1:3].sum()
    assert (row.units, row.approximate, row.converged) == ("Bq/ml", True, False)
    assert row.raw_sum == pytest.approx(2.5 * counts)
    assert "APPROXIMATE" in str(measurement).splitlines()[0]


def test_system_matrix_result_has_no_raw_values(run_short_sample):
    result = run_short_sample(
        draw_counts([20] * 16), fwhm=None, matrix=sparse.eye_array(16), shape=(4, 4)
    )
    row = measure_regions(result, {"all": Box([0, 0], [3, 3])}).table.iloc[0]
    assert np.isnan(row.raw_sum)
    assert row.sum_lower < row["sum"] < row.sum_upper


def test_single_frame_keeps_its_time_axis(run_short_sample):
    scan = make_scan(
        draw_counts(np.full((1, 24, 40), 9)), ["time", "y", "x"], starts=[3], durations=[2]
    )
    measurement = measure_regions(run_short_sample(scan), LABELS)
    assert list(measurement.table.start_s) == [3, 3, 3]
    assert measurement.quantities.empty


def test_summaries_of_infinite_and_nan_draws():
    values = np.arange(600.0).reshape(2, 100, 3)
    values[:, 90:, 1] = np.inf
    values[0, 0, 2] = np.nan
    draws = xr.DataArray(values, dims=["chain", "draw", "region"])
    summary = summarise(draws)
    np.testing.assert_array_equal(summary.upper[1:], [np.inf, np.nan])
    assert np.isfinite([summary.lower[1], summary["median"][1], summary.r_hat[1]]).all()
    np.testing.assert_array_equal(probability_above(draws, 1000), [0, 0.1, np.nan])
    with pytest.raises(InputError, match="dimensions chain and draw"):
        summarise(draws.mean("draw"))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_distinct_constant_chains_give_high_r_hat_without_warning():
    draws = xr.DataArray(np.repeat([[1.0], [2.0]], 20, 1), dims=["chain", "draw"])
    assert summarise(draws).r_hat > 2


def test_nifti_region_is_matched_to_its_dicom_series(test_data_directory, run_short_sample):
    scan = read(test_data_directory / "scans/spect/dynamic_bqml")
    region_path = test_data_directory / "scans/spect/dynamic_bqml_roi.nii.gz"
    voxel_indices = np.argwhere(nibabel.load(region_path).get_fdata())
    crop = {
        dim: slice(max(indices.min() - 3, 0), indices.max() + 4)
        for dim, indices in zip("xyz", voxel_indices.T, strict=True)
    }
    result = run_short_sample(
        scan.isel(crop), fwhm="10mm", noise="approximate", noise_scale=2000, whole_frame=True
    )
    table = measure_regions(result, region_path).table
    assert list(table.pixels) == [257] * 4
    assert list(table.raw_mean) == pytest.approx([0, 4261.77, 49128.86, 108651.52], abs=0.02)


def test_variables_may_be_in_memory_or_have_different_chunks():
    result = get_static_result().compute()
    result["constant_data/boundaries"] = (("y", "x"), LABELS)
    expected = measure_regions(result, LABELS).sums
    chunked = result.chunk(y=8, x=16)
    chunked["constant_data"] = result["constant_data"].chunk(y=5, x=7)
    xr.testing.assert_allclose(measure_regions(chunked, LABELS).sums, expected, rtol=1e-4)
