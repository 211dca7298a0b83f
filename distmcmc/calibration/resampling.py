"""Resampling of a measured kernel onto a scan's grid, conserving its mass and its centroid."""

import math

import numpy as np
from scipy import ndimage
from scipy.interpolate import PchipInterpolator

from distmcmc.errors import InputError

MAX_RESAMPLED_PIXELS = 2**26


def compute_centroid(values: np.ndarray) -> np.ndarray:
    """Compute the centre of mass of `values`, as a fractional index along each axis."""
    return np.array(ndimage.center_of_mass(values))


def resample_axis(
    values: np.ndarray, axis: int, origin: float, zoom: float, max_offset: int
) -> np.ndarray:
    """Rebin `axis` into an odd number of pixels, with the index `origin` at the central one.

    `zoom` is the old pixel size over the new one. Taps more than `max_offset` from the origin
    connect no two pixels of the scan, and are omitted.
    """
    rows = np.moveaxis(values, axis, 0)
    if len(rows) == 1:
        return values
    centres = (np.arange(len(rows)) - origin) * zoom
    radius = math.ceil(np.abs(centres).max() + zoom / 2) + 1
    if radius * 2 * rows[0].size > MAX_RESAMPLED_PIXELS:
        raise InputError(
            f"The PSF would be {2 * radius:,} of the scan's pixels wide: check both pixel sizes."
        )
    tap_offsets = np.arange(-radius, radius + 1)
    if zoom == 1 and abs(origin - round(origin)) < 1e-9:
        binned_rows = np.zeros((len(tap_offsets), *rows.shape[1:]))
        binned_rows[np.rint(centres).astype(int) + radius] = rows
    else:
        bin_edges = np.append(centres, centres[-1] + zoom) - zoom / 2
        binned_rows = _rebin_rows(rows, bin_edges, tap_offsets)
        expected_centroid = (compute_centroid(rows)[0] - origin) * zoom
        centroid_error = expected_centroid - (compute_centroid(binned_rows)[0] - radius)
        shift = [centroid_error] + [0] * (rows.ndim - 1)
        binned_rows = ndimage.shift(binned_rows, shift, order=1, mode="grid-constant")
    return np.moveaxis(binned_rows[np.abs(tap_offsets) <= max_offset], 0, axis)


def _rebin_rows(rows: np.ndarray, bin_edges: np.ndarray, tap_offsets: np.ndarray) -> np.ndarray:
    """Rebin axis 0 by monotone cubic (PCHIP) interpolation of the cumulative sum.

    The result is non-negative, and is less blurred than with linear interpolation.
    """
    # An empty bin at each end gives the outermost pixels the shape that they have among zeros.
    bin_edges = np.pad(bin_edges, 1, mode="reflect", reflect_type="odd")
    cumulative_sum = np.pad(rows, [(2, 1)] + [(0, 0)] * (rows.ndim - 1)).cumsum(axis=0)
    new_edges = np.append(tap_offsets, tap_offsets[-1] + 1) - 0.5
    new_edges = np.clip(new_edges, bin_edges[0], bin_edges[-1])
    with np.errstate(over="ignore"):  # The reciprocals of the slopes overflow in the far tails.
        interpolated_sum = PchipInterpolator(bin_edges, cumulative_sum)(new_edges)
    return np.asarray(np.diff(interpolated_sum, axis=0).clip(0))
