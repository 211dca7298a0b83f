"""End-to-end runs on public scans, with short chains: convergence is not tested here."""

import numpy as np
import pytest
from scipy import ndimage, signal

import distmcmc
from distmcmc.calibration.fit import fit_psf

SHORT_RUN_OPTIONS = {"chains": 1, "warmup": 40, "draws": 20, "keep": 2}


def assert_valid_result(result, total):
    """Assert finite, ordered maps, and a fitted total within three Poisson SDs of `total`."""
    maps = result["maps"]
    is_observed = result["constant_data/exposure"].values > 0
    lower = maps["lower"].values[is_observed]
    mean = maps["mean"].values[is_observed]
    upper = maps["upper"].values[is_observed]
    assert np.isfinite([lower, mean, upper]).all()
    assert ((lower >= 0) & (lower <= upper)).all()
    assert result.attrs["fit"]["counts"] == pytest.approx(total, rel=1e-6)
    assert abs(float(maps["expected_counts"].sum(dtype=float)) - total) < 3 * total**0.5


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("planar/bone_wholebody.dcm", {"fwhm": "9mm"}),
        ("planar/lines_a.dcm", {"fwhm": "7.3mm"}),
        ("planar/quadrant_bars.dcm", {"fwhm": "4mm"}),
        ("planar/wholebody_two_heads.dcm", {"fwhm": "8mm", "select": "detector=1"}),
        ("dynamic/countrate_64.dcm", {"fwhm": "10mm", "time_link": 1}),
        ("interfile/mcr.h33", {"fwhm": "10mm", "time_link": 1}),
        ("photon/fluorescence_50.tif", {"fwhm": "2px", "time_link": 1, "axes": "tyx"}),
        ("photon/chandra_4683_counts.fits", {"fwhm": "3px"}),
    ],
)
def test_counts_are_conserved(test_data_directory, run_short_sample, name, options):
    path = test_data_directory / "scans" / name
    scan = distmcmc.read(path, axes=options.get("axes"), select=options.get("select"))
    assert_valid_result(run_short_sample(path, **SHORT_RUN_OPTIONS | options), float(scan.sum()))


@pytest.mark.parametrize("frame_count", [1, 2])
def test_short_time_axis_is_preserved(test_data_directory, run_short_sample, frame_count):
    scan = distmcmc.read(test_data_directory / "scans/dynamic/countrate_64.dcm")[:frame_count]
    result = run_short_sample(scan, fwhm="10mm", **SHORT_RUN_OPTIONS)
    assert result["maps/mean"].sizes == {"time": frame_count, "y": 64, "x": 64}
    assert_valid_result(result, float(scan.sum()))


def test_flood_is_uniform_up_to_the_field_boundary(test_data_directory, run_short_sample):
    scan = distmcmc.read(test_data_directory / "scans/planar/flood.dcm")
    result = run_short_sample(scan, fwhm="4mm", **SHORT_RUN_OPTIONS)
    assert_valid_result(result, float(scan.sum()))
    mean = result["maps/mean"].values
    field = scan.values > 0
    boundary = field & ~ndimage.binary_erosion(field, iterations=3)
    centre = ndimage.binary_erosion(field, iterations=20)
    assert mean[boundary].mean() == pytest.approx(mean[centre].mean(), rel=0.03)


def measure_peak_width(profile):
    """Return the FWHM in pixels of the highest peak of `profile`."""
    widths, *_ = signal.peak_widths(profile, [profile.argmax()])
    return widths[0]


def test_psf_fitted_on_one_line_scan_deblurs_another(test_data_directory, run_short_sample):
    psf_fit = fit_psf(distmcmc.read(test_data_directory / "scans/planar/lines_a.dcm"))
    scan = distmcmc.read(test_data_directory / "scans/planar/lines_b.dcm")
    result = run_short_sample(scan, fwhm=psf_fit.option, chains=1, warmup=300, draws=60, keep=2)
    assert_valid_result(result, float(scan.sum()))
    counts = scan.values.astype(float)
    mean = np.nan_to_num(result["maps/mean"].values)
    line_axis = int(counts.sum(0).max() < counts.sum(1).max())
    centre_index = round(ndimage.center_of_mass(counts)[line_axis])
    band_indices = range(centre_index - 10, centre_index + 10)
    raw_profile = counts.take(band_indices, line_axis).sum(line_axis)
    deblurred_profile = mean.take(band_indices, line_axis).sum(line_axis)
    peak_indices, _ = signal.find_peaks(raw_profile, prominence=raw_profile.max() / 2)
    assert len(peak_indices) == 2
    for peak_index in peak_indices:
        raw_peak = raw_profile[peak_index - 20 : peak_index + 21]
        deblurred_peak = deblurred_profile[peak_index - 20 : peak_index + 21]
        assert measure_peak_width(deblurred_peak) < measure_peak_width(raw_peak) / 2
        # The prior moves up to 1.5% of a line to its surroundings, and chains vary by 0.3%.
        assert deblurred_peak.sum() == pytest.approx(raw_peak.sum(), rel=0.025)
        raw_centroid = ndimage.center_of_mass(raw_peak)[0]
        assert ndimage.center_of_mass(deblurred_peak)[0] == pytest.approx(raw_centroid, abs=0.25)


def test_chandra_scan_with_its_measured_psf(test_data_directory, run_short_sample):
    directory = test_data_directory / "scans/photon"
    scan = distmcmc.read(directory / "chandra_4683_counts.fits")[96:160, 96:160]
    options = SHORT_RUN_OPTIONS | {"warmup": 80, "fwhm": None}
    result = run_short_sample(scan, psf=directory / "chandra_4683_psf.fits", **options)
    assert_valid_result(result, float(scan.sum()))


@pytest.mark.parametrize(
    ("name", "crop", "summary_text"),
    [
        ("pet/sts002_suv.nii.gz", {"z": slice(20, 32)}, "z 0.909, y 0.544, x 0.544"),
        ("spect/jaszczak_recon.dcm", {"z": slice(16, 28)}, "APPROXIMATE"),
    ],
)
def test_reconstructions_require_approximate_noise(
    test_data_directory, run_short_sample, name, crop, summary_text
):
    scan = distmcmc.read(test_data_directory / "scans" / name).isel(crop)
    with pytest.raises(distmcmc.InputError, match="--noise approximate"):
        run_short_sample(scan, fwhm="7mm")
    result = run_short_sample(scan, fwhm="7mm", noise="approximate", **SHORT_RUN_OPTIONS)
    assert summary_text in distmcmc.summary(result)
    assert_valid_result(result, float(scan.sum(dtype=float)) / result.attrs["noise_scale"])
