"""Conversion of NumPy, Dask, Zarr and xarray arrays into scans."""

import json
from collections.abc import Hashable
from typing import Protocol, TypeIs

import numpy as np
import xarray as xr

from distmcmc.errors import InputError
from distmcmc.formats.axes import AXIS_NAMES
from distmcmc.formats.lazy import check_decode_size, check_shape
from distmcmc.formats.read_errors import wrap_read_errors
from distmcmc.model.arrays import SliceableArray
from distmcmc.model.scan import (
    LEADING_DIMS,
    MM_PER_UNIT,
    SCAN_ATTRIBUTES,
    SECONDS_PER_UNIT,
    SPATIAL_DIMS,
    PixelArray,
    create_time_coordinates,
    make_scan,
)

_MAX_TASK_BYTES = 2**25
_COPIED_COORDINATES = (*LEADING_DIMS, "y_arcsec", "x_arcsec", "z_pixel", "y_pixel", "x_pixel")


class ChunkedArray(SliceableArray, Protocol):
    """An array that is stored or computed in chunks, such as a Zarr, HDF5 or Dask array."""

    @property
    def dtype(self) -> np.dtype:
        """The type of the elements."""

    @property
    def chunks(self) -> tuple[int, ...] | None:
        """The shape of a chunk, or None for contiguous storage."""


def wrap_array(source: object) -> xr.DataArray:
    """Wrap an array as a scan, without copying or computing it."""
    if isinstance(source, xr.DataArray):
        check_shape(source.shape)
        return normalize_data_array(source)
    if isinstance(source, xr.DataTree | xr.Dataset):
        raise InputError(
            f"A {type(source).__name__} contains several arrays: pass one, such as "
            'result["observed_data/counts"].'
        )
    if isinstance(source, np.ma.MaskedArray) and np.ma.is_masked(source):
        raise InputError("The array has masked values: fill them, and pass the mask as `mask`.")
    description = f"the {type(source).__name__} as an array"
    if _is_chunked(source):
        with wrap_read_errors(description):
            values = convert_to_dask(source)
    else:
        # Extension types, such as GPU arrays, reject the conversion with these errors.
        with wrap_read_errors(description, extra_error_types=(TypeError, RuntimeError)):
            values = np.asarray(source)
    check_shape(values.shape)
    return make_scan(values, [None] * values.ndim, format="array")


def _is_chunked(source: object) -> TypeIs[ChunkedArray]:
    return all(hasattr(source, name) for name in ("shape", "dtype", "chunks"))


def convert_to_dask(array: ChunkedArray) -> PixelArray:
    """Return a Dask array that reads from `array`, or `array` itself if it is one."""
    import dask.array as da

    check_shape(array.shape)
    if isinstance(array, da.Array):
        return array
    check_decode_size(array.chunks or ())
    # Reading several small chunks in each task keeps the task graph small.
    chunks = da.core.normalize_chunks(
        "auto", array.shape, limit=_MAX_TASK_BYTES, dtype=array.dtype, previous_chunks=array.chunks
    )
    lazy_array: da.Array = da.from_array(array, chunks=chunks, name=False)
    return lazy_array


def normalize_data_array(source: xr.DataArray) -> xr.DataArray:
    """Reduce `source` to a scan's coordinates, in mm and s, and its allowed attributes.

    Spatial and time coordinates without a known unit are dropped.
    """
    names = {dim: AXIS_NAMES.get(str(dim).lower(), dim) for dim in source.dims}
    if len(set(names.values())) == source.ndim:
        source = source.rename({old: new for old, new in names.items() if old != new})
    coords = {name: source[name].variable for name in _COPIED_COORDINATES if name in source.coords}
    for name in "slice_start", "slice_duration":
        if (times_s := _convert_coordinate(source, name, SECONDS_PER_UNIT)) is not None:
            coords[name] = xr.Variable(source[name].dims, times_s, {"units": "s"})
    for dim in SPATIAL_DIMS:
        if (positions_mm := _convert_coordinate(source, dim, MM_PER_UNIT)) is not None:
            coords[dim] = xr.Variable(source[dim].dims, positions_mm, {"units": "mm"})
            if source[dim].attrs["units"] == "mm" and "step" in source[dim].attrs:
                coords[dim].attrs["step"] = source[dim].attrs["step"]
    attrs: dict[Hashable, object] = {"format": "array"}
    attrs |= {name: value for name, value in source.attrs.items() if name in SCAN_ATTRIBUTES}
    starts = _convert_coordinate(source, "time", SECONDS_PER_UNIT)
    durations = _convert_coordinate(source, "frame_duration", SECONDS_PER_UNIT, default_unit="s")
    if "time" in source.dims:
        coords |= create_time_coordinates(source.sizes["time"], starts, durations)
    else:
        for name, times_s in {"start_s": starts, "duration_s": durations}.items():
            if times_s is not None and times_s.size == 1:
                attrs[name] = times_s.item()
    with wrap_read_errors("the array's attributes"):
        attrs = json.loads(json.dumps(attrs, default=_convert_to_json))
    return xr.DataArray(source.data, dims=source.dims, coords=coords, attrs=attrs, name="scan")


def _convert_to_json(value: object) -> object:
    """Convert a NumPy scalar or array, or another object with `tolist`, for `json.dumps`."""
    if not hasattr(value, "tolist"):
        raise InputError(
            f"The array has an attribute of type {type(value).__name__}: "
            "use numbers, strings, lists and dictionaries."
        )
    return value.tolist()


def _convert_coordinate(
    source: xr.DataArray, name: str, factors: dict[str, float], default_unit: str = ""
) -> np.ndarray | None:
    """Return a coordinate times its unit's factor, or None if it is absent or has no known unit.

    Time deltas are converted to s, and dates to s since the earliest.
    """
    if name not in source.coords:
        return None
    values = source[name].values
    if values.dtype.kind in "mM":
        elapsed = values - values.min() if values.dtype.kind == "M" else values
        return np.asarray(elapsed / np.timedelta64(1, "s"))
    unit = source[name].attrs.get("units")
    factor = factors.get(default_unit if unit is None else unit)
    return None if factor is None else np.asarray(values * factor)
