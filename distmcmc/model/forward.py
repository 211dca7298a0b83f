"""Poisson forward models: the counts, their exposure and background, and a forward operator."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import override

import numpy as np
from scipy import sparse

from distmcmc.model.arrays import SliceableArray, divide_or_zero, read_array, read_zero_padded
from distmcmc.model.operators import ConvolutionOperator, ForwardOperator
from distmcmc.model.psf import Psf
from distmcmc.tiling.boxes import Box, Shape

_MLEM_ITERATION_COUNT = 10
_EPSILON = 1e-20  # Added to denominators that can be 0.


@dataclass(frozen=True, eq=False)
class ForwardModel(ABC):
    """The likelihood: counts ~ Poisson(`system_matrix` x + background) for an activity x.

    Attributes
    ----------
    counts, exposure, background
        Arrays of shape `data_shape`. All three are 0 where data are missing.
    operator
        The map from the image grid to the data grid.
    exposure_unit
        The mean of the non-zero exposures. The exposure is divided by it, so that the activity of
        the samplers is in counts. That activity over `exposure_unit` is in the user's units.
    """

    counts: SliceableArray
    exposure: SliceableArray
    background: SliceableArray
    operator: ForwardOperator
    exposure_unit: float = 1.0

    @property
    def image_shape(self) -> Shape:
        """The shape of the activity."""
        return self.operator.image_shape

    @property
    def data_shape(self) -> Shape:
        """The shape of the counts."""
        return self.operator.data_shape

    @property
    @abstractmethod
    def system_matrix(self) -> sparse.csc_array:
        """The expected counts per unit activity, of shape (data size, image size)."""

    @abstractmethod
    def compute_sensitivity(self, box: Box) -> np.ndarray:
        """Backproject the relative exposure onto `box` of the image grid.

        A pixel whose sensitivity is 0 is unobserved, and is dropped from the model.
        """

    @abstractmethod
    def estimate_initial_activity(self, box: Box) -> np.ndarray:
        """Compute a cheap estimate of the activity in `box`, in counts, to initialize chains."""

    @abstractmethod
    def predict_counts(self, activity: SliceableArray, box: Box) -> np.ndarray:
        """Compute the expected counts in `box` of the data grid, as (image, *box.shape).

        `activity` is one image or a stack of images in the user's units. NaN is read as 0.
        """

    def require_convolution(self) -> ConvolutionModel:
        """Return this model as a `ConvolutionModel`, for code that needs a PSF."""
        if not isinstance(self, ConvolutionModel):
            raise TypeError(f"Expected a ConvolutionModel, but got a {type(self).__name__}.")
        return self

    def read_relative_exposure(self, box: Box) -> np.ndarray:
        """Read the exposure over `exposure_unit` in `box`, with zeros outside the data grid."""
        return read_zero_padded(self.exposure, box) / self.exposure_unit


@dataclass(frozen=True, eq=False)
class ConvolutionModel(ForwardModel):
    """counts ~ Poisson(exposure * (k conv x) / (k conv 1) + background), for a PSF k.

    Dividing by k conv 1 keeps a uniform image uniform at the border. The methods that take a box
    read only that box and its margin, so the arrays need not fit in memory.
    """

    operator: ConvolutionOperator

    @property
    def psf(self) -> Psf:
        """The convolution kernel k."""
        return self.operator.psf

    @property
    @override
    def system_matrix(self) -> sparse.csc_array:
        gain = self.compute_gain(Box.from_shape(self.image_shape))
        return _scale_rows(self.operator.to_matrix(), gain)

    def backproject_array(self, data: SliceableArray, box: Box) -> np.ndarray:
        """Apply the adjoint operator to `data`, and return `box` of the result."""
        padded_box = box.add_margin(self.psf.radius)
        backprojection = self.operator.apply_adjoint(read_zero_padded(data, padded_box))
        return np.asarray(backprojection[box.get_slices_within(padded_box)])

    def compute_gain(self, box: Box) -> np.ndarray:
        """Compute the expected counts in `box` per unit of blurred activity."""
        padded_box = box.add_margin(self.psf.radius)
        blurred_ones = self.operator.apply(self._compute_image_indicator(padded_box))
        inside_fraction = blurred_ones[box.get_slices_within(padded_box)]
        return divide_or_zero(self.read_relative_exposure(box), inside_fraction)

    def _compute_image_indicator(self, box: Box) -> np.ndarray:
        """Return 1.0 for the pixels of `box` that are inside the image, and 0.0 for the others."""
        return read_zero_padded(np.broadcast_to(1.0, self.image_shape), box)

    @override
    def compute_sensitivity(self, box: Box) -> np.ndarray:
        backprojection = self.backproject_array(self.exposure, box)
        return np.asarray(backprojection * self._compute_image_indicator(box) / self.exposure_unit)

    @override
    def estimate_initial_activity(self, box: Box) -> np.ndarray:
        """Backproject the counts minus the background, and divide by the sensitivity."""
        counts = self.backproject_array(self.counts, box)
        background = self.backproject_array(self.background, box)
        return divide_or_zero((counts - background).clip(0), self.compute_sensitivity(box))

    def compute_expected_counts(self, images: np.ndarray, box: Box) -> np.ndarray:
        """Compute the expected counts in `box`, as (image, *box.shape).

        `images` are activities in counts that cover `box` and a margin of the PSF's radius.
        """
        interior = box.get_slices_within(box.add_margin(self.psf.radius))
        blurred = np.stack([self.operator.apply(image)[interior] for image in images])
        return np.asarray(self.compute_gain(box) * blurred + read_zero_padded(self.background, box))

    @override
    def predict_counts(self, activity: SliceableArray, box: Box) -> np.ndarray:
        padded_box = box.add_margin(self.psf.radius)
        images = np.nan_to_num(read_zero_padded(activity, padded_box))
        images = images.reshape(-1, *padded_box.shape)
        return self.compute_expected_counts(images * self.exposure_unit, box)

    def crop_to_box(self, box: Box) -> ConvolutionModel:
        """Return the model of the data in `box` alone, with float64 arrays in memory."""
        return replace(
            self,
            counts=read_zero_padded(self.counts, box),
            exposure=read_zero_padded(self.exposure, box),
            background=read_zero_padded(self.background, box),
            operator=ConvolutionOperator(self.psf, box.shape),
        )


@dataclass(frozen=True, eq=False)
class MatrixModel(ForwardModel):
    """counts ~ Poisson(exposure * A x + background), for a system matrix A in memory."""

    @cached_property
    @override
    def system_matrix(self) -> sparse.csc_array:
        relative_exposure = read_array(self.exposure).astype(float) / self.exposure_unit
        return _scale_rows(self.operator.to_matrix(), relative_exposure)

    @override
    def compute_sensitivity(self, box: Box) -> np.ndarray:
        return read_zero_padded(self.system_matrix.sum(axis=0).reshape(self.image_shape), box)

    @override
    def estimate_initial_activity(self, box: Box) -> np.ndarray:
        """Run a few MLEM iterations from a uniform image."""
        matrix = self.system_matrix
        counts = read_array(self.counts).ravel()
        background = read_array(self.background).ravel()
        sensitivity = matrix.sum(axis=0)
        activity = np.full(len(sensitivity), counts.sum() / sensitivity.sum())
        for _ in range(_MLEM_ITERATION_COUNT):
            count_ratio = counts / (matrix @ activity + background + _EPSILON)
            activity *= matrix.T @ count_ratio / (sensitivity + _EPSILON)
        return read_zero_padded(activity.reshape(self.image_shape), box)

    @override
    def predict_counts(self, activity: SliceableArray, box: Box) -> np.ndarray:
        matrix = self.system_matrix
        images = np.nan_to_num(read_array(activity)).reshape(-1, matrix.shape[1])
        projections = ((images * self.exposure_unit) @ matrix.T).reshape(-1, *self.data_shape)
        return read_zero_padded(projections, box) + read_zero_padded(self.background, box)


def create_forward_model(
    counts: SliceableArray,
    exposure: SliceableArray,
    background: SliceableArray,
    operator: ForwardOperator,
    exposure_unit: float = 1.0,
) -> ForwardModel:
    """Create the `ForwardModel` subclass that matches `operator`."""
    if isinstance(operator, ConvolutionOperator):
        return ConvolutionModel(counts, exposure, background, operator, exposure_unit)
    return MatrixModel(counts, exposure, background, operator, exposure_unit)


def _scale_rows(matrix: sparse.csc_array, factors: np.ndarray) -> sparse.csc_array:
    return sparse.csc_array(sparse.diags_array(factors.ravel()) @ matrix)
