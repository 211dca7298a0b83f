"""The Zarr store through which Zarr, xarray and Dask read from a `StoreReader`."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, override

from zarr.abc.store import ByteRequest, Store
from zarr.core.buffer import Buffer, BufferPrototype
from zarr.storage import MemoryStore

from distmcmc.storage.backends import Storage
from distmcmc.storage.layout import ROOT_METADATA_KEY, SECTIONS


class VerifyingReader(Protocol):
    """The part of `StoreReader` that `VerifiedStore` calls."""

    @property
    def storage(self) -> Storage:
        """The store's backend."""

    @property
    def has_manifests(self) -> bool:
        """Whether reads are verified by checksums."""

    def read(self, key: str) -> bytes | None:
        """Return the verified content of `key`, or None if the store never had that file."""

    def list_keys(self, section: str) -> list[str]:
        """List the files that `section` should have."""

    def list_names(self, prefix: str) -> list[str]:
        """List the children of the group or array at `prefix`."""


class VerifiedStore(Store):
    """A read-only store that raises on a missing or altered file, instead of using fill values."""

    supports_writes = False
    supports_deletes = False
    supports_listing = True

    def __init__(self, reader: VerifyingReader) -> None:
        super().__init__(read_only=True)
        self.reader = reader

    def __eq__(self, other: object) -> bool:
        return isinstance(other, VerifiedStore) and other.reader is self.reader

    def __str__(self) -> str:
        return self.reader.storage.address

    async def _read(self, key: str) -> bytes | None:
        if self.reader.has_manifests:
            return await asyncio.to_thread(self.reader.read, key)
        # These checks read other arrays through Zarr, and would deadlock its bounded thread pool.
        executor = ThreadPoolExecutor(1)
        future = executor.submit(self.reader.read, key)
        executor.shutdown(wait=False)
        return await asyncio.wrap_future(future)

    @override
    async def get(
        self, key: str, prototype: BufferPrototype, byte_range: ByteRequest | None = None
    ) -> Buffer | None:
        if (content := await self._read(key)) is None:
            return None
        # A checksum covers a whole file, so a byte range is taken from the verified content.
        verified = MemoryStore({key: prototype.buffer.from_bytes(content)})
        return await verified.get(key, prototype, byte_range)

    @override
    async def get_partial_values(
        self, prototype: BufferPrototype, key_ranges: Iterable[tuple[str, ByteRequest | None]]
    ) -> list[Buffer | None]:
        return [await self.get(key, prototype, byte_range) for key, byte_range in key_ranges]

    @override
    async def exists(self, key: str) -> bool:
        return await self._read(key) is not None

    @override
    async def set(self, key: str, value: Buffer) -> None:
        self._check_writable()

    @override
    async def delete(self, key: str) -> None:
        self._check_writable()

    @override
    def list(self) -> AsyncIterator[str]:
        return self.list_prefix("")

    @override
    async def list_prefix(self, prefix: str) -> AsyncIterator[str]:
        keys = (key for section in SECTIONS for key in self.reader.list_keys(section))
        for key in ROOT_METADATA_KEY, *keys:
            if key.startswith(prefix):
                yield key

    @override
    async def list_dir(self, prefix: str) -> AsyncIterator[str]:
        for name in await asyncio.to_thread(self.reader.list_names, prefix.strip("/")):
            yield name
