"""Estimation of the FWHM from point and line sources."""

import argparse
import json

import numpy as np
import pytest
from scipy import ndimage

from distmcmc.calibration.fit import fit_psf
from distmcmc.cli import fit_psf as command
from distmcmc.errors import InputError
from distmcmc.formats import load_scan, read
from distmcmc.model.psf import FWHM_PER_SIGMA
from distmcmc.model.scan import get_spacing_mm
from distmcmc.model.width import convert_fwhm_to_sigma_px
from tests.calibration.phantoms import (
    average_over_pixels,
    render_cylinder_phantom,
    render_line_sources,
    render_point_sources,
)


def simulate_scan(scene, peak=1000, seed=0, **scan_options):
    return load_scan(np.random.default_rng(seed).poisson(peak * (scene + 0.05)), **scan_options)


def assert_fit_matches(fit, kind, expected_fwhm):
    assert fit.kind == kind
    errors = np.array(list(fit.standard_error.values()))
    assert (errors < 0.03 * np.array(expected_fwhm)).all()
    deviations = np.abs(np.subtract(list(fit.fwhm.values()), expected_fwhm))
    np.testing.assert_array_less(deviations, 4 * errors)


@pytest.mark.parametrize(("fwhm", "degrees"), [(1.6, 0), (3, 4), (3, 45), (6, 90), (5, 118)])
def test_fwhm_of_line_sources(fwhm, degrees):
    scan = simulate_scan(render_line_sources(fwhm, degrees, offsets=(-15.2, 14.4)))
    assert_fit_matches(fit_psf(scan), "line", [fwhm])


def test_fwhm_of_oblique_line_on_anisotropic_pixels():
    fit = fit_psf(simulate_scan(render_line_sources(8, 30, spacing=(1.5, 2.5)), spacing=(1.5, 2.5)))
    assert_fit_matches(fit, "line", [8])
    assert fit.unit == "mm"


def test_fwhm_of_points_is_robust_to_unit_and_hot_pixel():
    scan = simulate_scan(
        render_point_sources((3, 5), [(12.2, 14), (40.5, 20.3), (25, 47.7)], (56, 64))
    )
    scan[50, 50] = 3000
    fit = fit_psf(scan * 1e-6 - 5e-5)
    assert_fit_matches(fit, "point", [3, 5])
    assert fit.sources == 3


def test_option_from_3d_point_is_a_valid_fwhm():
    scene = render_point_sources((3, 2.5, 2), [(8.3, 9, 7.6)], (18, 18, 18))
    scan = simulate_scan(scene, 5000, axes="zyx", spacing=(3, 2, 2))
    fit = fit_psf(scan)
    assert_fit_matches(fit, "point", [9, 5, 4])
    sigma = list(convert_fwhm_to_sigma_px(fit.option, get_spacing_mm(scan)).values())
    np.testing.assert_allclose(np.multiply(sigma, FWHM_PER_SIGMA), [3, 2.5, 2], rtol=0.03)


def test_standard_error_matches_empirical_error():
    scene = render_point_sources((4, 4), [(16.3, 15.8)], (32, 32))
    fits = [fit_psf(simulate_scan(scene, 200, seed)) for seed in range(20)]
    z_scores = [(fit.fwhm[axis] - 4) / fit.standard_error[axis] for fit in fits for axis in "yx"]
    # The root mean square of 40 z-scores has a standard error of 0.11.
    assert np.sqrt(np.mean(np.square(z_scores))) == pytest.approx(1, abs=0.35)


def test_source_variance_is_subtracted():
    def compute_tube_projection(y, x):
        chord_length = np.sqrt((2**2 - (x - 24.2) ** 2).clip(0)) + 0 * y
        return ndimage.gaussian_filter(chord_length, 5 * 5 / FWHM_PER_SIGMA)

    scan = load_scan(average_over_pixels(compute_tube_projection, (48, 48)))
    assert fit_psf(scan).fwhm["across"] > 5.5
    assert fit_psf(scan, source_width=4).fwhm["across"] == pytest.approx(5, rel=0.01)
    with pytest.raises(InputError, match="source width"):
        fit_psf(scan, source_width=7)


@pytest.mark.parametrize(
    "scene",
    [
        np.ones((48, 48)),
        render_cylinder_phantom((64, 64)),
        np.pad(np.ones((12, 12)), 20),
        np.pad([[1.0]], 20),
        np.pad(np.ones((48, 8)), [(0, 0), (20, 20)]),
    ],
    ids=["flood", "body", "square", "hot pixel", "bar"],
)
def test_images_without_sources_are_rejected(scene):
    with pytest.raises(InputError, match="point or line"):
        fit_psf(simulate_scan(scene))


def test_invalid_scans_are_rejected():
    with pytest.raises(InputError, match="--select detector"):
        fit_psf(load_scan(np.ones((2, 9, 9)), axes="dyx"))
    with pytest.raises(InputError, match="NaN"):
        fit_psf(load_scan(np.full((9, 9), np.nan)))
    with pytest.raises(InputError, match="point or line"):
        fit_psf(load_scan(np.zeros((9, 9))))


def test_command_prints_json_and_text(tmp_path, capsys):
    np.save(tmp_path / "line.npy", simulate_scan(render_line_sources(4, 10, length=48)).values)
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    command.run_command(parser.parse_args([str(tmp_path / "line.npy"), "--json"]))
    fit = json.loads(capsys.readouterr().out)
    assert fit["fwhm"]["across"] == pytest.approx(4, abs=4 * fit["standard_error"]["across"])
    command.run_command(parser.parse_args([str(tmp_path / "line.npy")]))
    assert f"--fwhm {fit['option']}" in capsys.readouterr().out


def test_fwhm_of_real_line_sources(test_data_directory):
    fit = fit_psf(read(test_data_directory / "scans/planar/lines_a.dcm"))
    assert 7.2 <= fit.fwhm["across"] <= 7.7


@pytest.mark.parametrize("name", ["flood", "quadrant_bars", "bone_wholebody"])
def test_real_scans_without_sources_are_rejected(test_data_directory, name):
    with pytest.raises(InputError, match="point or line"):
        fit_psf(read(test_data_directory / f"scans/planar/{name}.dcm"))
