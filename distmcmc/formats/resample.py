"""Resampling of an image onto a scan's grid, through their shared geometry."""

import itertools
import math
from collections import Counter
from functools import partial
from typing import NamedTuple

import numpy as np

from distmcmc.formats.grid_geometry import GeometryPair, GridGeometry
from distmcmc.formats.lazy import Region, load_by_region
from distmcmc.model.scan import PixelArray

TOLERANCE_PX = 0.02  # Headers round positions.
_LATTICE_SIZE = 5
_BATCH_PIXELS = 2**14


class OffScanCount(NamedTuple):
    """A region's pixel counts on its own grid: outside the scan, and in total."""

    outside: int
    total: int


def create_lattice(geometry: GridGeometry) -> np.ndarray:
    """Return evenly spaced indices that include the corners, with shape (axes, point count)."""
    axes = [np.linspace(0, size - 1, _LATTICE_SIZE) for size in geometry.shape]
    return np.array(list(itertools.product(*axes))).T


def map_to_image(geometries: GeometryPair, scan_indices: np.ndarray) -> np.ndarray:
    """Map indices of the scan to those of the image; NaN outside the plane of a 2D image."""
    max_distance = geometries.image.step_lengths.max() / 2
    return geometries.scan.map_indices(scan_indices, geometries.image, max_distance)


def compute_volume_ratio(geometries: GeometryPair) -> float:
    """Return the size of the scan's central pixel divided by the size of an image pixel."""
    centre = (np.array(geometries.scan.shape)[:, None] - 1) / 2
    neighbours = centre + np.eye(len(centre))
    jacobian = map_to_image(geometries, neighbours) - map_to_image(geometries, centre)
    return float(np.sqrt(np.linalg.det(jacobian.T @ jacobian)))


def resample_array(values: np.ndarray, geometries: GeometryPair, spline_order: int) -> PixelArray:
    """Interpolate the last axes of `values` at the scan's pixel centres, with 0 outside them."""
    leading_shape = values.shape[: -len(geometries.image.dims)]
    support_box = _find_support_box(values, geometries)
    read_region = partial(_resample_region, values, geometries, spline_order, support_box)
    return load_by_region(read_region, leading_shape + geometries.scan.shape, values.dtype)


def count_pixels_outside(labels: np.ndarray, geometries: GeometryPair) -> dict[int, OffScanCount]:
    """Count the pixels of each non-zero label whose centres are outside the scan, if any are."""
    outside_counts: Counter[int] = Counter()
    total_counts: Counter[int] = Counter()
    max_distance = geometries.image.step_lengths.min() / 2
    flat_labels = labels.reshape(-1)
    for start in range(0, labels.size, _BATCH_PIXELS):
        flat_indices = start + np.flatnonzero(flat_labels[start : start + _BATCH_PIXELS])
        if flat_indices.size:
            indices = np.array(np.unravel_index(flat_indices, labels.shape))
            indices = indices[-len(geometries.image.dims) :]
            scan_points = geometries.image.map_indices(indices, geometries.scan, max_distance)
            is_outside = ~geometries.scan.contains(scan_points, TOLERANCE_PX)
            total_counts += _count_labels(flat_labels[flat_indices])
            outside_counts += _count_labels(flat_labels[flat_indices[is_outside]])
    return {
        label: OffScanCount(count, total_counts[label]) for label, count in outside_counts.items()
    }


def _count_labels(labels: np.ndarray) -> Counter[int]:
    values, pixel_counts = np.unique(labels, return_counts=True)
    return Counter(dict(zip(map(int, values), pixel_counts.tolist(), strict=True)))


def _find_support_box(values: np.ndarray, geometries: GeometryPair) -> Region:
    """Return a box of the scan outside which the interpolated `values` are 0."""
    full_box = tuple(slice(0, size) for size in geometries.scan.shape)
    axis_count = len(geometries.image.dims)
    if geometries.image.wcs is not None or axis_count != len(full_box) or not values.any():
        return full_box
    extents = []
    for axis in range(values.ndim - axis_count, values.ndim):
        other_axes = tuple(other for other in range(values.ndim) if other != axis)
        indices = np.flatnonzero(values.any(other_axes))
        extents.append((indices[0] - 1, indices[-1] + 1))
    corners = np.array(list(itertools.product(*extents))).T
    scan_points = geometries.image.map_indices(corners, geometries.scan)
    starts = np.floor(scan_points.min(axis=1)).astype(int).tolist()
    stops = (np.ceil(scan_points.max(axis=1)).astype(int) + 1).tolist()
    return tuple(map(slice, starts, stops, strict=True))


def _resample_region(
    values: np.ndarray,
    geometries: GeometryPair,
    spline_order: int,
    support_box: Region,
    region: Region,
) -> np.ndarray:
    """Interpolate `values` in `region` of the output, in batches of rows within `support_box`."""
    from scipy.ndimage import map_coordinates

    scan_axis_count = len(geometries.scan.dims)
    frames = values[region[:-scan_axis_count]].reshape(-1, *geometries.image.shape)
    region_shape = [span.stop - span.start for span in region]
    output = np.zeros((len(frames), *region_shape[-scan_axis_count:]), values.dtype)
    scan_region = region[-scan_axis_count:]
    box = [
        slice(max(span.start, support.start), min(span.stop, support.stop))
        for span, support in zip(scan_region, support_box, strict=True)
    ]
    if any(span.stop <= span.start for span in box):
        return output.reshape(region_shape)
    row_count = max(_BATCH_PIXELS // math.prod(span.stop - span.start for span in box[1:]), 1)
    for start in range(box[0].start, box[0].stop, row_count):
        batch = (slice(start, min(start + row_count, box[0].stop)), *box[1:])
        mesh = np.mgrid[batch]
        indices = map_to_image(geometries, mesh.reshape(scan_axis_count, -1))
        is_inside = geometries.image.contains(indices, TOLERANCE_PX)
        indices[:, ~is_inside] = 0
        if spline_order:  # Rounding errors would leak a neighbour into a pixel of sensitivity 0.
            nearest = np.rint(indices)
            np.copyto(indices, nearest, where=np.abs(indices - nearest) < TOLERANCE_PX)
        target = tuple(
            slice(span.start - origin.start, span.stop - origin.start)
            for span, origin in zip(batch, scan_region, strict=True)
        )
        for frame, output_frame in zip(frames, output, strict=True):
            samples = map_coordinates(frame, indices, order=spline_order, mode="nearest")
            output_frame[target] = (samples * is_inside).reshape(mesh.shape[1:])
    return output.reshape(region_shape)
