"""Crop a source scan to the grid of a map, by matching their coordinates."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from distmcmc.errors import InputError
from distmcmc.formats.axes import name_axes, select_frames
from distmcmc.model.scan import (
    DIMS,
    SPATIAL_DIMS,
    create_length_coordinate,
    describe_grid,
    get_spacing_mm,
)

SOURCE_MISMATCH_REMEDY = "pass the run's input as --source, or export to another format"
COORDINATE_TOLERANCE = 1e-3  # In mm or s.


class CroppedScan(NamedTuple):
    """A scan on the map's grid, and the source index of each of its 2D frames, in C order."""

    scan: xr.DataArray
    frame_indices: NDArray[np.intp]


def crop_to_map(source_scan: xr.DataArray, map_scan: xr.DataArray) -> CroppedScan:
    """Apply to `source_scan` the `axes`, `select` and `isel` steps that produced `map_scan`."""
    mismatch_error = InputError(
        f"The source ({describe_grid(source_scan)}) is not on the result's grid "
        f"({describe_grid(map_scan)}): {SOURCE_MISMATCH_REMEDY}."
    )
    if not {"y", "x"} <= set(map_scan.dims):
        raise InputError("A DICOM image needs the axes y and x: crop them with a slice.")
    index_shape = (*source_scan.shape[:-2], 1, 1)
    frame_indices = np.arange(np.prod(index_shape)).reshape(index_shape)
    axes = _list_original_axes(source_scan, map_scan)
    try:
        scan = name_axes(source_scan, axes)
        frame_order = name_axes(xr.DataArray(frame_indices, dims=source_scan.dims), axes)
    except InputError:
        raise mismatch_error from None
    for dim, spacing in get_spacing_mm(scan).items():
        if spacing is None and dim in map_scan.coords and "step" in map_scan[dim].attrs:
            coordinate = create_length_coordinate(dim, scan.sizes[dim], map_scan[dim].attrs["step"])
            scan = scan.assign_coords({dim: coordinate})
    selection = {}
    crop = {}
    for dim in map(str, scan.dims):
        indices = _match_indices(scan, map_scan, dim)
        if indices is None:
            raise mismatch_error
        if dim not in map_scan.dims:
            selection[dim] = int(indices[0])
        elif not np.array_equal(indices, np.arange(scan.sizes[dim])):
            crop[dim] = indices
    frame_order = frame_order.isel(y=0, x=0).isel(selection | crop, missing_dims="ignore")
    return CroppedScan(select_frames(scan, selection).isel(crop), frame_order.values.ravel())


def _list_original_axes(source_scan: xr.DataArray, map_scan: xr.DataArray) -> str:
    """Return the run's names for the source's axes, in the format of `--axes`."""
    selected_indices = map_scan.attrs.get("selected", {})
    names = {*map_scan.dims, *map_scan.coords, *selected_indices} & set(DIMS)
    if len(names) < source_scan.ndim:  # An indexed time axis may leave only the attribute start_s.
        names.add("time")
    return ",".join(dim for dim in DIMS if dim in names)


def _match_indices(scan: xr.DataArray, map_scan: xr.DataArray, dim: str) -> NDArray[np.intp] | None:
    """Return the indices along `dim` of `scan` that `map_scan` covers, or None on a mismatch."""
    coordinate = map_scan[dim].values if dim in map_scan.coords else None
    if dim == "time" and dim not in map_scan.dims and coordinate is None:
        coordinate = map_scan.attrs.get("start_s")
    # Gates are numbered from 0 even where the source's axis has no name.
    if coordinate is not None and (dim in scan.coords or dim == "gate"):
        distances = np.abs(np.reshape(coordinate, (-1, 1)) - scan[dim].values)
        if (distances.min(axis=1) <= COORDINATE_TOLERANCE).all():
            return np.asarray(distances.argmin(axis=1))
        if dim in SPATIAL_DIMS:
            return None
    if dim in map_scan.dims:
        return np.arange(scan.sizes[dim]) if map_scan.sizes[dim] == scan.sizes[dim] else None
    index = map_scan.attrs.get("selected", {}).get(dim)
    return np.array([index]) if index is not None and index < scan.sizes[dim] else None
