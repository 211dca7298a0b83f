"""Time and gate axes of a series whose slices have individual acquisition times."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from pydicom import Dataset

from distmcmc.errors import InputError
from distmcmc.formats.dicom.elements import get_values, read_seconds
from distmcmc.formats.dicom.image_properties import read_image_type
from distmcmc.formats.dicom.layout import AxisSizes, create_static_timing
from distmcmc.formats.dicom.pixels import Frame
from distmcmc.formats.dicom.timeline import read_duration, read_trigger_delay
from distmcmc.model.scan import ScanLabels


class AcquisitionTime(NamedTuple):
    """The timing of one slice, with 0 for absent values. Instances sort chronologically."""

    start_s: float  # From time zero.
    reference_s: float  # FrameReferenceTime: a time within the frame, from the series start.
    trigger_delay_s: float
    duration_s: float


class Slice(NamedTuple):
    """A frame with its ImagePositionPatient and its timing."""

    frame: Frame
    position_mm: NDArray[np.float64]
    time: AcquisitionTime


type Stack = list[Slice]  # The slices of one time frame or gate, ordered along their normal.


class SeriesTiming(NamedTuple):
    """The timing of a list of stacks.

    Attributes
    ----------
    sizes
        The length of the time or gate axis. It is empty for a static series.
    metadata
        The keyword arguments of `make_scan` on timing.
    stack_starts_s
        The start of each stack relative to time zero, or None if unknown.
    notes
        Notes on timing that the headers leave undetermined.
    """

    sizes: AxisSizes
    metadata: ScanLabels
    stack_starts_s: Sequence[float | None]
    notes: Sequence[str] = ()


def read_acquisition_time(header: Dataset, start_s: float | None) -> AcquisitionTime:
    """Read the timing of a frame that starts `start_s` after time zero."""
    return AcquisitionTime(
        start_s=start_s or 0.0,
        reference_s=read_seconds(header, "FrameReferenceTime") or 0.0,
        trigger_delay_s=read_trigger_delay(header),
        duration_s=read_duration(header) or 0.0,
    )


def read_series_type(frame: Frame) -> str | None:
    """Return value 1 of SeriesType, or the equivalent in the ImageType of an enhanced image."""
    if series_type := get_values(frame.header, "SeriesType"):
        return str(series_type[0])
    return None if frame.header is frame.dataset else read_image_type(frame.header)


def resolve_series_timing(stacks: list[Stack]) -> SeriesTiming:
    """Classify chronologically ordered `stacks` as static, gated or dynamic, and time them."""
    first_frame = stacks[0][0].frame
    series_type = read_series_type(first_frame)
    stack_times = [min(image_slice.time for image_slice in stack) for stack in stacks]
    has_start_times = first_frame.start_s is not None
    start_s = min(stack_times).start_s if has_start_times else None
    stack_starts_s = [time.start_s if has_start_times else None for time in stack_times]
    if len(stacks) == 1 and series_type != "DYNAMIC":
        return SeriesTiming({}, _create_stack_timing(stacks[0], start_s), stack_starts_s)
    frame_keys = [(time.start_s, time.reference_s) for time in stack_times]
    gate_keys = [(time.start_s, time.reference_s, time.trigger_delay_s) for time in stack_times]
    if len(set(gate_keys)) < len(stacks):
        raise InputError(
            "Several images have the same position and time, so they cannot be ordered: "
            "remove the duplicates, or specify one file."
        )
    if series_type == "GATED" or len(set(frame_keys)) < len(stacks):
        metadata = create_static_timing(start_s, None)
        return SeriesTiming({"gate": len(stacks)}, metadata, stack_starts_s)
    return _resolve_dynamic_timing(stack_times, has_start_times)


def _create_stack_timing(stack: Stack, start_s: float | None) -> ScanLabels:
    """Return `start_s` and `duration_s` of a static series, whose bed positions can differ."""
    durations_s = {image_slice.frame.duration_s for image_slice in stack}
    timing = create_static_timing(start_s, durations_s.pop() if len(durations_s) == 1 else None)
    if start_s == 0 and any(image_slice.time.start_s for image_slice in stack):
        timing["start_s"] = None  # The bed positions have no common start.
    return timing


def _resolve_dynamic_timing(
    stack_times: list[AcquisitionTime], has_start_times: bool
) -> SeriesTiming:
    """Time the frames of a dynamic series by their starts, or else by their reference times."""
    sizes: AxisSizes = {"time": len(stack_times)}
    starts_s = np.array([time.start_s for time in stack_times])
    references_s = np.array([time.reference_s for time in stack_times])
    durations_s = np.array([time.duration_s for time in stack_times])
    metadata: ScanLabels = {"durations": durations_s if durations_s.all() else None}
    if not (has_start_times and np.diff(starts_s).all()):
        # Vendors put FrameReferenceTime at a frame's start, middle or end. It therefore does not
        # determine gaps between frames, and can only confirm that the frames are contiguous.
        ends_s = durations_s.cumsum()
        distances_from_middle_s = np.abs(references_s - ends_s + durations_s / 2)
        if not (durations_s.all() and (distances_from_middle_s <= durations_s / 2 + 0.1).all()):
            notes = ["The frames' start times are unknown."]
            return SeriesTiming(sizes, metadata, [None] * len(stack_times), notes)
        starts_s = ends_s - durations_s
    return SeriesTiming(sizes, metadata | {"starts": starts_s}, list(starts_s))


def assign_slice_starts(stack: Stack, stack_start_s: float | None) -> list[Frame]:
    """Return the frames of `stack`, each with the start of its bed position."""
    starts_s = np.array([image_slice.time.start_s for image_slice in stack])
    references_s = np.array([image_slice.time.reference_s for image_slice in stack])
    durations_s = np.array([image_slice.time.duration_s for image_slice in stack])
    delays_s = starts_s - starts_s.min()
    if not delays_s.any() and not np.ptp(durations_s):
        # Some series repeat one AcquisitionTime, and distinguish beds by FrameReferenceTime.
        delays_s = references_s - references_s.min()
    if stack_start_s is None and not delays_s.any():
        return [image_slice.frame._replace(start_s=None) for image_slice in stack]
    if stack_start_s is None:
        stack_start_s = max(references_s.min() - durations_s[0] / 2, 0.0)
    slice_starts_s = np.round(stack_start_s + delays_s, 4).tolist()
    return [
        image_slice.frame._replace(start_s=start_s)
        for image_slice, start_s in zip(stack, slice_starts_s, strict=True)
    ]


def create_slice_time_coordinates(frames: list[Frame], sizes: AxisSizes) -> dict[str, xr.DataArray]:
    """Return the coordinates `slice_start` and `slice_duration` in s, if starts vary along z."""
    dims = tuple(map(str, sizes))
    shape = tuple(sizes.values())
    starts_s = np.array([frame.start_s for frame in frames], float).reshape(shape)
    durations_s = np.array([frame.duration_s for frame in frames], float).reshape(shape)
    if np.isnan(starts_s).any() or not np.ptp(starts_s, axis=-1).any():
        return {}
    coords = {"slice_start": xr.DataArray(starts_s, dims=dims, attrs={"units": "s"})}
    if not np.isnan(durations_s).any():
        coords["slice_duration"] = xr.DataArray(durations_s, dims=dims, attrs={"units": "s"})
    return coords
