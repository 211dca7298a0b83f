"""A first run builds its posterior in memory. It must equal the one that a resumed run loads."""

from dataclasses import fields, is_dataclass

import numpy as np
import pytest
from scipy import sparse

from distmcmc.pipeline.execution import Execution
from distmcmc.simulation import simulate
from distmcmc.storage.run import load_run

COUNTS = simulate("organs", shape=(24, 32), peak=60, sigma=1.1).counts.values
LABELS = np.indices(COUNTS.shape).sum(0) // 20
FRAMES = np.stack([COUNTS, 2 * COUNTS, COUNTS])


class StopBeforeSamplingError(Exception):
    pass


def assert_identical(actual, expected, path):
    """Compare recursively, including types: NumPy promotes `np.float64` and `float` differently."""
    assert type(actual) is type(expected), path
    if is_dataclass(expected):
        for field in fields(expected):
            name = field.name
            assert_identical(getattr(actual, name), getattr(expected, name), f"{path}.{name}")
    elif isinstance(expected, tuple):
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_identical(*pair, f"{path}[{index}]")
    elif sparse.issparse(expected):
        for name in "data", "indices", "indptr":
            np.testing.assert_array_equal(getattr(actual, name), getattr(expected, name), path)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(actual, expected, path, strict=True)
    else:
        assert actual == expected, path


@pytest.mark.parametrize(
    ("scan", "options"),
    [
        (COUNTS, {"grain": 0.9, "spacing": (2, 3), "background": 0.1, "tau_l": 7}),
        (COUNTS, {"labels": LABELS, "boundaries": LABELS, "sensitivity": 0.9 + 0.1 * LABELS}),
        (COUNTS * 0.3, {"noise": "approximate", "noise_scale": 0.3, "whole_frame": True}),
        (FRAMES, {"axes": "tyx", "frame_duration": "1,2,3", "half_life": "9s", "time_link": 2}),
        (COUNTS, {"fwhm": None, "matrix": 0.7 * sparse.eye(COUNTS.size), "shape": COUNTS.shape}),
    ],
    ids=["smoothing", "auxiliary-images", "approximate", "frames", "matrix"],
)
def test_built_run_equals_the_loaded_run(scan, options, run_short_sample, monkeypatch):
    def compare_with_loaded_run(_, run):
        assert_identical(run, load_run(run.storage), "run")
        raise StopBeforeSamplingError

    monkeypatch.setattr(Execution, "sample_chains", compare_with_loaded_run)
    with pytest.raises(StopBeforeSamplingError):
        run_short_sample(scan, **options)
