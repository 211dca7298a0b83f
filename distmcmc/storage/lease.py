"""The lease that gives one run exclusive write access to a store, and publishes its progress.

A holder exclusively creates the next numbered file, and rewrites it with each heartbeat. A lease
expires when its process has exited or its heartbeat has stopped. This needs no file locks, so it
works on object storage too.

Numbers restart at 1 after a release, so they do not identify a holder. Each holder also writes an
owner marker, exactly once. A takeover or a release deletes it, and the lease is then permanently
lost.
"""

import hashlib
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import psutil
from pydantic import Field, ValidationError

from distmcmc.errors import DistmcmcError, InputError
from distmcmc.storage.backends import Storage
from distmcmc.storage.files import read_optional
from distmcmc.storage.layout import LOCK_KEY
from distmcmc.storage.records import StoredRecord

HEARTBEAT_INTERVAL_S = 2.0
LEASE_TIMEOUT_S = 20.0
_STATUS_HEARTBEAT_COUNT = 3  # Heartbeat intervals that `is_lease_active` waits for a renewal.


class LeaseProgress(StoredRecord):
    """The progress that a holder publishes. The sweep counts include warm-up."""

    stage: str | None = None
    sweep_count: Annotated[int | None, Field(alias="sweeps")] = None
    expected_sweep_count: Annotated[int | None, Field(alias="expected_sweeps")] = None
    remaining_s: Annotated[float | None, Field(alias="seconds_left")] = None


class LeaseRecord(LeaseProgress):
    """The content of a lease file. All fields are None until its holder's first heartbeat."""

    lease_id: Annotated[str | None, Field(alias="id")] = None
    machine_id: Annotated[str | None, Field(alias="machine")] = None
    pid: int | None = None
    #: Both are Unix times in seconds. The start time detects a reused `pid`.
    process_start_time: Annotated[float | None, Field(alias="born")] = None
    renewal_time: Annotated[float | None, Field(alias="time")] = None


def _get_machine_id() -> str:
    """Return an identifier that is equal for processes in the same PID namespace."""
    namespace_inodes = [path.stat().st_ino for path in Path("/proc/self/ns").glob("pid")]
    identity = (socket.gethostname(), psutil.boot_time(), namespace_inodes)
    return hashlib.sha256(str(identity).encode()).hexdigest()


def _get_latest_number(names: list[str]) -> int:
    return max((int(name) for name in names if name.isdecimal()), default=0)


def _read_numbered_record(storage: Storage, number: int) -> LeaseRecord | None:
    content = read_optional(storage, f"{LOCK_KEY}/{number}")
    try:
        return None if content is None else LeaseRecord.model_validate_json(content)
    except ValidationError:  # Its holder has yet to write, or a power failure has truncated it.
        return LeaseRecord()


def read_lease_record(storage: Storage) -> LeaseRecord | None:
    """Return the record of the latest lease on `storage`, or None if there is no lease file."""
    return _read_numbered_record(storage, _get_latest_number(storage.list_names(LOCK_KEY)))


def _is_local_holder_alive(record: LeaseRecord) -> bool | None:
    """Return whether the holder's process exists, or None if it is on another machine."""
    if record.machine_id != _get_machine_id():
        return None
    try:
        process = psutil.Process(record.pid)
        is_same_process = process.create_time() == record.process_start_time
        return bool(is_same_process and process.status() != psutil.STATUS_ZOMBIE)
    except psutil.Error:
        return False


def _is_recently_renewed(record: LeaseRecord) -> bool:
    """Compare the last renewal with the local clock. Clock skew causes false negatives."""
    if record.renewal_time is None:
        return False
    age_s = time.time() - record.renewal_time
    return -HEARTBEAT_INTERVAL_S < age_s < LEASE_TIMEOUT_S


def is_lease_active(storage: Storage) -> bool:
    """Return whether a live run holds the lease on `storage`.

    The timestamp of a holder on another machine may be skewed. If it is not recent, this waits a
    few heartbeat intervals for a renewal.
    """
    record = read_lease_record(storage)
    if record and _is_local_holder_alive(record) is None and _is_recently_renewed(record):
        return True
    return _is_holder_alive(storage, record, _STATUS_HEARTBEAT_COUNT * HEARTBEAT_INTERVAL_S)


def _is_holder_alive(storage: Storage, record: LeaseRecord | None, timeout_s: float) -> bool:
    """Check a local holder's process, or wait up to `timeout_s` for a remote holder's renewal."""
    if record is None:
        return False
    if (is_alive := _is_local_holder_alive(record)) is not None:
        return is_alive
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline:
        time.sleep(HEARTBEAT_INTERVAL_S / 4)
        if (current_record := read_lease_record(storage)) != record:
            return current_record is not None
    return False


class Lease:
    """A lease that this process holds. Each renewal publishes the attribute `progress`."""

    def __init__(self, storage: Storage, number: int) -> None:
        self.storage = storage
        self.key = f"{LOCK_KEY}/{number}"
        self.id = secrets.token_hex(8)
        self.progress = LeaseProgress(stage="starting")
        self.marker_name = f"owner-{self.id}"
        self._number = number
        self._is_lost = False
        self._verified_at = time.time()  # Unlike the monotonic clock, it advances during suspend.
        self._holder = LeaseRecord(
            lease_id=self.id,
            machine_id=_get_machine_id(),
            pid=os.getpid(),
            process_start_time=psutil.Process().create_time(),
        )

    def verify_ownership(self) -> bool:
        """Return whether the storage still shows this holder as the owner."""
        started_at = time.time()
        names = self.storage.list_names(LOCK_KEY)
        if self.marker_name not in names or _get_latest_number(names) != self._number:
            self._is_lost = True
        self._verified_at = started_at
        return not self._is_lost

    @property
    def is_lost(self) -> bool:
        """After a stall this reads the storage, since the heartbeat thread may not have run yet."""
        if abs(time.time() - self._verified_at) > 2 * HEARTBEAT_INTERVAL_S:
            self.verify_ownership()
        return self._is_lost

    def renew(self) -> None:
        """Write the current time and progress to the lease file, unless the lease is lost."""
        if self.verify_ownership():
            changes = self.progress.model_dump(by_alias=False, exclude_unset=True)
            record = self._holder.model_copy(update=changes | {"renewal_time": time.time()})
            self.storage.write(self.key, record.to_json())

    def raise_if_lost(self) -> None:
        """Raise `DistmcmcError` if this process may no longer write to the store."""
        if self.is_lost:
            raise DistmcmcError(
                f"The lease on {self.storage.address} was lost: the store was deleted, or another "
                f"run took it over after {LEASE_TIMEOUT_S:g} s without a renewal. See "
                "`distmcmc status`."
            )


def _claim_next_number(storage: Storage) -> int | None:
    """Create the next lease file and return its number, or None if a live run holds the lease."""
    previous_number = _get_latest_number(storage.list_names(LOCK_KEY))
    previous_record = _read_numbered_record(storage, previous_number)
    if _is_holder_alive(storage, previous_record, LEASE_TIMEOUT_S):
        return None
    number = previous_number + 1
    if not storage.create_exclusive(f"{LOCK_KEY}/{number}"):
        return None
    # Between the liveness check and the creation, the lease may have been renewed or reacquired.
    other_names = [name for name in storage.list_names(LOCK_KEY) if name != str(number)]
    current_record = _read_numbered_record(storage, _get_latest_number(other_names))
    if current_record not in (None, previous_record):
        storage.remove(f"{LOCK_KEY}/{number}")
        return None
    return number


def _remove_lock_files(storage: Storage, names: list[str]) -> None:
    """Delete the highest number last: until then, no other process can acquire the lease."""
    for name in sorted(names, key=lambda name: int(name) if name.isdecimal() else 0):
        storage.remove(f"{LOCK_KEY}/{name}")


@contextmanager
def acquire_lease(storage: Storage) -> Iterator[Lease]:
    """Hold and renew the lease on `storage`. Raise `InputError` if a live run holds it."""
    if (number := _claim_next_number(storage)) is None:
        raise InputError(
            f"{storage.address} is in use by a live run: wait for it or stop it, or choose another "
            "output. `distmcmc status` shows its progress."
        )
    lease = Lease(storage, number)
    stop_event = threading.Event()
    stale_markers = [name for name in storage.list_names(LOCK_KEY) if not name.isdecimal()]
    _remove_lock_files(storage, stale_markers)
    storage.create_exclusive(f"{LOCK_KEY}/{lease.marker_name}")

    def renew_periodically() -> None:
        while not stop_event.wait(HEARTBEAT_INTERVAL_S):
            with suppress(Exception):  # A full disk or a network fault fails the run's own writes.
                lease.renew()

    heartbeat_thread = threading.Thread(target=renew_periodically, daemon=True)
    heartbeat_thread.start()
    try:
        lease.renew()
        lease.raise_if_lost()
        yield lease
    finally:
        stop_event.set()
        heartbeat_thread.join()
        if lease.verify_ownership():
            _remove_lock_files(storage, storage.list_names(LOCK_KEY))
        storage.remove_empty_directories(LOCK_KEY)
