"""Key-value access to a store in a local directory or on S3-compatible object storage.

obstore serves S3 only. Its `from_url` truncates a prefix at "#" or "?", and its local store reads
a chunk four times slower than `pathlib`.
"""

import atexit
import json
import os
import re
import shutil
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, override

import obstore
from obstore.exceptions import AlreadyExistsError, BaseError

from distmcmc.errors import DistmcmcError, InputError

if TYPE_CHECKING:
    from obstore.store import ClientConfig, S3Store
    from zarr.abc.store import Store

    from distmcmc.storage.records import JsonObject

#: The value of the root attribute `created_by`, which identifies a distmcmc store.
CREATOR_NAME = "distmcmc"

# obstore's default of 30 s covers a whole response, and it retries for only 3 minutes. A download
# may take any time, so it times out only if no data arrive.
_DOWNLOAD_TIMEOUTS: ClientConfig = {
    "timeout": timedelta(days=7),
    "read_timeout": timedelta(seconds=30),
}
_MAX_CAUSE_LENGTH = 200
# An extension starts with a letter, unlike the components of a DICOM UID.
_EXTENSIONS = re.compile(r"(\.[A-Za-z][A-Za-z0-9]*)+$")


@dataclass(frozen=True)
class Storage(ABC):
    """A directory tree whose keys are POSIX paths relative to `address`. Writes are atomic."""

    address: str

    @abstractmethod
    def read(self, key: str) -> bytes:
        """Return the content of `key`. Raise `FileNotFoundError` if it does not exist."""

    @abstractmethod
    def write(self, key: str, content: bytes) -> None:
        """Create or replace `key` atomically."""

    @abstractmethod
    def create_exclusive(self, key: str) -> bool:
        """Atomically create an empty object at `key`. Return False if `key` exists."""

    @abstractmethod
    def list_names(self, key: str = "") -> list[str]:
        """List the names of the files and directories directly below `key`."""

    @abstractmethod
    def remove(self, key: str) -> None:
        """Delete a file, or a directory recursively. Ignore a missing `key`."""

    @abstractmethod
    def remove_empty_directories(self, key: str) -> None:
        """Delete the directory `key` and its parents up to `address`, as far as they are empty."""

    @abstractmethod
    def get_zarr_store(self, key: str = "") -> Store:
        """Return a Zarr store rooted at `key`. Its reads are not verified."""

    @abstractmethod
    def get_free_bytes(self) -> float:
        """Return the free capacity in bytes, which is infinite on object storage."""

    def read_attributes(self) -> JsonObject | None:
        """Return the unverified root attributes, or None if this is not a distmcmc store."""
        try:
            attributes = json.loads(self.read("zarr.json"))["attributes"]
            return attributes if attributes["created_by"] == CREATOR_NAME else None
        except OSError, ValueError, KeyError, TypeError:
            return None


class LocalStorage(Storage):
    """A directory on a local or shared file system."""

    @override
    def read(self, key: str) -> bytes:
        return Path(self.address, key).read_bytes()

    @override
    def write(self, key: str, content: bytes) -> None:
        path = Path(self.address, key)
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = path.with_name(f".{path.name}.partial")
        temporary_path.write_bytes(content)
        temporary_path.replace(path)

    @override
    def create_exclusive(self, key: str) -> bool:
        path = Path(self.address, key)
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            path.touch(exist_ok=False)
        except FileExistsError:
            return False
        return True

    @override
    def list_names(self, key: str = "") -> list[str]:
        return [path.name for path in Path(self.address, key).glob("*")]

    @override
    def remove(self, key: str) -> None:
        path = Path(self.address, key)
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)

    @override
    def remove_empty_directories(self, key: str) -> None:
        with suppress(OSError):
            for directory in Path(key), *Path(key).parents:
                Path(self.address, directory).rmdir()

    @override
    def get_zarr_store(self, key: str = "") -> Store:
        from zarr.storage import LocalStore

        # xarray passes a path on as a string, which Zarr parses as a URL and truncates at # or ?.
        return LocalStore(Path(self.address, key))

    @override
    def get_free_bytes(self) -> float:
        path = Path(self.address)
        existing_path = next(ancestor for ancestor in (path, *path.parents) if ancestor.exists())
        return shutil.disk_usage(existing_path).free


class S3Storage(Storage):
    """A prefix in a bucket. The endpoint and credentials come from the standard AWS_ variables."""

    def _create_client(self, key: str = "", options: ClientConfig | None = None) -> S3Store:
        bucket, _, prefix = self.address.removeprefix("s3://").partition("/")
        # Plain HTTP is used only if the configured endpoint is an http:// URL.
        client_options: ClientConfig = {"allow_http": True, **(options or {})}
        return obstore.store.S3Store(
            bucket, prefix=f"{prefix}/{key}".strip("/") or None, client_options=client_options
        )

    @cached_property
    def _client(self) -> S3Store:
        return self._create_client()

    @cached_property
    def _download_client(self) -> S3Store:
        return self._create_client(options=_DOWNLOAD_TIMEOUTS)

    @override
    def read(self, key: str) -> bytes:
        return bytes(self._client.get(key).bytes())

    @override
    def write(self, key: str, content: bytes) -> None:
        self._client.put(key, content)

    @override
    def create_exclusive(self, key: str) -> bool:
        try:
            self._client.put(key, b"", mode="create")
        except AlreadyExistsError:
            return False
        return True

    @override
    def list_names(self, key: str = "") -> list[str]:
        directory_names, file_names = self.list_children(key)
        return directory_names + file_names

    def list_children(self, key: str = "") -> tuple[list[str], list[str]]:
        """Return the names of the directories and of the files directly below `key`."""
        listing = self._client.list_with_delimiter(key or None)
        # obstore strips the slash of a directory marker, which is then listed as `key` itself.
        file_keys = [entry["path"] for entry in listing["objects"] if entry["path"] != key]
        directory_names = [path.rpartition("/")[2] for path in listing["common_prefixes"]]
        return directory_names, [path.rpartition("/")[2] for path in file_keys]

    def list_object_keys(self, prefix: str) -> list[str]:
        """List the keys of all objects below the directory `prefix`, recursively."""
        return [entry["path"] for page in self._client.list(prefix) for entry in page]

    def copy_object(self, source_key: str, target_key: str) -> None:
        """Copy one object on the server."""
        self._client.copy(source_key, target_key)

    @override
    def remove(self, key: str) -> None:
        self._client.delete([*self.list_object_keys(key), key])

    @override
    def remove_empty_directories(self, key: str) -> None:
        """Do nothing: object storage has no empty directories."""

    @override
    def get_zarr_store(self, key: str = "") -> Store:
        from zarr.storage import ObjectStore

        return ObjectStore(self._create_client(key))

    @override
    def get_free_bytes(self) -> float:
        return float("inf")

    def download_file(self, key: str, directory: Path) -> None:
        """Stream the object `key` to the same relative path in `directory`."""
        response = self._download_client.get(key)
        path = directory / key
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("wb") as file:
            file.writelines(response.stream())

    def download_tree(self, key: str, directory: Path) -> None:
        """Download a file, or a directory recursively, to the same relative path in `directory`."""
        entries = self._client.list(key).collect()
        if not entries:
            self.download_file(key, directory)
            return
        (directory / key).mkdir(parents=True, exist_ok=True)
        parent_keys = {
            str(parent) for entry in entries for parent in PurePosixPath(entry["path"]).parents
        }
        for entry in entries:
            if entry["size"]:
                self.download_file(entry["path"], directory)
            elif entry["path"] not in parent_keys:
                # An empty file, or the marker of an empty directory, whose key lost its slash.
                with suppress(FileNotFoundError):
                    self.download_file(entry["path"], directory)


def is_remote(address: object) -> bool:
    """Return whether `address` is an s3:// URL."""
    return isinstance(address, str) and address.startswith("s3://")


def _validate_s3_address(address: str) -> None:
    """Reject an invalid bucket name, key or endpoint, on which obstore would panic."""
    bucket, *key_components = address.removeprefix("s3://").rstrip("/").split("/")
    if (
        not re.fullmatch(r"[\w.-]+", bucket, re.ASCII)
        or {"", ".", ".."} & set(key_components)
        or re.search(r"[\x00-\x1f\x7f]", address)
    ):
        raise InputError(
            f"{address!r} is not a valid S3 address: use s3://BUCKET/KEY, without control "
            "characters and without empty, . or .. components."
        )
    for name in "AWS_ENDPOINT_URL", "AWS_ENDPOINT":
        if name in os.environ and not re.fullmatch(r"https?://[!-~]+", os.environ[name]):
            raise InputError(
                f"{name} is not a valid URL: set it to one such as https://s3.example.org."
            )


def open_storage(address: str | os.PathLike[str]) -> Storage:
    """Return the backend for a local path or an s3:// address, without accessing it."""
    if is_remote(address):
        _validate_s3_address(str(address))
        return S3Storage(str(address).rstrip("/"))
    if "://" in str(address):
        raise InputError(
            f"{address} has an unsupported URL scheme: use a path, or s3://BUCKET/KEY."
        )
    return LocalStorage(str(Path(address).expanduser().resolve()))


@contextmanager
def wrap_storage_errors(address: object) -> Iterator[None]:
    """Convert obstore's exceptions to one-line errors that name `address`."""
    try:
        yield
    except BaseError as error:
        # Prefer the server's error code to the last entry of obstore's long chain of causes.
        code_match = re.search(r"<Code>(\w+)</Code>", str(error))
        last_cause = str(error).splitlines()[0].rpartition(" - ")[2]
        cause = code_match[1] if code_match else last_cause[:_MAX_CAUSE_LENGTH]
        if cause == "NoSuchBucket":
            raise InputError(
                f"There is no bucket for {address}: check its name and AWS_ENDPOINT_URL."
            ) from error
        raise DistmcmcError(
            f"Access to {address} failed ({cause}): check AWS_ENDPOINT_URL, AWS_REGION and the "
            "credentials."
        ) from error


def create_temporary_directory() -> Path:
    """Create a directory that is deleted when the interpreter exits."""
    directory = tempfile.mkdtemp(prefix="distmcmc-")
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    return Path(directory)


def download_if_remote(address: str | os.PathLike[str]) -> Path:
    """Return the local path of an input, after downloading it if it is on S3.

    A file is downloaded with its companion files, such as a sidecar or an Interfile data file,
    whose names differ from it only in their extensions.
    """
    if not is_remote(address):
        return Path(address).expanduser()
    parent_address, _, name = open_storage(address).address.rpartition("/")
    parent = S3Storage(parent_address)
    directory = create_temporary_directory()
    with wrap_storage_errors(address):
        directory_names, file_names = (
            parent.list_children() if is_remote(parent_address) else ([], [])
        )
        if name in directory_names:
            parent.download_tree(name, directory)
        elif name in file_names:
            stem = _EXTENSIONS.sub("", name)
            for file_name in file_names:
                if stem in (_EXTENSIONS.sub("", file_name), file_name.rpartition(".")[0]):
                    parent.download_file(file_name, directory)
        else:
            raise InputError(f"{address} does not exist: check the address.")
    return directory / name
