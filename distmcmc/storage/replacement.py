"""Replacement of a store's content, with a readable result at all times.

An extension or an overwrite is a separate run in `work/pending`. Until that run is complete,
readers get the earlier result. From then on they get the new one, from either directory, while
`promote_pending_run` transfers its files.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from distmcmc.storage.backends import S3Storage, Storage
from distmcmc.storage.files import flush_keys, get_subdirectory, list_keys, map_keys
from distmcmc.storage.layout import (
    AXES_KEY,
    CHECKPOINTS_KEY,
    CHECKSUMS_KEY,
    LOCK_KEY,
    MODEL_SPEC_KEY,
    MOMENTS_KEY,
    PENDING_RUN_KEY,
    POSTERIOR_KEY,
    ROOT_METADATA_KEY,
    WORK_KEY,
)
from distmcmc.storage.lease import Lease
from distmcmc.storage.reader import contains_store
from distmcmc.storage.schema import GROUPS

#: The files and directories of a complete store, apart from its root metadata.
_STORE_ENTRIES = (
    *GROUPS,
    CHECKSUMS_KEY,
    f"{WORK_KEY}/{ROOT_METADATA_KEY}",
    MODEL_SPEC_KEY,
    POSTERIOR_KEY,
    AXES_KEY,
    MOMENTS_KEY,
    CHECKPOINTS_KEY,
)
_REPLACED_KEY = f"{PENDING_RUN_KEY}/replaced"


def find_pending_run(storage: Storage) -> Storage | None:
    """Return the unfinished extension or replacement of the store at `storage`, if there is one."""
    pending = get_subdirectory(storage, PENDING_RUN_KEY)
    attributes = pending.read_attributes()
    return pending if attributes and attributes.get("status") != "complete" else None


@contextmanager
def create_run_directory(lease: Lease) -> Iterator[Storage]:
    """Yield an empty directory for a new run, and clear it again if the block fails.

    That is the store itself if it holds nothing to preserve, and otherwise `work/pending`.
    """
    promote_pending_run(lease)
    discard_pending_run(lease.storage)
    run_storage = lease.storage
    if contains_store(lease.storage):
        run_storage = get_subdirectory(lease.storage, PENDING_RUN_KEY)
    _clear_store(run_storage)
    try:
        yield run_storage
    except BaseException:
        with suppress(Exception):  # Report the original failure.
            lease.raise_if_lost()
            _clear_store(run_storage)
            discard_pending_run(lease.storage)
        raise


def _list_work_entries(storage: Storage) -> set[str]:
    keys = {f"{WORK_KEY}/{name}" for name in storage.list_names(WORK_KEY)}
    return keys - {LOCK_KEY, PENDING_RUN_KEY}


def _clear_store(storage: Storage) -> None:
    """Remove a store's own files, except the lock."""
    for key in ROOT_METADATA_KEY, *GROUPS, CHECKSUMS_KEY, *_list_work_entries(storage):
        storage.remove(key)


def discard_pending_run(storage: Storage) -> None:
    """Delete the pending run, if there is one."""
    # Delete the root metadata first, so that no reader opens a partly deleted run.
    storage.remove(f"{PENDING_RUN_KEY}/{ROOT_METADATA_KEY}")
    storage.remove(PENDING_RUN_KEY)


def promote_pending_run(lease: Lease) -> None:
    """Make a complete pending run the store's content. It can be repeated after a failure.

    The root metadata are absent during the transfer, so plain Zarr never reads a mixed result.
    """
    storage = lease.storage
    attributes = get_subdirectory(storage, PENDING_RUN_KEY).read_attributes() or {}
    if attributes.get("status") != "complete":
        return
    lease.raise_if_lost()
    storage.remove(ROOT_METADATA_KEY)
    for key in _list_work_entries(storage) - set(_STORE_ENTRIES):
        storage.remove(key)
    if isinstance(storage, S3Storage):
        _copy_entries(storage, lease)
    else:
        _rename_entries(storage)
    discard_pending_run(storage)


def _rename_entries(storage: Storage) -> None:
    """Move the pending run's entries into the store, and the root metadata last."""
    storage.remove(_REPLACED_KEY)
    Path(storage.address, _REPLACED_KEY, WORK_KEY).mkdir(parents=True)
    for key in _STORE_ENTRIES:
        source = Path(storage.address, PENDING_RUN_KEY, key)
        target = Path(storage.address, key)
        if source.exists():  # Otherwise an earlier attempt has moved it.
            if target.exists():
                target.rename(Path(storage.address, _REPLACED_KEY, key))
            source.rename(target)
    flush_keys(storage, [WORK_KEY])
    Path(storage.address, PENDING_RUN_KEY, ROOT_METADATA_KEY).rename(
        Path(storage.address, ROOT_METADATA_KEY)
    )
    flush_keys(storage, [ROOT_METADATA_KEY])


def _copy_entries(storage: S3Storage, lease: Lease) -> None:
    """S3 has no rename, so objects are copied on the server."""
    pending = get_subdirectory(storage, PENDING_RUN_KEY)
    for entry in *_STORE_ENTRIES, ROOT_METADATA_KEY:
        lease.raise_if_lost()
        storage.remove(entry)
        map_keys(
            lambda key: storage.copy_object(f"{PENDING_RUN_KEY}/{key}", key),
            list_keys(pending, entry),
        )
