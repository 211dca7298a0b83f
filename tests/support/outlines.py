"""Scenes of objects on a grid, each with an outline that is right or wrong in a stated way.

The calibration of regional intervals was tuned on `create_ellipse_scene`. `create_irregular_scene`
took no part in that, and is the one on which coverage is reported.
"""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from distmcmc.model.psf import Psf

OUTLINE_KINDS = (
    *("hot aligned", "hot subpixel", "cold", "blob", "shifted"),
    *("eroded", "dilated", "point source", "empty", "touching"),
)


class OutlineScene(NamedTuple):
    truth: np.ndarray
    labels: np.ndarray  # Object i has the label i + 1.
    kinds: list[str]
    background: np.ndarray  # The truth without the objects.
    sigma_px: float
    peak: float

    def draw_counts(self, rng, width_factor=1.0):
        """Draw a scan whose PSF is `width_factor` times as wide as `sigma_px`."""
        shape = self.truth.shape
        psf = Psf.create_gaussian([self.sigma_px * width_factor] * len(shape), shape)
        return rng.poisson(psf.convolve(self.truth) / psf.convolve(np.ones(shape)))


def _get_cell_coordinates(cell_length, axis_count, rng):
    """Return (axis, *subpixels): coordinates from a random point near the centre of a cell."""
    subsampling = 4 if axis_count == 2 else 3
    coordinates = (np.indices((cell_length * subsampling,) * axis_count) + 0.5) / subsampling
    centre = cell_length / 2 + rng.uniform(-1, 1, axis_count)
    return (coordinates.T - centre).T


def _average_subpixels(image, cell_length):
    shape = (cell_length, len(image) // cell_length) * image.ndim
    return image.reshape(shape).mean(tuple(range(1, 2 * image.ndim, 2)))


def _draw_direction(axis_count, rng):
    direction = rng.standard_normal(axis_count)
    return direction / np.linalg.norm(direction)


def _create_object(kind, relative_radius, coordinates, cell_length, rng):
    """Return the profile and the outline of an object that ends where `relative_radius` is 1."""
    axis_count = len(coordinates)
    profile = _average_subpixels(relative_radius < 1, cell_length)
    outline = profile >= 0.5
    match kind:
        case "hot aligned":
            profile = outline.astype(float)
        case "blob":
            profile = _average_subpixels(0.5 ** (relative_radius**2), cell_length)
        case "shifted":
            outline = np.roll(outline, rng.choice([-1, 1]), rng.integers(axis_count))
        case "eroded" if ndimage.binary_erosion(outline).any():
            outline = ndimage.binary_erosion(outline)
        case "dilated":
            outline = ndimage.binary_dilation(outline, iterations=2)
        case "point source":
            profile = np.zeros(outline.shape)
            profile[(cell_length // 2,) * axis_count] = 8 * 3 ** (axis_count - 2)
        case "empty":
            profile = np.zeros(outline.shape)
        case "touching":  # A neighbour of another activity lies along one side.
            position = np.tensordot(_draw_direction(axis_count, rng), coordinates, 1)
            is_neighbour = (relative_radius >= 1) & (relative_radius < 1.9) & (position > 1)
            profile += rng.uniform(0.4, 1.8) * _average_subpixels(is_neighbour, cell_length)
    return profile, outline


def _list_cells(seed, axis_count, cell_length):
    """Yield the label, the kind and the slices of each cell. The kinds are equally frequent."""
    cells = list(product(range(4 if axis_count == 2 else 2), repeat=axis_count))
    for index, cell in enumerate(cells):
        kind = OUTLINE_KINDS[(7 * seed + index) % len(OUTLINE_KINDS)]
        yield index + 1, kind, tuple(slice(i * cell_length, (i + 1) * cell_length) for i in cell)


def _draw_acquisition(rng, axis_count, sigma_px, peak):
    """Return the PSF's sigma, the peak counts, the objects' scale and the length of a cell."""
    sigma_px = sigma_px or float(np.exp(rng.uniform(*np.log([0.7, 3 if axis_count == 2 else 1.7]))))
    peak = peak or float(np.exp(rng.uniform(*np.log([3, 1000]))))
    scale = max(1, sigma_px / 1.7) if axis_count == 2 else 0.8
    return sigma_px, peak, scale, round(26 * scale)


def create_ellipse_scene(seed, axis_count=2, sigma_px=None, peak=None):
    """Create uniform ellipses on a sloping background."""
    rng = np.random.default_rng([1, seed])
    sigma_px, peak, scale, cell_length = _draw_acquisition(rng, axis_count, sigma_px, peak)
    shape = ((4 if axis_count == 2 else 2) * cell_length,) * axis_count
    position = np.tensordot(_draw_direction(axis_count, rng), np.indices(shape) / shape[0] - 0.5, 1)
    background = peak * rng.uniform(0.08, 0.3) * (1 + rng.uniform(0, 1) * position)
    truth = background.copy()
    labels = np.zeros(shape, int)
    kinds = []
    for label, kind, cell in _list_cells(seed, axis_count, cell_length):
        coordinates = _get_cell_coordinates(cell_length, axis_count, rng)
        radii = scale * rng.uniform(2.8, 6) * rng.uniform(0.85, 1.15, axis_count)
        relative_radius = np.linalg.norm((coordinates.T / radii).T, axis=0)
        profile, outline = _create_object(kind, relative_radius, coordinates, cell_length, rng)
        is_cold = kind == "cold"
        contrast = (
            -rng.uniform(0.6, 1) * background[cell] if is_cold else rng.uniform(0.5, 1) * peak
        )
        truth[cell] += contrast * profile
        labels[cell][outline] = label
        kinds.append(kind)
    return OutlineScene(truth, labels, kinds, background, sigma_px, peak)


def _draw_smooth_field(shape, sigma_px, rng):
    field = ndimage.gaussian_filter(rng.standard_normal(shape), sigma_px, mode="wrap")
    return (field - field.mean()) / field.std()


def create_irregular_scene(seed, axis_count=2, sigma_px=None, peak=None):
    """Create lobed, non-uniform objects on a lumpy background."""
    rng = np.random.default_rng([2, seed])
    sigma_px, peak, scale, cell_length = _draw_acquisition(rng, axis_count, sigma_px, peak)
    shape = ((4 if axis_count == 2 else 2) * cell_length,) * axis_count
    lumps = _draw_smooth_field(shape, 9 * scale, rng)
    background = peak * rng.uniform(0.05, 0.35) * np.exp(0.2 * lumps)
    texture = np.exp(0.12 * _draw_smooth_field(shape, 2.5 * scale, rng))
    truth = background.copy()
    labels = np.zeros(shape, int)
    kinds = []
    for label, kind, cell in _list_cells(seed, axis_count, cell_length):
        coordinates = _get_cell_coordinates(cell_length, axis_count, rng)
        distance = np.linalg.norm(coordinates, axis=0)
        log_radius = np.log(scale * rng.uniform(2.6, 6))
        for lobe_count in 2, 3, 4:
            cosine = np.tensordot(_draw_direction(axis_count, rng), coordinates, 1) / distance
            angle = np.arccos(cosine.clip(-1, 1))
            log_radius = log_radius + rng.uniform(0, 0.4) / lobe_count * np.cos(lobe_count * angle)
        relative_radius = distance / np.exp(log_radius)
        profile, outline = _create_object(kind, relative_radius, coordinates, cell_length, rng)
        if kind == "cold":
            truth[cell] *= 1 - rng.uniform(0.5, 1) * profile
        else:
            truth[cell] += rng.uniform(0.3, 1) * peak * texture[cell] * profile
        labels[cell][outline] = label
        kinds.append(kind)
    return OutlineScene(truth, labels, kinds, background, sigma_px, peak)
