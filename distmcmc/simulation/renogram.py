"""A simulated renogram: a bolus through the heart, then uptake and washout in two kidneys."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from distmcmc.errors import InputError
from distmcmc.model.scan import create_time_coordinates
from distmcmc.simulation.phantoms import ScanDefaults
from distmcmc.simulation.raster import Coordinates, blur_activity, create_coordinates, format_fwhm

REGION_NAMES = ("left", "right", "background", "heart")
LEFT_KIDNEY_FRACTION = 0.3
RENOGRAM_DEFAULTS = ScanDefaults(shape=(120, 128, 128), peak=10, sigma=1.3, axis_counts=(3,))

_FLOW_PHASE_DURATION_S = 60  # Covered by the first quarter of the frames.
_STUDY_DURATION_S = 1410
_TIME_STEP_S = 0.1
_MAX_FRAME_COUNT = 1200


class _ProjectedEllipsoid(NamedTuple):
    """An ellipsoid in posterior view, in normalised coordinates."""

    centre_y: float
    centre_x: float
    radius_y: float
    radius_x: float

    def compute_thickness(self, coordinates: Coordinates, margin: float = 0) -> NDArray[np.float64]:
        """Return the thickness relative to the maximum, with `margin` added to both radii."""
        y, x = coordinates
        y_squared = ((y - self.centre_y) / (self.radius_y + margin)) ** 2
        x_squared = ((x - self.centre_x) / (self.radius_x + margin)) ** 2
        return np.sqrt(np.maximum(1 - y_squared - x_squared, 0))


_LEFT_KIDNEY = _ProjectedEllipsoid(0.05, -0.36, 0.24, 0.14)
_RIGHT_KIDNEY = _ProjectedEllipsoid(0.05, 0.36, 0.24, 0.14)
_HEART = _ProjectedEllipsoid(-0.66, -0.05, 0.15, 0.17)
_BLADDER = _ProjectedEllipsoid(0.78, 0, 0.11, 0.14)
_LEFT_BACKGROUND = _ProjectedEllipsoid(0.55, -0.36, 0.1, 0.18)
_RIGHT_BACKGROUND = _ProjectedEllipsoid(0.55, 0.36, 0.1, 0.18)


def renogram(
    shape: Sequence[int] = RENOGRAM_DEFAULTS.shape,
    peak: float = RENOGRAM_DEFAULTS.peak,
    sigma: float = RENOGRAM_DEFAULTS.sigma,
    seed: int = 0,
) -> xr.Dataset:
    """Simulate a dynamic renal scan of 23.5 minutes, in posterior view.

    The kidneys are of equal size, and the left one has 30% of their total activity. The first
    quarter of the frames covers the first minute.

    Parameters
    ----------
    shape
        The axis lengths (time, y, x), with 2 to 1,200 frames.
    peak
        The maximum over the frames of the right kidney's expected counts in its central pixel,
        before blurring.
    sigma
        The standard deviation of the Gaussian PSF, in pixels.
    seed
        The seed of the Poisson noise.

    Returns
    -------
    xarray.Dataset
        `counts` (time, y, x), `truth` (time, y, x) in counts/s, and the label image `regions`
        (y, x), which includes a margin around each organ. The coordinates `time` and
        `frame_duration` are in s. The attributes are those of `simulate`.
    """
    frame_count, *image_shape = shape
    if not 2 <= frame_count <= _MAX_FRAME_COUNT:
        raise InputError(
            f"The first value of --shape is {frame_count}: a renogram has 2 to {_MAX_FRAME_COUNT} "
            "frames."
        )
    frame_edges = _create_frame_edges(frame_count)
    durations = np.diff(frame_edges)
    curves = _compute_tissue_curves(frame_edges)
    coordinates = create_coordinates(image_shape)
    tissue_maps = _create_tissue_maps(coordinates)
    truth = np.zeros(shape)
    for name, tissue_map in tissue_maps.items():
        truth += curves[name][:, None, None] * tissue_map
    truth *= peak / (curves["kidney"] * durations).max()
    expected_counts = blur_activity(truth, [0, sigma, sigma]) * durations[:, None, None]
    counts = np.random.default_rng(seed).poisson(expected_counts)
    labels = _label_regions(coordinates, margin=(1 + 2 * sigma) * 2 / min(image_shape))
    return xr.Dataset(
        {
            "counts": (("time", "y", "x"), counts, {"units": "counts"}),
            "truth": (("time", "y", "x"), truth, {"units": "counts/s"}),
            "regions": (("y", "x"), labels, {"names": list(REGION_NAMES)}),
        },
        create_time_coordinates(frame_count, frame_edges[:-1], durations),
        {"fwhm": format_fwhm(sigma)},
    )


def _create_frame_edges(frame_count: int) -> NDArray[np.float64]:
    """Return the `frame_count` + 1 frame boundaries in s."""
    flow_frame_count = max(frame_count // 4, 1)
    return np.append(
        np.linspace(0, _FLOW_PHASE_DURATION_S, flow_frame_count, endpoint=False),
        np.linspace(_FLOW_PHASE_DURATION_S, _STUDY_DURATION_S, frame_count - flow_frame_count + 1),
    )


def _compute_tissue_curves(frame_edges: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
    """Return each tissue's mean rate in each frame, relative to the peak renal retention.

    The blood curve is a gamma-variate bolus plus biexponentially cleared recirculation. A tissue's
    curve is the convolution of its input with its retention function.
    """
    times = np.arange(0, _STUDY_DURATION_S + _TIME_STEP_S, _TIME_STEP_S)

    def compute_gamma_variate(delay_s: float, rise_time_s: float) -> NDArray[np.float64]:
        scaled_times = np.maximum(times - delay_s, 0) / rise_time_s
        return scaled_times**3 * np.exp(3 * (1 - scaled_times))

    def convolve_retention(
        input_curve: NDArray[np.float64], retention: NDArray[np.float64 | np.bool_]
    ) -> NDArray[np.float64]:
        curve = np.convolve(input_curve, retention)[: len(times)]
        return np.asarray(curve / curve.max())

    mixing = 1 - np.exp(-np.maximum(times - 14, 0) / 10)
    clearance = 0.6 * np.exp(-times / 150) + 0.4 * np.exp(-times / 1200)
    recirculation = 0.25 * mixing * clearance
    blood = compute_gamma_variate(12, 10) + recirculation
    kidney = convolve_retention(blood, np.exp(-np.maximum(times - 150, 0) / 200))
    rates = {
        "heart": 4 * (compute_gamma_variate(6, 9) + recirculation),
        "soft tissue": 0.15 * convolve_retention(blood, np.exp(-times / 40)),
        "kidney": kidney + 0.2 * blood,
        "bladder": 1.5 * convolve_retention(kidney, times > 180),
    }
    frame_indices = np.searchsorted(frame_edges, times[:-1] + _TIME_STEP_S / 2) - 1
    step_counts = np.bincount(frame_indices)
    return {
        name: np.bincount(frame_indices, rate[:-1]) / step_counts for name, rate in rates.items()
    }


def _create_tissue_maps(coordinates: Coordinates) -> dict[str, NDArray[np.float64]]:
    """Return the spatial weight of each tissue's curve, as arrays that broadcast to (y, x)."""
    x = coordinates[1]
    left_thickness = _LEFT_KIDNEY.compute_thickness(coordinates)
    left_kidney = left_thickness * LEFT_KIDNEY_FRACTION / (1 - LEFT_KIDNEY_FRACTION)
    return {
        "soft tissue": np.sqrt(np.maximum(1 - (x / 0.9) ** 4, 0)),
        "kidney": _RIGHT_KIDNEY.compute_thickness(coordinates) + left_kidney,
        "heart": _HEART.compute_thickness(coordinates),
        "bladder": _BLADDER.compute_thickness(coordinates),
    }


def _label_regions(coordinates: Coordinates, margin: float) -> NDArray[np.uint8]:
    """Label the pixels in the order of `REGION_NAMES`, with `margin` around each organ."""
    thicknesses = [
        _LEFT_KIDNEY.compute_thickness(coordinates, margin),
        _RIGHT_KIDNEY.compute_thickness(coordinates, margin),
        _LEFT_BACKGROUND.compute_thickness(coordinates)
        + _RIGHT_BACKGROUND.compute_thickness(coordinates),
        _HEART.compute_thickness(coordinates, margin),
    ]
    masks = [thickness > 0 for thickness in thicknesses]
    return np.select(masks, range(1, len(masks) + 1)).astype(np.uint8)
