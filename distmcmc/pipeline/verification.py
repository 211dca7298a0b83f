"""Read-only checks of a store, before its run is resumed, extended or reused."""

from collections.abc import Sequence

import numpy as np
from zarr.types import ArrayV3

from distmcmc.errors import InputError
from distmcmc.pipeline.legacy_inputs import verify_legacy_inputs
from distmcmc.storage import checkpoints
from distmcmc.storage.files import map_keys
from distmcmc.storage.layout import AXES_KEY, CHECKPOINTS_KEY, MOMENTS_KEY
from distmcmc.storage.manifest import commit_sections
from distmcmc.storage.posterior import is_adapted, load_model_spec
from distmcmc.storage.reader import StoreReader
from distmcmc.storage.run import Run, load_image_axes, load_run
from distmcmc.storage.schema import GROUPS


def verify_store(reader: StoreReader) -> None:
    """Verify every variable of a complete run, and the working files unless they were deleted."""
    if reader.is_complete:
        _verify_groups(reader, GROUPS)
    if not reader.is_complete or _has_working_files(reader):
        verify_run_files(reader)


def _has_working_files(reader: StoreReader) -> bool:
    return any(reader.storage.list_names(key) for key in (AXES_KEY, MOMENTS_KEY, CHECKPOINTS_KEY))


def _verify_groups(reader: StoreReader, groups: Sequence[str]) -> None:
    root = reader.open_group()
    for group in groups:
        reader.read_json(f"{group}/zarr.json")
        for name in root.get_group(group).array_keys():
            _verify_keys(reader, _list_chunk_keys(reader.open_array(f"{group}/{name}")))


def verify_run_files(reader: StoreReader) -> None:
    """Verify the inputs and the prior, and for a complete run its state and its retained draws.

    The working arrays of an incomplete run have a CRC in each chunk, and are checked when read.
    """
    storage = reader.storage
    if not _has_working_files(reader):
        raise InputError(f"{storage.address} has no working files: run it again with --overwrite.")
    keys = [*reader.list_keys("inputs"), *reader.list_keys("prior")]
    if reader.is_complete:
        keys += reader.list_keys("state")
        keys += [key for key in reader.list_keys("result") if key.startswith("images/activity/")]
    _verify_keys(reader, keys)
    if not reader.has_manifests:
        _verify_legacy_run(reader)


def add_missing_manifests(reader: StoreReader) -> None:
    """Record the checksums of a verified, incomplete run of release 0.3.0 or earlier."""
    if not reader.has_manifests:
        sections = ["inputs", "prior"] if is_adapted(reader.storage) else ["inputs"]
        commit_sections(reader.storage, sections)


def _verify_keys(reader: StoreReader, keys: Sequence[str]) -> None:
    """Read `keys`, metadata first: a store without manifests validates its chunks against them."""
    for is_metadata in True, False:
        selected_keys = [key for key in keys if key.endswith(".json") == is_metadata]
        map_keys(lambda key: reader.read(key) is None, selected_keys)


def _verify_legacy_run(reader: StoreReader) -> None:
    """Read all arrays, which is the only way to detect missing files without a manifest."""
    storage = reader.storage
    load_image_axes(storage)
    _verify_groups(reader, ["observed_data", "constant_data"])
    load_model_spec(storage)
    verify_legacy_inputs(reader)
    if reader.is_complete:
        _verify_legacy_state(reader, load_run(storage))


def _verify_legacy_state(reader: StoreReader, run: Run) -> None:
    """Read the final checkpoint, the moments and the retained draws of a complete run."""
    checkpoint = checkpoints.load_latest_checkpoint(run.storage)
    if checkpoint is None:
        reader.report_damage(
            CHECKPOINTS_KEY, "the last checkpoint's commit.npz is missing or corrupt"
        )
    moments = reader.open_array(MOMENTS_KEY)
    segment_count = len(run.schedule.get_boundaries_until(checkpoint.draw_count)) - 1
    keys = _list_chunk_keys(moments, (run.chain_count, segment_count, *moments.cdata_shape[2:]))
    keys += _list_chunk_keys(reader.open_array("images/activity"))
    for name in ["rows", "steps"] if run.sampler == "block" else ["rows"]:
        keys += _list_chunk_keys(
            reader.open_array(f"{CHECKPOINTS_KEY}/{checkpoint.sweep_count}/{name}")
        )
    _verify_keys(reader, keys)


def _list_chunk_keys(array: ArrayV3, chunk_counts: Sequence[int] | None = None) -> list[str]:
    """List the keys of the first `chunk_counts` chunks along each axis, by default all."""
    indices = np.ndindex(*(chunk_counts or array.cdata_shape))
    return [f"{array.path}/{array.metadata.encode_chunk_key(index)}" for index in indices]
