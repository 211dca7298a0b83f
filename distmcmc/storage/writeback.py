"""Early write-back of large chunks, so that the fsync before completion has little to wait for."""

import asyncio
import os
from contextlib import suppress
from pathlib import Path
from typing import override

from zarr.abc.store import Store
from zarr.core.buffer import Buffer
from zarr.storage import LocalStore

from distmcmc.storage.backends import LocalStorage, Storage

_MIN_WRITEBACK_BYTES = 2**16


class WritebackStore(LocalStore):
    """A local store that asks the kernel to start writing each chunk to disk, and does not wait."""

    @override
    async def set(self, key: str, value: Buffer) -> None:
        await super().set(key, value)
        if len(value) >= _MIN_WRITEBACK_BYTES:
            await asyncio.to_thread(_start_writeback, self.root / key)


def _start_writeback(path: Path) -> None:
    """On Linux, POSIX_FADV_DONTNEED submits dirty pages for I/O, and evicts only clean ones."""
    with suppress(OSError), path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def open_writeback_store(storage: Storage, key: str = "") -> Store:
    """Return a Zarr store rooted at `key`, for arrays that remain in the complete store."""
    if isinstance(storage, LocalStorage) and hasattr(os, "posix_fadvise"):
        return WritebackStore(Path(storage.address, key))
    return storage.get_zarr_store(key)
