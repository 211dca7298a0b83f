"""The OME-TIFF writer, based on tifffile: float32, uncompressed."""

import json
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import ArrayLike

from distmcmc.formats.export_image import ExportImage, load_slabs
from distmcmc.formats.tiff.ome_xml import ANNOTATION_NAMESPACE
from distmcmc.model.scan import get_spacing_mm, get_spatial_dims

# More pixel data is written as BigTIFF. The margin below 4 GiB is for the tags of many planes.
_MAX_CLASSIC_TIFF_BYTES = 2**32 - 2**28


def write_tiff(image: ExportImage, path: Path) -> list[str]:
    """Write `image` to `path` in bounded memory. The returned list of notes is empty."""
    scan = image.scan
    spacing_mm = get_spacing_mm(scan)
    x_step_mm = spacing_mm.get("x")
    y_step_mm = spacing_mm.get("y")
    pixels_per_cm = (10 / x_step_mm, 10 / y_step_mm) if x_step_mm and y_step_mm else None
    # Without data, tifffile writes the tags and reserves one contiguous range for all pixels.
    reserved_range = tifffile.imwrite(
        path,
        shape=scan.shape,
        dtype=np.float32,
        ome=True,
        bigtiff=scan.size * 4 > _MAX_CLASSIC_TIFF_BYTES,
        photometric="minisblack",
        metadata=_create_ome_metadata(image),
        resolution=pixels_per_cm,
        resolutionunit="CENTIMETER" if pixels_per_cm else "NONE",
        returnoffset=True,
    )
    assert reserved_range is not None  # Uncompressed pixels are contiguous.
    offset, _ = reserved_range
    with path.open("r+b") as file:
        file.seek(offset)
        for slab in load_slabs(scan.data):
            slab.astype(np.float32, copy=False).tofile(file)
    return []


def _create_ome_metadata(image: ExportImage) -> dict[str, object]:
    axis_codes = ("T" if dim == image.frame_dim else str(dim).upper() for dim in image.scan.dims)
    annotation = {name: json.dumps(value) for name, value in image.create_metadata().items()}
    metadata: dict[str, object] = {
        "axes": "".join(axis_codes),
        "Name": image.title,
        "Description": image.format_description(),
        "MapAnnotation": {"Namespace": ANNOTATION_NAMESPACE} | annotation,
    }
    for dim, step_mm in get_spacing_mm(image.scan).items():
        if step_mm:  # In OME's default unit, µm, since some readers ignore the unit attribute.
            metadata[f"PhysicalSize{dim.upper()}"] = float(f"{step_mm * 1000:.12g}")
    if time_axis := image.get_linear_axis("time"):
        metadata["TimeIncrement"] = time_axis.step
    if planes := _describe_planes(image):
        metadata["Plane"] = planes
    return metadata


def _describe_planes(image: ExportImage) -> dict[str, list[object]]:
    """Return each plane's times in s, which is OME's default unit, and its stage position."""
    attrs = image.scan.attrs
    frame_count = image.scan.sizes.get(image.frame_dim, 1)
    slice_count = image.scan.sizes.get("z", 1)
    starts = image.frame_starts_s
    durations = image.frame_durations_s
    fields: dict[str, ArrayLike | None] = {}
    if image.frame_dim != "gate":  # Gates are interleaved in time.
        fields["DeltaT"] = attrs.get("start_s") if starts is None else starts[:, None]
        fields["ExposureTime"] = (
            attrs.get("duration_s") if durations is None else durations[:, None]
        )
    linear_axes = {
        dim: axis for dim in get_spatial_dims(image.scan) if (axis := image.get_linear_axis(dim))
    }
    if "stage_origin" in attrs or any(axis.first for axis in linear_axes.values()):
        for dim, axis in linear_axes.items():
            position_mm = (
                axis.first + axis.step * np.arange(slice_count) if dim == "z" else axis.first
            )
            fields[f"Position{dim.upper()}"] = position_mm * 1000
            fields[f"Position{dim.upper()}Unit"] = "µm"
    return {
        name: np.broadcast_to(values, (frame_count, slice_count)).ravel().tolist()
        for name, values in fields.items()
        if values is not None
    }
