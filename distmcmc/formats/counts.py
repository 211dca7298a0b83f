"""Validation that a scan contains Poisson counts, from its header and its values."""

import hashlib
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import xarray as xr

from distmcmc.errors import InputError
from distmcmc.formats import noise
from distmcmc.formats.lazy import CACHE_BATCH_PIXELS, LOAD_BATCH_PIXELS, check_shape, iterate_slabs
from distmcmc.formats.read_errors import wrap_read_errors
from distmcmc.model.scan import PixelArray

# The camera blurs emission images, so no structure in the scene resembles noise. In other formats
# fine texture can, and the dispersion test only warns.
_EMISSION_FORMATS = ("dicom", "interfile", "nifti")
_RAW_COUNTS_REMEDY = "use the raw counts, or --noise approximate"
_SUBTRACTION_REMEDY = (
    "use the image from before any subtraction or filtering, and specify a background with "
    "--background"
)


@dataclass(frozen=True)
class ValueStatistics:
    """Statistics from one pass over a scan's values. Totals and extremes are of finite pixels."""

    pixel_count: int
    total: float
    max_value: float
    negative_count: int
    negative_total: float  # The sum of the negative values.
    non_finite_count: int
    fractional_count: int
    checksum: str  # SHA-256 of the shape and of the values as float64.
    dispersion: noise.Dispersion | None

    @property
    def noise_warning(self) -> str | None:
        """The reason why the noise may not be Poisson noise, if there is one."""
        return noise.get_noise_warning(self.dispersion, self.max_value)


def compute_value_statistics(scan: xr.DataArray) -> ValueStatistics:
    """Read every value once, in bounded memory. The result is independent of chunks and dtype."""
    check_shape(scan.shape)
    digest = hashlib.sha256(str(tuple(map(int, scan.shape))).encode())
    histograms = np.zeros((2, noise.BIN_COUNT), np.int64)
    negative_count = 0
    non_finite_count = 0
    fractional_count = 0
    negative_total = 0.0
    slab_totals = []
    max_value = -math.inf
    for slab in _load_float_slabs(scan.data):
        is_finite = np.isfinite(slab)
        values = slab if is_finite.all() else slab[is_finite]
        slab[np.isnan(slab)] = np.nan  # The checksum needs one bit pattern for every NaN.
        digest.update(slab.data)
        histograms += noise.compute_dispersion_histograms(slab)
        negative_values = values[values < 0]
        negative_count += negative_values.size
        negative_total += float(negative_values.sum())
        non_finite_count += slab.size - values.size
        fractional_count += int(np.count_nonzero(values != np.rint(values)))
        slab_totals.append(values.sum())
        max_value = max(max_value, values.max(initial=-math.inf))
    return ValueStatistics(
        pixel_count=int(scan.size),
        total=float(np.sum(slab_totals)),
        max_value=float(max_value) if non_finite_count < scan.size else 0.0,
        negative_count=negative_count,
        negative_total=negative_total,
        non_finite_count=non_finite_count,
        fractional_count=fractional_count,
        checksum=digest.hexdigest(),
        dispersion=noise.compute_dispersion_quantiles(histograms),
    )


def _load_float_slabs(array: PixelArray) -> Iterator[np.ndarray]:
    """Yield cache-sized float64 copies that cover `array` in C order and split no noise patch."""
    if array.ndim < 2:
        array = array.reshape(1, -1)
    for lazy_slab in iterate_slabs(array, LOAD_BATCH_PIXELS, noise.ROW_MULTIPLE):
        with wrap_read_errors("the scan's pixels"):
            loaded_slab = np.asarray(lazy_slab)
        for slab in iterate_slabs(loaded_slab, CACHE_BATCH_PIXELS, noise.ROW_MULTIPLE):
            yield np.add(slab, 0.0, dtype="<f8", order="C")  # Adding 0.0 converts -0.0 to 0.0.


def get_values_error(statistics: ValueStatistics) -> str | None:
    """Return the cause and the remedy if the values are invalid under every noise model."""
    if statistics.non_finite_count:
        return (
            f"The scan has {_format_pixel_count(statistics.non_finite_count, 'NaN or infinite')}: "
            "set them to 0 and exclude them with --mask."
        )
    if statistics.negative_count and statistics.total <= 0:
        return (
            f"The scan has {_format_pixel_count(statistics.negative_count, 'negative')} and a "
            f"total of {statistics.total:.4g}: {_SUBTRACTION_REMEDY}."
        )
    if statistics.total == 0:
        return (
            f"The scan has no counts (all {statistics.pixel_count:,} pixels are zero): "
            "check the input."
        )
    return None


def get_counts_error(scan: xr.DataArray, statistics: ValueStatistics) -> str | None:
    """Return the cause and the remedy if `scan` does not contain Poisson counts."""
    if scan.attrs.get("lossy"):
        return (
            "The scan does not contain counts, as its compression was lossy: export it losslessly."
        )
    if values_error := get_values_error(statistics):
        return values_error
    if reason := scan.attrs.get("not_counts"):
        return f"The scan does not contain counts, as {reason}: {_RAW_COUNTS_REMEDY}."
    if statistics.negative_count:
        return (
            f"The scan has {_format_pixel_count(statistics.negative_count, 'negative')}: "
            f"{_SUBTRACTION_REMEDY}; or for a reconstruction, use --noise approximate."
        )
    if statistics.fractional_count:
        return (
            f"The scan has {_format_pixel_count(statistics.fractional_count, 'fractional')}, "
            f"but counts are integers: {_RAW_COUNTS_REMEDY}."
        )
    noise_error = noise.get_noise_error(statistics.dispersion, statistics.max_value)
    if noise_error and scan.attrs.get("format") in _EMISSION_FORMATS:
        return f"The scan does not contain counts, since {noise_error}: {_RAW_COUNTS_REMEDY}."
    return None


def validate_counts(scan: xr.DataArray) -> ValueStatistics:
    """Return the statistics of `scan`. Raise `InputError` unless it contains Poisson counts."""
    statistics = compute_value_statistics(scan)
    if message := get_counts_error(scan, statistics):
        raise InputError(message)
    return statistics


def _format_pixel_count(pixel_count: int, adjective: str) -> str:
    return f"{pixel_count:,} {adjective} pixel{'' if pixel_count == 1 else 's'}"
