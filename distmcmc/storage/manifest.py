"""Checksums of a store's files, and the durable write that commits them.

Each section has a manifest, which maps keys to checksums. The root attribute `manifest_checksums`
holds the checksum of each manifest, and the manifest of the result also covers the root metadata.
"""

import json
import warnings
from collections.abc import Iterable
from typing import NotRequired, TypedDict

import google_crc32c
import numpy as np
import zarr
from zarr.core.buffer import Buffer
from zarr.storage import MemoryStore

from distmcmc.storage.backends import Storage
from distmcmc.storage.files import flush_keys, is_under, list_keys, map_keys, write_durably
from distmcmc.storage.layout import (
    CHECKSUMS_KEY,
    POSTERIOR_KEY,
    ROOT_METADATA_KEY,
    SECTIONS,
    WORK_KEY,
    get_manifest_key,
    get_section,
)
from distmcmc.storage.metadata import MANIFEST_ATTRIBUTE, RunMetadata
from distmcmc.storage.records import JsonObject
from distmcmc.storage.schema import GROUPS

_TRAILER_BYTES = 4


class Manifest(TypedDict):
    """The content of the file checksums/SECTION.json."""

    files: dict[str, str]
    #: In the section "result": the output of `compute_root_checksums`.
    root: NotRequired[dict[str, dict[str, str]]]
    #: In the section "prior": a copy of the posterior's record, which outlasts a deletion of
    #: `work`. Inside the manifest it is verified, and adds nothing to the Zarr hierarchy.
    posterior: NotRequired[JsonObject]


def compute_checksum(content: bytes) -> str:
    """Return the length, the CRC-32C of all but the last four bytes, and those bytes, in hex.

    Intermediate arrays end each chunk with its own CRC-32C, so a CRC-32C of the whole chunk would
    be the same constant for all of them.
    """
    crc = google_crc32c.value(np.frombuffer(content, np.uint8)[:-_TRAILER_BYTES])
    return f"{len(content):x}-{crc:08x}{content[-_TRAILER_BYTES:].hex()}"


def get_consolidated_nodes(document: JsonObject) -> JsonObject:
    """Return the metadata of each node, by path, from the root's parsed zarr.json."""
    nodes: JsonObject = (document.get("consolidated_metadata") or {}).get("metadata", {})
    return nodes


def compute_root_checksums(document: JsonObject) -> dict[str, dict[str, str]]:
    """Return a checksum for each root attribute, and for each node's consolidated metadata."""
    attributes = dict(document["attributes"])
    attributes[MANIFEST_ATTRIBUTE] = attributes[MANIFEST_ATTRIBUTE] | {"result": None}
    nodes = get_consolidated_nodes(document)
    return {
        kind: {
            name: compute_checksum(json.dumps(value, sort_keys=True).encode())
            for name, value in entries.items()
        }
        for kind, entries in {"attributes": attributes, "nodes": nodes}.items()
    }


def build_root_document(attributes: JsonObject, nodes: JsonObject) -> JsonObject:
    """Return the root's zarr.json, with `nodes` as its consolidated metadata if there are any."""
    document = {"attributes": attributes, "zarr_format": 3, "node_type": "group"}
    consolidated = {"kind": "inline", "must_understand": False, "metadata": nodes}
    return document | ({"consolidated_metadata": consolidated} if nodes else {})


def mark_auxiliary_directories(storage: Storage) -> None:
    """Declare `work` and `checksums` as scalar arrays without data.

    Zarr warns about any directory in a group that is not a node, and never lists inside an array.
    """
    attributes: JsonObject = {"long_name": "placeholder for a directory of distmcmc's own files"}
    files: dict[str, Buffer] = {}
    zarr.create_array(MemoryStore(files), shape=(), dtype="uint8", attributes=attributes)
    for key in WORK_KEY, CHECKSUMS_KEY:  # No manifest covers these, so a damaged one is replaced.
        storage.write(f"{key}/{ROOT_METADATA_KEY}", files[ROOT_METADATA_KEY].to_bytes())


def commit_sections(
    storage: Storage,
    sections: Iterable[str],
    metadata: RunMetadata | None = None,
    *,
    flush: bool = True,
) -> None:
    """Record the checksums of `sections`, flush their files, and then update the root metadata.

    The last write is the commit: it stores `metadata` and refers to the new manifests. With the
    section "result", which must come last, the Zarr metadata are also consolidated.
    """
    mark_auxiliary_directories(storage)
    attributes = json.loads(storage.read(ROOT_METADATA_KEY))["attributes"]
    if metadata is not None:
        attributes |= metadata.to_attributes()
    manifest_checksums = attributes.setdefault(MANIFEST_ATTRIBUTE, {})
    nodes: JsonObject = {}
    written_keys = [f"{WORK_KEY}/{ROOT_METADATA_KEY}", f"{CHECKSUMS_KEY}/{ROOT_METADATA_KEY}"]
    for section in sections:
        keys = list_section_keys(storage, section)
        checksums = map_keys(lambda key: compute_checksum(storage.read(key)), keys)
        manifest = Manifest(files=dict(zip(keys, checksums, strict=True)))
        if section == "prior":
            manifest["posterior"] = json.loads(storage.read(POSTERIOR_KEY))
        if section == "result":
            nodes = _consolidate_nodes(storage)
            manifest["root"] = compute_root_checksums(build_root_document(attributes, nodes))
        content = json.dumps(manifest).encode()
        storage.write(get_manifest_key(section), content)
        manifest_checksums[section] = compute_checksum(content)
        written_keys += [*keys, get_manifest_key(section)]
    content = json.dumps(build_root_document(attributes, nodes), indent=2).encode()
    if flush:
        flush_keys(storage, written_keys)
        write_durably(storage, ROOT_METADATA_KEY, content)
    else:
        storage.write(ROOT_METADATA_KEY, content)


def list_section_keys(storage: Storage, section: str) -> list[str]:
    """List the files of `section` that exist, regardless of its manifest."""
    keys = (key for prefix in SECTIONS[section] for key in list_keys(storage, prefix))
    return [key for key in keys if get_section(key) == section]


def _consolidate_nodes(storage: Storage) -> JsonObject:
    """Return the metadata of the result's groups and arrays, without the placeholders."""
    # Zarr warns that consolidation is not yet in its specification, and about users' own files.
    with warnings.catch_warnings(action="ignore"):
        zarr.consolidate_metadata(storage.get_zarr_store(), zarr_format=3)
    nodes = get_consolidated_nodes(json.loads(storage.read(ROOT_METADATA_KEY)))
    return {path: metadata for path, metadata in nodes.items() if is_under(path, GROUPS)}
