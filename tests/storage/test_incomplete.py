"""Damage to the files of an incomplete run that no manifest covers."""

import shutil
import signal

import pytest
import xarray as xr

import distmcmc
from distmcmc.errors import DamagedStoreError
from distmcmc.storage import lease
from distmcmc.storage.layout import LOCK_KEY
from tests.storage import stores
from tests.storage.stores import COUNTS, extend_run, run_sample, truncate_file

pytestmark = pytest.mark.filterwarnings("ignore::distmcmc.errors.ResultWarning")


def test_truncated_placeholders_and_lease_do_not_prevent_a_resume(
    interrupted_store, original_store, monkeypatch
):
    monkeypatch.setattr(lease, "HEARTBEAT_INTERVAL_S", 0.02)
    monkeypatch.setattr(lease, "LEASE_TIMEOUT_S", 0.1)
    truncate_file(interrupted_store / "work/zarr.json")
    truncate_file(interrupted_store / "checksums/zarr.json")
    (interrupted_store / LOCK_KEY).mkdir()
    (interrupted_store / LOCK_KEY / "1").write_text('{"id": "')
    assert distmcmc.status(interrupted_store).status == "interrupted"
    stores.assert_same_values(extend_run(interrupted_store, None), xr.open_datatree(original_store))


def test_a_corrupt_chunk_of_draws_is_named_and_the_suggested_recovery_succeeds(tmp_path):
    def interrupt_sampling(progress):
        if progress.stage == "sampling":
            signal.raise_signal(signal.SIGTERM)

    store = tmp_path / "result.zarr"
    with pytest.raises(KeyboardInterrupt):
        run_sample(COUNTS, store, draws=30, keep=30, progress=interrupt_sampling)
    truncate_file(store / "work/images/c/0/0/0/0")  # The next draws belong to this chunk too.
    with pytest.raises(DamagedStoreError, match=r"work/images are .* delete .*/work/checkpoints"):
        extend_run(store, None)
    shutil.rmtree(store / "work/checkpoints")
    # An interruption writes part of a chunk, which must not read the corrupt one.
    with pytest.raises(KeyboardInterrupt):
        extend_run(store, None, progress=interrupt_sampling)
    stores.assert_same_values(extend_run(store, None), run_sample(COUNTS, None, draws=30, keep=30))


def test_the_status_of_a_regular_file_is_an_input_error():
    with pytest.raises(distmcmc.InputError, match="is not a distmcmc result"):
        distmcmc.status(__file__)
