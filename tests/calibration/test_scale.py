"""Estimation of the noise scale of reconstructions."""

import dask.array as da
import numpy as np
import pytest
from scipy import ndimage

from distmcmc.calibration.scale import estimate_noise_scale
from distmcmc.errors import InputError
from distmcmc.formats import load_scan, read
from distmcmc.model.scan import make_scan
from tests.calibration.phantoms import reconstruct_mlem, render_cylinder_phantom


def estimate_array_scale(values):
    return estimate_noise_scale(load_scan(values, axes="zyx"[-values.ndim :]))


@pytest.mark.parametrize("shape", [(160, 160), (24, 64, 64)])
@pytest.mark.parametrize("level", [0.5, 100])
@pytest.mark.parametrize(("sigma", "tolerance"), [(0, 0.15), (1, 0.35)])
def test_scale_of_filtered_counts(shape, level, sigma, tolerance):
    # A filter preserves regional sums, but at sigma 1 it divides a voxel's variance by 13 or 45.
    counts = np.random.default_rng(0).poisson(level * render_cylinder_phantom(shape))
    values = ndimage.gaussian_filter(7.0 * counts, sigma)
    assert estimate_array_scale(values) == pytest.approx(7, rel=tolerance)


def test_scale_predicts_variance_of_regional_sums():
    rng = np.random.default_rng(0)
    activity = 30 * render_cylinder_phantom((16, 48, 48))
    volumes = np.array([reconstruct_mlem(activity, rng, 10, 1) for _ in range(6)])
    sums = 8**3 * ndimage.uniform_filter(volumes, (1, 8, 8, 8))[:, 4:12, 14:34, 14:34]
    empirical_scale = sums.var(axis=0, ddof=1).mean() / sums.mean()
    assert 0.7 < estimate_array_scale(volumes[0]) / empirical_scale < 4


@pytest.mark.parametrize("factor", [1000, 1e-12])
def test_scale_is_proportional_to_the_unit(factor):
    activity = 2 * render_cylinder_phantom((16, 48, 48))
    counts = np.random.default_rng(0).poisson(activity).astype(float)
    for values in (counts, ndimage.gaussian_filter(counts, 1)):
        expected = estimate_array_scale(values)
        assert estimate_array_scale(values * factor) / factor == pytest.approx(expected, rel=1e-6)


def test_frame_scales_follow_duration_and_decay_across_an_empty_frame():
    durations = np.array([10, 10, 30, 60, 300, 600.0])
    starts = durations.cumsum() - durations
    scales = 500 / durations * 2 ** (starts / 400)
    rates = np.multiply.outer([0, 300, 500, 400, 200, 100], render_cylinder_phantom((96, 96)))
    values = np.random.default_rng(0).poisson(rates / scales[:, None, None]) * scales[:, None, None]
    scan = make_scan(
        values, ["time", "y", "x"], starts=starts, durations=durations, half_life_s=400
    )
    np.testing.assert_allclose(estimate_noise_scale(scan), scales, rtol=0.2)
    scan_without_timing = load_scan(values[1:], axes="tyx")
    np.testing.assert_allclose(estimate_noise_scale(scan_without_timing), scales[1:], rtol=0.5)


def test_large_lazy_volume_is_subsampled():
    loaded_block_ids = []

    def load_block(block_id=None):
        loaded_block_ids.append(block_id)
        return 3.0 * (np.random.default_rng(block_id).random((64, 64, 64)) < 0.01)

    volume = da.map_blocks(load_block, chunks=((64,) * 8,) * 3, meta=np.empty((0, 0, 0)))
    assert estimate_array_scale(volume) == pytest.approx(3, rel=0.1)
    assert len(loaded_block_ids) <= 16


@pytest.mark.parametrize(
    "values",
    [np.zeros((64, 64)), np.ones((64, 64)), np.pad(np.ones((90, 90)), 9), np.eye(6), np.eye(1, 99)],
)
def test_scans_without_noise_or_patches_are_rejected(values):
    with pytest.raises(InputError, match="--noise-scale"):
        estimate_array_scale(values)


@pytest.mark.parametrize(
    "name",
    ["pet/nema_siemens", "pet/sts002_suv.nii.gz", "spect/jaszczak_recon.dcm", "spect/dynamic_bqml"],
)
def test_real_reconstructions_have_plausible_equivalent_counts(test_data_directory, name):
    scan = read(test_data_directory / "scans" / name)
    counts = scan.sum(["z", "y", "x"]).values / estimate_noise_scale(scan)
    assert ((counts > 1e3) & (counts < 1e8)).all()
