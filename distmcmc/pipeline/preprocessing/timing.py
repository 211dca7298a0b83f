"""Frame timing of dynamic and gated scans: durations, radioactive decay and frame adjacency."""

from typing import NamedTuple

import numpy as np
import xarray as xr

from distmcmc.config.data import DataConfig
from distmcmc.errors import InputError
from distmcmc.model.decay import compute_decay_factor, parse_duration, parse_half_life
from distmcmc.model.frames import Frames
from distmcmc.model.scan import create_time_coordinates
from distmcmc.parsing.values import reject_decimal_comma, split_csv_option

FRAME_DIMS = ("time", "gate")

# A frame with a smaller decay factor carries no information on the activity.
_MIN_DECAY_FACTOR = 1e-6
_DEFAULT_SLICE_DURATION_S = 1e-3  # For a slice that states only its start.
# Cross-validation of the temporal weight needs integer counts, which it splits binomially.
_APPROXIMATE_TEMPORAL_WEIGHT = 1.0
_MIN_CYCLIC_GATE_COUNT = 4


class Decay(NamedTuple):
    """The radioactive decay during an acquisition."""

    factors: xr.DataArray  # The mean fraction of the activity at time 0, by frame and slice.
    half_life_s: float | None  # None if no decay is applied.


class _AcquisitionIntervals(NamedTuple):
    """Start times and durations, along some of the scan's axes."""

    starts_s: xr.Variable  # type: ignore[type-arg]
    durations_s: xr.Variable  # type: ignore[type-arg]


class _DurationRun(NamedTuple):
    """Consecutive frames of equal duration."""

    frame_count: int
    duration_s: float


def assign_frame_durations(scan: xr.DataArray, frame_duration: object) -> xr.DataArray:
    """Set the time coordinates from `frame_duration`: seconds, or text such as "30x2s,90x15s"."""
    if frame_duration is None:
        return scan
    if isinstance(frame_duration, str):  # "2,5" could be one duration or two.
        reject_decimal_comma(frame_duration, "--frame-duration")
    runs = [_parse_duration_run(text) for text in split_csv_option(frame_duration)]
    frame_count = scan.sizes.get("time", 0)
    repeat_counts = np.array([run.frame_count for run in runs])
    if repeat_counts.sum() == 1:
        repeat_counts *= frame_count
    if not frame_count or repeat_counts.sum() != frame_count:
        raise InputError(
            f"--frame-duration describes {repeat_counts.sum() or 1} frames, but the scan has "
            f"{frame_count} along time: specify one duration or one per frame, with decimal points."
        )
    durations_s = np.repeat([run.duration_s for run in runs], repeat_counts)
    starts_s = (
        scan["time"].values if _has_start_times(scan) else np.cumsum(durations_s) - durations_s
    )
    scan = scan.drop_vars("slice_duration", errors="ignore")
    return scan.assign_coords(create_time_coordinates(frame_count, starts_s, durations_s))


def _parse_duration_run(text: str) -> _DurationRun:
    """Parse a duration with an optional repeat count, such as "2s" or "30x2s"."""
    count_text, _, duration_text = text.lower().rpartition("x")
    count_text = count_text.strip() or "1"
    duration_s = parse_duration(duration_text, "s")
    if duration_s is None or not count_text.isdecimal():
        raise InputError(
            f"--frame-duration contains {text!r}: specify seconds, such as 2 or 30x2,90x15."
        )
    return _DurationRun(int(count_text), duration_s)


def _has_start_times(scan: xr.DataArray) -> bool:
    return "time" in scan.dims and "time" in scan.coords and scan["time"].attrs.get("units") == "s"


def has_frame_durations(scan: xr.DataArray) -> bool:
    """Return whether `scan` has a time axis with known frame durations."""
    return "time" in scan.dims and "frame_duration" in scan.coords


def compute_decay(scan: xr.DataArray, config: DataConfig) -> Decay:
    """Compute the decay factors. They are 1 for decay-corrected data, or without a half-life."""
    intervals = _get_acquisition_intervals(scan)
    half_life_s = _choose_half_life(scan, config, intervals)
    if not half_life_s or intervals is None:
        return Decay(xr.DataArray(1.0), None)
    factors = xr.DataArray(
        compute_decay_factor(intervals.starts_s, intervals.durations_s, half_life_s)
    )
    min_factor = float(factors.min())
    max_factor = float(factors.max())
    if not _MIN_DECAY_FACTOR < min_factor <= max_factor < 1 / _MIN_DECAY_FACTOR:
        raise InputError(
            f"With a half-life of {half_life_s:g} s, the decay factors range from {min_factor:.3g} "
            f"to {max_factor:.3g}, outside {_MIN_DECAY_FACTOR:g} to {1 / _MIN_DECAY_FACTOR:g}: "
            "check --half-life and the frame times."
        )
    return Decay(factors.drop_attrs(), half_life_s)


def _choose_half_life(
    scan: xr.DataArray, config: DataConfig, intervals: _AcquisitionIntervals | None
) -> float | None:
    """Return the half-life in seconds from --half-life, or from the header of uncorrected data."""
    is_corrected = scan.attrs.get("decay_corrected")
    if config.half_life is not None:
        if str(config.half_life).strip().lower() == "none":
            return None
        half_life_s = parse_half_life(config.half_life)
        if is_corrected:
            raise InputError("The scan is already corrected for decay: omit --half-life.")
        if intervals is None:
            raise InputError(
                "--half-life requires frames with known times: set --frame-duration, or omit it."
            )
        return half_life_s
    # If the header does not say, raw counts are uncorrected and a reconstruction is corrected.
    is_uncorrected = is_corrected is False or (not is_corrected and config.noise == "poisson")
    if not is_uncorrected:
        return None
    header_half_life_s: float | None = scan.attrs.get("half_life_s")
    if not header_half_life_s and intervals is not None and "z" in intervals.starts_s.dims:
        raise InputError(
            "The slices start at different times and are not corrected for decay, and the "
            "file states no half-life: set --half-life, such as F-18, or --half-life none."
        )
    return header_half_life_s


def _get_acquisition_intervals(scan: xr.DataArray) -> _AcquisitionIntervals | None:
    """Return the timing of each slice if bed positions differ, else that of each frame, or None."""
    if "slice_start" in scan.coords:
        names = [name for name in ("slice_duration", "frame_duration") if name in scan.coords]
        default_duration_s = xr.Variable((), _DEFAULT_SLICE_DURATION_S)
        durations_s = scan[names[0]].variable if names else default_duration_s
        return _AcquisitionIntervals(scan["slice_start"].variable, durations_s)
    if has_frame_durations(scan) and _has_start_times(scan):
        starts_s = scan["time"].variable.to_base_variable()
        return _AcquisitionIntervals(starts_s, scan["frame_duration"].variable)
    return None


def describe_frames(
    image: xr.DataArray, frame_exposure: xr.DataArray, config: DataConfig
) -> Frames | None:
    """Describe the first axis of `image` if it is time or gates, and otherwise return None.

    `frame_exposure` is a scalar, or varies along the frames and along z.
    """
    dim = image.dims[0]
    temporal_weight = config.time_link
    if dim not in FRAME_DIMS:
        if temporal_weight:
            raise InputError("--time-link requires a scan with a time or gate axis: omit it.")
        return None
    frame_count = image.sizes[dim]
    if frame_count == 1:
        temporal_weight = 0.0
    elif temporal_weight is None and config.noise != "poisson":
        temporal_weight = _APPROXIMATE_TEMPORAL_WEIGHT
    mean_exposure = frame_exposure.mean(set(frame_exposure.dims) - {dim})
    exposure = np.broadcast_to(mean_exposure.values, frame_count)
    # float64, so that a resumed run reads the same values from JSON.
    relative_exposure = (exposure / exposure.mean()).astype(float)
    return Frames(relative_exposure, _compute_frame_adjacency(image), temporal_weight)


def _compute_frame_adjacency(image: xr.DataArray) -> np.ndarray:
    """Divide the mean duration of each pair of frames by the time between their midpoints."""
    frame_count = image.shape[0]
    is_cyclic = image.dims[0] == "gate" and frame_count >= _MIN_CYCLIC_GATE_COUNT
    adjacency = np.append(np.ones(frame_count - 1), float(is_cyclic))
    if _has_start_times(image) and frame_count > 1:
        steps_s = np.diff(image["time"].values)
        if has_frame_durations(image):
            durations_s = image["frame_duration"].values
        else:
            durations_s = np.full(frame_count, np.median(steps_s))
        ratios = (durations_s[1:] + durations_s[:-1]) / (2 * steps_s + np.diff(durations_s))
        adjacency[:-1] = np.minimum(ratios, 1)
    return adjacency
