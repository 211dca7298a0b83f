"""Application of the options `axes`, `select` and `spacing` to a scan."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np
import xarray as xr

from distmcmc.errors import InputError
from distmcmc.model.scan import (
    DIMS,
    LEADING_DIMS,
    SEGMENT_DIM,
    AxisCalibration,
    create_length_coordinate,
    create_time_coordinates,
    get_spacing_mm,
)
from distmcmc.parsing.values import convert_to_integer, parse_spacing

Selection = Mapping[str, int] | str | None
Spacing = float | Sequence[float] | None

#: Each accepted name or initial of an axis, and its standard name. A microscope's channels are
#: treated like a gamma camera's energy windows.
AXIS_NAMES = {
    **{name: dim for dim in DIMS for name in (dim, dim[0])},
    "c": "window",
    "channel": "window",
}
_POSITION_ATTRIBUTES = ("patient_geometry", "wcs", "stage_origin")


def has_unnamed_axes(scan: xr.DataArray) -> bool:
    """Return whether an axis of `scan` has no standard name."""
    return not set(scan.dims) <= set(DIMS)


def name_axes(scan: xr.DataArray, axes: str | None) -> xr.DataArray:
    """Name the axes of `scan` by `axes`, such as "tyx", and transpose them to the order of DIMS."""
    if scan.ndim < 2:
        raise InputError(f"The array has shape {scan.shape}: a scan requires two axes or more.")
    if SEGMENT_DIM in scan.dims:
        raise InputError("The file is a segmentation, not a scan: pass it as regions or as a mask.")
    if len(set(scan.dims)) < scan.ndim:
        raise InputError(f"The axes {scan.dims} have duplicate names: correct the file's metadata.")
    if axes is None and has_unnamed_axes(scan):
        if scan.ndim > 2:
            example = "tyx or --axes zyx" if scan.ndim == 3 else "tzyx"
            raise InputError(
                f"The axes of this array of shape {scan.shape} are not named: "
                f"specify them, slowest first, such as --axes {example}."
            )
        axes = "yx"
    original_dims = scan.dims
    if axes is not None:
        scan = _rename_dims(scan, _parse_axes(axes))
    if "axis_calibration" in scan.attrs:
        scan = _calibrate_axes(scan, set(scan.dims) - set(original_dims))
    order = tuple(dim for dim in DIMS if dim in scan.dims)
    return scan if order == scan.dims else scan.transpose(*order)


def _calibrate_axes(scan: xr.DataArray, renamed_dims: set[Hashable]) -> xr.DataArray:
    """Assign the file's spacing or timing to an axis that was renamed to z or time.

    Readers pass these in the temporary attribute `axis_calibration`, which is removed here.
    """
    scan = scan.copy(deep=False)
    calibration: AxisCalibration = scan.attrs.pop("axis_calibration")
    if "z" in renamed_dims and (step_mm := calibration.get("z_step_mm")):
        scan = scan.assign_coords(z=create_length_coordinate("z", scan.sizes["z"], step_mm))
    if "time" in renamed_dims:
        frame_count = scan.sizes["time"]
        starts = calibration.get("starts")
        if starts is None and (interval_s := calibration.get("frame_interval_s")):
            starts = np.arange(frame_count) * interval_s
        durations = calibration.get("durations")
        scan = scan.assign_coords(create_time_coordinates(frame_count, starts, durations))
    return scan


def _parse_axes(axes: str) -> list[str]:
    """Parse initials, such as "tyx", or comma-separated names into standard axis names."""
    tokens = axes.lower().replace(" ", "").split(",") if "," in axes else list(axes.lower())
    names = [AXIS_NAMES.get(token, "") for token in tokens]
    if "" in names or len(set(names)) < len(names):
        raise InputError(
            f"--axes {axes} is invalid: use each of t, z, y, x, d (detector), "
            "w (window), a (angle) and g (gate) at most once."
        )
    return names


def _rename_dims(scan: xr.DataArray, names: list[str]) -> xr.DataArray:
    """Rename the axes to `names`, and drop the coordinates and positions that this invalidates."""
    if len(names) != scan.ndim:
        raise InputError(
            f"--axes names {len(names)} axes but the array has shape {scan.shape}: "
            "specify one letter for each axis."
        )
    old_names = [str(dim) for dim in scan.dims]
    new_names = names
    if not has_unnamed_axes(scan):
        # The source names its axes, so only those that are missing from `names` are renamed.
        old_names = [name for name in old_names if name not in names]
        new_names = [name for name in names if name not in scan.dims]
    renames = {old: new for old, new in zip(old_names, new_names, strict=True) if old != new}
    if not renames:
        return scan
    stale_coords = [
        name
        for name, coordinate in scan.coords.items()
        if renames.keys() & set(coordinate.dims) or name in renames.values()
    ]
    if stale_coords:
        scan = scan.drop_vars(stale_coords)
    scan = scan.rename(renames)
    if renames.keys() & {"y", "x"}:
        scan.attrs = {
            name: value for name, value in scan.attrs.items() if name not in _POSITION_ATTRIBUTES
        }
    return scan


def parse_selection(select: Selection) -> dict[str, int]:
    """Parse `select`, such as "detector=0,w=1", into an index for each standard axis name."""
    try:
        if isinstance(select, str):
            pairs = [term.split("=") for term in select.split(",") if term.strip()]
        else:
            pairs = [[name, _format_index(index)] for name, index in (select or {}).items()]
        return {AXIS_NAMES[name.strip().lower()]: int(index) for name, index in pairs}
    except KeyError, ValueError:
        raise InputError(
            f"--select {select} is invalid: write it as detector=0,window=1, "
            f"with axes among {', '.join(DIMS)}."
        ) from None


def _format_index(index: object) -> str:
    integer = convert_to_integer(index)
    return str(index if integer is None else integer)


def select_frames(scan: xr.DataArray, select: Selection) -> xr.DataArray:
    """Select one index along each axis in `select`, and along leading axes of length 1.

    The attributes `selected` and `selected_from` record the selection. Repeating it is allowed.
    """
    previous_indices = scan.attrs.get("selected", {})
    indices = {dim: 0 for dim in LEADING_DIMS if scan.sizes.get(dim) == 1}
    for dim, index in parse_selection(select).items():
        if dim in scan.dims and 0 <= index < scan.sizes[dim]:
            indices[dim] = index
        elif dim in scan.dims or index != previous_indices.get(dim, 0):
            sizes = ", ".join(f"{name}: {size}" for name, size in scan.sizes.items())
            raise InputError(f"The scan ({sizes}) has no {dim}={index}: indices start at 0.")
    if lengths := {dim: scan.sizes[dim] for dim in indices if scan.sizes[dim] > 1}:
        scan = scan.assign_attrs(selected_from=scan.attrs.get("selected_from", {}) | lengths)
    if indices:
        scan = scan.isel(indices)
    # A scalar coordinate is the index in the file, also after the user's own `isel`.
    scalar_dims = [dim for dim in LEADING_DIMS if dim in scan.coords and dim not in scan.dims]
    indices |= {dim: int(scan[dim]) for dim in scalar_dims if scan[dim].dtype.kind in "iu"}
    return _record_selection(scan, indices, scalar_dims) if indices or scalar_dims else scan


def get_shared_selection(image: xr.DataArray, scan: xr.DataArray) -> dict[str, int]:
    """Return the scan's selected indices along the axes that `image` has with the same length."""
    lengths = scan.attrs.get("selected_from", {})
    return {
        dim: index
        for dim, index in scan.attrs.get("selected", {}).items()
        if image.sizes.get(dim, 1) > 1 and lengths.get(dim) in (None, image.sizes[dim])
    }


def _record_selection(
    scan: xr.DataArray, indices: dict[str, int], scalar_dims: list[str]
) -> xr.DataArray:
    """Move the selected `indices` and the selected frame's timing from coordinates to `attrs`."""
    attrs = scan.attrs | {"selected": scan.attrs.get("selected", {}) | indices}
    if "detector" in indices and "detector_geometries" in attrs:
        geometries = attrs.pop("detector_geometries")
        if geometry := geometries[indices["detector"]]:
            attrs["patient_geometry"] = geometry
    for name, coordinate in {"start_s": "time", "duration_s": "frame_duration"}.items():
        if "time" not in scan.dims and coordinate in scan.coords:
            attrs[name] = float(scan[coordinate])
    for name, coordinate in {"start_s": "slice_start", "duration_s": "slice_duration"}.items():
        if coordinate in scan.coords and scan[coordinate].ndim == 0:
            attrs[name] = float(scan[coordinate])
    scalar_time_coords = [] if "time" in scan.dims else ["time", "frame_duration"]
    scan = scan.drop_vars(scalar_dims + scalar_time_coords, errors="ignore")
    scan.attrs = attrs
    return scan


def set_spacing(scan: xr.DataArray, spacing: Spacing) -> xr.DataArray:
    """Set each spatial axis's spacing, in mm.

    A single number applies to the axes of unknown spacing, or to all axes if there are none.
    """
    if spacing is None:
        return scan
    file_spacing = get_spacing_mm(scan)
    dims = list(file_spacing)
    steps = np.array(parse_spacing(spacing, "--spacing"), float, ndmin=1)
    if steps.size == 1:
        dims = [dim for dim in dims if file_spacing[dim] is None] or dims
        steps = steps.repeat(len(dims))
    if steps.shape != (len(dims),) or not (np.isfinite(steps) & (steps > 0)).all():
        raise InputError(
            f"The spacing {spacing} does not fit the axes {', '.join(file_spacing)}: "
            "specify one positive number in mm, or one for each axis."
        )
    new_spacing = dict(zip(dims, steps, strict=True))
    old_steps = [file_spacing[dim] or step for dim, step in new_spacing.items()]
    if not np.allclose(old_steps, steps) and "stage_origin" in scan.attrs:
        scan = scan.assign_attrs(stage_origin={})  # The file's positions no longer apply.
    coords = {
        dim: create_length_coordinate(dim, scan.sizes[dim], step)
        for dim, step in new_spacing.items()
    }
    return scan.assign_coords(coords)
