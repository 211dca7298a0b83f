"""The reader of Zarr stores: OME-Zarr images, groups that xarray wrote, and single arrays."""

from collections.abc import Sequence
from pathlib import Path
from typing import NotRequired, TypedDict

import numpy as np
import xarray as xr
import zarr
from zarr.storage import LocalStore
from zarr.types import AnyArray

from distmcmc.errors import InputError
from distmcmc.formats.annotation import apply_annotation, validate_annotation
from distmcmc.formats.arrays import convert_to_dask, normalize_data_array
from distmcmc.formats.axes import AXIS_NAMES
from distmcmc.formats.read_errors import validate_metadata
from distmcmc.model.scan import (
    MM_PER_UNIT,
    SECONDS_PER_UNIT,
    SPATIAL_DIMS,
    PixelArray,
    drop_singleton_dims,
    make_scan,
)
from distmcmc.storage.backends import open_storage
from distmcmc.storage.location import read_root_attributes
from distmcmc.storage.reader import open_reader

_CF_SCALING_KEYS = ("scale_factor", "add_offset")


class _Axis(TypedDict, total=False):
    name: str
    type: str | None
    unit: str | None


class _Transform(TypedDict, total=False):
    scale: list[float] | float
    translation: list[float] | float


class _Level(TypedDict):
    path: str
    coordinateTransformations: NotRequired[list[_Transform]]


class _Multiscale(TypedDict):
    datasets: list[_Level]
    axes: NotRequired[list[_Axis | str]]
    coordinateTransformations: NotRequired[list[_Transform]]


class _OmeMetadata(TypedDict):
    """The fields of the OME-NGFF specification that the reader uses."""

    multiscales: list[_Multiscale]


def read_zarr(path: Path, role: str | None = None) -> xr.DataArray:
    """Read the image in a Zarr store lazily.

    An image with a `role`, such as "mask", keeps a z axis of length 1 that has a spacing.
    """
    node = _open_node(path)
    if isinstance(node, zarr.Array):
        names = _get_dimension_names(node) or [None] * node.ndim
        dims = [AXIS_NAMES.get(str(name).lower()) for name in names]
        return make_scan(_decode_values(node), dims, format="zarr")
    attributes = node.attrs.asdict()
    ome_attributes = attributes.get("ome", attributes)  # Nested since OME-NGFF 0.5.
    if isinstance(ome_attributes, dict) and "multiscales" in ome_attributes:
        metadata = validate_metadata(ome_attributes, _OmeMetadata, "OME-Zarr metadata")
        scan = _read_multiscale(node, metadata["multiscales"], role)
        return apply_annotation(scan, validate_annotation(attributes.get("distmcmc")))
    is_collection = isinstance(ome_attributes, dict) and "bioformats2raw.layout" in ome_attributes
    if is_collection and "1" not in node:
        return read_zarr(path / "0", role)
    return _read_group(path, node)


def _open_node(path: Path) -> AnyArray | zarr.Group:
    """Open a node of a distmcmc result through its integrity check, and any other directly."""
    for root in path.parents[:2]:
        if read_root_attributes(root):
            store = open_reader(open_storage(root)).zarr_store
            return zarr.open(store, path=path.relative_to(root).as_posix(), mode="r", zarr_format=3)
    return zarr.open(LocalStore(path, read_only=True), mode="r")


def _get_dimension_names(array: AnyArray) -> Sequence[object]:
    """Return the names in Zarr 3 metadata or in xarray's Zarr 2 attribute; () without either."""
    names = getattr(array.metadata, "dimension_names", None) or array.attrs.get("_ARRAY_DIMENSIONS")
    return names if isinstance(names, Sequence) else ()


def _read_group(path: Path, group: zarr.Group) -> xr.DataArray:
    """Read the only array of two or more axes in `group`, with xarray's coordinates."""
    images = {name: array for name, array in group.arrays() if array.ndim >= 2}
    if len(images) != 1:
        members = ", ".join(sorted(group.keys())[:10]) or "nothing"
        raise InputError(
            f"{path.name} contains {members}, not one image: pass the path of the image inside it."
        )
    name, array = images.popitem()
    if not _get_dimension_names(array):
        return read_zarr(path / name)
    values = convert_to_dask(array)
    labelled_array = xr.open_zarr(group.store, group=group.path or None, consolidated=False)[name]
    # xarray's own array is needed only where it decodes a scale or a fill value.
    is_scaled = any(key in array.attrs for key in _CF_SCALING_KEYS)
    is_decoded = is_scaled or labelled_array.dtype != array.dtype
    return normalize_data_array(labelled_array if is_decoded else labelled_array.copy(data=values))


def _decode_values(array: AnyArray) -> PixelArray:
    """Return the values lazily, with any scale and offset of the CF conventions applied."""
    scaling = {key: array.attrs[key] for key in _CF_SCALING_KEYS if key in array.attrs}
    encoded_array = xr.DataArray(convert_to_dask(array), attrs=scaling, name="values")
    decoded_values: PixelArray = xr.decode_cf(encoded_array.to_dataset())["values"].data
    return decoded_values


def _read_multiscale(
    group: zarr.Group, multiscales: list[_Multiscale], role: str | None
) -> xr.DataArray:
    """Read the finest level of the first image, without the axes of length 1 that pad it."""
    if not multiscales or not multiscales[0]["datasets"]:
        raise InputError("The OME-Zarr metadata lists no dataset: export the image again.")
    multiscale = multiscales[0]
    finest_level = multiscale["datasets"][0]
    array = group[finest_level["path"]]
    if not isinstance(array, zarr.Array):
        raise InputError(
            f"The OME-Zarr dataset {finest_level['path']!r} is not an array: export it again."
        )
    values = convert_to_dask(array)
    axes = [
        _Axis(name=axis) if isinstance(axis, str) else axis
        for axis in multiscale.get("axes", "tczyx")
    ]
    scale = np.ones(values.ndim)
    translation = np.zeros(values.ndim)
    for level in finest_level, multiscale:
        for transform in level.get("coordinateTransformations", []):
            scale *= transform.get("scale", 1.0)
            translation *= transform.get("scale", 1.0)
            translation += transform.get("translation", 0.0)
    dims = [_get_dim_name(axis) for axis in axes]
    starts = None
    spacing_mm = {}
    spacing_px = {}
    stage_origin = {}
    for dim, axis, size, step, offset in zip(
        dims, axes, values.shape, scale.tolist(), translation.tolist(), strict=True
    ):
        unit = axis.get("unit") or ""
        if dim == "time" and unit in SECONDS_PER_UNIT:
            starts = (offset + np.arange(size) * step) * SECONDS_PER_UNIT[unit]
        elif dim in SPATIAL_DIMS and unit in MM_PER_UNIT:
            spacing_mm[dim] = step * MM_PER_UNIT[unit]
            stage_origin[dim] = offset * MM_PER_UNIT[unit]
        elif dim in SPATIAL_DIMS:
            spacing_px[dim] = step
            stage_origin[dim] = offset
    scan = make_scan(
        values,
        dims,
        spacing=spacing_mm,
        pixel_spacing=spacing_px,
        starts=starts,
        format="ome-zarr",
        stage_origin=stage_origin,
    )
    is_slice = role is not None and "z" in scan.coords
    padding_dims = [dim for dim in scan.dims[:-2] if not (is_slice and dim == "z")]
    return drop_singleton_dims(scan, padding_dims)


def _get_dim_name(axis: _Axis) -> str | None:
    return AXIS_NAMES.get(axis.get("type") or "") or AXIS_NAMES.get(axis.get("name", "").lower())
