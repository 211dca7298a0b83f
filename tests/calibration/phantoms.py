"""Synthetic images with known widths and activities."""

import numpy as np
from scipy import ndimage, sparse

from distmcmc.model.psf import FWHM_PER_SIGMA


def average_over_pixels(function, shape, oversampling=5):
    """Average `function`, which takes one fractional index for each axis, over each pixel."""
    coordinates = [
        (np.arange(length * oversampling) + 0.5) / oversampling - 0.5 for length in shape
    ]
    values = function(*np.meshgrid(*coordinates, indexing="ij", sparse=True)).astype(float)
    split_shape = [size for length in shape for size in (length, oversampling)]
    return values.reshape(split_shape).mean(tuple(range(1, 2 * len(shape), 2)))


def render_line_sources(fwhm, degrees, offsets=(0.3,), length=96, spacing=(1, 1)):
    """Render parallel lines of height about 1, with non-uniform activity along them."""
    cos = np.cos(np.radians(degrees))
    sin = np.sin(np.radians(degrees))

    def compute_activity(row, column):
        y = (row - length / 2) * spacing[0]
        x = (column - length / 2) * spacing[1]
        across = (y * cos + x * sin - np.reshape(offsets, (-1, 1, 1))) * FWHM_PER_SIGMA / fwhm
        along = x * cos - y * sin
        return np.exp(-0.5 * across**2).sum(axis=0) * (1 + 0.3 * np.sin(along / 25))

    return average_over_pixels(compute_activity, (length, length))


def render_point_sources(fwhm, centres, shape):
    """Render Gaussians of height 1, with one `fwhm` in pixels for each axis."""
    sigmas = np.divide(fwhm, FWHM_PER_SIGMA)

    def compute_activity(*indices):
        activity = 0
        for centre in centres:
            squared_radius = sum(
                ((index - mean) / sigma) ** 2
                for index, mean, sigma in zip(indices, centre, sigmas, strict=True)
            )
            activity += np.exp(-0.5 * squared_radius)
        return activity

    return average_over_pixels(compute_activity, shape)


def render_cylinder_phantom(shape):
    """Render a cylinder of activity 1 on a zero background, with a hot and a cold insert."""
    *z, y, x = np.meshgrid(*(np.linspace(-1, 1, length) for length in shape), indexing="ij")
    z_squared = z[0] ** 2 if z else 0
    is_hot = (y - 0.3) ** 2 + x**2 + z_squared < 0.03
    is_cold = (y + 0.3) ** 2 + (x - 0.2) ** 2 + z_squared < 0.03
    return ndimage.gaussian_filter((np.hypot(y, x) < 0.85) + 5.0 * is_hot - is_cold, 1.0).clip(0)


def reconstruct_mlem(activity, rng, iteration_count, filter_sigma, angle_count=48):
    """Reconstruct each slice from noisy parallel projections, and apply a Gaussian filter."""
    length = activity.shape[-1]
    matrix = _build_projection_matrix(length, angle_count)
    counts = rng.poisson(matrix @ activity.reshape(-1, length**2).T)
    image = np.ones((length**2, counts.shape[1]))
    for _ in range(iteration_count):
        image *= matrix.T @ (counts / (matrix @ image + 1e-12))
    return ndimage.gaussian_filter(image.T.reshape(activity.shape), filter_sigma)


def _build_projection_matrix(length, angle_count):
    """Build a parallel-beam projector that splits each pixel linearly between two bins."""
    y, x = np.indices((length, length)).reshape(2, -1) - (length - 1) / 2
    angles = np.linspace(0, np.pi, angle_count, endpoint=False)[:, None]
    central_bins = length * (1 + 2 * np.arange(angle_count)[:, None])
    positions = (y * np.cos(angles) + x * np.sin(angles) + central_bins).ravel()
    rows = np.floor(positions).astype(int)
    columns = np.tile(np.arange(length**2), angle_count)
    upper_weights = positions - rows
    weights = np.r_[1 - upper_weights, upper_weights] / angle_count
    return sparse.csr_array((weights, (np.r_[rows, rows + 1], np.r_[columns, columns])))
