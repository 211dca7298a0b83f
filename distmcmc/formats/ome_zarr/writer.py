"""The OME-Zarr 0.5 writer, based on zarr: float32, with one resolution level."""

import json
from pathlib import Path

import dask.array as da
import numpy as np
import zarr
from zarr.storage import LocalStore
from zarr.types import AnyArray

from distmcmc.formats.export_image import ExportImage, LinearAxis, load_contiguous
from distmcmc.formats.grid_geometry import get_stage_position
from distmcmc.formats.lazy import LOAD_BATCH_PIXELS
from distmcmc.model.scan import PixelArray

# The length of a chunk along each spatial axis.
PLANE_CHUNK_LENGTH = 512
VOLUME_CHUNK_LENGTH = 128


def is_export_directory(directory: Path) -> bool:
    """Return whether `directory` is a Zarr group with the annotation of an export."""
    try:
        return "distmcmc" in json.loads((directory / "zarr.json").read_bytes())["attributes"]
    except OSError, ValueError, KeyError, TypeError:
        return False


def write_ome_zarr(image: ExportImage, path: Path) -> list[str]:
    """Write `image` to `path` in bounded memory. The returned list of notes is empty."""
    scan = image.scan
    dims = [str(dim) for dim in scan.dims]
    attributes = {
        "ome": {"version": "0.5", "multiscales": [_create_multiscale(image, dims)]},
        "distmcmc": image.create_metadata() | {"description": image.format_description()},
    }
    group = zarr.create_group(LocalStore(path), attributes=attributes)
    chunk_length = VOLUME_CHUNK_LENGTH if "z" in dims else PLANE_CHUNK_LENGTH
    array = group.create_array(
        "0",
        shape=scan.shape,
        chunks=tuple(
            1 if dim == image.frame_dim else min(chunk_length, scan.sizes[dim]) for dim in dims
        ),
        dtype=np.float32,
        fill_value=np.nan,
        dimension_names=["t" if dim == image.frame_dim else dim for dim in dims],
    )
    _copy_values(scan.data, array)
    return []


def _copy_values(values: PixelArray, array: AnyArray) -> None:
    """Write several complete chunks at a time, which Zarr compresses in parallel."""
    max_bytes = LOAD_BATCH_PIXELS * array.dtype.itemsize
    batches = da.core.normalize_chunks(
        "auto", array.shape, max_bytes, array.dtype, previous_chunks=array.chunks
    )
    for region in da.core.slices_from_chunks(batches):
        array[region] = load_contiguous(values[region])


def _create_multiscale(image: ExportImage, dims: list[str]) -> dict[str, object]:
    """Create the `multiscales` entry. An axis without a unit is in pixels or frames."""
    axes = []
    translation = []
    scale = []
    for dim in dims:
        linear_axis = image.get_linear_axis(dim)
        is_frame_dim = dim == image.frame_dim
        axis = {"name": "t", "type": "time"} if is_frame_dim else {"name": dim, "type": "space"}
        if linear_axis:
            axis["unit"] = "second" if is_frame_dim else "millimeter"
        elif not is_frame_dim and (position := get_stage_position(image.scan, dim)):
            linear_axis = LinearAxis(position.first, position.step)
        else:
            linear_axis = LinearAxis(first=0.0, step=1.0)
        axes.append(axis)
        # Viewers do not support a negative scale, so a descending axis is negated.
        translation.append(linear_axis.first if linear_axis.step > 0 else -linear_axis.first)
        scale.append(abs(linear_axis.step))
    transforms = [
        {"type": "scale", "scale": scale},
        {"type": "translation", "translation": translation},
    ]
    return {
        "name": image.title,
        "axes": axes,
        "datasets": [{"path": "0", "coordinateTransformations": transforms}],
        "metadata": {"description": image.format_description()},
    }
