"""Stores without manifests, as release 0.3.0 wrote them: detectable damage is reported."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import distmcmc
from distmcmc.errors import DamagedStoreError
from tests.storage import stores
from tests.storage.stores import delete_file, extend_run, read_files, run_sample, truncate_file

pytestmark = pytest.mark.filterwarnings("ignore::distmcmc.errors.ResultWarning")

DATA_DIRECTORY = Path(__file__).parents[1] / "data"


@pytest.fixture(scope="module")
def original_store(tmp_path_factory):
    """Create a store with a masked chunk, for which Zarr correctly writes no file in `maps`."""
    counts = np.random.default_rng(0).poisson(np.repeat([30, 0.01, 5], [100, 100, 312]), (64, 512))
    mask = np.ones(counts.shape)
    mask[:, 240:] = 0
    store = tmp_path_factory.mktemp("legacy") / "result.zarr"
    run_sample(counts, store, mask=mask, background=0.001)
    stores.remove_manifests(store)
    return store


def test_an_undamaged_store_opens_and_gains_checksums_when_extended(store):
    assert not (store / "maps/mean/c/0/1").exists()
    stores.assert_same_values(distmcmc.open_result(store), xr.open_datatree(store))
    assert extend_run(store)["posterior"].sizes["draw"] == 8
    assert set(xr.open_datatree(store).attrs["manifest_checksums"]) >= {"inputs", "result"}


@pytest.mark.parametrize(
    ("key", "damage"),
    [
        ("maps/mean/c/0/0", delete_file),
        ("maps/upper/c/0/0", truncate_file),
        ("maps/expected_counts/c/0/1", delete_file),
        ("maps/residual/c/0/0", delete_file),
        ("maps/x/c/0", delete_file),
        ("maps/y/c/0", truncate_file),
        ("images/activity/c/0/0/0/0", delete_file),
        ("posterior/total/c/0/0", delete_file),
        ("observed_data/counts/c/0/0", delete_file),
        ("constant_data/exposure/c/0/1", delete_file),
        ("constant_data/background/c/0/0", delete_file),
    ],
)
def test_a_read_names_the_damaged_variable(key, damage, store):
    damage(store / key)
    variable = key.partition("/c/")[0]
    with pytest.raises(DamagedStoreError, match=f"^{variable} in .* is damaged"):
        distmcmc.open_result(store)[variable].compute()


@pytest.mark.parametrize(
    ("key", "damage", "variable"),
    [
        ("observed_data/counts/c/0/0", delete_file, "observed_data/counts"),
        ("constant_data/stiffness/c/0/0", delete_file, "constant_data/stiffness"),
        ("constant_data/stiffness/zarr.json", delete_file, "constant_data/stiffness"),
        ("observed_data/zarr.json", delete_file, "observed_data"),
        ("images/activity/c/0/0/0/0", delete_file, "images/activity"),
        ("work/moments/zarr.json", delete_file, "work/moments"),
        ("work/moments/c/0/2/0/0/0", delete_file, "work/moments"),
        ("work/checkpoints/6/rows/c/0/0/0/0", truncate_file, "work/checkpoints/6/rows"),
        ("work/checkpoints/6/commit.npz", truncate_file, "work/checkpoints"),
        ("work/adapted.json", truncate_file, "work/adapted.json"),
    ],
)
def test_an_extension_names_the_damaged_variable_and_changes_nothing(key, damage, variable, store):
    damage(store / key)
    files_before = read_files(store)
    with pytest.raises(DamagedStoreError, match=f"^{variable} in .* is damaged"):
        extend_run(store)
    assert read_files(store) == files_before


@pytest.mark.parametrize("function", [distmcmc.resume, distmcmc.open_result])
def test_missing_counts_of_an_interrupted_run_disagree_with_the_recorded_total(function, tmp_path):
    shutil.unpack_archive(DATA_DIRECTORY / "interrupted-v1.zip", tmp_path)
    shutil.rmtree(tmp_path / "observed_data/counts/c")
    with pytest.raises(DamagedStoreError, match=r"^observed_data/counts .* \(total 0\) do not"):
        function(tmp_path)


def test_a_partial_result_reports_a_missing_chunk_of_the_exposure(store):
    stores.edit_json(store / "zarr.json", lambda root: root["attributes"].update(status="running"))
    delete_file(store / "constant_data/exposure/c/0/1")
    with pytest.raises(DamagedStoreError, match=r"^constant_data/exposure .* reproduce `pixels`"):
        distmcmc.open_result(store)


def test_an_empty_chunk_directory_reveals_a_missing_chunk(tmp_path):
    store = tmp_path / "result.zarr"
    run_sample(stores.COUNTS, store, boundaries=(stores.COUNTS > 20).astype(int))
    stores.remove_manifests(store)
    delete_file(store / "constant_data/boundaries/c/0/0")
    with pytest.raises(DamagedStoreError, match="constant_data/boundaries/c/0/0 is missing"):
        extend_run(store)
