"""Bulk and durable operations on the files of a store, on a file system or on S3."""

import errno
import os
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from pathlib import Path, PurePosixPath

from distmcmc.storage.backends import LocalStorage, S3Storage, Storage, open_storage

_KEYS_PER_TASK = 256
_THREADS_PER_TASK = 4  # Each holds one file in memory.
_TEMPORARY_KEY = "work/durable-write"


def get_subdirectory(storage: Storage, key: str) -> Storage:
    """Return the storage whose root is the directory `key`."""
    return open_storage(f"{storage.address}/{key}")


def read_optional(storage: Storage, key: str) -> bytes | None:
    """Return the content of `key`, or None if there is no such file."""
    try:
        return storage.read(key)
    except FileNotFoundError, IsADirectoryError, NotADirectoryError:
        return None


def is_under(key: str, prefixes: Iterable[str]) -> bool:
    """Return whether `key` is one of `prefixes`, or is below one."""
    return any(f"{key}/".startswith(f"{prefix}/") for prefix in prefixes)


def list_keys(storage: Storage, prefix: str) -> list[str]:
    """List the file at `prefix`, or all files below it, except hidden and temporary ones."""
    if isinstance(storage, S3Storage):
        keys = storage.list_object_keys(prefix)
        is_file = not keys and read_optional(storage, prefix) is not None
    else:
        directory = Path(storage.address, prefix)
        paths = [parent / name for parent, _, names in directory.walk() for name in names]
        keys = [path.relative_to(storage.address).as_posix() for path in paths]
        is_file = directory.is_file()
    if is_file:
        return [prefix]
    return sorted(key for key in keys if "/." not in key and not key.endswith(".partial"))


def map_keys[Result](function: Callable[[str], Result], keys: Sequence[str]) -> list[Result]:
    """Apply an idempotent, I/O-bound `function` to each key, in batches that are Dask tasks."""
    import dask

    def run_batch(batch: Sequence[str]) -> list[Result]:
        with ThreadPoolExecutor(_THREADS_PER_TASK) as pool:
            return list(pool.map(function, batch))

    if len(keys) <= _KEYS_PER_TASK:
        return run_batch(keys)
    task = dask.delayed(run_batch, pure=False)
    batches = batched(keys, _KEYS_PER_TASK, strict=False)
    batch_results = dask.compute(*(task(dask.delayed(batch, traverse=False)) for batch in batches))
    return [result for results in batch_results for result in results]


def flush_keys(storage: Storage, keys: Sequence[str]) -> None:
    """Call fsync on `keys` and on their parent directories. An S3 write is durable already."""
    if isinstance(storage, LocalStorage):
        directories = {str(parent) for key in keys for parent in PurePosixPath(key).parents}
        map_keys(lambda key: _flush_path(Path(storage.address, key)), [*keys, *directories])


def _flush_path(path: Path) -> None:
    is_directory = path.is_dir()
    if is_directory and os.name == "nt":  # Windows cannot open a directory.
        return
    descriptor = os.open(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network file systems do not implement fsync on directories.
        if not (is_directory and error.errno in (errno.EINVAL, errno.ENOTSUP)):
            raise
    finally:
        os.close(descriptor)


def write_durably(storage: Storage, key: str, content: bytes) -> None:
    """Replace `key` so that a power failure leaves either the old content or the new."""
    if not isinstance(storage, LocalStorage):
        storage.write(key, content)
        return
    storage.write(_TEMPORARY_KEY, content)
    flush_keys(storage, [_TEMPORARY_KEY])
    Path(storage.address, _TEMPORARY_KEY).replace(Path(storage.address, key))
    flush_keys(storage, [key])
