"""An extension or an overwrite that fails at any point leaves a readable result."""

import shutil
import threading
import time
from pathlib import Path

import dask
import dask.array as da
import numpy as np
import pytest
import xarray as xr
import zarr

import distmcmc
from distmcmc.errors import ResultWarning
from tests.storage import stores
from tests.storage.stores import COUNTS, assert_same_values, extend_run, read_files, run_sample

pytestmark = pytest.mark.filterwarnings("ignore::distmcmc.errors.ResultWarning")

OPERATIONS = {
    "extension": extend_run,
    "overwrite": lambda store: run_sample(COUNTS[::-1, :20], store, overwrite=True),
}


@pytest.mark.parametrize("operation", OPERATIONS)
def test_an_interrupted_run_leaves_the_earlier_result_and_resumes(
    operation, store, original_store, tmp_path, monkeypatch
):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("distmcmc.pipeline.merge._write_fit_maps", stores.raise_keyboard_interrupt)
        OPERATIONS[operation](store)
    files = read_files(store)
    assert {key: files[key] for key in read_files(original_store)} == read_files(original_store)
    with pytest.warns(ResultWarning, match="unfinished: this is the earlier result"):
        assert_same_values(distmcmc.open_result(store), xr.open_datatree(original_store))
    assert distmcmc.status(store).status == "interrupted"

    expected = OPERATIONS[operation](
        shutil.copytree(original_store, tmp_path / "uninterrupted.zarr")
    )
    assert_same_values(distmcmc.resume(store, progress=False), expected)
    assert not (store / "work/pending").exists()


def test_a_kill_at_each_step_of_the_promotion_leaves_the_new_result(store, tmp_path, monkeypatch):
    snapshots = []
    rename = Path.rename

    def copy_and_rename(source, target):
        snapshot = tmp_path / f"snapshot-{len(snapshots)}"
        snapshots.append(shutil.copytree(store, snapshot, ignore=shutil.ignore_patterns("lock")))
        return rename(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "rename", copy_and_rename)
        expected = OPERATIONS["overwrite"](store).load()
    assert len(snapshots) > 20
    for snapshot in snapshots[::-8]:
        assert_same_values(distmcmc.open_result(snapshot), expected)
        distmcmc.resume(snapshot)
        assert read_files(snapshot) == read_files(store)


def test_an_overwrite_can_read_the_result_that_it_replaces(store):
    counts = distmcmc.open_result(store)["observed_data/counts"]
    result = run_sample(counts, store, spacing=None, seed=1, overwrite=True)
    np.testing.assert_array_equal(result["observed_data/counts"], COUNTS)


@pytest.mark.parametrize("stage", ["ingest.save_model_spec", "initialization.build_posterior"])
def test_a_rejected_overwrite_leaves_no_file(stage, store, original_store, monkeypatch):
    def reject_input(*_, **__):
        raise distmcmc.InputError("The input is rejected.")

    monkeypatch.setattr(f"distmcmc.pipeline.{stage}", reject_input)
    with pytest.raises(distmcmc.InputError, match="input is rejected"):
        OPERATIONS["overwrite"](store)
    assert read_files(store) == read_files(original_store)


def test_no_task_writes_after_a_failed_run_is_cleared(tmp_path, monkeypatch):
    write_barrier = threading.Barrier(2, timeout=60)
    last_write_finished = threading.Event()
    write_chunk = zarr.Array.__setitem__

    def fail_or_write_late(array, slices, values):
        if array.path != "observed_data/counts":
            write_chunk(array, slices, values)
        elif write_barrier.wait() == 0:
            raise OSError("The write failed.")
        else:
            time.sleep(0.5)
            write_chunk(array, slices, values)
            last_write_finished.set()

    monkeypatch.setattr(zarr.Array, "__setitem__", fail_or_write_late)
    counts = da.ones((64, 512), chunks=(64, 256))
    with dask.config.set(num_workers=2), pytest.raises(OSError, match="write failed"):
        run_sample(counts, tmp_path / "result.zarr")
    assert last_write_finished.wait(60)
    assert list(tmp_path.iterdir()) == []
