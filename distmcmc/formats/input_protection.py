"""Recognition of a run's input files, which no output may replace."""

import hashlib
import itertools
from pathlib import Path

import xarray as xr

from distmcmc.errors import InputError
from distmcmc.formats.counts import compute_value_statistics
from distmcmc.formats.grid_geometry import get_file_indices
from distmcmc.formats.sources import open_source
from distmcmc.model.scan import DIMS, get_spatial_dims
from distmcmc.storage.accessors import get_metadata, get_variable


def reject_run_input(path: Path, result: xr.DataTree) -> None:
    """Raise `InputError` if `path` is an input of the run, by its digest or its pixel values."""
    if _has_input_digest(path, result) or _has_input_values(path, result):
        raise InputError(
            f"{path} is an input of this run, so neither it nor its sidecar is ever replaced: "
            "choose another path."
        )


def _has_input_digest(path: Path, result: xr.DataTree) -> bool:
    digests = get_metadata(result).input_file_sha256
    if not digests or not path.is_file():
        return False
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() in digests


def _has_input_values(path: Path, result: xr.DataTree) -> bool:
    """Recognize an input without a digest: a directory, or a scan that was read before the run.

    `input_checksum` is of the values after `--axes`, `--select` and masking. The store does not
    record `--axes`, so each axis order that yields the scan's shape is tried.
    """
    if not path.exists():
        return False
    exposure = get_variable(result, "constant_data/exposure")
    metadata = get_metadata(result)
    selected_indices = metadata.scan.get("selected", {})
    dims = [dim for dim in DIMS if dim in exposure.dims or dim in selected_indices]
    try:
        values = open_source(path).data
        if values.ndim != len(dims):
            return False
        for order in itertools.permutations(range(values.ndim)):
            candidate = xr.DataArray(values.transpose(order), dims=dims)
            if any(index >= candidate.sizes[dim] for dim, index in selected_indices.items()):
                continue
            candidate = candidate.isel(selected_indices)
            if candidate.shape != exposure.shape:
                candidate = _crop_like(candidate, exposure)
            has_same_shape = candidate.shape == exposure.shape
            if has_same_shape and _has_checksum(candidate, exposure, metadata.input_checksum):
                return True
    except InputError:  # An unreadable file cannot have been the input.
        return False
    return False


def _crop_like(candidate: xr.DataArray, exposure: xr.DataArray) -> xr.DataArray:
    """Slice `candidate` as the scan was sliced before the run, by the coordinates of `exposure`."""
    for dim in get_spatial_dims(exposure):
        file_indices = get_file_indices(exposure, dim)
        candidate = candidate.isel({dim: slice(file_indices.first, None, file_indices.stride or 1)})
        candidate = candidate.isel({dim: slice(exposure.sizes[dim])})
    return candidate


def _has_checksum(candidate: xr.DataArray, exposure: xr.DataArray, checksum: str) -> bool:
    """Return whether `candidate` has `checksum`, as it is or with unmeasured pixels set to 0."""
    if compute_value_statistics(candidate).checksum == checksum:
        return True
    is_measured = exposure.variable > 0
    if is_measured.all():
        return False
    return compute_value_statistics(candidate.where(is_measured, 0)).checksum == checksum
