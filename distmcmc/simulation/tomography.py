"""A system matrix for parallel-beam tomography."""

import math

import numpy as np
from scipy import sparse

from distmcmc.parsing.values import validate_integer

MAX_AXIS_LENGTH = 2**16


def parallel_beam(axis_length: int, angles: int) -> sparse.csr_array:
    """Build the system matrix of a pixel-driven parallel-beam projector.

    At each angle, a pixel's centre is projected onto the detector, and its activity is divided
    between the two nearest bins by linear interpolation. Bins are one pixel wide.

    Parameters
    ----------
    axis_length
        The number of pixels along each axis of the square image.
    angles
        The number of projection angles, evenly spaced in [0°, 180°).

    Returns
    -------
    scipy.sparse.csr_array
        A matrix for the argument `matrix` of `sample`, with the shape (angles * bin_count,
        axis_length**2), where ``bin_count = ceil(axis_length * sqrt(2)) + 2``. Rows are in the C
        order of (angle, bin), and columns in that of (y, x). Each column sums to `angles`.
    """
    axis_length = validate_integer(axis_length, "axis_length", 1, MAX_AXIS_LENGTH)
    angle_count = validate_integer(angles, "angles", 1, MAX_AXIS_LENGTH)
    bin_count = math.ceil(axis_length * math.sqrt(2)) + 2
    pixel_count = axis_length**2
    y, x = np.indices((axis_length, axis_length)).reshape(2, 1, -1) - (axis_length - 1) / 2
    angle_indices = np.arange(angle_count)[:, None]
    angles_rad = np.pi * angle_indices / angle_count
    bin_positions = x * np.cos(angles_rad) + y * np.sin(angles_rad) + (bin_count - 1) / 2
    lower_rows = angle_indices * bin_count + bin_positions.astype(int)
    upper_weights = bin_positions % 1
    weights = np.ravel([1 - upper_weights, upper_weights])
    rows = np.ravel([lower_rows, lower_rows + 1])
    columns = np.tile(np.arange(pixel_count), 2 * angle_count)
    return sparse.csr_array(
        (weights, (rows, columns)), shape=(angle_count * bin_count, pixel_count)
    )
