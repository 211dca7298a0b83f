"""The integrity check: every file that is read from a store passes through `StoreReader.read`."""

import json
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from typing import Any, NoReturn

import xarray as xr
import zarr
from zarr.types import ArrayV3

from distmcmc.errors import DamagedStoreError, InputError, StoreChangedError
from distmcmc.storage import legacy
from distmcmc.storage.backends import CREATOR_NAME, Storage, wrap_storage_errors
from distmcmc.storage.files import get_subdirectory, is_under, read_optional
from distmcmc.storage.layout import (
    CHECKSUMS_KEY,
    LOCK_KEY,
    MODEL_SPEC_KEY,
    PENDING_RUN_KEY,
    ROOT_METADATA_KEY,
    SECTIONS,
    WORK_KEY,
    get_manifest_key,
    get_section,
    get_variable_path,
)
from distmcmc.storage.manifest import (
    Manifest,
    build_root_document,
    compute_checksum,
    compute_root_checksums,
    get_consolidated_nodes,
    list_section_keys,
)
from distmcmc.storage.metadata import FORMAT_VERSION, MANIFEST_ATTRIBUTE, RunMetadata
from distmcmc.storage.records import JsonObject
from distmcmc.storage.verified_store import VerifiedStore

_REMEDY = "Restore the store from a copy, or run again with --overwrite."
_MAX_NAMED_ENTRIES = 4
_MAX_CACHED_STORES = 4


@dataclass(frozen=True, eq=False)
class StoreReader:
    """A read-only view of a store as it was when opened. A read returns those bytes, or raises.

    Attributes
    ----------
    storage
        The store.
    root_content
        The root's zarr.json when the store was opened.
    pending
        A complete replacement that is being promoted. Its files are searched there first.
    cross_check
        For a store without manifests: whether to compare inputs with the maps derived from them.
    ignore_manifests
        Whether the store is a copy that has the attribute `manifest_checksums` but no manifests.
    """

    storage: Storage
    root_content: bytes
    pending: Storage | None = None
    cross_check: bool = True
    ignore_manifests: bool = False

    def __getstate__(self) -> dict[str, object]:
        """Leave the cached manifests out of each Dask or Ray task."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def __setstate__(self, state: dict[str, object]) -> None:
        """Share the manifests among a process's tasks, as their size grows with the task count."""
        self.__dict__.update(state)
        self.__dict__["_manifests"] = _get_shared_manifests(self.storage.address, self.root_content)

    @cached_property
    def document(self) -> JsonObject:
        """The root's parsed zarr.json."""
        document: JsonObject = json.loads(self.root_content)
        return document

    @property
    def attributes(self) -> JsonObject:
        """The root attributes under their stored keys, not validated against `RunMetadata`."""
        attributes: JsonObject = self.document["attributes"]
        return attributes

    def get_metadata(self) -> RunMetadata:
        """Return a new, validated copy of the root attributes."""
        try:
            return RunMetadata.from_attributes(self.attributes)
        except InputError:
            self.report_damage(ROOT_METADATA_KEY, "an attribute is missing or has an invalid type")

    @property
    def has_manifests(self) -> bool:
        """False for a store of release 0.3.0 or earlier, and for a copy written by xarray."""
        return MANIFEST_ATTRIBUTE in self.attributes and not self.ignore_manifests

    @property
    def is_complete(self) -> bool:
        """Whether the run has finished and its result is committed."""
        return bool(self.attributes["status"] == "complete")

    @property
    def zarr_store(self) -> VerifiedStore:
        """A Zarr store that verifies each read."""
        return VerifiedStore(self)

    def open_group(self) -> zarr.Group:
        """Open the root group, with the consolidated metadata if the store is complete."""
        return zarr.open_group(
            self.zarr_store, mode="r", zarr_format=3, use_consolidated=self.is_complete and None
        )

    def open_dataset(self, path: str, **options: Any) -> xr.Dataset:
        """Open one group, without consolidated metadata. `options` go to `xarray.open_zarr`."""
        self.read_json(f"{path}/zarr.json")  # Name the group if it is missing.
        dataset: xr.Dataset = xr.open_zarr(
            self.zarr_store, group=path, consolidated=False, zarr_format=3, **options
        )
        return dataset

    def open_array(self, path: str) -> ArrayV3:
        """Open the array at `path`. Each chunk is verified when it is read."""
        if self.read(f"{path}/zarr.json") is None:
            self.report_damage(path, f"{path}/zarr.json is missing")
        return zarr.open_array(self.zarr_store, path=path, mode="r", zarr_format=3)

    def read(self, key: str) -> bytes | None:
        """Return the verified content of `key`, or None if the store never had that file."""
        if key == ROOT_METADATA_KEY:
            return self.root_content
        if (section := get_section(key)) is None:
            return None
        with wrap_storage_errors(self.storage.address):
            if not self.has_manifests:
                return self._read_legacy(key)
            checksum = self.load_manifest(section)["files"].get(key)
            return None if checksum is None else self._read_matching(key, checksum, section)

    def read_json(self, key: str) -> JsonObject:
        """Return the verified and parsed content of `key`, which must exist."""
        content = self.read(key)
        if content is None:
            self.report_damage(key, f"{key} is missing")
        document: JsonObject = json.loads(content)
        return document

    def list_keys(self, section: str) -> list[str]:
        """List the files that `section` should have."""
        if self.has_manifests:
            return list(self.load_manifest(section)["files"])
        return list_section_keys(self.storage, section)

    def list_names(self, prefix: str) -> list[str]:
        """List the children of the group or array at `prefix`."""
        if not self.has_manifests:
            return self.storage.list_names(prefix)
        sections = {get_section(prefix)} | {
            section
            for section, prefixes in SECTIONS.items()
            if any(is_under(other, [prefix]) for other in prefixes)
        }
        keys = (key for section in sections if section for key in self.list_keys(section))
        suffixes = (key.removeprefix(f"{prefix}/") for key in keys if is_under(key, [prefix]))
        return sorted({suffix.partition("/")[0] for suffix in suffixes})

    @cached_property
    def _manifests(self) -> dict[str, Manifest]:
        return {}

    def load_manifest(self, section: str) -> Manifest:
        """Return the manifest of `section`, which is empty until its stage is committed."""
        if section not in self._manifests:
            checksum = self.attributes[MANIFEST_ATTRIBUTE].get(section)
            if checksum is None:
                return {"files": {}}
            content = self._read_matching(get_manifest_key(section), checksum, section)
            self._manifests[section] = json.loads(content)
        return self._manifests[section]

    def _read_matching(self, key: str, checksum: str, section: str) -> bytes:
        """Read a file with a known checksum. A mismatch means damage or a replaced store."""
        cause = f"{key} is missing"
        for storage in filter(None, (self.pending, self.storage)):
            if (content := read_optional(storage, key)) is not None:
                if compute_checksum(content) == checksum:
                    return content
                cause = f"{key} does not match its checksum"
        current_reader = _locate_root(self.storage)
        current_checksums = (
            current_reader.attributes.get(MANIFEST_ATTRIBUTE, {}) if current_reader else {}
        )
        if current_checksums.get(section) != self.attributes[MANIFEST_ATTRIBUTE][section]:
            self._report_change(key)
        raise create_damage_error(self.storage, key, cause)

    @cached_property
    def _legacy_references(self) -> zarr.Group:
        return replace(self, cross_check=False).open_group()

    def _read_legacy(self, key: str) -> bytes | None:
        """Read a file of a store without manifests, and apply the checks of `legacy`."""
        content = read_optional(self.storage, key)
        cause = legacy.find_file_damage(self.storage, self.document, key, content)
        if cause is None and self.cross_check and self.is_complete:
            cause = legacy.find_inconsistency(lambda: self._legacy_references, key)
        # A promotion removes the root metadata first, so this check must follow the read.
        if self.is_complete:
            is_unchanged = read_optional(self.storage, ROOT_METADATA_KEY) == self.root_content
        else:
            current_checksum = (self.storage.read_attributes() or {}).get("input_checksum")
            is_unchanged = current_checksum == self.attributes["input_checksum"]
        if not is_unchanged:
            self._report_change(key)
        if cause is not None:
            self.report_damage(key, cause)
        return content

    def report_damage(self, key: str, cause: str) -> NoReturn:
        """Raise `DamagedStoreError` for the variable that the file `key` belongs to."""
        raise create_damage_error(self.storage, key, cause)

    def _report_change(self, key: str) -> NoReturn:
        raise StoreChangedError(
            f"Cannot read {get_variable_path(key)}: {self.storage.address} was extended, "
            "overwritten or removed after this result was opened. Open it again."
        )


@lru_cache(_MAX_CACHED_STORES)
def _get_shared_manifests(address: str, root_content: bytes) -> dict[str, Manifest]:
    """Return the mutable cache of manifests for the store at `address` with that root metadata."""
    return {}


def create_damage_error(storage: Storage, key: str, cause: str) -> DamagedStoreError:
    """Return an error that names the variable of the file `key`, the cause and the remedy."""
    return DamagedStoreError(
        f"{get_variable_path(key)} in {storage.address} is damaged: {cause}. {_REMEDY}"
    )


def _locate_root(storage: Storage) -> StoreReader | None:
    """Return an unverified reader, or None if there is no root metadata that distmcmc wrote."""
    pending = get_subdirectory(storage, PENDING_RUN_KEY)
    # A promotion moves the root metadata, so the first pass may miss it in both directories.
    for source in pending, storage, pending, storage:
        content = read_optional(source, ROOT_METADATA_KEY) or b""
        reader = StoreReader(storage, content, pending if source is pending else None)
        try:
            is_distmcmc_store = reader.attributes["created_by"] == CREATOR_NAME
            if is_distmcmc_store and (source is storage or reader.is_complete):
                return reader
        except ValueError, KeyError, TypeError:
            continue
    return None


def contains_store(storage: Storage) -> bool:
    """Return whether `storage` holds a run or a result, even one with damaged root metadata."""
    if _locate_root(storage) or read_optional(storage, get_manifest_key("result")) is not None:
        return True
    # With a lock, these may be the files of a run that is still writing its inputs.
    has_run_files = read_optional(storage, MODEL_SPEC_KEY) is not None or storage.list_names(
        "maps/expected_counts"
    )
    return bool(
        has_run_files and storage.list_names("observed_data") and not storage.list_names(LOCK_KEY)
    )


def open_reader(storage: Storage) -> StoreReader:
    """Open the store at `storage`, and verify its root metadata."""
    reader = _locate_root(storage)
    if reader is None:
        if contains_store(storage):
            cause = "the root metadata are missing or invalid"
            raise create_damage_error(storage, ROOT_METADATA_KEY, cause)
        raise InputError(
            f"{storage.address} is still being initialized, or its run failed in that stage: "
            "wait for the run, or start it again."
            if storage.list_names(LOCK_KEY)
            else f"{storage.address} is not a distmcmc result: pass the output of a run."
        )
    version = reader.attributes.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{storage.address} has format_version {version}, and this release reads up to "
            f"{FORMAT_VERSION}: upgrade distmcmc."
        )
    checksums = reader.attributes.get(MANIFEST_ATTRIBUTE, {})
    if isinstance(checksums, dict) and "result" in checksums:
        # `DataTree.to_zarr` copies the attributes, but neither of these directories.
        is_copy = not (storage.list_names(CHECKSUMS_KEY) or storage.list_names(WORK_KEY))
        if is_copy and reader.attributes.get("status") == "complete":
            return replace(reader, ignore_manifests=True)
        return _verify_root(reader)
    is_marked_complete = reader.attributes.get("status") not in ("running", "interrupted")
    if not isinstance(checksums, dict) or (
        is_marked_complete and read_optional(storage, get_manifest_key("inputs")) is not None
    ):
        reader.report_damage(ROOT_METADATA_KEY, f"the attribute {MANIFEST_ATTRIBUTE} was altered")
    if is_marked_complete and (checksums or reader.attributes.get("status") != "complete"):
        reader.report_damage(ROOT_METADATA_KEY, "the attribute status was altered")
    return reader


def _verify_root(reader: StoreReader) -> StoreReader:
    """Compare the root metadata with the manifest, and hide entries that were added later."""
    try:
        expected = reader.load_manifest("result")["root"]
    except DamagedStoreError:
        manifest_key = get_manifest_key("result")
        cause = f"it is missing, or does not match {MANIFEST_ATTRIBUTE} in {ROOT_METADATA_KEY}"
        reader.report_damage(manifest_key, cause)
    try:
        actual = compute_root_checksums(reader.document)
    except AttributeError, TypeError:
        reader.report_damage(ROOT_METADATA_KEY, "the consolidated metadata are invalid")
    altered = [
        f"the {description} {name}"
        for kind, description in {"attributes": "attribute", "nodes": "metadata of"}.items()
        for name, checksum in expected[kind].items()
        if actual[kind].get(name) != checksum
    ]
    if altered:
        names = ", ".join(altered[:_MAX_NAMED_ENTRIES])
        reader.report_damage(ROOT_METADATA_KEY, f"the checksum does not match for {names}")
    nodes = get_consolidated_nodes(reader.document)
    document = build_root_document(
        {name: reader.attributes[name] for name in expected["attributes"]},
        {path: nodes[path] for path in expected["nodes"]},
    )
    verified_reader = replace(reader, root_content=json.dumps(document).encode())
    verified_reader._manifests.update(reader._manifests)
    return verified_reader
