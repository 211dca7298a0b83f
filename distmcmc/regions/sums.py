"""Chunked reductions over the pixels of regions, on Dask."""

from collections.abc import Callable
from functools import partial

import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy import sparse

from distmcmc.model.scan import get_spatial_dims
from distmcmc.regions.partition import Regions
from distmcmc.storage.accessors import get_frame_dims

_MAX_REDUCTION_CHUNK_BYTES = 2**25


def region_sums(images: xr.DataArray, regions: Regions) -> xr.DataArray:
    """Sum each image over each region, lazily, excluding NaN pixels.

    Each chunk that intersects the regions' bounding box is read once, and no other chunk is read.

    Parameters
    ----------
    images
        Images on the grid of `regions`, with the dimensions (..., [frame,] [z,] y, x), such as
        ``result["images/activity"]``. The same pixels must be NaN at every index of the leading
        dimensions, such as `chain` and `draw`.
    regions
        Regions from `define_regions`, or `Measurement.regions`.

    Returns
    -------
    xarray.DataArray
        Dask-backed float64 sums with the dimensions (..., [frame,] region), in the unit of
        `images`.
    """
    float_images = images if images.dtype.kind == "f" else images.astype(float)
    values, cell_labels = _crop_to_bounding_box(float_images, regions)
    spatial_ndim = len(get_spatial_dims(images))
    axes = tuple(range(values.ndim))
    region_axis = values.ndim
    chunk_sums = da.blockwise(
        partial(_sum_chunk, sparse.csr_array(regions.membership.T), spatial_ndim),
        (*axes, region_axis),
        *(values, axes),
        *(cell_labels, axes[-cell_labels.ndim :]),
        new_axes={region_axis: len(regions.names)},
        adjust_chunks=dict.fromkeys(axes[-spatial_ndim:], 1),
        meta=np.empty((0,) * (values.ndim + 1)),
    )
    sums = _label_by_image(chunk_sums.sum(axes[-spatial_ndim:]), images, "region")
    return sums.assign_coords(region=list(regions.names))


def _sum_chunk(
    cell_to_region: sparse.csr_array,
    spatial_ndim: int,
    chunk: NDArray[np.floating],
    cell_labels: NDArray[np.integer],
) -> NDArray[np.float64]:
    """Sum one chunk over each region. Spatial axes get length 1, and a region axis is appended.

    The flattened `cell_labels` are run-length encoded into segments. The segments are summed into
    the cells of each frame, and the cells into regions by the (cell, region) matrix.
    """
    # Imported here, so that importing this package for a plot does not load numba.
    from distmcmc.kernels.region_sums import accumulate_segment_sums

    rows = chunk.reshape(-1, cell_labels.size)
    frame_count = int(np.prod(cell_labels.shape[:-spatial_ndim]))
    frame_size = cell_labels.size // frame_count
    # NaN pixels are assigned to cell 0, which belongs to no region.
    flat_labels = np.where(np.isnan(rows[0]), 0, cell_labels.ravel())
    is_segment_boundary = np.r_[True, flat_labels[1:] != flat_labels[:-1], True]
    is_segment_boundary[::frame_size] = True
    segment_offsets = np.flatnonzero(is_segment_boundary)
    segment_starts = segment_offsets[:-1]
    cells, segment_cell_indices = np.unique(flat_labels[segment_starts], return_inverse=True)
    output_columns = segment_starts // frame_size * len(cells) + segment_cell_indices
    cell_sums = np.zeros((len(rows), frame_count * len(cells)))
    accumulate_segment_sums(
        np.ascontiguousarray(rows), segment_offsets.astype(np.uint64), output_columns, cell_sums
    )
    sums: NDArray[np.float64] = cell_sums.reshape(-1, len(cells)) @ cell_to_region[cells]
    region_count = cell_to_region.shape[1]
    return sums.reshape(*chunk.shape[:-spatial_ndim], *(1,) * spatial_ndim, region_count)


def reduce_region(
    images: xr.DataArray, region: Regions, function: Callable[[NDArray[np.floating]], float]
) -> xr.DataArray:
    """Apply `function` lazily to the non-NaN pixels of the only region of `region`, per image."""

    def reduce_image(image: NDArray[np.floating], labels: NDArray[np.integer]) -> float:
        pixels = image[(labels > 0) & ~np.isnan(image)]
        return function(pixels) if pixels.size else np.nan

    values, cell_labels = _crop_to_bounding_box(images, region)
    spatial_dims = get_spatial_dims(images)
    leading_ndim = values.ndim - len(spatial_dims)
    # `function` requires the whole bounding box in one chunk.
    chunks = {axis: "auto" if axis < leading_ndim else -1 for axis in range(values.ndim)}
    values = values.rechunk(chunks, block_size_limit=_MAX_REDUCTION_CHUNK_BYTES)
    cell_labels = cell_labels.rechunk(values.chunks[-cell_labels.ndim :])
    core_dims = ",".join(spatial_dims)
    signature = f"({core_dims}),({core_dims})->()"
    reduced_values = da.apply_gufunc(
        reduce_image, signature, values, cell_labels, vectorize=True, output_dtypes=float
    )
    return _label_by_image(reduced_values, images)


def _crop_to_bounding_box(images: xr.DataArray, regions: Regions) -> tuple[da.Array, da.Array]:
    """Return the images and the cell labels within the regions' bounding box, chunked alike.

    The labels are broadcast along the frame axis, if there is one.
    """
    spatial_ndim = len(get_spatial_dims(images))
    box = regions.compute_bounding_box(spatial_ndim)
    values = images.chunk().data[(..., *box)]
    cell_labels = regions.crop_to_box(box).cell_labels
    lazy_labels = da.from_array(cell_labels, chunks=values.chunks[-cell_labels.ndim :], name=False)
    grid_ndim = spatial_ndim + len(get_frame_dims(images))
    return values, da.broadcast_to(
        lazy_labels, values.shape[-grid_ndim:], values.chunks[-grid_ndim:]
    )


def _label_by_image(values: da.Array, images: xr.DataArray, *new_dims: str) -> xr.DataArray:
    """Wrap `values` with the non-spatial dimensions of `images`, followed by `new_dims`."""
    template = images.isel(dict.fromkeys(get_spatial_dims(images), 0), drop=True)
    return xr.DataArray(values, template.coords, (*template.dims, *new_dims))
