"""Time zero of a series, and the start of each acquisition relative to it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from distmcmc.formats.dicom.elements import PrivateBlock, read_private_text, read_seconds
from distmcmc.formats.dicom.nuclides import read_half_life
from distmcmc.formats.dicom.timestamps import (
    DAY_S,
    Timestamp,
    parse_datetime,
    read_timestamp,
    wrap_offset,
)
from distmcmc.model.decay import compute_mean_activity_time

# Where dates are missing or all equal, times this close across midnight are on successive days.
MAX_SESSION_S = 6 * 3600.0
# FrameReferenceTime lies anywhere in its frame, so it can differ this much from the start.
MAX_REFERENCE_ERROR_S = 2 * 3600.0
# The private elements, as block and offset, with the time that DecayCorrection=START refers to.
VENDOR_START_ELEMENTS = (
    (PrivateBlock(0x0009, "GEMS_PETD_01", "GE"), 0x0D),
    (PrivateBlock(0x0071, "SIEMENS MED PT", "SIEMENS"), 0x22),
)


class Timeline(NamedTuple):
    """`time_zero` is the series start. `starts_s` has an entry for each header, None if unknown."""

    time_zero: Timestamp | None
    starts_s: Sequence[float | None]


def read_timeline(headers: Sequence[Dataset]) -> Timeline:
    """Read the acquisition times in the frame `headers` of one series."""
    series_time = read_timestamp(headers[0], "Series")
    optional_times = [_read_acquisition_time(header) for header in headers]
    acquisition_times = [timestamp for timestamp in optional_times if timestamp]
    if len(acquisition_times) < len(headers):
        return Timeline(series_time, [None] * len(headers))
    references_s = np.array(
        [read_seconds(header, "FrameReferenceTime") or 0.0 for header in headers]
    )
    offsets_s = _compute_offsets(acquisition_times, references_s, series_time)
    first_index = int(offsets_s.argmin())
    first_time = acquisition_times[first_index]
    delay_s = _compute_series_delay(first_time, series_time)
    if series_time is not None and delay_s is not None:
        time_zero = Timestamp(
            series_time.day or first_time.shift(-delay_s).day, series_time.seconds
        )
    else:
        delay_s = _recover_series_delay(first_time, headers[first_index])
        first_day = first_time.day or (series_time.day if series_time else None)
        time_zero = Timestamp(first_day, first_time.seconds).shift(-delay_s)
    return Timeline(time_zero, np.round(offsets_s - offsets_s.min() + delay_s, 4).tolist())


def read_duration(header: Dataset) -> float | None:
    """Return the duration in s of the frame with this `header`, or None if it is absent."""
    enhanced_duration_s = read_seconds(header, "FrameAcquisitionDuration")
    return enhanced_duration_s or read_seconds(header, "ActualFrameDuration")


def read_trigger_delay(header: Dataset) -> float:
    """Return a gate's delay in s after the cardiac or respiratory trigger, or 0."""
    return (
        read_seconds(header, "TriggerTime")
        or read_seconds(header, "NominalCardiacTriggerDelayTime")
        or read_seconds(header, "NominalRespiratoryTriggerDelayTime")
        or 0.0
    )


def read_vendor_start_offset(header: Dataset, origin: Timestamp) -> float | None:
    """Return the seconds from `origin` to the scan start in GE's or Siemens' private element.

    Its date is ignored, because de-identification often changes only the public dates.
    """
    for block, offset in VENDOR_START_ELEMENTS:
        if timestamp := parse_datetime(read_private_text(header, block, offset)):
            offset_s = wrap_offset(timestamp.seconds - origin.seconds)
            return offset_s if abs(offset_s) <= MAX_SESSION_S else None
    return None


def _read_acquisition_time(header: Dataset) -> Timestamp | None:
    is_enhanced = "FrameAcquisitionDateTime" in header
    frame_time = read_timestamp(header, "FrameAcquisition") if is_enhanced else None
    return frame_time or read_timestamp(header, "Acquisition")


def _compute_offsets(
    timestamps: list[Timestamp], references_s: NDArray[np.float64], series_time: Timestamp | None
) -> NDArray[np.float64]:
    """Return `timestamps` in s from an arbitrary origin, in chronological order across midnight."""
    days = [timestamp.day for timestamp in timestamps]
    seconds: NDArray[np.float64] = np.array([timestamp.seconds for timestamp in timestamps])
    if None not in days and len(set(days)) > 1:
        day_ordinals = np.array(days, float)
        day_offsets: NDArray[np.float64] = day_ordinals - day_ordinals.min()
        return day_offsets * DAY_S + seconds
    # The dates are missing, or equal and possibly a placeholder.
    elapsed_s: NDArray[np.float64] = seconds - seconds[references_s.argmin()]
    expected_s: NDArray[np.float64] = references_s - references_s.min()
    errors_s = wrap_offset(elapsed_s - expected_s)
    if np.abs(errors_s).max() <= MAX_REFERENCE_ERROR_S:
        return expected_s + errors_s
    if np.ptp(wrap_offset(elapsed_s)) <= MAX_SESSION_S:
        return wrap_offset(elapsed_s)
    if None in days and series_time:
        return (seconds - series_time.seconds) % DAY_S
    return seconds


def _compute_series_delay(first_time: Timestamp, series_time: Timestamp | None) -> float | None:
    """Return the seconds from `series_time` to the first acquisition.

    Return None if `series_time` is not the start of the acquisition: a workstation writes the time
    at which it created the series.
    """
    if series_time is None:
        return None
    delay_s = first_time.subtract(series_time)
    if delay_s is not None and first_time.day != series_time.day:
        return delay_s if 0 <= delay_s < DAY_S else None
    delay_s = first_time.seconds - series_time.seconds
    if delay_s + DAY_S <= MAX_SESSION_S:  # Midnight lies between them.
        return delay_s + DAY_S
    return delay_s if 0 <= delay_s < DAY_S - MAX_SESSION_S else None


def _recover_series_delay(first_time: Timestamp, header: Dataset) -> float:
    """Return the seconds from the series start to the first acquisition, without SeriesTime."""
    if header.get("DecayCorrection") != "START":
        return 0.0
    if (vendor_start_s := read_vendor_start_offset(header, first_time)) is not None:
        return max(-vendor_start_s, 0.0)
    reference_s = read_seconds(header, "FrameReferenceTime") or 0.0
    duration_s = read_duration(header)
    # FrameReferenceTime is relative to the series start. GE refers it to the frame's start, and
    # other vendors to the time of the mean activity.
    if str(header.get("Manufacturer")).upper().startswith("GE"):
        return reference_s
    if duration_s is None or reference_s <= duration_s / 2 + 1:
        return 0.0
    return reference_s - compute_mean_activity_time(duration_s, read_half_life(header))
