"""Conversion of measured PSFs to kernels on the grid of a scan."""

import numpy as np
import pytest
from scipy import ndimage, signal

from distmcmc.calibration.kernel import read_kernel
from distmcmc.errors import InputError
from distmcmc.formats import load_scan, read
from distmcmc.model.psf import Psf
from distmcmc.model.scan import create_length_coordinate
from tests.calibration.phantoms import (
    render_point_sources,
)

SCAN = load_scan(np.zeros((64, 64)), spacing=2.0)
VOLUME = load_scan(np.zeros((3, 32, 32)), axes="zyx")


def compute_moments(values):
    """Compute the centroid's offset from the centre, and the variance, along each axis."""
    offsets = np.indices(values.shape).reshape(values.ndim, -1).T - np.array(values.shape) // 2
    mean = values.ravel() @ offsets / values.sum()
    return mean, values.ravel() @ (offsets - mean) ** 2 / values.sum()


def estimate_position(image, kernel):
    """Return the centroid of the Richardson-Lucy deconvolution of `image`."""
    psf = Psf((kernel.values,))
    estimate = np.ones(image.shape)
    for _ in range(8):
        estimate *= psf.convolve_adjoint(image / (psf.convolve(estimate) + 1e-12))
    return np.array(ndimage.center_of_mass(estimate))


@pytest.mark.parametrize(
    "values",
    [
        [[0, 0, 0], [0, 5, 3], [0, 2, 0]],
        [[0, 1, 0], [0, 2, 6], [0, 0, 1]],
        [[0, 0, 9, 5, 3]],
    ],
)
def test_asymmetric_kernel_matches_scipy_convolution(values):
    kernel = read_kernel(np.array(values), SCAN)
    image = np.random.default_rng(0).random((9, 9))
    expected = signal.convolve(image, np.array(values) / np.sum(values), mode="same")
    np.testing.assert_allclose(Psf((kernel.values,)).convolve(image), expected)
    assert "its centre" in kernel.description


@pytest.mark.parametrize("shape", [(15, 15), (16, 14)])
def test_off_centre_bead_does_not_shift_a_point_source(shape):
    bead = render_point_sources((3, 3), [(5.3, 8.6)], shape)
    kernel = read_kernel(bead, SCAN)
    assert "y 5.3, x 8.6 (its centroid)" in kernel.description
    image = render_point_sources((3, 3), [(12, 11)], (24, 24))
    np.testing.assert_allclose(estimate_position(image, kernel), (12, 11), atol=0.02)
    # Linear interpolation would add 0.21 and 0.24 to the variances.
    np.testing.assert_allclose(
        compute_moments(kernel.values)[1], compute_moments(bead)[1], atol=0.06
    )


@pytest.mark.parametrize(
    ("origin", "position"),
    [("centre", (1, 1)), ("peak", (2, 3)), ("0,2", (0, 2)), ((1.5, 2.25), (1.5, 2.25))],
)
def test_explicit_origin_becomes_the_centre(origin, position):
    values = np.ones((4, 4))
    values[2, 3] = 9
    kernel = read_kernel(values, SCAN, origin=origin).values
    assert kernel.min() >= 0 and all(length % 2 for length in kernel.shape)
    expected = np.subtract(ndimage.center_of_mass(values), position)
    np.testing.assert_allclose(compute_moments(kernel)[0], expected, atol=1e-9)


@pytest.mark.parametrize("step", [0.5, 1.3, 3.0])
def test_other_pixel_size_is_resampled(step):
    values = render_point_sources((10 / step, 14 / step), [(50, 50)], (101, 101))
    kernel = read_kernel(values, SCAN, spacing=step)
    expected = render_point_sources(
        (5, 7), [np.array(kernel.values.shape) // 2], kernel.values.shape
    )
    assert np.abs(kernel.values - expected / expected.sum()).max() < 0.05 * kernel.values.max()
    assert f"resampled from {step:g} to 2 mm" in kernel.description


def test_resampling_in_arcsec_preserves_centroid():
    def create_sky_scan(values, step):
        sizes = zip("yx", values.shape, strict=True)
        coords = {
            f"{dim}_arcsec": create_length_coordinate(dim, length, step, "arcsec")
            for dim, length in sizes
        }
        return load_scan(values).assign_coords(coords)

    values = np.array([[0, 0, 0], [0, 5, 3], [0, 2, 0]])
    kernel = read_kernel(create_sky_scan(values, 0.2), create_sky_scan(np.zeros((9, 9)), 0.5))
    np.testing.assert_allclose(compute_moments(kernel.values)[0], [0.08, 0.12])


def test_zero_border_and_taps_beyond_the_volume_are_removed():
    values = np.pad(np.ones((9, 3, 1)), 2)
    kernel = read_kernel(values, VOLUME)
    np.testing.assert_allclose(kernel.values, np.full((5, 3, 1), 1 / 15))
    assert read_kernel(np.ones((1, 3, 3)), VOLUME).values.shape == (1, 3, 3)


def test_removal_of_negative_noise_adds_no_offset():
    bead = render_point_sources((3, 3), [(15, 15)], (31, 31))
    noisy_bead = bead + np.random.default_rng(1).normal(0, 0.01, bead.shape)
    kernel = read_kernel(noisy_bead, SCAN).values
    # Clipping would lower the peak by 27%; the noise in the sum is 3%.
    assert kernel.max() == pytest.approx(bead.max() / bead.sum(), rel=0.1)
    assert kernel.min() >= 0


def test_description_omits_file_name(tmp_path):
    np.save(tmp_path / "bead.npy", np.ones((3, 3)))
    assert "bead" not in read_kernel(tmp_path / "bead.npy", SCAN).description


@pytest.mark.parametrize(
    ("values", "scan", "options", "message"),
    [
        (np.zeros((3, 3)), SCAN, {}, "not positive"),
        ([[1, np.nan]], SCAN, {}, "NaN"),
        ([[-1, 4, -1]], SCAN, {}, "minimum is -25%"),
        (np.ones(3), SCAN, {}, "axes"),
        (np.ones((3, 3)), VOLUME, {}, "one slice deep"),
        (np.ones((3, 3, 3)), SCAN, {}, "axes y, x"),
        (np.ones((3, 3)), SCAN, {"origin": "top"}, "origin"),
        (np.ones((3, 3)), SCAN, {"origin": (1, 3)}, "origin"),
        (np.ones((3, 3)), SCAN, {"spacing": 1e9}, "pixel sizes"),
        (np.ones((3, 3, 3)), VOLUME, {"spacing": 1}, "--spacing"),
    ],
)
def test_invalid_psf_is_rejected(values, scan, options, message):
    with pytest.raises(InputError, match=message):
        read_kernel(np.array(values), scan, **options)


def test_chandra_psf_preserves_source_position(test_data_directory):
    path = test_data_directory / "scans/photon/chandra_4683_psf.fits"
    kernel = read_kernel(path, read(test_data_directory / "scans/photon/chandra_4683_counts.fits"))
    position = estimate_position(read(path).values[12:33, 13:34].astype(float), kernel)
    np.testing.assert_allclose(np.add(position, (12, 13)), (21.649, 22.936), atol=0.25)
