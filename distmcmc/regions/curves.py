"""Parameters of time-activity curves, vectorised over chains, draws and regions."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from distmcmc.errors import InputError
from distmcmc.parsing.values import validate_number
from distmcmc.storage.accessors import get_frame_dims

_WINDOW_TOLERANCE_S = 1e-6


class FrameTimes(NamedTuple):
    """The abscissa of a curve."""

    values: NDArray[np.float64]  # Shape (frame,).
    unit: str  # "s" or "frames".


class _Peaks(NamedTuple):
    """Curves restricted to the frames that were searched, and the maximum of each."""

    curves: NDArray[np.float64]  # Shape (..., frame), with NaN frames interpolated.
    times: NDArray[np.float64]  # Shape (frame,).
    indices: NDArray[np.intp]  # Shape (...): the frame index of each maximum.


def subtract_backgrounds(
    sums: xr.DataArray, pixels: xr.DataArray, backgrounds: Mapping[str, str]
) -> xr.DataArray:
    """Subtract an area-normalised background from regional sums.

    For a region r with the background region b, the net sum is
    ``sums[r] - pixels[r] * sums[b] / pixels[b]``.

    Parameters
    ----------
    sums
        Regional sums, with the dimension `region` and any others.
    pixels
        The pixel count of each region, with the dimension `region` and optionally frames.
    backgrounds
        The name of the background region for each region name.

    Returns
    -------
    xarray.DataArray
        The net sums in the unit of `sums`, for the keys of `backgrounds`.
    """
    selection = {"region": list(backgrounds)}
    background_means = (sums / pixels).sel(region=list(backgrounds.values()))
    return sums.sel(selection) - pixels.sel(selection) * background_means.assign_coords(selection)


def get_frame_times(curves: xr.DataArray) -> FrameTimes:
    """Return the frames' mid-times in s.

    Fall back to the start times if the durations are unknown, and to the frame indices if the
    start times are unknown too.
    """
    frame_dims = get_frame_dims(curves)
    if not frame_dims:
        raise InputError(
            "The result has no frames: time-activity curves require a dynamic or gated study."
        )
    if "time" not in curves.coords:
        return FrameTimes(np.arange(curves.sizes[frame_dims[0]], dtype=float), "frames")
    return FrameTimes(np.asarray(curves.time + curves.coords.get("frame_duration", 0) / 2), "s")


def validate_window(window: Sequence[float]) -> tuple[float, float]:
    """Return the start and end of `window` as floats, from two real numbers of any type."""
    if np.ndim(window) != 1 or len(window) != 2:
        raise InputError(
            f"--window is {window!r}: specify a start and a later end in s, with a decimal point "
            "for fractions, such as 60,150.5."
        )
    return validate_number(window[0], "--window"), validate_number(window[1], "--window")


def window_integral(curves: xr.DataArray, window: Sequence[float]) -> xr.DataArray:
    """Integrate time-activity curves over a time window.

    The integral is ``sum(curves[f] * overlap[f])`` over the frames f, where ``overlap[f]`` is the
    duration in s of the intersection of the frame with the window. Gaps between frames contribute
    nothing.

    Parameters
    ----------
    curves
        Curves with the dimension `time` and any others, such as `Measurement.curves`. The
        coordinates `time` and `frame_duration` hold each frame's start and duration in s.
    window
        The start and end in s, within the time range of the study.

    Returns
    -------
    xarray.DataArray
        The integrals, without the dimension `time`, in the unit of `curves` times s. NaN if a
        frame that intersects the window is NaN.

    Raises
    ------
    InputError
        If the frame timing is unknown, or `window` exceeds the study or intersects no frame.
    """
    if not {"time", "frame_duration"} <= set(curves.coords):
        raise InputError(
            "--window requires frame start times and durations, which this scan does not define."
        )
    frame_starts = curves.time.values
    frame_ends = (curves.time + curves.frame_duration).values
    start, end = validate_window(window)
    min_start = frame_starts[0] - _WINDOW_TOLERANCE_S
    max_end = frame_ends[-1] + _WINDOW_TOLERANCE_S
    if not min_start <= start < end <= max_end:
        raise InputError(
            f"--window is {start:g},{end:g}: specify a start and a later end, from "
            f"{frame_starts[0]:g} to {frame_ends[-1]:g} s."
        )
    overlaps_s = np.minimum(frame_ends, end) - np.maximum(frame_starts, start)
    frame_indices = np.flatnonzero(overlaps_s > 0)
    if not frame_indices.size:
        raise InputError(
            f"--window is {start:g},{end:g}, which lies in a gap between frames: shift or widen it."
        )
    weights = xr.DataArray(overlaps_s[frame_indices], dims="time")
    return (curves.isel(time=frame_indices) * weights).sum("time", skipna=False)


def split_function(
    curves: xr.DataArray, left: str, right: str, window: Sequence[float]
) -> xr.DataArray:
    """Compute the split (differential) function L / (L + R) of two regions.

    L and R are the `window_integral` of the two regions' curves.

    Parameters
    ----------
    curves
        Curves with the dimensions `region` and `time` and any others, such as
        `Measurement.curves`.
    left, right
        The names of the regions L and R.
    window
        The start and end of the integration window in s.

    Returns
    -------
    xarray.DataArray
        The dimensionless fraction, without the dimensions `region` and `time`.
    """
    integrals = window_integral(curves, window)
    left_integral = integrals.sel(region=left, drop=True)
    right_integral = integrals.sel(region=right, drop=True)
    return left_integral / (left_integral + right_integral)


def time_to_peak(curves: xr.DataArray, after: float | None = None) -> xr.DataArray:
    """Compute the mid-time of the frame in which each curve has its maximum.

    Parameters
    ----------
    curves
        Curves with a frame dimension (`time` or `gate`) and any others, such as
        `Measurement.curves`. NaN frames are excluded from the search.
    after
        Exclude the frames whose mid-time is before this time, in the unit of the return value.

    Returns
    -------
    xarray.DataArray
        Times in s, or frame indices if the timing is unknown, without the frame dimension. NaN
        for a curve that has no positive value.
    """
    peaks = _find_peaks(curves, after)
    is_positive = _take_frames(peaks.curves, peaks.indices) > 0
    return _label_by_curve(curves, np.where(is_positive, peaks.times[peaks.indices], np.nan))


def half_time(curves: xr.DataArray, after: float | None = None) -> xr.DataArray:
    """Compute the time from each curve's maximum until it first falls to half of that maximum.

    The curve is interpolated linearly between the frames' mid-times, and across NaN frames.

    Parameters
    ----------
    curves
        Curves with a frame dimension (`time` or `gate`) and any others, such as
        `Measurement.curves`.
    after
        Exclude the frames whose mid-time is before this time, in the unit of the return value.

    Returns
    -------
    xarray.DataArray
        Durations in s, or in frames if the timing is unknown, without the frame dimension.
        Infinite for a curve that never falls to half, and NaN for one that has no positive value.
    """
    peaks = _find_peaks(curves, after)
    times = peaks.times
    half_maximum = _take_frames(peaks.curves, peaks.indices) / 2
    is_after_peak = np.arange(len(times)) > peaks.indices[..., None]
    is_below_half = (peaks.curves <= half_maximum[..., None]) & is_after_peak
    crossing_index = is_below_half.argmax(-1)
    value_before = _take_frames(peaks.curves, crossing_index - 1)
    value_after = _take_frames(peaks.curves, crossing_index)
    interval = times[crossing_index] - times[crossing_index - 1]
    with np.errstate(divide="ignore", invalid="ignore"):  # Only for curves without a crossing.
        overshoot = interval * (half_maximum - value_after) / (value_before - value_after)
        crossing_time = times[crossing_index] - overshoot
    half_times = np.where(is_below_half.any(-1), crossing_time - times[peaks.indices], np.inf)
    return _label_by_curve(curves, np.where(half_maximum > 0, half_times, np.nan))


def _find_peaks(curves: xr.DataArray, after: float | None) -> _Peaks:
    """Find each curve's maximum among the non-NaN frames whose time is at least `after`."""
    times, unit = get_frame_times(curves)
    min_time = -np.inf if after is None else validate_number(after, "--peak-after")
    is_searched = times >= min_time
    if not is_searched.any():
        raise InputError(f"--peak-after is {min_time}: specify at most {times[-1]:g} {unit}.")
    times = times[is_searched]
    values = curves.transpose(..., *get_frame_dims(curves)).values[..., is_searched]
    is_missing = np.isnan(values)
    if is_missing.any():
        values = np.apply_along_axis(_interpolate_missing, -1, values, times)
    return _Peaks(values, times, np.where(is_missing, -np.inf, values).argmax(-1))


def _interpolate_missing(
    curve: NDArray[np.float64], times: NDArray[np.float64]
) -> NDArray[np.float64]:
    is_valid = ~np.isnan(curve)
    return np.interp(times, times[is_valid], curve[is_valid]) if is_valid.any() else curve


def _take_frames(
    curves: NDArray[np.float64], frame_indices: NDArray[np.intp]
) -> NDArray[np.float64]:
    """Take one value from each curve: `curves` has shape (..., frame), `frame_indices` (...)."""
    return np.take_along_axis(curves, np.asarray(frame_indices)[..., None], -1)[..., 0]


def _label_by_curve(curves: xr.DataArray, values: NDArray[np.float64]) -> xr.DataArray:
    """Wrap `values` with the dimensions and coordinates of `curves`, except those of frames."""
    template = curves.isel(dict.fromkeys(get_frame_dims(curves), 0), drop=True)
    return xr.DataArray(values, template.coords, template.dims)
