"""The timing of an Interfile study, in s from its `study time`, and its decay correction."""

import math
from datetime import datetime

import numpy as np
from numpy.typing import NDArray

from distmcmc.formats.interfile.header import InterfileHeader
from distmcmc.formats.interfile.layout import AxisSizes, is_reconstructed, read_group_lengths
from distmcmc.model.decay import get_half_life
from distmcmc.model.scan import ScanLabels

DURATION_KEY = "image duration (sec)"
# The key of STIR and Siemens, and that of CASToR.
START_KEYS = ("image relative start time (sec)", "image start time (sec)")
HALF_LIFE_KEYS = ("isotope gamma halflife (sec)", "radionuclide halflife (sec)")
NUCLIDE_KEYS = ("isotope name", "radionuclide name", "isotope")
SECONDS_PER_DAY = 86400


def read_timing(header: InterfileHeader, sizes: AxisSizes) -> ScanLabels:
    """Return the keywords of `make_scan` for the starts and durations of the images."""
    is_projection = header.read_count("number of projections") > 0 and not is_reconstructed(header)
    if "time" in sizes:
        timing = _read_frame_timing(header, sizes["time"])
        if is_projection:  # A frame is a full orbit, and an image only one of its projections.
            duration_s = _read_projection_duration(header)
            timing["durations"] = np.full(sizes["time"], duration_s) if duration_s else None
        return timing
    if "gate" in sizes:
        return {}
    if is_projection:
        return {"duration_s": _read_projection_duration(header)}
    duration_s = _read_duration(header, DURATION_KEY)
    if not header.get_text(header.find_indexed_key(DURATION_KEY)):
        duration_s = _read_duration(header, "study duration (sec)")
    return {"duration_s": duration_s, "start_s": _read_static_start(header)}


def _read_common_number(header: InterfileHeader, key: str) -> float | None:
    """Return the number common to all images, or None if it is absent or varies."""
    values = set(header.read_numbers(header.find_indexed_key(key)))
    return values.pop() if len(values) == 1 else None


def _read_duration(header: InterfileHeader, key: str) -> float | None:
    duration_s = _read_common_number(header, key)
    return duration_s if duration_s and duration_s > 0 else None


def _read_projection_duration(header: InterfileHeader) -> float | None:
    """Return the duration of one projection in s, or None if it is unknown.

    SIMIND and STIR write the total for all projections as `image duration`.
    """
    if duration_s := _read_duration(header, "time per projection (sec)"):
        return duration_s
    total_s = _read_duration(header, DURATION_KEY)
    projection_count = header.read_count("number of projections")
    # A camera's heads acquire simultaneously, but SIMIND sums the projections' durations.
    if total_s and (
        projection_count == 1 or header.get_normalized_text("originating system") == "simind"
    ):
        return total_s / projection_count
    return None


def _read_static_start(header: InterfileHeader) -> float | None:
    for key in START_KEYS:
        if (start_s := _read_common_number(header, key)) is not None:
            return start_s
    # These are times of day without a date. XMedCon writes midnight for an unknown one.
    image_time = _parse_datetime("2000:01:01", header.get_common_text("image start time"))
    study_time = _parse_datetime("2000:01:01", header.get_text("study time"))
    if not image_time or not study_time or datetime(2000, 1, 1) in (image_time, study_time):
        return None
    return math.remainder((image_time - study_time).total_seconds(), SECONDS_PER_DAY)


def _read_frame_timing(header: InterfileHeader, frame_count: int) -> ScanLabels:
    """Return the starts and durations of `frame_count` time frames, where they are known."""
    starts_s = _read_frame_values(header, START_KEYS[0], frame_count)
    if starts_s is None:
        starts_s = _read_frame_values(header, START_KEYS[1], frame_count)
    if header.get_normalized_text("type of data") == "dynamic" and header.get_text(DURATION_KEY):
        timing = _read_group_timing(header)
    else:
        timing = {"durations": _read_frame_values(header, DURATION_KEY, frame_count)}
    if starts_s is not None and (frame_count == 1 or starts_s.any()):
        timing["starts"] = starts_s
    return timing


def _read_frame_values(
    header: InterfileHeader, key: str, frame_count: int
) -> NDArray[np.float64] | None:
    """Read a key that is repeated or indexed for each frame. Return None if a frame lacks it."""
    values = header.read_numbers(key)
    if len(values) != frame_count:
        indexed_values = (
            header.read_number(f"{key} [{index + 1}]") for index in range(frame_count)
        )
        values = [value for value in indexed_values if value is not None]
    return np.array(values) if len(values) == frame_count else None


def _read_group_timing(header: InterfileHeader) -> ScanLabels:
    """Compute the frame starts and durations from the frame groups of a dynamic study."""
    group_durations_s = header.read_numbers(DURATION_KEY)
    group_lengths = read_group_lengths(header)
    group_count = len(group_lengths)
    if len(group_durations_s) == 1 and set(group_lengths) == {1}:
        group_durations_s *= group_count
    if len(group_durations_s) < group_count or not all(group_durations_s):
        return {}

    def read_group_values(key: str) -> list[float]:
        return (header.read_numbers(key) + [0.0] * group_count)[:group_count]

    durations_s = np.repeat(group_durations_s[:group_count], group_lengths)
    # Each gap precedes its frame.
    gaps_s = np.repeat(read_group_values("pause between images (sec)"), group_lengths)
    first_frame_indices = np.cumsum([0, *group_lengths[:-1]])
    gaps_s[first_frame_indices] = read_group_values("pause between frame groups (sec)")
    return {"starts": np.cumsum(gaps_s + durations_s) - durations_s, "durations": durations_s}


def read_decay_attributes(header: InterfileHeader) -> ScanLabels:
    """Return the attributes on decay: its correction and reference, half-life and injection."""
    is_corrected = _is_decay_corrected(header)
    injection_start_s = _read_siemens_offset(header, "tracer injection")
    if injection_start_s is None and not header.get_text("SMS-MI version number"):
        # The sign of this key in Siemens' files is not documented.
        injection_start_s = header.read_first_number("relative time of tracer injection (sec)")
    reference_s = _read_siemens_offset(header, "decay correction reference")
    return {
        "decay_corrected": is_corrected,
        "decay_reference_s": reference_s if is_corrected else None,
        "injection_start_s": injection_start_s,
        "half_life_s": _read_half_life(header),
    }


def _is_decay_corrected(header: InterfileHeader) -> bool | None:
    if value := header.get_normalized_text(
        header.select_key("decay corrected", "decay correction")
    ):
        return value not in ("n", "no", "none", "off", "false", "0")
    return True if "decay" in header.get_normalized_text("applied corrections") else None


def _read_half_life(header: InterfileHeader) -> float | None:
    """Return the half-life in s. If it is absent, 0 or -1, look it up by the nuclide's name."""
    half_life_s = header.read_first_number(*HALF_LIFE_KEYS) or 0
    if half_life_s <= 0:
        half_life_s = 3600 * (header.read_number("NUD/isotope half life [hours]") or 0)
    if half_life_s > 0:
        return half_life_s
    nuclide_name = header.get_text(header.select_key(*map(header.find_indexed_key, NUCLIDE_KEYS)))
    return get_half_life(nuclide_name)


def _read_siemens_offset(header: InterfileHeader, event: str) -> float | None:
    """Return the time of `event` after the study's start, from the dates and times of both."""
    event_time = _read_siemens_datetime(header, event)
    study_time = _read_siemens_datetime(header, "study")
    return (event_time - study_time).total_seconds() if event_time and study_time else None


def _read_siemens_datetime(header: InterfileHeader, event: str) -> datetime | None:
    date = header.get_text(f"{event} date (yyyy:mm:dd)")
    time = header.get_text(f"{event} time (hh:mm:ss GMT+00:00)")
    return _parse_datetime(date, time)


def _parse_datetime(date: str, time: str) -> datetime | None:
    try:
        return datetime.fromisoformat(f"{date.replace(':', '-')}T{time}").replace(tzinfo=None)
    except ValueError:
        return None
