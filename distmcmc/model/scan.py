"""The scan data model: an `xarray.DataArray` with standard axes, coordinates and attributes.

Axes, slowest first, are a subset of `LEADING_DIMS`, whose frames are not neighbours, followed by
a subset of `IMAGE_DIMS`. Each coordinate is present only if its values are known:

- `z`, `y`, `x`: pixel centres in mm;
- `time` and `frame_duration`: the start and the duration of each frame, in s;
- `y_arcsec`, `x_arcsec`: pixel centres of a sky image;
- `z_pixel`, `y_pixel`, `x_pixel`: pixel centres of a file that states a position but no unit;
- `slice_start`, `slice_duration`: the timing of bed positions that start at different times, in s.

`ScanAttributes` declares the attributes, each of which is absent where it is unknown.

All times are relative to one time zero: a DICOM series' start, or a BIDS sidecar's `TimeZero`.
"""

import re
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, TypedDict

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from distmcmc.errors import InputError

if TYPE_CHECKING:
    import dask.array as da

#: Pixel values, in memory or lazy.
type PixelArray = np.ndarray | da.Array
type Coordinate = xr.Variable[tuple[int, ...], np.dtype, Hashable]
#: FITS world coordinate keywords and their values.
type WcsCards = dict[str, str | bool | int | float]

LEADING_DIMS = ("detector", "window", "angle", "gate")
SPATIAL_DIMS = ("z", "y", "x")
IMAGE_DIMS = ("time", *SPATIAL_DIMS)
DIMS = LEADING_DIMS + IMAGE_DIMS
#: The first axis of a segmentation, which is not a scan.
SEGMENT_DIM = "segment"

# astropy.units does not parse ImageJ's and NIfTI's spellings (sec, msec, usec, microns, \u00B5m),
# and its import would slow down the reading of every format.
MM_PER_UNIT = {
    **dict.fromkeys(["m", "meter"], 1e3),
    **dict.fromkeys(["cm", "centimeter"], 10.0),
    **dict.fromkeys(["mm", "millimeter"], 1.0),
    **dict.fromkeys(["um", "µm", "μm", "\\u00B5m", "micron", "microns", "micrometer"], 1e-3),
    **dict.fromkeys(["nm", "nanometer"], 1e-6),
}
SECONDS_PER_UNIT = {
    **dict.fromkeys(["h", "hour"], 3600.0),
    **dict.fromkeys(["min", "minute"], 60.0),
    **dict.fromkeys(["s", "sec", "second"], 1.0),
    **dict.fromkeys(["ms", "msec", "millisecond"], 1e-3),
    **dict.fromkeys(["us", "µs", "usec", "microsecond"], 1e-6),
}

#: The maximum deviation of a pixel centre from a regular grid, as a fraction of the step.
MAX_POSITION_ERROR = 0.05

# Values of the attribute `not_counts`.
RECONSTRUCTION_REASON = "it is a reconstruction"
LOSSY_COMPRESSION_REASON = "its compression was lossy"

_COUNT_UNIT_PATTERN = re.compile(
    r"(photon )?(count|cnt|ct|photon|ph|event|electron)s?( ?/ ?pix(el)?)?", re.IGNORECASE
)


class PatientGeometry(TypedDict):
    """The position of a scan in DICOM's LPS frame: see `distmcmc.formats.patient_geometry`."""

    origin: list[float] | None
    directions: dict[str, list[float]]


class ScanAttributes(TypedDict, total=False):
    """The allow-list of a scan's attributes. `make_scan` omits those that are None.

    Values are JSON and are written to result stores, so they must contain no names, IDs, dates,
    UIDs or paths.
    """

    format: str  # The source's format, such as "dicom" or "array".
    modality: str | None  # "NM" or "PT".
    image_type: str | None  # The acquisition type, such as "WHOLE BODY".
    units: str | None  # The unit of the values.
    not_counts: str | None  # Why the header implies that the values are not Poisson counts.
    lossy: bool | None  # True after lossy compression.
    corrections: list[str] | None  # DICOM codes of the applied corrections.
    decay_corrected: bool | None
    decay_reference_s: float | None  # The time to which decay was corrected.
    injection_start_s: float | None
    undone_factor: float | None  # The decay and dead-time factor that the reader divided out.
    half_life_s: float | None
    start_s: float | None  # Of a scan without a time axis.
    duration_s: float | None  # Of a scan without a time axis.
    energy_windows_kev: list[list[list[float]]] | None  # Each window's [lower, upper] ranges.
    detector_field: bool | None  # True if exact zeros outside the field of view are missing data.
    patient_geometry: PatientGeometry | None
    detector_geometries: list[PatientGeometry | None] | None  # Until a detector is selected.
    wcs: WcsCards | None
    stage_origin: dict[str, float] | None  # The stage position at which each coordinate is 0.
    row_direction: str | None  # The display direction of the rows, if the format implies none.
    selected: dict[str, int] | None  # The selected index along each dropped axis.
    selected_from: dict[str, int] | None  # The lengths of those axes, if known and above 1.
    notes: list[str] | None  # Ambiguities in the header.


SCAN_ATTRIBUTES = ScanAttributes.__optional_keys__


class AxisCalibration(TypedDict, total=False):
    """The spacing and timing that a file states for an axis that `--axes` may rename."""

    z_step_mm: float | None
    frame_interval_s: float | None
    starts: np.ndarray | None
    durations: np.ndarray | None


class ScanLabels(ScanAttributes, total=False):
    """The keyword arguments of `make_scan`, as readers collect them from a header."""

    spacing: Mapping[str, float | None]
    arcsec_spacing: Mapping[str, float | None]
    pixel_spacing: Mapping[str, float | None]
    starts: np.ndarray | None
    durations: np.ndarray | None
    axis_calibration: AxisCalibration  # A temporary attribute, which `name_axes` removes.


def make_scan(
    values: PixelArray,
    dims: Sequence[str | None],
    *,
    spacing: Mapping[str, float | None] | None = None,
    arcsec_spacing: Mapping[str, float | None] | None = None,
    pixel_spacing: Mapping[str, float | None] | None = None,
    starts: ArrayLike | None = None,
    durations: ArrayLike | None = None,
    **attributes: object,
) -> xr.DataArray:
    """Label `values` as a scan. None denotes an unknown axis name, spacing or attribute.

    Parameters
    ----------
    values
        The pixels, which are neither copied nor computed.
    dims
        The name of each axis of `values`.
    spacing, arcsec_spacing, pixel_spacing
        The step along each spatial axis: in mm, in arcseconds, and without a unit.
    starts, durations
        Frame timing in s, with shape (frame count,). Ignored without a time axis.
    **attributes
        See `ScanAttributes`.

    Returns
    -------
    xarray.DataArray
        The scan, with its axes in the order of `dims`.
    """
    names = [dim or f"dim_{axis}" for axis, dim in enumerate(dims)]
    sizes = dict(zip(names, values.shape, strict=True))
    steps_by_unit = {"mm": spacing, "arcsec": arcsec_spacing, "pixel": pixel_spacing}
    coords = {}
    for units, steps in steps_by_unit.items():
        for dim, step in (steps or {}).items():
            if dim in sizes and step is not None and 0 < step < np.inf:
                name = dim if units == "mm" else f"{dim}_{units}"
                coords[name] = create_length_coordinate(dim, sizes[dim], step, units)
    if "time" in sizes:
        coords |= create_time_coordinates(sizes["time"], starts, durations)
    attrs = {name: value for name, value in attributes.items() if value is not None}
    return xr.DataArray(values, dims=names, coords=coords, attrs=attrs, name="scan")


def drop_singleton_dims(scan: xr.DataArray, dims: Iterable[Hashable]) -> xr.DataArray:
    """Drop the axes in `dims` that have length 1, with which some formats pad every image."""
    singleton_dims = [dim for dim in dims if scan.sizes.get(dim) == 1]
    return scan.squeeze(singleton_dims, drop=True) if singleton_dims else scan


def parse_unit_attributes(unit: object) -> ScanLabels:
    """Return the attributes `units` and `not_counts` for a header's free-text `unit`."""
    text = unit.strip()[:32] if isinstance(unit, str) else ""
    if _COUNT_UNIT_PATTERN.fullmatch(text):
        return {"units": "counts"}
    if text.lower() in ("", "none", "unknown", "n/a"):
        return {}
    return {"units": text, "not_counts": f"its unit is {text}"}


def create_length_coordinate(dim: str, size: int, step: float, units: str = "mm") -> Coordinate:
    """Create the distances from the first pixel's centre along `dim`.

    The attribute `step` preserves the spacing when the axis is sliced to one pixel.
    """
    return xr.Variable(dim, np.arange(size) * float(step), {"units": units, "step": float(step)})


def create_time_coordinates(
    frame_count: int, starts: ArrayLike | None, durations: ArrayLike | None
) -> dict[str, Coordinate]:
    """Create the coordinates `time` and `frame_duration`, in s, from those that are not None.

    Raise `InputError` unless they describe `frame_count` successive frames.
    """
    arguments = {"time": starts, "frame_duration": durations}
    times = {
        name: np.array(values, float, ndmin=1)
        for name, values in arguments.items()
        if values is not None
    }
    for values in times.values():
        if values.shape != (frame_count,):
            raise InputError(
                f"The image has {frame_count} frames but its timing lists {values.size}: "
                "correct the header or sidecar."
            )
    _validate_timing(times.get("time", np.empty(0)), times.get("frame_duration", np.empty(0)))
    return {name: xr.Variable("time", values, {"units": "s"}) for name, values in times.items()}


def _validate_timing(starts: np.ndarray, durations: np.ndarray) -> None:
    if not (np.isfinite(starts).all() and (np.diff(starts) > 0).all()):
        raise InputError("The frames' start times do not increase: correct the timing.")
    if not (np.isfinite(durations).all() and (durations > 0).all()):
        raise InputError("A frame's duration is not positive: correct the timing.")
    if starts.size and durations.size:
        overlaps = durations[:-1] - np.diff(starts)
        # Scanners round start times, some to integer seconds.
        tolerances = np.minimum(1.0, durations[:-1] / 2) + 1e-6
        overlapping_indices = np.flatnonzero(overlaps > tolerances)
        if overlapping_indices.size:
            index = overlapping_indices[0]
            raise InputError(
                f"Frame {index} overlaps the next by {overlaps[index]:g} s: correct the timing "
                "(are the durations end times, or in another unit?)."
            )


def get_spatial_dims(scan: xr.DataArray) -> list[str]:
    """Return the scan's axes among z, y and x, in that order."""
    return [dim for dim in SPATIAL_DIMS if dim in scan.dims]


def get_spacing_mm(scan: xr.DataArray) -> dict[str, float | None]:
    """Return the distance between pixel centres along each spatial axis; None if unknown."""
    return {dim: _get_coordinate_step(scan, dim, "mm") for dim in get_spatial_dims(scan)}


def get_spacing_arcsec(scan: xr.DataArray) -> dict[str, float | None]:
    """Return the angle between pixel centres along each spatial axis; None except on the sky."""
    return {
        dim: _get_coordinate_step(scan, f"{dim}_arcsec", "arcsec") for dim in get_spatial_dims(scan)
    }


def _get_coordinate_step(scan: xr.DataArray, name: str, units: str) -> float | None:
    """Return the absolute step of the coordinate `name`, or None unless it is in `units`."""
    if name not in scan.coords or scan[name].attrs.get("units") != units:
        return None
    if scan[name].size < 2:
        return scan[name].attrs.get("step")
    positions = scan[name].values.astype(float)
    regular_positions, step = np.linspace(positions[0], positions[-1], positions.size, retstep=True)
    if not np.abs(positions - regular_positions).max() < MAX_POSITION_ERROR * abs(step):
        raise InputError(f"The {name} coordinate is not evenly spaced: use a regular grid.")
    return float(f"{abs(step):.12g}")


def describe_grid(scan: xr.DataArray) -> str:
    """Format the sizes and spacings for a message, as in 'y: 64 x 2.5 mm, x: 64 x 2.5 mm'."""
    spacing_mm = get_spacing_mm(scan)
    descriptions = []
    for dim, size in scan.sizes.items():
        step_mm = spacing_mm.get(str(dim))
        descriptions.append(f"{dim}: {size} x {step_mm:.6g} mm" if step_mm else f"{dim}: {size}")
    return ", ".join(descriptions)
