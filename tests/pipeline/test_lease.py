"""A store's lease admits one live run, and an overwrite replaces only the store's own files."""

import itertools
import json
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest

import distmcmc
from distmcmc.storage import lease
from distmcmc.storage.backends import open_storage

COUNTS = np.random.default_rng(0).poisson(5, (12, 20))
LEASE_LOST_MESSAGE = "lease on .* was lost"

EXIT_WITH_LEASE_SCRIPT = """
import os, sys
from distmcmc.storage.backends import open_storage
from distmcmc.storage.lease import acquire_lease
with acquire_lease(open_storage(sys.argv[1])):
    os._exit(0)
"""


@pytest.fixture
def remote_holders(monkeypatch):
    """Make every holder appear to be on another machine, with a short heartbeat interval."""
    machine_ids = itertools.count()
    monkeypatch.setattr(lease, "_get_machine_id", lambda: str(next(machine_ids)))
    monkeypatch.setattr(lease, "HEARTBEAT_INTERVAL_S", 0.05)


def stall_heartbeat(holder):
    """Suppress the renewals of `holder`, and return its real renewal method."""
    renew_lease = holder.renew
    holder.renew = lambda: None
    return renew_lease


def list_lease_numbers(storage):
    return [name for name in storage.list_names(lease.LOCK_KEY) if name.isdecimal()]


def test_live_store_rejects_other_runs_and_reports_its_status(run_short_sample, tmp_path):
    store = tmp_path / "r.zarr"
    statuses = []

    def start_concurrent_runs(progress):
        if not statuses:
            statuses.append(distmcmc.status(store))
            with pytest.raises(distmcmc.InputError, match="live run"):
                run_short_sample(COUNTS, output=store, overwrite=True)
            with pytest.raises(distmcmc.InputError, match="live run"):
                distmcmc.resume(store)

    result = run_short_sample(COUNTS, output=store, progress=start_concurrent_runs)
    assert result.attrs["status"] == "complete"
    assert statuses[0].status == "running"
    assert distmcmc.status(store).status == "complete"


def test_status_accepts_a_result_and_reports_its_extension(run_short_sample):
    result = run_short_sample(COUNTS)
    assert distmcmc.status(result).status == "complete"

    def interrupt_run(progress):
        if progress.sweeps > 20:
            signal.raise_signal(signal.SIGTERM)

    with pytest.raises(KeyboardInterrupt):
        distmcmc.resume(result, draws=5000, progress=interrupt_run)
    status = distmcmc.status(result)
    assert status.status == "interrupted"
    assert status.saved_draws > 10


def test_lease_of_an_exited_process_does_not_block(run_short_sample, tmp_path):
    store = tmp_path / "r.zarr"
    subprocess.run([sys.executable, "-c", EXIT_WITH_LEASE_SCRIPT, store], check=True)
    assert lease.read_lease_record(open_storage(store)).lease_id is not None
    assert run_short_sample(COUNTS, output=store).attrs["status"] == "complete"


def test_remote_lease_is_held_only_while_it_is_renewed(tmp_path, remote_holders, monkeypatch):
    storage = open_storage(tmp_path)
    with lease.acquire_lease(storage) as first:
        with pytest.raises(distmcmc.InputError, match="live run"), lease.acquire_lease(storage):
            pass
        monkeypatch.setattr(lease, "LEASE_TIMEOUT_S", 0.3)
        renew_first = stall_heartbeat(first)
        with lease.acquire_lease(storage) as second:
            renew_first()
            with pytest.raises(distmcmc.DistmcmcError, match=LEASE_LOST_MESSAGE):
                first.raise_if_lost()
            assert lease.read_lease_record(storage).lease_id == second.id


@pytest.mark.parametrize("next_operation", ["renewal", "check", "release"])
def test_stalled_holder_does_not_modify_a_reused_lease_number(
    tmp_path, remote_holders, monkeypatch, next_operation
):
    monkeypatch.setattr(lease, "LEASE_TIMEOUT_S", 0.3)
    storage = open_storage(tmp_path / "r.zarr")
    with ExitStack() as stalled_context:
        stalled = stalled_context.enter_context(lease.acquire_lease(storage))
        renew_stalled = stall_heartbeat(stalled)
        stalled_numbers = list_lease_numbers(storage)
        with lease.acquire_lease(storage):
            pass
        with lease.acquire_lease(storage) as current:
            assert list_lease_numbers(storage) == stalled_numbers
            stall_heartbeat(current)
            if next_operation == "renewal":
                renew_stalled()
            if next_operation != "release":
                with pytest.raises(distmcmc.DistmcmcError, match=LEASE_LOST_MESSAGE):
                    stalled.raise_if_lost()
            stalled_context.close()
            assert lease.read_lease_record(storage).lease_id == current.id
            assert current.verify_ownership()


def test_takeover_fails_if_the_lease_is_reacquired_concurrently(tmp_path, monkeypatch):
    storage = open_storage(tmp_path)
    storage.write(f"{lease.LOCK_KEY}/1", b'{"id": "expired"}')

    def reacquire_during_check(*_):
        storage.write(f"{lease.LOCK_KEY}/1", b'{"id": "live"}')
        return False

    monkeypatch.setattr(lease, "_is_holder_alive", reacquire_during_check)
    with pytest.raises(distmcmc.InputError, match="live run"), lease.acquire_lease(storage):
        pass
    assert lease.read_lease_record(storage).lease_id == "live"


@pytest.mark.parametrize("skew_s", [-25, 25, 3600])
def test_status_does_not_depend_on_clock_skew(run_short_sample, tmp_path, monkeypatch, skew_s):
    store = tmp_path / "r.zarr"
    run_short_sample(COUNTS, output=store)
    storage = open_storage(store)

    def write_remote_lease():
        """Write the fields that release 0.3.0 writes."""
        fields = {"id": "a", "machine": "remote", "pid": 1, "born": 0.0, "stage": "sampling"}
        fields["time"] = time.time() + skew_s
        storage.write(f"{lease.LOCK_KEY}/1", json.dumps(fields).encode())

    write_remote_lease()
    with monkeypatch.context() as patch:  # The holder renews whenever the reader sleeps.
        clock = SimpleNamespace(time=time.time, monotonic=time.monotonic)
        clock.sleep = lambda _: write_remote_lease()
        patch.setattr(lease, "time", clock)
        assert distmcmc.status(store).status == "running"
    monkeypatch.setattr(lease, "HEARTBEAT_INTERVAL_S", 0.01)
    assert distmcmc.status(store).status == "complete"


def test_exactly_one_concurrent_acquisition_succeeds(tmp_path):
    thread_count = 6
    barrier = threading.Barrier(thread_count)
    holders = []

    def try_acquisition():
        barrier.wait()
        try:
            with lease.acquire_lease(open_storage(tmp_path)) as holder:
                holders.append(holder)
                barrier.wait()
        except distmcmc.InputError:
            barrier.wait()

    threads = [threading.Thread(target=try_acquisition) for _ in range(thread_count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(holders) == 1


def test_overwrite_replaces_the_result_and_preserves_user_files(run_short_sample, tmp_path):
    store = tmp_path / "r.zarr"
    run_short_sample(COUNTS, output=store)
    (store / "notes.txt").write_text("user file")
    run_short_sample(COUNTS + 1, output=store, warmup=2, draws=2, seed=5, overwrite=True)
    with pytest.warns(distmcmc.errors.ResultWarning):
        result = distmcmc.open_result(store)
    assert result.attrs["seed"] == 5
    assert result["posterior"].sizes["draw"] == 2
    np.testing.assert_array_equal(result["observed_data/counts"], COUNTS + 1)
    assert (store / "notes.txt").read_text() == "user file"


def test_a_failed_lease_check_does_not_mask_the_error_of_a_run(run_short_sample, monkeypatch):
    def raise_storage_error(_):
        raise OSError("The storage is unreachable.")

    def interrupt_run(_):
        monkeypatch.setattr(lease.Lease, "is_lost", property(raise_storage_error))
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_short_sample(COUNTS, progress=interrupt_run)
