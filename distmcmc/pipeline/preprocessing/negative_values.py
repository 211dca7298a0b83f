"""Removal of a reconstruction's negative voxels, which a Poisson likelihood does not support.

Clipping them would add activity wherever the noise exceeds the signal. Instead each negative value
is subtracted from the nearest positive voxels of its slice, which conserves local sums.
"""

from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import ndimage

from distmcmc.formats.counts import ValueStatistics

#: The radius in pixels of the square neighbourhood, in each pass.
PASS_RADII = (1, 1, 1, 2, 2, 2, 4, 4, 4, 8, 8, 8)

#: Negative values that sum to less than this fraction of the total are rounding errors.
NEGLIGIBLE_FRACTION = 1e-6


class NonNegativeScan(NamedTuple):
    """A scan without negative values, and a note for the result on how they were removed."""

    scan: xr.DataArray
    note: str


def remove_negative_values(scan: xr.DataArray, statistics: ValueStatistics) -> NonNegativeScan:
    """Return `scan` without negative values, lazily if it is lazy, and a note for the result."""
    negative_fraction = -statistics.negative_total / statistics.total
    subject = f"{statistics.negative_count:,} of {statistics.pixel_count:,} voxels were negative"
    if negative_fraction < NEGLIGIBLE_FRACTION:
        return NonNegativeScan(
            scan.copy(data=scan.data.clip(0)), f"{subject} by rounding, and were set to 0."
        )
    if scan.chunks is None:
        values = redistribute_negative_values(scan.values)
    else:
        halo_width = 2 * sum(PASS_RADII)  # A pass reads a neighbour's neighbours.
        plane_axes = (scan.ndim - 2, scan.ndim - 1)
        split_axes = [axis for axis in plane_axes if scan.data.numblocks[axis] > 1]
        depth = {axis: min(halo_width, scan.shape[axis]) for axis in split_axes}
        values = scan.data.map_overlap(
            redistribute_negative_values, depth=depth, boundary="none", dtype=np.float32
        )
    added_fraction = max(float(values.sum(dtype=float)) / statistics.total - 1, 0)
    return NonNegativeScan(
        scan.copy(data=values),
        f"{subject}, with a sum of -{negative_fraction:.2%} of the total. Each was subtracted from "
        "the nearest positive voxels of its slice, which conserves local sums. What remained was "
        f"set to 0, which raised the total by {added_fraction:.2%}. Regions that are fainter than "
        "the noise can still be overestimated.",
    )


def redistribute_negative_values(values: np.ndarray) -> np.ndarray:
    """Cancel negative values against positive ones in each (y, x) plane. Returns float32."""
    redistributed = np.empty(values.shape, np.float32)
    for index in np.ndindex(values.shape[:-2]):
        redistributed[index] = _redistribute_plane(values[index].astype(float))
    return redistributed


def _redistribute_plane(plane: np.ndarray) -> np.ndarray:
    """In each pass, divide every negative value equally among its positive neighbours."""
    for radius in PASS_RADII:
        if plane.min() >= 0:
            break
        is_positive = plane > 0
        recipient_count = _sum_neighbourhoods(is_positive.astype(float), radius)
        is_donor = (plane < 0) & (recipient_count > 0)
        transfer = np.divide(plane, recipient_count, out=np.zeros(plane.shape), where=is_donor)
        plane = np.where(is_donor, 0, plane) + is_positive * _sum_neighbourhoods(transfer, radius)
    return plane.clip(0)


def _sum_neighbourhoods(plane: np.ndarray, radius: int) -> np.ndarray:
    """Sum over squares. Unlike a running sum, its rounding does not depend on the chunks."""
    for axis in (0, 1):
        plane = ndimage.correlate1d(plane, np.ones(2 * radius + 1), axis, mode="constant")
    return plane
