"""Point-spread functions (PSFs) as sequences of convolution kernels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage, sparse

from distmcmc.model.arrays import orient_along_axis

FWHM_PER_SIGMA = math.sqrt(8 * math.log(2))

_MAX_TRUNCATED_MASS = 0.0027  # The mass of a Gaussian beyond 3 sigma.


@dataclass(frozen=True, eq=False)
class Psf:
    """A shift-invariant blur, factored into kernels that are applied in sequence.

    Attributes
    ----------
    factors
        Each has as many axes as the image, odd axis lengths, its origin at the centre and a sum
        of 1. A separable PSF has one 1D factor for each blurred axis.
    """

    factors: tuple[np.ndarray, ...]

    @classmethod
    def create_gaussian(
        cls, sigma_px: Sequence[float], image_shape: Sequence[int], truncate: float = 3
    ) -> Psf:
        """Create a Gaussian with `sigma_px` along each axis and radius ceil(`truncate` sigma).

        Taps whose offset exceeds `image_shape` connect no two pixels, and are omitted.
        """
        axis_count = len(image_shape)
        factors = []
        for axis in reversed(range(axis_count)):
            radius = min(math.ceil(truncate * sigma_px[axis]), image_shape[axis] - 1)
            if radius:
                taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma_px[axis]) ** 2)
                factors.append(orient_along_axis(taps / taps.sum(), axis, axis_count))
        identity = np.ones((1,) * axis_count)
        return cls(tuple(factors) or (identity,))

    @classmethod
    def from_kernel(cls, kernel: np.ndarray) -> Psf:
        """Create a PSF from a kernel with odd axis lengths and a sum of 1.

        A kernel that is the outer product of its marginals is stored as 1D factors.
        """
        axes = range(kernel.ndim)
        marginals = [
            kernel.sum(tuple(other for other in axes if other != axis), keepdims=True)
            for axis in reversed(axes)
        ]
        is_separable = np.allclose(math.prod(marginals), kernel, rtol=1e-6, atol=0)
        factors = tuple(marginal for marginal in marginals if marginal.size > 1)
        return cls(factors if is_separable and factors else (kernel,))

    def compose_with(self, separable: Psf) -> Psf:
        """Return the convolution of this PSF with `separable`, whose factors must be 1D.

        Two 1D factors along the same axis are merged into one, whose tails are truncated.
        """
        factors = list(self.factors)
        for new_factor in separable.factors:
            if new_factor.size == 1:
                continue
            axis = int(np.argmax(new_factor.shape))
            for index, factor in enumerate(factors):
                if factor.size == factor.shape[axis]:
                    taps = _merge_taps(factor.ravel(), new_factor.ravel())
                    factors[index] = orient_along_axis(taps, axis, new_factor.ndim)
                    break
            else:
                factors.append(new_factor)
        return Psf(tuple(factors))

    @property
    def radius(self) -> tuple[int, ...]:
        """The largest tap offset along each axis, in pixels."""
        factor_radii = np.array([factor.shape for factor in self.factors]) // 2
        return tuple(factor_radii.sum(axis=0).tolist())

    @property
    def kernel(self) -> np.ndarray:
        """The impulse response, of length 2 `radius` + 1 along each axis."""
        return self.convolve(np.pad(np.ones((1,) * len(self.radius)), self._pad_widths))

    @property
    def sigmas(self) -> np.ndarray:
        """The root mean square offset from the origin along each axis, in pixels."""
        kernel = self.kernel
        offsets = np.ogrid[tuple(slice(-radius, radius + 1) for radius in self.radius)]
        return np.sqrt([(kernel * offset**2).sum() for offset in offsets])

    @property
    def _pad_widths(self) -> list[tuple[int, int]]:
        return [(radius, radius) for radius in self.radius]

    def convolve(self, image: np.ndarray) -> np.ndarray:
        """Convolve `image` with the PSF in float64, with zero padding and the same shape."""
        return reduce(_convolve_factor, self.factors, np.asarray(image, float))

    def convolve_adjoint(self, image: np.ndarray) -> np.ndarray:
        """Apply the adjoint of `convolve`, which is the cross-correlation with the PSF."""
        return reduce(_convolve_factor, map(np.flip, self.factors), np.asarray(image, float))

    def to_matrix(self, image_shape: Sequence[int]) -> sparse.csc_array:
        """Return `convolve` as a square matrix over images flattened in C order."""
        kernel = self.kernel
        pixel_count = math.prod(image_shape)
        pixel_indices = np.arange(pixel_count, dtype=np.int32).reshape(image_shape)
        padded_indices = np.pad(pixel_indices, self._pad_widths, constant_values=-1)
        neighbourhoods = sliding_window_view(padded_indices, kernel.shape)
        row_indices = neighbourhoods[..., kernel > 0].reshape(pixel_count, -1)
        is_inside = row_indices >= 0
        entries = np.broadcast_to(kernel[kernel > 0], row_indices.shape)[is_inside]
        column_pointers = np.append(0, is_inside.sum(axis=1).cumsum())
        return sparse.csc_array(
            (entries, row_indices[is_inside], column_pointers), (pixel_count, pixel_count)
        )


def _merge_taps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Convolve two 1D kernels, truncate the negligible tails that this adds, and normalize."""
    taps = np.convolve(first, second)
    min_length = max(first.size, second.size)
    while len(taps) > min_length and taps[1:-1].sum() > 1 - _MAX_TRUNCATED_MASS:
        taps = taps[1:-1]
    return np.asarray(taps / taps.sum())


def _convolve_factor(image: np.ndarray, factor: np.ndarray) -> np.ndarray:
    if factor.size == max(factor.shape):
        axis = np.argmax(factor.shape)
        return np.asarray(ndimage.convolve1d(image, factor.ravel(), axis, mode="constant"))
    return np.asarray(ndimage.convolve(image, factor, mode="constant"))
