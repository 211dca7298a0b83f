"""Inputs of the run that the cluster tests interrupt, and its uninterrupted reference result."""

import warnings
from functools import cache

import numpy as np
import xarray as xr
from zarr.storage import LocalStore

import distmcmc
from distmcmc.errors import ResultWarning
from distmcmc.storage import checkpoints
from distmcmc.storage.backends import open_storage

COUNTS = np.random.default_rng(0).poisson(np.linspace(2, 40, 64), (48, 64))
SETTINGS = {"fwhm": "2px", "grain": "off", "chains": 1, "warmup": 20, "keep": 5, "seed": 3}
#: A name with characters that are special to a shell, to Slurm or in a URL.
SPECIAL_CHARACTER_NAME = """a b's "$HOME" `x` %j #1"""


def format_run_arguments(draws, *extra_arguments):
    options = SETTINGS | {"draws": draws, "checkpoint-interval": 0.3}
    return [*(f"--{name}={value}" for name, value in options.items()), *extra_arguments]


def get_checkpoint_sweep_count(store):
    try:
        checkpoint = checkpoints.load_latest_checkpoint(open_storage(store))
    except FileNotFoundError:  # The checkpoint was replaced while it was read.
        return 0
    return checkpoint.sweep_count if checkpoint else 0


@cache
def _compute_reference(draws):
    with warnings.catch_warnings(action="ignore", category=ResultWarning):
        return distmcmc.sample(COUNTS, draws=draws, threads=1, progress=False, **SETTINGS)


def assert_matches_reference(store, draws):
    result = xr.open_datatree(LocalStore(store), engine="zarr")
    expected = _compute_reference(draws)
    assert result.attrs["status"] == "complete"
    assert set(result.children) == set(expected.children)
    for group in expected.children:
        xr.testing.assert_equal(result[group].dataset, expected[group].dataset)
    return result
