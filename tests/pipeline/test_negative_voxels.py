"""The approximate noise model accepts a reconstruction with negative voxels."""

import dask.array as da
import numpy as np
import pytest
from scipy import fft

from distmcmc import InputError, measure_regions
from distmcmc.config.data import DataConfig
from distmcmc.pipeline.preprocessing import prepare_data
from distmcmc.simulation.tomography import parallel_beam

AXIS_LENGTH = 48
ANGLE_COUNT = 72
RADIUS = np.hypot(*(np.indices((AXIS_LENGTH, AXIS_LENGTH)) - (AXIS_LENGTH - 1) / 2))
APPROXIMATE_OPTIONS = {"fwhm": "2px", "noise": "approximate", "noise_scale": 1}


@pytest.fixture(scope="module")
def reconstruction():
    """Return a noisy filtered back-projection of a uniform disc, 0 outside the field of view."""
    matrix = parallel_beam(AXIS_LENGTH, ANGLE_COUNT)
    projections = matrix @ (RADIUS < 14).ravel()
    sinogram = 100 * np.random.default_rng(0).poisson(projections / 10).reshape(ANGLE_COUNT, -1)
    lags = np.abs(fft.fftfreq(256, 1 / 256))
    ramp_kernel = np.where(lags == 0, 0.25, -(lags % 2) / (np.pi * lags.clip(1)) ** 2)
    filtered = fft.irfft(fft.rfft(sinogram, 256) * fft.rfft(ramp_kernel))[:, : sinogram.shape[1]]
    image = matrix.T @ filtered.ravel() * np.pi / ANGLE_COUNT
    return image.reshape(AXIS_LENGTH, AXIS_LENGTH) * (RADIUS < AXIS_LENGTH / 2)


def test_denormal_negative_value_is_set_to_zero():
    image = np.random.default_rng(0).gamma(20, size=(8, 8)).astype(np.float32)
    image[3, 3] = -1e-42
    data = prepare_data(image, DataConfig(**APPROXIMATE_OPTIONS))
    np.testing.assert_array_equal(data.counts, image.clip(0))
    assert "1 of 64 voxels were negative by rounding" in data.notes[1]


def test_regional_sums_of_filtered_back_projection_are_conserved(reconstruction, run_short_sample):
    body = RADIUS < 18
    expected = reconstruction[body].sum()
    assert reconstruction.clip(0)[body].sum() > 1.25 * expected  # The bias of clipping.
    result = run_short_sample(
        reconstruction, warmup=40, **APPROXIMATE_OPTIONS | {"noise_scale": None}
    )
    row = measure_regions(result, {"body": body}).table.iloc[0]
    assert row["raw_sum"] == pytest.approx(expected, rel=0.03)
    assert row["sum"] == pytest.approx(expected, rel=0.12)  # Of 600 equivalent counts.
    assert "subtracted from the nearest positive voxels" in result.attrs["notes"][1]
    np.testing.assert_array_equal(result["constant_data/exposure"] > 0, RADIUS < AXIS_LENGTH / 2)


def test_chunks_do_not_change_the_values(reconstruction):
    volume = np.stack([np.tile(reconstruction, (5, 1)), np.tile(reconstruction.T, (5, 1))])
    options = DataConfig(axes="zyx", **APPROXIMATE_OPTIONS)
    lazy_counts = prepare_data(da.from_array(volume, (1, 120, 20)), options).counts
    assert lazy_counts.chunks is not None
    np.testing.assert_array_equal(lazy_counts, prepare_data(volume, options).counts)


def test_poisson_model_error_suggests_the_approximate_model(reconstruction):
    with pytest.raises(InputError, match=r"negative pixels: .*--noise approximate"):
        prepare_data(reconstruction, DataConfig(fwhm="2px"))


def test_negative_total_is_rejected(reconstruction):
    with pytest.raises(InputError, match="negative pixels and a total of -"):
        prepare_data(-reconstruction, DataConfig(**APPROXIMATE_OPTIONS))
