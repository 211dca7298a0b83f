"""The resolution of store addresses, and the validation and atomic creation of outputs."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import xarray as xr

from distmcmc.errors import InputError
from distmcmc.storage.backends import (
    LocalStorage,
    Storage,
    create_temporary_directory,
    open_storage,
)
from distmcmc.storage.files import is_under
from distmcmc.storage.layout import LOCK_KEY
from distmcmc.storage.reader import StoreReader, contains_store, open_reader
from distmcmc.storage.records import JsonObject
from distmcmc.storage.replacement import find_pending_run

PathLike = str | os.PathLike[str]
ResultOrStore = xr.DataTree | PathLike

#: The key in a result's `encoding` that holds the address of its store. It is never written out.
SOURCE_ENCODING = "source"


def read_root_attributes(path: Path) -> JsonObject | None:
    """Return the unverified root attributes of a local store, or None if `path` is not one."""
    return LocalStorage(str(path)).read_attributes()


def require_local_path(output: PathLike) -> Path:
    """Return `output` with "~" expanded. Raise `InputError` if it is a URL."""
    if "://" in str(output):
        raise InputError(f"{output} is a URL: use a path on a local or shared file system.")
    return Path(output).expanduser()


def reject_existing_path(path: Path, overwrite: bool) -> None:
    """Raise `InputError` if `path` exists, even as a dangling link, unless `overwrite` is set."""
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} exists: choose another path, or replace it with --overwrite.")


def get_store_address(store: ResultOrStore) -> PathLike:
    """Return a path or s3:// address unchanged, or the address that a result was opened from."""
    address = store.root.encoding.get(SOURCE_ENCODING) if isinstance(store, xr.DataTree) else store
    if not isinstance(address, str | os.PathLike):
        raise InputError(
            f"This {type(store).__name__} refers to no store: pass the store's path, or the return "
            "value of `sample` or `open_result`."
        )
    return address


def find_latest_run(address: PathLike) -> StoreReader:
    """Open the store's unfinished extension or replacement, or else the store itself."""
    storage = open_storage(address)
    return open_reader(find_pending_run(storage) or storage)


def validate_output(output: PathLike | None, overwrite: bool, inputs: Iterable[object]) -> Storage:
    """Return the storage for a new run, or raise `InputError` if writing there would lose data.

    Without `output`, it is a temporary directory that is deleted when the interpreter exits.
    Entries of `inputs` that are not paths are ignored.
    """
    storage = open_storage(
        create_temporary_directory() / "result.zarr" if output is None else output
    )
    if not contains_store(storage):
        is_local = isinstance(storage, LocalStorage)
        is_occupied = Path(storage.address).exists() if is_local else bool(storage.list_names())
        # A run that is killed at its start leaves only its lease.
        if is_occupied and not storage.list_names(LOCK_KEY):
            raise InputError(
                f"{output} exists and is not a distmcmc result: choose another output."
            )
    elif not overwrite:
        attributes = (find_pending_run(storage) or storage).read_attributes() or {}
        is_resumable = attributes.get("status") in ("running", "interrupted")
        resume_hint = "continue it with `distmcmc resume`, " if is_resumable else ""
        raise InputError(
            f"{output} exists: {resume_hint}choose another output, or replace it with --overwrite."
        )
    input_addresses = (
        open_storage(source).address for source in inputs if isinstance(source, str | os.PathLike)
    )
    if any(is_under(address, [storage.address]) for address in input_addresses):
        raise InputError(
            f"An input is inside {output}, and would be deleted: choose another output."
        )
    return storage


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the block succeeds, and is deleted if not."""
    path.parent.mkdir(parents=True, exist_ok=True)
    is_replacement = path.exists()
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as directory:
        temporary_path = Path(directory, "new")
        yield temporary_path
        if is_replacement:
            path.rename(Path(directory, "old"))
        temporary_path.rename(path)
