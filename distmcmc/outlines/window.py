"""The part of the forward model that the estimate of one region needs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage

from distmcmc.model.operators import ConvolutionOperator, ForwardOperator
from distmcmc.model.psf import Psf
from distmcmc.tiling.boxes import Box

# The counts within this distance of a region's bounding box are used.
_MARGIN_SIGMAS = 2
_MARGIN_PX = 3


@dataclass(frozen=True, eq=False)
class Window:
    """A spatial box of the image around a region, and the counts that depend only on that box.

    Attributes
    ----------
    operator
        The operator of one frame of the whole image.
    bounds
        The region's bounding box.
    """

    operator: ForwardOperator
    bounds: Box

    @cached_property
    def psf(self) -> Psf | None:
        """The PSF, or None for a system matrix, whose window is the whole image."""
        return self.operator.psf if isinstance(self.operator, ConvolutionOperator) else None

    @cached_property
    def _used_box(self) -> Box:
        assert self.psf is not None
        margin = (_MARGIN_SIGMAS * self.psf.sigmas + _MARGIN_PX).astype(int)
        return self.bounds.add_margin(margin) & Box.from_shape(self.operator.image_shape)

    @cached_property
    def image_box(self) -> Box:
        """The window on the image grid."""
        image_box = Box.from_shape(self.operator.image_shape)
        return self._used_box.add_margin(self.psf.radius) & image_box if self.psf else image_box

    @property
    def data_box(self) -> Box:
        """The window on the data grid."""
        return self.image_box if self.psf else Box.from_shape(self.operator.data_shape)

    @cached_property
    def is_used(self) -> np.ndarray:
        """A mask of the counts in `data_box` that no pixel outside `image_box` affects."""
        is_used = np.full(self.data_box.shape, self.psf is None)
        if self.psf:
            is_used[self._used_box.get_slices_within(self.data_box)] = True
        return is_used

    @cached_property
    def _row_sums(self) -> np.ndarray:
        return self._apply_operator(np.ones(self.image_box.shape), is_adjoint=False).clip(1e-30)

    @property
    def row_weights(self) -> np.ndarray:
        """Weights of the counts that equalize the rows of `project`, where they are used."""
        if self.psf:
            return self.is_used
        return np.where(self._row_sums > 1e-30, self._row_sums**-0.5, 0)

    def project(self, image: np.ndarray) -> np.ndarray:
        """Compute the expected counts for each unit of exposure. Exact where `is_used`."""
        projection = self._apply_operator(image, is_adjoint=False)
        return projection / self._row_sums if self.psf else projection

    def backproject(self, data: np.ndarray) -> np.ndarray:
        """Apply the adjoint of `project`."""
        return self._apply_operator(data / self._row_sums if self.psf else data, is_adjoint=True)

    def differentiate_by_log_width(self, projection: np.ndarray) -> np.ndarray:
        """Differentiate a `projection` with respect to the log of the PSF's width.

        Widening a kernel is diffusion, to the order of its second moments.
        """
        derivative = np.zeros(projection.shape)
        for axis, sigma in enumerate(self._psf_sigmas):
            derivative += sigma**2 * ndimage.convolve1d(projection, [1, -2, 1], axis)
        return derivative

    @cached_property
    def _psf_sigmas(self) -> list[float]:
        return self.psf.sigmas.tolist() if self.psf else []

    def _apply_operator(self, values: np.ndarray, is_adjoint: bool) -> np.ndarray:
        if self.psf and any(factor.size > max(factor.shape) for factor in self.psf.factors):
            from scipy import signal  # Only a kernel that is not separable is worth the import.

            (kernel,) = self.psf.factors
            return np.asarray(
                signal.fftconvolve(values, np.flip(kernel) if is_adjoint else kernel, "same")
            )
        return self.operator.apply_adjoint(values) if is_adjoint else self.operator.apply(values)
