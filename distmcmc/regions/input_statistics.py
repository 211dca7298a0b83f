"""Regional statistics that need no draws: pixel counts, raw sums and sums of the mean map."""

from functools import partial

import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from distmcmc.errors import InputError
from distmcmc.model.scan import get_spatial_dims
from distmcmc.regions.partition import Regions
from distmcmc.regions.sums import region_sums
from distmcmc.storage.accessors import get_variable

_RAW_STATISTICS = ["raw_sum", "raw_counts", "raw_pixels"]
_STATISTICS = ["pixels", "dropped_pixels", "map_sum", "boundary_gradient_sum", *_RAW_STATISTICS]


def compute_input_statistics(result: xr.DataTree, regions: Regions) -> xr.Dataset:
    """Sum the input and the posterior mean's derived images over each region.

    The variables have the dimensions (region[, frame]):

    - `pixels`, `dropped_pixels`: the numbers of pixels with and without an estimate.
    - `map_sum`: the sum of the posterior mean.
    - `boundary_gradient_sum`: the decrease of the posterior mean across the region's boundary,
      summed along the boundary.
    - `raw_sum`, `raw_counts`, `raw_pixels`: the input in the result's unit, the input's counts, and
      the number of pixels with nonzero exposure. All are NaN for a system matrix.
    """
    mean = get_variable(result, "maps/mean")
    spatial_dims = get_spatial_dims(mean)
    # The Laplacian requires a halo of one pixel. No chunk beyond the halo is read.
    box = [
        slice(max(bounds.start - 1, 0), bounds.stop + 1)
        for bounds in regions.compute_bounding_box(len(spatial_dims))
    ]
    crop = dict(zip(spatial_dims, box, strict=True))
    sums = region_sums(_build_statistic_images(result, crop), regions.crop_to_box(box)).compute()
    sums = sums.assign_coords(statistic=_STATISTICS).transpose("region", ...)
    statistics = sums.to_dataset("statistic")
    for name, pixel_counts in zip(regions.names, statistics.pixels.values, strict=True):
        if not pixel_counts.any():
            dropped_count = int(statistics.dropped_pixels.sel(region=name).max())
            raise InputError(
                f"Region {name!r} has no data in any of its {dropped_count:,} pixels: redraw it, "
                "or omit it."
            )
    if "psf" not in result["constant_data"]:
        statistics = statistics.assign(dict.fromkeys(_RAW_STATISTICS, statistics.pixels * np.nan))
    return statistics.assign(raw_sum=statistics.raw_sum.where(statistics.raw_pixels > 0))


def _build_statistic_images(result: xr.DataTree, crop: dict[str, slice]) -> xr.DataArray:
    """Build the lazy images whose regional sums are `_STATISTICS`, along a new first dimension."""
    mean = get_variable(result, "maps/mean").isel(crop).chunk()
    constants = result["constant_data"].to_dataset().isel(crop, missing_dims="ignore")
    chunks = mean.data.chunks
    spatial_ndim = len(crop)
    spatial_depths = tuple(int(length > 1) for length in mean.shape[-spatial_ndim:])
    negative_laplacian = da.map_overlap(
        partial(_compute_negative_laplacian, spatial_ndim),
        mean.data,
        depth=(0,) * (mean.ndim - spatial_ndim) + spatial_depths,
        boundary="none",
        meta=mean.data._meta,
    )
    if "psf" in constants:
        counts = get_variable(result, "observed_data/counts").isel(crop).data
        exposure = constants["exposure"].data
    else:  # The data of a system matrix are not on the image grid.
        counts = da.full(mean.shape, np.nan, chunks=chunks)
        exposure = da.zeros(mean.shape, chunks=chunks)
    images = da.map_blocks(
        _stack_statistic_images,
        mean.data,
        negative_laplacian,
        da.asarray(counts).rechunk(chunks),
        da.asarray(exposure).rechunk(chunks),
        new_axis=0,
        chunks=((len(_STATISTICS),), *chunks),
        meta=np.empty((0,) * (mean.ndim + 1)),
    )
    return xr.DataArray(images, mean.coords, ("statistic", *mean.dims))


def _compute_negative_laplacian(
    spatial_ndim: int,
    mean: NDArray[np.floating],
) -> NDArray[np.floating]:
    """Compute the negative discrete Laplacian.

    By the divergence theorem, its sum over a region is the decrease across the region's boundary.
    """
    negative_laplacian = np.zeros_like(mean)
    for axis in range(-spatial_ndim, 0):
        decrease = np.nan_to_num(-np.diff(mean, axis=axis))
        negative_laplacian += np.diff(decrease, axis=axis, prepend=0, append=0)
    return negative_laplacian


def _stack_statistic_images(
    mean: NDArray[np.floating],
    negative_laplacian: NDArray[np.floating],
    counts: NDArray[np.floating],
    exposure: NDArray[np.floating],
) -> NDArray[np.float64]:
    is_dropped = np.isnan(mean)
    is_exposed = exposure > 0
    raw_activity = np.divide(counts, exposure, out=np.zeros(mean.shape), where=is_exposed)
    images = [~is_dropped, is_dropped, mean, negative_laplacian]
    return np.stack([*images, raw_activity, counts, is_exposed], dtype=float)
