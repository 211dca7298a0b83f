"""Detection of the field of view: the pixels of a frame that the instrument measured."""

from functools import reduce
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy import ndimage
from scipy.spatial import ConvexHull, QhullError

from distmcmc.calibration.inputs import ensure_scan
from distmcmc.config.data import ImageSource
from distmcmc.formats.read_errors import wrap_read_errors

# Of the frame's area, and of one of its axes. A smaller support is a source on an empty background.
MIN_AREA_FRACTION = 0.1
MIN_EXTENT_FRACTION = 2 / 3
MIN_SOURCE_PEAK_COUNTS = 5  # Sparse counts in air also form islands, but do not reach this.

PROFILE_LAYER_COUNT = 6
MIN_EDGE_COUNTS = 20  # With fewer in the outer two layers, an edge cannot be detected.
# The mean of the outer two layers over that of the next four, at an edge whose outermost layer is
# dense or sparse in counts. The blurred outline of an object ends sparse, with a lower ratio.
MIN_DENSE_EDGE_RATIO = 0.1
MIN_SPARSE_EDGE_RATIO = 0.4

# The relative deficit of a partially covered layer, outermost first. A small deficit in the second
# layer does not indicate partial coverage.
MIN_RIM_DEFICITS = (0.02, 0.15)
RIM_SIGNIFICANCE = 2.5  # In standard errors.
NARROW_FILTER_SIGMA_PX = 1.0
WIDE_FILTER_SIGMA_PX = 4.0
MAX_COVERAGE = 20  # Noise can raise the coverage above 1, as for a single count in a sparse scan.

MIN_CIRCLE_RADIUS_FRACTION = 0.4  # Of the frame's shorter axis.
MIN_CIRCLE_FILL_FRACTION = 0.99
CIRCLE_MARGIN_PX = 1.5


class _LayerProfile(NamedTuple):
    """The counts and the pixels in each of the outer layers along a facet, outermost first."""

    counts: np.ndarray
    pixel_counts: np.ndarray


def detector_field(scan: ImageSource) -> np.ndarray | None:
    """Find the pixels that lie entirely inside a gamma camera's field of view.

    The field is convex, so its edges are among the facets of the convex hull of the counts. A facet
    is an edge only if the counts stop abruptly there. Where they decrease gradually, the zeros
    beyond it are measurements.

    Parameters
    ----------
    scan
        A path, an array, or a result of `distmcmc.read`. All frames are summed.

    Returns
    -------
    numpy.ndarray or None
        A boolean (y, x) mask. None if the field covers the whole frame, or if `scan` is not a
        planar gamma-camera scan.
    """
    scan = ensure_scan(scan)
    if not scan.attrs.get("detector_field") or "z" in scan.dims:
        return None
    counts = _sum_to_plane(scan)
    hull = _compute_convex_hull((counts > 0) & ~_find_isolated_sources(counts))
    if hull is None or hull.volume < MIN_AREA_FRACTION * counts.size:
        return None
    extents = np.ptp(hull.points, axis=0) + 1
    if (extents < MIN_EXTENT_FRACTION * np.array(counts.shape)).all():
        return None
    hull_depth = reduce(
        np.minimum, (_compute_layer_indices(facet, counts.shape) for facet in hull.equations)
    )
    field = np.ones(counts.shape, bool)
    for facet in hull.equations:
        layers = _compute_layer_indices(facet, counts.shape)
        outside_count = int(np.count_nonzero(counts[layers < 0]))
        if _is_field_edge(_compute_profile(counts, layers, hull_depth >= 0), outside_count):
            # Only pixels nearest to this facet, so that the rims of the others do not bias it.
            profile = _compute_profile(counts, layers, hull_depth == layers)
            field &= layers >= _count_partial_layers(profile)
    return None if field.all() or not field.any() else field


def estimate_detector_coverage(scan: xr.DataArray) -> np.ndarray | None:
    """Estimate the relative exposure of each (y, x) pixel. Return None if `detector_field` does.

    The exposure is 1 inside the field. Outside it, it is the pixel's counts over the local mean at
    the nearest pixel inside. So no count is dropped, the rim has the level of the interior, and
    zeros become missing data.
    """
    field = detector_field(scan)
    if field is None:
        return None
    counts = _sum_to_plane(scan)
    nearest_inside = tuple(
        ndimage.distance_transform_edt(~field, return_distances=False, return_indices=True)
    )
    narrow_mean = _compute_masked_mean(counts, field, NARROW_FILTER_SIGMA_PX)[nearest_inside]
    wide_mean = _compute_masked_mean(counts, field, WIDE_FILTER_SIGMA_PX)[nearest_inside]
    level = np.maximum(narrow_mean, wide_mean / 2)  # With sparse counts, the narrow mean can be 0.
    coverage = np.divide(counts, level, out=np.sign(counts), where=level > 0)
    return np.where(field, 1, coverage.clip(0, MAX_COVERAGE))


def reconstruction_field(scan: ImageSource) -> np.ndarray | None:
    """Find the circular field of view of a reconstruction that is exactly 0 outside it.

    Parameters
    ----------
    scan
        A path, an array, or a result of `distmcmc.read`. All slices and frames are summed.

    Returns
    -------
    numpy.ndarray or None
        A boolean (y, x) mask, or None if the non-zero pixels do not form such a circle.
    """
    is_nonzero = _sum_to_plane(ensure_scan(scan)) > 0
    if is_nonzero.all() or not is_nonzero.any():
        return None
    y, x = np.ogrid[: is_nonzero.shape[0], : is_nonzero.shape[1]]
    centre_y, centre_x = ndimage.center_of_mass(is_nonzero)
    distance = np.hypot(y - centre_y, x - centre_x)
    radius = distance[is_nonzero].max()
    is_interior = distance < radius - CIRCLE_MARGIN_PX
    is_disc = (
        radius > MIN_CIRCLE_RADIUS_FRACTION * min(is_nonzero.shape)
        and is_nonzero[is_interior].mean() > MIN_CIRCLE_FILL_FRACTION
    )
    if not is_disc or (distance <= radius).all():
        return None
    return np.asarray(ndimage.binary_fill_holes(is_nonzero) | is_interior)


def _compute_masked_mean(counts: np.ndarray, mask: np.ndarray, sigma_px: float) -> np.ndarray:
    """Compute the Gaussian-weighted mean of `counts` within `mask` (normalized convolution)."""
    weighted_sum = ndimage.gaussian_filter(counts * mask, sigma_px)
    weight_sum = ndimage.gaussian_filter(mask.astype(float), sigma_px)
    return np.asarray(weighted_sum / weight_sum.clip(1e-30))


def _sum_to_plane(scan: xr.DataArray) -> np.ndarray:
    """Sum over all axes but y and x, and drop the sign: negative pixels were measured too."""
    with wrap_read_errors("the scan's pixels"):
        total = scan.transpose(..., "y", "x").data.sum(tuple(range(scan.ndim - 2)), dtype=float)
        return np.asarray(np.abs(np.nan_to_num(np.asarray(total), posinf=0, neginf=0)))


def _find_isolated_sources(counts: np.ndarray) -> np.ndarray:
    """Mask the bright islands that are too small to be the field. Zeros around them are data."""
    islands, island_count = ndimage.label(counts > 0, np.ones((3, 3)))
    is_source = np.zeros(island_count + 1, bool)
    island_slices = ndimage.find_objects(islands)
    for island in np.unique(islands[counts >= MIN_SOURCE_PEAK_COUNTS]):
        extents = [axis.stop - axis.start for axis in island_slices[island - 1]]
        is_source[island] = (extents < MIN_EXTENT_FRACTION * np.array(counts.shape)).all()
    return np.asarray(ndimage.binary_dilation(is_source[islands], np.ones((5, 5))))


def _compute_convex_hull(is_nonzero: np.ndarray) -> ConvexHull | None:
    """Compute the hull without isolated pixels: a count outside the field would hide its edge."""
    nearby_count = ndimage.convolve(is_nonzero.astype(np.uint8), np.ones((5, 5)), mode="constant")
    support = is_nonzero & (nearby_count > 1)
    try:
        return ConvexHull(np.argwhere(support & ~ndimage.binary_erosion(support)))
    except QhullError, ValueError:  # There are no points, or they are collinear.
        return None


def _compute_layer_indices(facet: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Compute each pixel's depth inside `facet`, which is negative outside it.

    `facet` is a row of `ConvexHull.equations`. The unit is a pixel's extent along its normal.
    """
    y, x = np.ogrid[: shape[0], : shape[1]]
    normal_y, normal_x, offset = facet
    depth = -(normal_y * y + normal_x * x + offset) / (abs(normal_y) + abs(normal_x))
    return np.asarray(np.floor(depth + 1e-6), int)


def _compute_profile(counts: np.ndarray, layers: np.ndarray, mask: np.ndarray) -> _LayerProfile:
    is_included = mask & (layers >= 0) & (layers < PROFILE_LAYER_COUNT)
    layer_indices = layers[is_included]
    return _LayerProfile(
        counts=np.bincount(layer_indices, counts[is_included], minlength=PROFILE_LAYER_COUNT),
        pixel_counts=np.bincount(layer_indices, minlength=PROFILE_LAYER_COUNT).clip(1),
    )


def _is_field_edge(profile: _LayerProfile, outside_count: int) -> bool:
    """Test whether the counts stop abruptly, with `outside_count` non-zero pixels beyond them."""
    counts, pixel_counts = profile
    outer_counts = counts[:2].sum()
    is_dense = counts[0] >= max(pixel_counts[0], MIN_EDGE_COUNTS)
    min_ratio = MIN_DENSE_EDGE_RATIO if is_dense else MIN_SPARSE_EDGE_RATIO
    outer_mean = outer_counts / pixel_counts[:2].sum()
    is_abrupt = outer_mean >= min_ratio * counts[2:].sum() / pixel_counts[2:].sum()
    return bool(is_abrupt and outer_counts >= max(MIN_EDGE_COUNTS, 10 * outside_count))


def _count_partial_layers(profile: _LayerProfile) -> int:
    """Count the partially covered outer layers, whose mean is below the trend of the inner ones."""
    pixel_counts = profile.pixel_counts
    means = profile.counts / pixel_counts
    for layer, min_deficit in enumerate(MIN_RIM_DEFICITS):
        mean, inner_mean, innermost_mean = means[layer : layer + 3]
        error = np.sqrt(inner_mean / pixel_counts[layer] + inner_mean / pixel_counts[layer + 1])
        slope = max(innermost_mean - inner_mean - 2 * error, 0)
        if inner_mean - slope - mean <= max(min_deficit * inner_mean, RIM_SIGNIFICANCE * error):
            return layer
    return len(MIN_RIM_DEFICITS)
