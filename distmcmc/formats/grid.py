"""Alignment of masks, labels, backgrounds and sensitivities with a scan's grid."""

from typing import Literal, NamedTuple

import numpy as np
import xarray as xr

from distmcmc.config.data import RowOrder, validate_row_order
from distmcmc.errors import InputError
from distmcmc.formats.axes import get_shared_selection, has_unnamed_axes, name_axes, select_frames
from distmcmc.formats.counts import compute_value_statistics
from distmcmc.formats.grid_geometry import GeometryPair, describe_position, find_shared_geometry
from distmcmc.formats.lazy import check_decode_size
from distmcmc.formats.patient_geometry import reorient_like
from distmcmc.formats.resample import (
    TOLERANCE_PX,
    OffScanCount,
    compute_volume_ratio,
    count_pixels_outside,
    create_lattice,
    map_to_image,
    resample_array,
)
from distmcmc.formats.row_order import (
    has_placeholder_geometry,
    infer_row_order,
)
from distmcmc.formats.sources import open_source
from distmcmc.model.scan import (
    SEGMENT_DIM,
    SPATIAL_DIMS,
    describe_grid,
    get_spacing_mm,
    get_spatial_dims,
)

ImageKind = Literal["mask", "labels", "background", "sensitivity"]
_DTYPES: dict[ImageKind, type[np.generic]] = {
    "mask": np.bool,
    "labels": np.int32,
    "background": np.float32,
    "sensitivity": np.float32,
}
_DISCRETE_KINDS = ("mask", "labels")
_MAX_RELATIVE_SPACING_ERROR = 5e-3


class MatchedImage(NamedTuple):
    """An image on a scan's grid, and for each label its source pixels outside the scan."""

    image: xr.DataArray
    off_scan: dict[int, OffScanCount]


def read_on_grid(
    source: object, scan: xr.DataArray, kind: ImageKind, *, row_order: RowOrder | None = None
) -> xr.DataArray:
    """Read an auxiliary image, and align it with the grid of `scan`.

    An image on another grid is resampled if both state a position in one reference frame: by
    nearest neighbour for masks and labels, and linearly otherwise.

    Parameters
    ----------
    source : path, array_like or float
        Any source of `load_scan`, or a number for all pixels. A background without frames of its
        own is in the scan's units in every frame.
    scan : xarray.DataArray
        The scan that defines the grid.
    kind : {"mask", "labels", "background", "sensitivity"}
        The role of the image.
    row_order : {"same", "reversed"}, optional
        The order of the image's rows relative to the scan's, where their formats leave it
        ambiguous.

    Returns
    -------
    xarray.DataArray
        The image with the axes and coordinates of `scan`: bool for a mask, int32 for labels and
        float32 otherwise. An image without frames is broadcast, so treat the result as read-only.
        ``attrs["notes"]`` lists the reader's notes.

    Raises
    ------
    InputError
        If the grids cannot be aligned, or a value is negative or not finite.
    """
    if isinstance(source, int | float | np.number):
        image = xr.DataArray(float(source))
        _validate_values(image.expand_dims(["y", "x"]), kind)
        return _broadcast_to_scan(image, scan, kind)
    image = open_source(source, role=kind)
    if SEGMENT_DIM in image.dims:
        matched_image = _merge_segments(image, scan, kind, row_order)
    else:
        matched_image = match_to_grid(image, scan, kind, row_order).image
    return matched_image.assign_attrs(notes=list_image_notes(image, kind))


def match_to_grid(
    image: xr.DataArray, scan: xr.DataArray, kind: ImageKind, row_order: RowOrder | None
) -> MatchedImage:
    """Align an `image` from `open_source` with the grid of `scan`, as in `read_on_grid`."""
    validate_row_order(row_order)
    image = _round_labels(_name_axes_like_scan(image, scan), kind)
    _validate_values(image, kind)
    image = image.astype(_DTYPES[kind])
    if _has_slice_per_frame(image, scan):
        image = _convert_slices_to_frames(image, scan, kind)
    geometries = find_shared_geometry(image, scan)
    matched_dims = geometries.image.dims if geometries else get_spatial_dims(image)
    frame_dims = [dim for dim in image.dims if dim not in matched_dims]
    if any(image.sizes[dim] != scan.sizes.get(dim) for dim in frame_dims):
        raise _create_mismatch_error(image, scan, kind, "their frames differ")
    if geometries and set(get_spatial_dims(scan)) - {*geometries.scan.dims, *image.dims}:
        raise _create_mismatch_error(image, scan, kind, "it has no z axis")
    off_scan = {}
    if geometries is None:
        image = _match_by_index(image, scan, kind, row_order)
    elif _is_same_grid(reoriented_image := _try_reorient(image, scan), scan):
        image = reoriented_image
    else:
        check_decode_size(image.shape)
        image = image.compute()
        if kind in _DISCRETE_KINDS:
            off_scan = count_pixels_outside(image.values, geometries)
        image = _resample_to_scan(image, scan, kind, geometries)
    return MatchedImage(_broadcast_to_scan(image, scan, kind), off_scan)


def list_image_notes(image: xr.DataArray, kind: ImageKind) -> list[str]:
    """Return the reader's notes on `image`, each prefixed with its `kind`."""
    return [f"The {kind} image: {note}" for note in image.attrs.get("notes", [])]


def _broadcast_to_scan(image: xr.DataArray, scan: xr.DataArray, kind: ImageKind) -> xr.DataArray:
    values = image.variable.astype(_DTYPES[kind], copy=False).set_dims(dict(scan.sizes))
    return xr.DataArray(values.to_base_variable(), coords=scan.coords, name=kind)


def _merge_segments(
    segments: xr.DataArray, scan: xr.DataArray, kind: ImageKind, row_order: RowOrder | None
) -> xr.DataArray:
    """Label each pixel with its segment's number, and each overlap with a label of its own."""
    union = match_to_grid(segments.max(SEGMENT_DIM, keep_attrs=True), scan, kind, row_order).image
    if kind != "labels":
        return union
    labels = np.zeros(union.shape, np.int32)
    next_label = int(segments[SEGMENT_DIM].max()) + 1
    for number in segments[SEGMENT_DIM].values:
        segment = segments.sel({SEGMENT_DIM: number}, drop=True)
        is_inside = match_to_grid(segment, scan, "mask", row_order).image.values
        previous_labels, inverse = np.unique(labels[is_inside], return_inverse=True)
        overlap_labels = next_label + np.arange(previous_labels.size)
        labels[is_inside] = np.where(previous_labels == 0, number, overlap_labels)[inverse]
        next_label += previous_labels.size
    return union.copy(data=labels)


def _name_axes_like_scan(image: xr.DataArray, scan: xr.DataArray) -> xr.DataArray:
    """Name unnamed axes after the scan's trailing axes, and apply the scan's selection."""
    axes = None
    if has_unnamed_axes(image) and image.ndim <= scan.ndim:
        axes = ",".join(map(str, scan.dims[scan.ndim - image.ndim :]))
    image = name_axes(image, axes)
    indices = get_shared_selection(image, scan)
    if "z" in indices and find_shared_geometry(image, scan):
        del indices["z"]  # The image's slices need not be those of the scan's file.
    if image.sizes.get("time") == 1:
        indices["time"] = 0
    image = select_frames(image, indices)
    if image.sizes.get("z") == 1 and "z" not in scan.dims:
        image = image.squeeze("z")
    if "time" in image.dims and "gate" in scan.dims:  # NIfTI and TIFF have no axis for gates.
        return name_axes(image, ",".join(map(str, image.dims)).replace("time", "gate"))
    return image


def _has_slice_per_frame(image: xr.DataArray, scan: xr.DataArray) -> bool:
    """Return whether `image` may contain the frames of a planar `scan` as slices."""
    is_planar_study = scan.dims in (("time", "y", "x"), ("gate", "y", "x"))
    is_slice = "z" in scan.coords or "z" in scan.attrs.get("selected", {})
    is_volume = image.dims == SPATIAL_DIMS
    return is_planar_study and not is_slice and is_volume and image.shape[0] == scan.shape[0]


def _convert_slices_to_frames(
    image: xr.DataArray, scan: xr.DataArray, kind: ImageKind
) -> xr.DataArray:
    """Rename z to the scan's frame axis, unless the image is a volume at another position.

    dcm2niix reverses the frames of some views, such as the posterior one. The first frame is then
    the slice in the scan's plane, if both state a position.
    """
    is_positioned = find_shared_geometry(image, scan) is not None
    if is_positioned and not _is_first_slice_in_plane(image, scan):
        reversed_image = image.isel(z=slice(None, None, -1))
        if not _is_first_slice_in_plane(reversed_image, scan):
            return image
        image = reversed_image
    frame_dim = str(scan.dims[0])
    frames = name_axes(image, f"{frame_dim},y,x")
    if "z" in image.coords:
        frames = frames.assign_coords(z=image["z"].variable[0])
    non_zero_indices = np.flatnonzero(frames.any(["y", "x"]))
    # A region that was drawn on one frame applies to all frames.
    if kind in _DISCRETE_KINDS and non_zero_indices.size == 1:
        return frames.isel({frame_dim: non_zero_indices[0]})
    is_conversion = image.attrs.get("format") == "nifti" and scan.attrs.get("format") == "dicom"
    if is_conversion and not is_positioned and not frames.variable.equals(frames.variable[::-1]):
        raise InputError(
            f"The {kind} image stores the scan's frames as slices, whose order is ambiguous: "
            "use one slice for all frames, or store the frames along the time axis."
        )
    return frames


def _is_first_slice_in_plane(volume: xr.DataArray, scan: xr.DataArray) -> bool:
    return _is_same_grid(_try_reorient(volume.isel(z=0), scan), scan)


def _validate_values(image: xr.DataArray, kind: ImageKind) -> None:
    statistics = compute_value_statistics(image)
    if statistics.non_finite_count or statistics.negative_count:
        raise InputError(
            f"The {kind} image has {statistics.negative_count:,} negative and "
            f"{statistics.non_finite_count:,} NaN or infinite pixels: set them to 0."
        )
    if statistics.total == 0 and kind != "background":
        raise InputError(
            f"The {kind} image is zero in all {statistics.pixel_count:,} pixels: check it."
        )


def _round_labels(image: xr.DataArray, kind: ImageKind) -> xr.DataArray:
    """Round masks and labels, since a scaled integer 3 may be read as 2.9999999993."""
    if kind in _DISCRETE_KINDS and image.dtype.kind == "f":
        return image.copy(data=np.rint(image.data))
    return image


def _try_reorient(image: xr.DataArray, scan: xr.DataArray) -> xr.DataArray:
    reoriented_image = reorient_like(image, scan)
    return image if reoriented_image is None else reoriented_image


def _is_same_grid(image: xr.DataArray, scan: xr.DataArray) -> bool:
    geometries = find_shared_geometry(image, scan)
    if geometries is None or any(image.sizes.get(dim) != scan.sizes.get(dim) for dim in "zyx"):
        return False
    lattice = create_lattice(geometries.scan)
    return bool((np.abs(map_to_image(geometries, lattice) - lattice) < TOLERANCE_PX).all())


def _match_by_index(
    image: xr.DataArray, scan: xr.DataArray, kind: ImageKind, row_order: RowOrder | None
) -> xr.DataArray:
    """Match grids of equal shape and spacing, by their orientations or row conventions."""
    reoriented_image = None if has_placeholder_geometry(image) else reorient_like(image, scan)
    if not _has_same_sampling(image if reoriented_image is None else reoriented_image, scan):
        raise _create_mismatch_error(
            image, scan, kind, "they state no position in a common reference frame"
        )
    if reoriented_image is not None:
        return reoriented_image
    row_order = infer_row_order(image, scan, row_order)
    if row_order == "same":
        return image
    flipped_image = image.isel(y=slice(None, None, -1))
    if row_order is None and not image.variable.equals(flipped_image.variable):
        raise InputError(
            f"The row order of the {kind} image ({image.attrs['format']}) relative to the scan "
            f"({scan.attrs['format']}) is ambiguous: some programs reverse the rows between these "
            "formats. Specify --row-order same if its first row is the scan's first row, or "
            "--row-order reversed if it is the scan's last row."
        )
    return flipped_image


def _has_same_sampling(image: xr.DataArray, scan: xr.DataArray) -> bool:
    image_spacing = get_spacing_mm(image)
    scan_spacing = get_spacing_mm(scan)
    if image_spacing.keys() != scan_spacing.keys():
        return False
    steps = [(step, scan_spacing[dim]) for dim, step in image_spacing.items()]
    has_same_shape = all(image.sizes[dim] == scan.sizes[dim] for dim in image_spacing)
    return has_same_shape and all(
        abs(image_step / scan_step - 1) < _MAX_RELATIVE_SPACING_ERROR
        for image_step, scan_step in steps
        if image_step and scan_step
    )


def _resample_to_scan(
    image: xr.DataArray, scan: xr.DataArray, kind: ImageKind, geometries: GeometryPair
) -> xr.DataArray:
    """Resample masks and labels by nearest neighbour, with 0 outside, and the others linearly."""
    lattice = map_to_image(geometries, create_lattice(geometries.scan))
    if geometries.image.wcs is None and np.isnan(lattice).any():
        raise _create_mismatch_error(image, scan, kind, "the scan is not in its plane")
    if kind not in _DISCRETE_KINDS and not geometries.image.contains(lattice, TOLERANCE_PX).all():
        raise _create_mismatch_error(image, scan, kind, "it does not cover the scan")
    values = image.values
    if kind == "background" and scan.attrs.get("units", "counts") == "counts":
        values = values * np.float32(compute_volume_ratio(geometries))  # Counts per pixel.
    dims = [*image.dims[: -len(geometries.image.dims)], *geometries.scan.dims]
    spline_order = 0 if kind in _DISCRETE_KINDS else 1
    resampled_image = xr.DataArray(resample_array(values, geometries, spline_order), dims=dims)
    if kind in _DISCRETE_KINDS and not resampled_image.any():
        raise _create_mismatch_error(image, scan, kind, "it does not overlap the scan")
    return resampled_image


def _create_mismatch_error(
    image: xr.DataArray, scan: xr.DataArray, kind: ImageKind, cause: str
) -> InputError:
    return InputError(
        f"The {kind} image ({_describe_positioned_grid(image)}) is not on the scan's grid "
        f"({_describe_positioned_grid(scan)}), and {cause}: create it on the scan's grid."
    )


def _describe_positioned_grid(array: xr.DataArray) -> str:
    return ", ".join(filter(None, [describe_grid(array), describe_position(array)]))
