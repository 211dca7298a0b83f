"""The change of regions between two results."""

import warnings
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

import distmcmc
from distmcmc import InputError, compare_regions, measure_regions
from distmcmc.cli import main
from tests.regions.cached_results import (
    LABELS,
    RESULTS_DIRECTORY,
    get_dynamic_result,
    get_static_result,
)

LESIONS = np.kron([[1, 2]], np.pad(np.ones((7, 7), int), 7))


@cache
def sample_lesions(second_contrast, chain_count):
    truth = np.array([300, 1200, 300 * second_contrast])[LESIONS]
    counts = np.random.default_rng(chain_count).poisson(ndimage.gaussian_filter(truth * 1.0, 1.3))
    options = {"fwhm": "3.06px", "warmup": 100, "draws": 200, "keep": 200, "grain": 0}
    store = RESULTS_DIRECTORY / f"lesions-{chain_count}"
    with warnings.catch_warnings(action="ignore", category=distmcmc.errors.ResultWarning):
        return distmcmc.sample(counts, store, chains=chain_count, progress=False, **options)


def test_shared_errors_cancel_so_that_a_small_change_is_detected():
    first = measure_regions(sample_lesions(4, 1), LESIONS)
    second = measure_regions(sample_lesions(4.4, 2), LESIONS)
    comparison = compare_regions(first, second, threshold=0.03)
    unchanged, changed = comparison.table.itertuples()
    assert unchanged.difference_lower < 0 < unchanged.difference_upper
    assert 1 < changed.ratio_lower < 1.1 < changed.ratio_upper
    assert changed.p_increase > 0.9 > 0.1 > changed.p_decrease
    unpaired_sd = (comparison.second.roll(draw=1) - comparison.first).std("draw")
    assert (comparison.difference.std("draw") < 0.7 * unpaired_sd).all()


def test_command_writes_the_table(tmp_path, capsys):
    stores = [sample_lesions(*case).encoding["source"] for case in [(4, 1), (4.4, 2)]]
    np.save(tmp_path / "labels.npy", LESIONS)
    options = ["--names", "a,b", "--threshold", "20%", "--csv", str(tmp_path / "change.csv")]
    assert main(["compare", *stores, str(tmp_path / "labels.npy"), *options]) == 0
    assert "more than 20%" in capsys.readouterr().out
    assert pd.read_csv(tmp_path / "change.csv").p_increase.max() < 0.05


def test_results_that_are_not_comparable_are_rejected():
    static = measure_regions(get_static_result(), LABELS)
    for other, message in [
        (measure_regions(get_dynamic_result(), LABELS), "in counts and in counts/s"),
        (static, "same counts"),
        (measure_regions(sample_lesions(4, 1), LESIONS), "'3' is in only one"),
    ]:
        with pytest.raises(InputError, match=message):
            compare_regions(static, other)
