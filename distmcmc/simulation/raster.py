"""The coordinate grid on which phantoms are rasterised, and the blur of simulated scans."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmcmc.model.psf import FWHM_PER_SIGMA, Psf

#: Normalised pixel coordinates ([z,] y, x) in (-1, 1), as arrays that broadcast to the image shape.
type Coordinates = Sequence[NDArray[np.float64]]


class Raster(NamedTuple):
    """A phantom evaluated at the pixel centres of a grid."""

    activity: NDArray[np.float64]  # Relative to the phantom's peak activity.
    labels: NDArray[np.uint8]  # Regions are numbered from 1, and 0 is outside all of them.


def create_coordinates(shape: Sequence[int]) -> Coordinates:
    """Create a sparse mesh of the pixel centres of a grid that spans [-1, 1] along each axis."""
    centres = ((np.arange(length) + 0.5) * 2 / length - 1 for length in shape)
    return np.meshgrid(*centres, indexing="ij", sparse=True)


def blur_activity(activity: NDArray[np.float64], sigmas_px: Sequence[float]) -> NDArray[np.float64]:
    """Convolve with a Gaussian PSF that is renormalised at the border, as in the forward model."""
    psf = Psf.create_gaussian(sigmas_px, activity.shape)
    return np.asarray(psf.convolve(activity) / psf.convolve(np.ones(activity.shape)))


def format_fwhm(sigma_px: float) -> str:
    """Format the width of a Gaussian PSF as the `fwhm` argument of `sample`."""
    return f"{sigma_px * FWHM_PER_SIGMA:.6g}px"
