"""The noise model: values are Poisson counts, either directly or after division by a scale φ."""

import math
from typing import NamedTuple

import xarray as xr

from distmcmc.config.data import DataConfig
from distmcmc.errors import InputError
from distmcmc.formats.counts import (
    ValueStatistics,
    compute_value_statistics,
    get_counts_error,
    get_values_error,
    validate_counts,
)
from distmcmc.pipeline.preprocessing.timing import has_frame_durations

#: float32 represents every integer up to this value exactly.
MAX_PIXEL_COUNTS = 2**24


class NoiseModel(NamedTuple):
    """The conversion of a scan's values to Poisson counts."""

    scan: xr.DataArray  # Without negative values, and in the input's unit.
    statistics: ValueStatistics  # Of the input, including its negative values.
    units: str  # Of the activity.
    notes: list[str]
    noise_scale: xr.DataArray | None = None  # φ: scalar or (time,). None for raw counts.
    frame_duration_s: xr.DataArray | int = 1  # 1 unless the activity is a count rate.

    @property
    def is_approximate(self) -> bool:
        """Whether the values are scaled to equivalent counts."""
        return self.noise_scale is not None

    @property
    def counts_per_value(self) -> xr.DataArray | int:
        """1 / φ."""
        return 1 if self.noise_scale is None else 1 / self.noise_scale


def create_noise_model(scan: xr.DataArray, config: DataConfig) -> NoiseModel:
    """Validate every value of `scan`, and return the noise model that `config.noise` selects."""
    if config.noise == "approximate":
        model = _create_approximate_model(scan, config.noise_scale)
    elif config.noise_scale is not None:
        raise InputError("--noise-scale requires --noise approximate: add that option, or omit it.")
    else:
        model = _create_poisson_model(scan)
    max_counts = model.statistics.max_value * float(xr.DataArray(model.counts_per_value).max())
    if max_counts > MAX_PIXEL_COUNTS:
        raise InputError(
            f"A pixel has {max_counts:.4g} counts, which exceeds the limit of "
            f"{MAX_PIXEL_COUNTS:,}: check the unit and any --noise-scale."
        )
    return model


def _create_poisson_model(scan: xr.DataArray) -> NoiseModel:
    statistics = validate_counts(scan)
    notes = [statistics.noise_warning] if statistics.noise_warning else []
    if "units" not in scan.attrs:
        notes.append("The input states no unit: its integer values are assumed to be counts.")
    if has_frame_durations(scan):
        return NoiseModel(scan, statistics, "counts/s", notes, frame_duration_s=scan.frame_duration)
    return NoiseModel(scan, statistics, "counts", notes)


def _create_approximate_model(scan: xr.DataArray, requested_scale: float | None) -> NoiseModel:
    from distmcmc.calibration.scale import estimate_noise_scale
    from distmcmc.pipeline.preprocessing.negative_values import remove_negative_values

    statistics = compute_value_statistics(scan)
    is_lossy = scan.attrs.get("lossy")
    if error := get_counts_error(scan, statistics) if is_lossy else get_values_error(statistics):
        raise InputError(error)
    if requested_scale is not None and not 0 < requested_scale < math.inf:
        raise InputError(
            f"--noise-scale is {requested_scale}: expected a number above 0, in the scan's unit."
        )
    scale_values = requested_scale or estimate_noise_scale(scan)
    is_scalar = isinstance(scale_values, int | float)
    scale = xr.DataArray(scale_values, dims=[] if is_scalar else ["time"])
    units = scan.attrs.get("units", "input units")
    notes = [_format_scale_note(scale, units, is_estimated=requested_scale is None)]
    if statistics.negative_count:  # After the estimate of φ, which needs the unmodified noise.
        scan, negative_values_note = remove_negative_values(scan, statistics)
        notes.append(negative_values_note)
    return NoiseModel(scan, statistics, units, notes, noise_scale=scale)


def _format_scale_note(scale: xr.DataArray, units: str, *, is_estimated: bool) -> str:
    min_scale = float(scale.min())
    max_scale = float(scale.max())
    scale_text = f"{min_scale:.4g}" + (f" to {max_scale:.4g}" if max_scale > min_scale else "")
    return (
        f"APPROXIMATE: the values are not counts. The noise scale is {scale_text} {units} per "
        f"count ({'estimated' if is_estimated else 'specified'}), and the accuracy of the "
        "intervals depends on it."
    )
