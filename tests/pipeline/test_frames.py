"""Dynamic and gated scans: frame timing, decay and temporal edge weights."""

from dataclasses import replace

import numpy as np
import pytest
import xarray as xr
from scipy import integrate

import distmcmc
from distmcmc.cli import main
from distmcmc.config.data import DataConfig
from distmcmc.errors import ResultWarning
from distmcmc.formats import load_scan
from distmcmc.model.decay import compute_decay_factor, parse_half_life
from distmcmc.pipeline.preprocessing.timing import assign_frame_durations, compute_decay
from distmcmc.simulation.renogram import renogram
from tests.formats.dicom.builders import build_tracer_elements, save_pet_series
from tests.support.agreement import assert_z_scores_small, compare_results

CONVERGED_RUN_OPTIONS = {"warmup": 150, "draws": 150, "axes": "tyx"}


def draw_uniform_frames(rates, axis_length=24):
    """Draw square frames of Poisson counts, each with one of `rates` in every pixel."""
    shape = (len(rates), axis_length, axis_length)
    return np.random.default_rng(0).poisson(np.reshape(rates, (-1, 1, 1)), shape)


def assert_frame_rates(result, expected_rates, counts):
    """Assert that each frame's mean rate is within four Poisson standard errors."""
    relative_error = result["maps/mean"].mean(["y", "x"]).values / expected_rates - 1
    assert np.abs(relative_error * np.sqrt(counts.sum((1, 2)))).max() < 4


def integrate_decay(start_s, duration_s, half_life_s):
    integral, _ = integrate.quad(lambda t: 2 ** (-t / half_life_s), start_s, start_s + duration_s)
    return integral


def test_constant_rate_is_recovered_across_unequal_frame_durations(run_short_sample):
    counts = draw_uniform_frames(3 * np.repeat([2, 20], 6))
    result = run_short_sample(counts, frame_duration="6x2s,6x20s", **CONVERGED_RUN_OPTIONS)
    assert result.attrs["time_link"] > 0
    assert result["maps/mean"].units == "counts/s"
    assert result["maps/time"].values[5:8].tolist() == [10, 12, 32]
    assert_frame_rates(result, 3, counts)


def test_temporal_step_is_preserved(run_short_sample):
    rates = np.repeat([80, 40, 0.1], [5, 1, 5])
    counts = draw_uniform_frames(rates)
    result = run_short_sample(counts, time_link=4, **CONVERGED_RUN_OPTIONS)
    assert_frame_rates(result, rates, counts)


def test_decay_is_applied_to_the_exposure_once(run_short_sample):
    rates = [0.5 * integrate_decay(start_s, 60, 122.2) for start_s in range(0, 360, 60)]
    counts = draw_uniform_frames(rates)
    scan = xr.DataArray(counts, dims=("time", "y", "x"), attrs={"half_life_s": 122.2})
    options = CONVERGED_RUN_OPTIONS | {"frame_duration": 60, "time_link": 1}
    header_result = run_short_sample(scan, **options)
    option_result = run_short_sample(counts, half_life="15O", **options)
    assert_frame_rates(header_result, 0.5, counts)
    assert header_result["maps/mean"].equals(option_result["maps/mean"])

    options |= {"warmup": 2, "draws": 2}  # The exposure does not depend on the draws.
    corrected_scan = scan.assign_attrs(decay_corrected=True)
    corrected_result = run_short_sample(corrected_scan, **options)
    disabled_result = run_short_sample(scan, half_life="none", **options)
    assert (corrected_result["constant_data/exposure"] == 60).all()
    assert (disabled_result["constant_data/exposure"] == 60).all()
    with pytest.raises(distmcmc.InputError, match="already corrected"):
        run_short_sample(corrected_scan, half_life="O-15", **options)


@pytest.mark.parametrize("half_life", ["Tc-99m", "99mTc", "6.007 h"])
def test_half_life_as_a_nuclide_or_a_duration(half_life):
    assert parse_half_life(half_life) == 6.007 * 3600


def test_decay_factor_after_one_half_life():
    assert compute_decay_factor(np.array([10.0]), np.array([1e-9]), 10)[0] == pytest.approx(0.5)


@pytest.mark.parametrize(
    "half_life", [np.float32(120), np.int64(120), np.array(120.0), 120, "2,0min", "1.2e2s"]
)
def test_half_life_as_any_real_number_or_with_a_decimal_comma(half_life):
    assert parse_half_life(half_life) == 120


@pytest.mark.parametrize(
    "duration", [np.float32(2.5), np.array(2.5), xr.DataArray([2.5, 2.5]), "25e-1", "1x2.5,1x2.5"]
)
def test_frame_duration_as_any_real_number(duration):
    scan = xr.DataArray(draw_uniform_frames([9, 9]), dims=("time", "y", "x"))
    assert assign_frame_durations(scan, duration)["frame_duration"].values.tolist() == [2.5, 2.5]


def test_decimal_comma_is_not_parsed_as_two_durations():
    scan = xr.DataArray(draw_uniform_frames([9, 9]), dims=("time", "y", "x"))
    with pytest.raises(distmcmc.InputError, match=r"write 2\.5 for one, or 2\.0,5\.0 for two"):
        assign_frame_durations(scan, "2,5")


def save_bed_positions(directory, start_minutes, half_life_s=600.0, **elements):
    """Write a uniform 1000 Bq/ml, uncorrected, with beds of 3 slices that last 60 and 120 s."""
    slices = []
    for bed_start_minutes in start_minutes:
        for z_index in range(6):
            start_s = 60 * bed_start_minutes[z_index // 3]
            duration_s = 60 * (1 + z_index // 3)
            slope = 10 * integrate_decay(start_s, duration_s, 600) / duration_s
            slice_elements = {
                "z": 4 * z_index,
                "RescaleSlope": round(slope, 6),
                "AcquisitionTime": f"10{start_s // 60:02}00",
                "ActualFrameDuration": 1000 * duration_s,
            }
            slices.append(slice_elements)
    header = {"SeriesTime": "100000", "DecayCorrection": "NONE"}
    header |= build_tracer_elements(half_life_s)
    return save_pet_series(directory, slices, **header | elements)


@pytest.mark.parametrize("start_minutes", [[(1, 11)], [(0, 5), (10, 15)]], ids=["static", "passes"])
def test_beds_without_decay_correction_have_equal_means(run_short_sample, tmp_path, start_minutes):
    source = save_bed_positions(tmp_path, start_minutes)
    result = run_short_sample(
        source, noise="approximate", noise_scale=1, fwhm="1.5px", chains=1, warmup=40
    )
    np.testing.assert_allclose(result["maps/mean"].mean(["y", "x"]), 1000, rtol=0.02)
    assert result.attrs["half_life_s"] == 600


def test_beds_are_corrected_once_and_require_a_half_life(tmp_path):
    config = DataConfig(fwhm="2px", noise="approximate")
    corrected_source = save_bed_positions(tmp_path / "a", [(0, 10)], DecayCorrection="START")
    assert compute_decay(distmcmc.read(corrected_source), config).factors == 1
    scan = distmcmc.read(save_bed_positions(tmp_path / "b", [(0, 10)], half_life_s=None))
    with pytest.raises(distmcmc.InputError, match=r"start at different times.*set --half-life"):
        compute_decay(scan, config)
    assert compute_decay(scan, replace(config, half_life="none")).factors == 1
    cropped_scan = load_scan(scan.isel(z=slice(2, 5)))
    decay = compute_decay(cropped_scan, replace(config, half_life="10min"))
    np.testing.assert_allclose(cropped_scan / decay.factors, 1000, rtol=1e-6)


def test_gap_between_frames_reduces_the_temporal_weight(run_short_sample):
    coordinates = {"time": ("time", [0.0, 1, 2, 102, 103], {"units": "s"})}
    scan = xr.DataArray(draw_uniform_frames([9] * 5), coordinates, ("time", "y", "x"))
    weights = run_short_sample(scan, frame_duration=1, time_link=2)["constant_data/link"]
    np.testing.assert_allclose(weights, [2, 2, 0.2, 2, 0], rtol=0.2)
    assert not run_short_sample(scan, time_link="off")["constant_data/link"].any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frame_duration": "3x2"}, "3 frames"),
        ({"frame_duration": "-2"}, "specify seconds"),
        ({"frame_duration": "2x0,2x1"}, "specify seconds"),
        ({"frame_duration": 2, "axes": "zyx"}, "0 along time"),
        ({"half_life": "6h"}, "known times"),
        ({"half_life": "6", "frame_duration": 2}, "Tc-99m"),
        ({"half_life": "6,586s", "frame_duration": 2}, "write 6.586s or 6586s"),
        ({"half_life": "0.01s", "frame_duration": 2}, "half-life of 0.01 s, the decay factors"),
        ({"time_link": "strong"}, "auto, off"),
        ({"time_link": 1, "axes": "zyx"}, "requires a scan with a time or gate axis"),
        ({"axes": "ayx"}, "--select angle=0"),
    ],
)
def test_invalid_frame_options_are_rejected(run_short_sample, options, message):
    with pytest.raises(distmcmc.InputError, match=message):
        run_short_sample(draw_uniform_frames([9] * 4), **{"axes": "tyx"} | options)


@pytest.mark.parametrize(
    ("axes", "shape", "tile"),
    [
        ("tyx", (21, 37, 45), (8, 16, 32)),
        ("gyx", (7, 37, 45), (2, 16, 32)),
        ("tzyx", (9, 10, 11, 19), (4, 8, 8, 16)),
    ],
)
def test_tiling_along_time_preserves_the_draws(run_short_sample, ray_cluster, axes, shape, tile):
    counts = np.random.default_rng(0).poisson(5, shape)
    options = {"axes": axes, "time_link": 1.5, "chains": 1}
    if axes != "gyx":
        options["frame_duration"] = np.linspace(1, 2, shape[0])
    expected = run_short_sample(counts, **options)
    result = run_short_sample(counts, tile=tile, workers=2, **options)
    assert result.attrs["layout"]["tile"][0] == (shape[0] if axes == "gyx" else tile[0])
    assert result.attrs["strip_bytes"] > 0
    for name in "images/activity", "posterior/tau_g":
        assert result[name].equals(expected[name])


@pytest.mark.parametrize(("axes", "timing"), [("tyx", {"frame_duration": "4x1,5x3"}), ("gyx", {})])
def test_both_samplers_agree_on_linked_frames(run_short_sample, axes, timing):
    counts = draw_uniform_frames(8 + np.arange(9), 4)
    options = timing | {
        "axes": axes,
        "time_link": 1,
        "tau_g": "lognormal:0.5,0.1",
        "chains": 4,
        "warmup": 1000,
        "keep": 500,
    }
    block_result = run_short_sample(counts, draws=2000, **options)
    metropolis_result = run_short_sample(counts, sampler="metropolis", draws=10_000, **options)
    assert_z_scores_small(compare_results(block_result, metropolis_result))
    assert bool(block_result["constant_data/link"][-1]) == (axes == "gyx")


def test_gate_axis_is_cyclic(run_short_sample):
    """The end frames of a time axis have one neighbour, and so a larger posterior SD."""
    counts = draw_uniform_frames([2] * 8, 16)

    def compute_end_to_centre_sd_ratio(axes):
        result = run_short_sample(counts, axes=axes, time_link=3, tau_g=0.3, warmup=200, draws=1000)
        frame_sd = result["maps/sd"].mean(["y", "x"]).values
        return frame_sd[[0, -1]].mean() / frame_sd[3:5].mean()

    assert compute_end_to_centre_sd_ratio("gyx") < 1.04 < compute_end_to_centre_sd_ratio("tyx")


def test_temporal_edges_reduce_the_error_of_a_renogram(run_short_sample):
    scene = renogram((40, 32, 32), sigma=1.0)

    def compute_mean_squared_error(time_link):
        options = {"fwhm": scene.fwhm, "chains": 1, "warmup": 150, "draws": 100}
        result = run_short_sample(scene.counts, time_link=time_link, **options)
        return ((result["maps/mean"] - scene.truth) ** 2).mean()

    assert compute_mean_squared_error("auto") < compute_mean_squared_error("off")


@pytest.mark.parametrize("suffix", ["zarr", "tif", "npy"])
def test_simulated_renogram_runs_with_the_printed_command(suffix, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(f"simulate renogram -o scan.{suffix} --shape 8,16,16".split()) == 0
    command = capsys.readouterr().out.splitlines()[-1].split()[2:]
    assert main([*command, "--warmup=2", "--draws=2", "--time-link=1"]) == 0
    with pytest.warns(ResultWarning):
        maps = distmcmc.open_result("result.zarr")["maps"]
    assert maps["frame_duration"].values.tolist() == [30] * 2 + [225] * 6
    assert maps["mean"].units == "counts/s"
