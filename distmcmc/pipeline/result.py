"""Opening the result of a complete or an incomplete run."""

import os
import shutil
import tempfile
import warnings
import weakref

import xarray as xr

from distmcmc.errors import ConvergenceWarning, FitWarning, InputError, ResultWarning
from distmcmc.pipeline.legacy_inputs import verify_legacy_inputs
from distmcmc.storage.backends import open_storage, wrap_storage_errors
from distmcmc.storage.checkpoints import Checkpoint, load_latest_checkpoint
from distmcmc.storage.lease import is_lease_active
from distmcmc.storage.location import SOURCE_ENCODING, ResultOrStore, get_store_address
from distmcmc.storage.metadata import MANIFEST_ATTRIBUTE, RunMetadata
from distmcmc.storage.reader import StoreReader, open_reader
from distmcmc.storage.replacement import find_pending_run
from distmcmc.storage.run import Run, create_root, load_run

_INPUT_GROUPS = ("observed_data", "constant_data")
_PENDING_RUN_MESSAGE = (
    "An extension or overwrite of this store is unfinished: this is the earlier result."
)


def open_result(store: ResultOrStore) -> xr.DataTree:
    """Open a result lazily.

    Each chunk is verified when it is read: a damaged one, or a store that has changed since it was
    opened, raises a `DistmcmcError`.

    An incomplete run is merged as of its latest checkpoint, into a temporary directory that is
    removed when the result is closed or garbage-collected.

    Parameters
    ----------
    store
        A path, an s3:// URL, or an earlier result, whose store is then opened again.

    Returns
    -------
    xarray.DataTree
        The groups `posterior` and `sample_stats`, with (chain, draw) traces in memory; `maps`,
        with statistics on the image grid; `images`, with the retained draws as (chain, draw,
        *image); and `observed_data` and `constant_data`, with the inputs. The images in the last
        four groups are Dask arrays. A run in warm-up has only the last two groups.

    Warns
    -----
    ConvergenceWarning
        If the run is incomplete or has not converged.
    FitWarning
        If the goodness-of-fit check has failed.
    """
    address = get_store_address(store)
    with wrap_storage_errors(address):
        storage = open_storage(address)
        reader = open_reader(storage)
        result = _open_merged_result(reader) if reader.is_complete else _open_partial_result(reader)
        has_pending_run = find_pending_run(storage) is not None
    result.encoding[SOURCE_ENCODING] = storage.address
    metadata = RunMetadata.from_attributes(result.attrs)
    if has_pending_run:
        result.attrs["notes"] = [*metadata.notes, _PENDING_RUN_MESSAGE]  # Commands print the notes.
        warnings.warn(_PENDING_RUN_MESSAGE, ResultWarning, stacklevel=2)
    if not metadata.is_converged:
        warnings.warn(metadata.diagnostic_message, ConvergenceWarning, stacklevel=2)
    if metadata.fit is not None and not metadata.fit.has_passed:
        warnings.warn(metadata.fit.diagnostic_message, FitWarning, stacklevel=2)
    return result


def resolve_result(source: ResultOrStore) -> xr.DataTree:
    """Return `source` if it is a result, or else open it. Raise `InputError` if it has no draws."""
    result = open_result(source) if isinstance(source, str | os.PathLike) else source
    # An arbitrary tree has no valid metadata, so the attributes are only probed.
    if isinstance(result, xr.DataTree):
        if "maps" in result and "scan" in result.attrs:
            return result
        if "maps" not in result and result.attrs.get("partial"):
            raise InputError("The run has no draws yet: wait, or continue with `distmcmc resume`.")
    raise InputError(
        f"This {type(result).__name__} is not the root of a result: pass the tree that `sample` "
        "returned, or the path of its store."
    )


def _open_merged_result(reader: StoreReader) -> xr.DataTree:
    result = xr.open_datatree(reader.zarr_store, engine="zarr", chunks={}, zarr_format=3)
    for group in "posterior", "sample_stats":  # ArviZ needs the traces in memory.
        result[group].load()
    result.attrs.pop(MANIFEST_ATTRIBUTE, None)  # It describes the files, not the result.
    return result


def _open_partial_result(reader: StoreReader) -> xr.DataTree:
    """Merge the draws of an incomplete run, if it has any, and attach its inputs."""
    storage = reader.storage
    metadata = reader.get_metadata()
    metadata.status = "running" if is_lease_active(storage) else "interrupted"
    metadata.is_partial = True
    metadata.is_converged = False
    metadata.fit = None  # An extension inherits that of the earlier result.
    if not reader.has_manifests:
        verify_legacy_inputs(reader)
    inputs = {group: reader.open_dataset(group) for group in _INPUT_GROUPS}

    checkpoint = load_latest_checkpoint(storage)
    if checkpoint and metadata.get_schedule().get_retained_draws(checkpoint.draw_count):
        result = _merge_to_temporary_directory(load_run(storage), checkpoint, metadata)
    else:
        metadata.diagnostic_message = (
            f"PARTIAL: the run is {metadata.status}, and has no draws yet."
        )
        result = xr.DataTree()
        result.attrs = metadata.to_attributes()
    for group, dataset in inputs.items():
        result[group] = dataset
    return result


def _merge_to_temporary_directory(
    run: Run, checkpoint: Checkpoint, metadata: RunMetadata
) -> xr.DataTree:
    """Merge into a directory that lasts until the result is closed, or no array refers to it."""
    from distmcmc.pipeline.merge import merge_result  # A complete result needs no diagnostics.

    directory = tempfile.mkdtemp(prefix="distmcmc-")
    try:
        storage = open_storage(directory)
        create_root(storage, metadata)
        merge_result(run, checkpoint, storage, metadata)
        reader = open_reader(storage)
        result = _open_merged_result(reader)
    except BaseException:
        shutil.rmtree(directory, ignore_errors=True)
        raise
    # Every lazy array refers to the reader. A finalizer also runs at exit.
    remove_directory = weakref.finalize(reader, shutil.rmtree, directory, ignore_errors=True)
    result.set_close(remove_directory)
    return result
