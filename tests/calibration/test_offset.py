"""A camera offset under a measured PSF is removed, and a PSF's own tails are preserved."""

import numpy as np
import pytest
from scipy import signal, special

from distmcmc import InputError
from distmcmc.calibration.field import detector_field
from distmcmc.calibration.fit import fit_psf
from distmcmc.calibration.kernel import read_kernel
from distmcmc.calibration.scale import estimate_noise_scale
from distmcmc.formats import load_scan

# Functions of the radius in FWHM, with a peak of 1.
PROFILES = {
    "gaussian": lambda radius: 0.5 ** (4 * radius**2),
    "airy": lambda radius: (2 * special.j1(3.233 * radius) / (3.233 * radius)) ** 2,
    "moffat": lambda radius: (1 + 1.28 * radius**2) ** -2.5,
    "lorentzian": lambda radius: 1 / (1 + 4 * radius**2),
    "disc": lambda radius: 1.0 * (radius < 0.8),
}


def make_psf(profile, shape, fwhm=3.0):
    offsets = np.indices(shape).T - np.array(shape) // 2
    return PROFILES[profile](np.linalg.norm(offsets / fwhm, axis=-1).T + 1e-9)


def load_kernel(image):
    scan = load_scan(np.ones((64,) * image.ndim), axes="zyx"[-image.ndim :])
    return read_kernel(image, scan, origin="centre")


def compute_core_fraction(kernel):
    """Compute the fraction of a point source's counts within 2 pixels of it along each axis."""
    core = signal.convolve(np.ones((5,) * kernel.ndim), kernel, "full", "direct")
    return core[tuple(np.array(core.shape) // 2)] / kernel.sum()


@pytest.mark.parametrize("shape", [(9, 9), (15, 15), (41, 41), (15, 17, 17), (1, 15, 15)])
@pytest.mark.parametrize(("offset", "noise_sd"), [(100, 0), (100, 3), (2000, 3)])
def test_a_camera_offset_is_removed(shape, offset, noise_sd):
    rng = np.random.default_rng(0)
    truth = 2000 * make_psf("gaussian", shape)
    image = offset + (rng.normal(rng.poisson(truth), noise_sd) if noise_sd else truth)
    kernel = load_kernel(image)
    expected = compute_core_fraction(truth)
    assert compute_core_fraction(kernel.values) == pytest.approx(expected, rel=0.04)
    assert "flat offset of" in kernel.description


def test_a_sparse_background_of_counts_is_removed():
    truth = 300 * make_psf("gaussian", (41, 41))
    kernel = load_kernel(np.random.default_rng(0).poisson(truth + 0.7))
    expected = compute_core_fraction(truth)
    assert compute_core_fraction(kernel.values) == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("shape", [(5, 5), (7, 7), (11, 11), (15, 15), (31, 31), (9, 9, 9)])
def test_psf_tails_are_preserved(profile, shape):
    truth = make_psf(profile, shape)
    kernel = load_kernel(truth)
    assert "offset" not in kernel.description
    assert kernel.values.max() == pytest.approx(truth.max() / truth.sum())


def test_tails_of_chandra_psf_are_preserved(test_data_directory):
    directory = test_data_directory / "scans/photon"
    kernel = read_kernel(
        directory / "chandra_4683_psf.fits", directory / "chandra_4683_counts.fits"
    )
    assert "offset" not in kernel.description


@pytest.mark.parametrize("shape", [(41, 41), (21, 21, 21)])
def test_fit_psf_finds_a_faint_bead_on_a_high_offset(tmp_path, shape):
    bead = np.random.default_rng(0).normal(2000 + 500 * make_psf("gaussian", shape, 4), 5)
    np.save(tmp_path / "bead.npy", bead)
    source = tmp_path / "bead.npy" if bead.ndim == 2 else load_scan(bead, axes="zyx")
    fit = fit_psf(source, source_width=np.array(0))
    assert fit.fwhm["x"] == pytest.approx(4, rel=0.04)


def test_calibration_functions_take_a_path(tmp_path):
    counts = np.random.default_rng(0).poisson(50, (48, 48))
    np.save(tmp_path / "scan.npy", 3 * counts)
    assert estimate_noise_scale(tmp_path / "scan.npy") == pytest.approx(3, rel=0.3)
    with pytest.raises(InputError, match=r"absent\.npy does not exist"):
        detector_field(tmp_path / "absent.npy")
