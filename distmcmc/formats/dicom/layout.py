"""The arrangement of DICOM frames on the axes of a scan."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import xarray as xr

from distmcmc.formats.dicom.pixels import Frame, load_frames
from distmcmc.formats.dicom.timestamps import Timestamp
from distmcmc.model.scan import LEADING_DIMS, ScanLabels, make_scan

type AxisSizes = dict[str | None, int]  # None is the key of an unnamed axis.


class FrameLayout(NamedTuple):
    """The frames of a scan and its metadata, before any pixel data are decoded.

    Attributes
    ----------
    frames
        The frames, in C order over `sizes`.
    sizes
        The length of each axis before y and x, slowest first.
    metadata
        The keyword arguments of `make_scan`.
    time_zero
        The origin of relative times, for the writer. It is not a scan attribute, so that no date
        is stored in a result.
    extra_coords
        Coordinates in addition to those that `make_scan` creates.
    """

    frames: list[Frame]
    sizes: AxisSizes
    metadata: ScanLabels
    time_zero: Timestamp | None
    extra_coords: Mapping[str, xr.DataArray] = {}


def assemble_scan(layout: FrameLayout) -> xr.DataArray:
    """Load the frames of `layout`, and label them with its axes and metadata."""
    values = load_frames(layout.frames, list(layout.sizes.values()))
    metadata = layout.metadata | {"notes": layout.metadata["notes"] or None}
    scan = make_scan(values, [*layout.sizes, "y", "x"], **metadata)
    index_coords = {dim: np.arange(scan.sizes[dim]) for dim in LEADING_DIMS if dim in scan.dims}
    coords = {**index_coords, **layout.extra_coords}
    return scan.assign_coords(coords) if coords else scan


def create_static_timing(start_s: float | None, duration_s: float | None) -> ScanLabels:
    """Return the attributes `start_s` and `duration_s` of a scan without a time axis.

    Time zero defaults to the first acquisition, so a start of 0 is kept only with a duration.
    """
    return {"start_s": start_s if start_s or duration_s else None, "duration_s": duration_s}
