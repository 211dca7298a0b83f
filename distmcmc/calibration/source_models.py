"""Least-squares fits of pixel-integrated Gaussians to point sources and line segments.

`spacing` is the pixel size along each axis over the smallest one. Offsets and sigmas are in units
of that smallest size.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import numpy as np
from scipy import optimize, special

MIN_SIGMA_PX = 0.25  # A narrower peak is a hot pixel.
MAX_SIGMA_PX = 25.0
SIGNIFICANCE = 6.0  # Of a source's amplitude, in standard errors.
MAX_WINDOW_LENGTH = {2: 80, 3: 28}  # By the number of axes. A larger window is subsampled.
MAX_RELATIVE_MISFIT = 0.04  # The root mean square residual beyond noise, over the amplitude.

type SourceKind = Literal["point", "line"]


@dataclass(frozen=True, eq=False)
class SourceFit:
    """The Gaussian that fits one source.

    Attributes
    ----------
    kind
        The shape of the source.
    sigma, standard_error
        One value for each axis of a point, or one across a line, without the width of a pixel.
    amplitude
        The peak height above the local background, in the image's units.
    """

    kind: SourceKind
    sigma: np.ndarray
    standard_error: np.ndarray
    amplitude: float


class Window(NamedTuple):
    """The pixels around a peak, and their offsets from it as (axis, *values.shape)."""

    values: np.ndarray
    offsets: np.ndarray


class _ModelFit(NamedTuple):
    parameters: np.ndarray  # Of the model, without the background and the amplitude.
    source: SourceFit


def compute_support_radius(sigma: np.ndarray | float, spacing: np.ndarray | float) -> np.ndarray:
    """Compute the distance from its centre within which a source is not negligible."""
    return np.asarray(3 * sigma + 1.5 * spacing)


def extract_window(
    image: np.ndarray, peak_index: np.ndarray, radius: np.ndarray, spacing: np.ndarray
) -> Window:
    """Extract the pixels within `radius` of `peak_index` along each axis."""
    radius_px = np.rint(radius / spacing).astype(int)
    stride = -(-(2 * radius_px + 1) // MAX_WINDOW_LENGTH[image.ndim])
    start = (peak_index - radius_px).clip(0)
    stop = np.minimum(peak_index + radius_px + 1, image.shape)
    slices = tuple(map(slice, start, stop, stride, strict=True))
    return Window(image[slices], ((np.mgrid[slices].T - peak_index) * spacing).T)


def rotate_offsets(offsets: np.ndarray, angle: float) -> np.ndarray:
    """Rotate (y, x) on axis 0 to (across, along) a line whose normal is `angle` radians from y."""
    cos = np.cos(angle)
    sin = np.sin(angle)
    return np.tensordot([[cos, sin], [-sin, cos]], offsets, 1)


def fit_point_source(
    image: np.ndarray, peak_index: np.ndarray, initial_sigma: np.ndarray, spacing: np.ndarray
) -> SourceFit | None:
    """Fit an axis-aligned Gaussian at `peak_index`. Return None if the fit is not valid."""
    model = partial(_evaluate_point_model, spacing)
    parameters = np.append(initial_sigma, np.zeros(image.ndim))
    for _ in range(2):  # The first fit sets the window of the second.
        radius = compute_support_radius(parameters[: image.ndim], spacing)
        window = extract_window(image, peak_index, radius, spacing)
        mask = np.ones(window.values.shape, bool)
        fit = _fit_model("point", model, parameters, window, mask, spacing)
        if fit is None:
            return None
        parameters, source = fit
        if (np.abs(parameters[image.ndim :]) > source.sigma + spacing).any():
            return None
    return source


def fit_line_source(
    image: np.ndarray,
    peak_index: np.ndarray,
    initial_sigma: float,
    initial_angle: float,
    spacing: np.ndarray,
) -> SourceFit | None:
    """Fit a segment of a Gaussian ridge at `peak_index`. Return None if the fit is not valid."""
    model = partial(_evaluate_line_model, spacing)
    parameters = np.array([initial_sigma, 0, initial_angle, 0, 0])
    for _ in range(2):  # The first fit sets the window of the second.
        sigma, _, angle = parameters[:3]
        radius = compute_support_radius(sigma, spacing.max())
        window = extract_window(image, peak_index, 1.5 * radius, spacing)
        mask = (np.abs(rotate_offsets(window.offsets, angle)) <= radius).all(axis=0)
        fit = _fit_model("line", model, parameters, window, mask, spacing[:1])
        if fit is None:
            return None
        parameters, source = fit
        sigma, centre = parameters[:2]
        if abs(centre) > 2 * sigma + spacing.max():
            return None
    return source


def _evaluate_point_model(
    spacing: np.ndarray, parameters: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """Average a unit-height Gaussian over each pixel. `parameters` are its sigmas and centre."""
    sigma, centre = parameters.reshape(2, -1, 1)
    half_pixel = spacing[:, None] / 2
    upper_mass = special.ndtr((offsets - centre + half_pixel) / sigma)
    lower_mass = special.ndtr((offsets - centre - half_pixel) / sigma)
    axis_means = (upper_mass - lower_mass) * sigma * np.sqrt(2 * np.pi) / (2 * half_pixel)
    return np.asarray(axis_means.prod(axis=0))


def _evaluate_line_model(
    spacing: np.ndarray, parameters: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """Average a Gaussian ridge over each pixel, by Gauss-Legendre quadrature.

    The height of the ridge is quadratic along the line, and is 1 at offset 0.
    """
    sigma, centre, angle, slope, curvature = parameters
    across, along = rotate_offsets(offsets, angle)
    nodes, weights = special.roots_legendre(3)
    node_offsets = np.array(list(itertools.product(nodes, nodes))).T * spacing[:, None] / 2
    nodes_across = rotate_offsets(node_offsets, angle)[0]
    node_values = np.exp(-0.5 * ((across[:, None] + nodes_across - centre) / sigma) ** 2)
    pixel_means = node_values @ np.outer(weights, weights).ravel() / 4
    relative_along = along / np.abs(offsets).max()
    return np.asarray(pixel_means * (1 + slope * relative_along + curvature * relative_along**2))


def _fit_model(
    kind: SourceKind,
    model: Callable[[np.ndarray, np.ndarray], np.ndarray],
    initial_parameters: np.ndarray,
    window: Window,
    mask: np.ndarray,
    spacing: np.ndarray,
) -> _ModelFit | None:
    """Fit background + amplitude * `model` to the pixels in `mask`. Return None if it is not valid.

    The first `len(spacing)` parameters of `model` are sigmas. The fit is unweighted, so that the
    core determines the width rather than the scatter tails, and the image's unit does not matter.
    """
    value_range = np.ptp(window.values[mask])
    if value_range == 0 or mask.sum() < 2 * (len(initial_parameters) + 2):
        return None
    offsets = window.offsets[:, mask]
    scaled_values = window.values[mask] / value_range

    def compute_residuals(unknowns: np.ndarray) -> np.ndarray:
        background, amplitude = unknowns[:2]
        return np.asarray(background + amplitude * model(unknowns[2:], offsets) - scaled_values)

    initial_unknowns = [scaled_values.min(), 1, *initial_parameters]
    solution = optimize.least_squares(compute_residuals, initial_unknowns, max_nfev=20)
    background, amplitude = solution.x[:2]
    parameters = solution.x[2:]
    sigma = parameters[: len(spacing)]
    # The HC2 sandwich estimator, because the noise variance differs between pixels.
    influence = np.linalg.pinv(solution.jac)
    leverage = np.einsum("ij,ji->i", solution.jac, influence)
    errors = np.sqrt(influence**2 @ (solution.fun**2 / (1 - leverage).clip(0.05)))
    residuals = np.zeros(mask.shape)
    residuals[mask] = solution.fun
    is_valid = (
        amplitude > max(SIGNIFICANCE * errors[1], background / 2)
        and ((sigma > MIN_SIGMA_PX * spacing) & (sigma < MAX_SIGMA_PX * spacing)).all()
        and _estimate_misfit(residuals, mask.sum()) < MAX_RELATIVE_MISFIT * amplitude
    )
    if not is_valid:
        return None
    sigma_error = errors[2 : 2 + len(spacing)]
    return _ModelFit(parameters, SourceFit(kind, sigma, sigma_error, amplitude * value_range))


def _estimate_misfit(residuals: np.ndarray, pixel_count: int) -> float:
    """Estimate the systematic residual as the root of the significant lag-1 autocovariance.

    Noise is independent between pixels, so it does not contribute.
    """
    axis_products = []
    for axis in range(residuals.ndim):
        rows = np.moveaxis(residuals, axis, 0)
        axis_products.append((rows[1:] * rows[:-1]).ravel())
    products = np.concatenate(axis_products)
    significant_sum = products.sum() - 2 * np.linalg.norm(products)
    return float(np.sqrt(max(significant_sum, 0) / (residuals.ndim * pixel_count)))
