"""Value statistics, and the validation of Poisson counts."""

import dask.array as da
import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from distmcmc.errors import InputError
from distmcmc.formats import counts, load_scan
from distmcmc.formats.counts import compute_value_statistics, validate_counts
from tests.formats.dicom.builders import draw_counts

Y, X = np.indices((128, 128))
TEXTURE = gaussian_filter(np.random.default_rng(0).normal(size=Y.shape), 2)
SCENES = {
    "flat": np.ones(Y.shape),
    "texture": np.exp(5 * TEXTURE),
    "points": (Y % 5 == 0) & (X % 7 == 0),
    "slanted bars": (X + Y) % 6 < 3,
    "checkerboard": (X + Y) % 2,
    "rings": 1 + np.cos(np.hypot(X - 60, Y - 70)),
}


def create_emission_scan(values):
    return load_scan(values).assign_attrs(format="dicom")


def test_statistics_are_independent_of_dtype_and_chunks(monkeypatch):
    values = draw_counts(3, 70, 45)
    statistics = compute_value_statistics(load_scan(values, axes="tyx"))
    assert (statistics.total, statistics.max_value) == (values.sum(), values.max())
    monkeypatch.setattr(counts, "LOAD_BATCH_PIXELS", 2000)
    monkeypatch.setattr(counts, "CACHE_BATCH_PIXELS", 500)
    for equal_values in (values.astype(">f4", order="F"), da.from_array(values, (2, 33, 20))):
        assert compute_value_statistics(load_scan(equal_values, axes="tyx")) == statistics
    for different_values in (values[::-1], values.reshape(3, 45, 70)):
        assert (
            compute_value_statistics(load_scan(different_values, axes="tyx")).checksum
            != statistics.checksum
        )


def test_total_does_not_overflow_the_stored_type():
    assert compute_value_statistics(load_scan(np.full((50, 50), 255, np.uint8))).total == 637_500


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (-1, "2 negative pixels"),
        (np.nan, "2 NaN or infinite pixels"),
        (np.inf, "2 NaN or infinite pixels"),
        (0.5, "2 fractional pixels.*--noise approximate"),
        (0, "all 16 pixels are zero"),
    ],
)
def test_invalid_values_are_counted(value, cause):
    values = np.zeros((4, 4))
    values[0, :2] = value
    with pytest.raises(InputError, match=cause):
        validate_counts(load_scan(values))


@pytest.mark.parametrize("mean_count", [0.02, 1, 30, 1000, 60_000])
@pytest.mark.parametrize("scene", SCENES)
def test_poisson_counts_are_never_rejected(scene, mean_count):
    values = np.random.default_rng(1).poisson(mean_count * SCENES[scene])
    assert validate_counts(create_emission_scan(values)).total == values.sum()


@pytest.mark.parametrize(
    ("process", "cause"),
    [
        (lambda values: 13 * values, "as after scaling"),
        (lambda values: gaussian_filter(values, 1), "as after smoothing"),
    ],
)
def test_processed_counts_are_an_error_in_dicom_and_a_warning_in_an_array(process, cause):
    values = process(np.random.default_rng(1).poisson(30 * np.exp(2 * TEXTURE)))
    with pytest.raises(InputError, match=f"{cause}.*--noise approximate"):
        validate_counts(create_emission_scan(values))
    assert cause in validate_counts(load_scan(values)).noise_warning


def test_poisson_noise_has_dispersion_one():
    statistics = compute_value_statistics(load_scan(draw_counts(256, 256)))
    assert statistics.dispersion.median == pytest.approx(1, abs=0.08)
    assert statistics.noise_warning is None
