"""The two phantoms of Zhang, Aykroyd and Tsoumpas (2024), as described in their section 2.2.

Lengths are in pixels of the paper's grid, whose rows and columns are numbered from 1.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from distmcmc.simulation.raster import Coordinates, Raster

SHAPE = (29, 58)
SHARP_PEAK = 1099.0
SMOOTH_PEAK = 400.0
SMOOTH_BACKGROUND = 75.0

#: The standard deviation of the Gaussian that smooths phantom II. The paper does not state it.
SMOOTHING_SIGMA = 1.0

REGION_NAMES = (
    "hot edge, disc",
    "hot edge, small shapes",
    "hot inside, disc",
    "hot inside, small shapes",
    "background, left",
    "background, right",
    "cold edge, disc",
    "cold edge, small shapes",
)


def rasterise_sharp(coordinates: Coordinates) -> Raster:
    """Rasterise phantom I: a disc, two rectangles and an irregular shape on a zero background.

    As in the paper, row 20 intersects two small shapes, one of them in columns 37 to 42, and
    column 36 intersects only the disc.
    """
    row, column = (
        (coordinate + 1) * length / 2 + 0.5
        for coordinate, length in zip(coordinates, SHAPE, strict=True)
    )

    def create_rectangle(top: int, bottom: int, left: int, right: int) -> NDArray[np.bool_]:
        is_in_rows = (top - 0.5 <= row) & (row < bottom + 0.5)
        return is_in_rows & (left - 0.5 <= column) & (column < right + 0.5)

    disc = np.hypot(row - 9, column - 34) < 6.5
    rectangles = create_rectangle(5, 11, 8, 19) | create_rectangle(18, 24, 10, 17)
    irregular_shape = create_rectangle(19, 22, 37, 42) | create_rectangle(22, 24, 40, 44)
    small_shapes = rectangles | irregular_shape
    labels = _label_regions(disc, small_shapes, is_left=coordinates[1] < 0)
    return Raster((disc | small_shapes).astype(float), labels)


def rasterise_smooth(coordinates: Coordinates) -> Raster:
    """Rasterise phantom II: phantom I, smoothed and on a uniform nonzero background."""
    sharp_activity, labels = rasterise_sharp(coordinates)
    background = SMOOTH_BACKGROUND / SMOOTH_PEAK
    sigmas_px = SMOOTHING_SIGMA / _compute_spacing(sharp_activity.shape)
    smoothed_activity = ndimage.gaussian_filter(sharp_activity, sigmas_px)
    return Raster(background + (1 - background) * smoothed_activity, labels)


def _compute_spacing(shape: tuple[int, ...]) -> NDArray[np.float64]:
    """Return the pixel size of a grid of `shape`, in pixels of the paper's grid."""
    return np.divide(SHAPE, shape)


def _label_regions(
    disc: NDArray[np.bool_], small_shapes: NDArray[np.bool_], is_left: NDArray[np.bool_]
) -> NDArray[np.uint8]:
    """Label the pixels in the order of `REGION_NAMES`.

    The hot and cold edges are the one-pixel bands inside and outside a shape's boundary. The
    background is more than three pixels from every shape.
    """
    is_hot = disc | small_shapes
    spacing = _compute_spacing(disc.shape)
    edge_width = max(1, *spacing) * (1 + 1e-9)

    def compute_distance(mask: NDArray[np.bool_]) -> NDArray[np.float64]:
        if not mask.any():
            return np.full(mask.shape, np.inf)
        return np.asarray(ndimage.distance_transform_edt(~mask, spacing))

    is_edge = compute_distance(~is_hot) <= edge_width
    is_background = compute_distance(is_hot) > 3 * edge_width
    masks = [  # A pixel gets the label of the first mask that contains it.
        disc & is_edge,
        small_shapes & is_edge,
        disc,
        small_shapes,
        is_background & is_left,
        is_background,
        compute_distance(disc) <= edge_width,
        compute_distance(small_shapes) <= edge_width,
    ]
    return np.select(masks, range(1, len(masks) + 1)).astype(np.uint8)
