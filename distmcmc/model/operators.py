"""Linear operators from the image grid to the data grid: convolutions and sparse matrices."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, override

import numpy as np
from scipy import sparse

from distmcmc.model.arrays import SliceableArray, read_array
from distmcmc.model.psf import Psf
from distmcmc.tiling.boxes import Shape

# Names of the serialized arrays. They are part of the store format.
_PSF = "psf"
_MATRIX_ROW = "matrix_row"
_MATRIX_COLUMN = "matrix_column"
_MATRIX_VALUE = "matrix_value"


class LabelledArray(NamedTuple):
    """An array with dimension names, in the order that `xarray.Variable` takes them."""

    dims: tuple[str, ...]
    values: np.ndarray


class ForwardOperator(ABC):
    """A linear map A with non-negative entries, from an image to noise-free data.

    Attributes
    ----------
    image_shape
        The shape of the activity.
    data_shape
        The shape of the counts.
    """

    image_shape: Shape
    data_shape: Shape

    @property
    @abstractmethod
    def footprint_radius(self) -> Shape | None:
        """The largest offset along each axis from a pixel to the data that it affects.

        None means that the operator is not local, so the image cannot be split into tiles.
        """

    @property
    @abstractmethod
    def entry_count(self) -> int:
        """An upper bound on the number of stored entries in `to_matrix()`."""

    @abstractmethod
    def apply(self, image: np.ndarray) -> np.ndarray:
        """Compute A x, of shape `data_shape`, for an `image` of shape `image_shape`."""

    @abstractmethod
    def apply_adjoint(self, data: np.ndarray) -> np.ndarray:
        """Compute Aᵀ y, of shape `image_shape`, for `data` of shape `data_shape`."""

    @abstractmethod
    def to_matrix(self) -> sparse.csc_array:
        """Return A, with its rows (data) and columns (pixels) in C order."""

    @abstractmethod
    def to_arrays(self, image_dims: Sequence[Hashable]) -> dict[str, LabelledArray]:
        """Serialize the operator to the named arrays that `load_operator` reads."""


@dataclass(frozen=True, eq=False)
class ConvolutionOperator(ForwardOperator):
    """A zero-padded convolution with `psf`. The data grid equals the image grid.

    `apply` and `apply_adjoint` also accept a box of the grid. The result is then exact at the
    pixels that are at least `footprint_radius` from the border of that box.
    """

    psf: Psf
    image_shape: Shape
    data_shape: Shape = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "data_shape", self.image_shape)

    @property
    @override
    def footprint_radius(self) -> Shape:
        return self.psf.radius

    @property
    @override
    def entry_count(self) -> int:
        return int(np.count_nonzero(self.psf.kernel)) * math.prod(self.image_shape)

    @override
    def apply(self, image: np.ndarray) -> np.ndarray:
        return self.psf.convolve(image)

    @override
    def apply_adjoint(self, data: np.ndarray) -> np.ndarray:
        return self.psf.convolve_adjoint(data)

    @override
    def to_matrix(self) -> sparse.csc_array:
        return self.psf.to_matrix(self.image_shape)

    @override
    def to_arrays(self, image_dims: Sequence[Hashable]) -> dict[str, LabelledArray]:
        return {_PSF: LabelledArray(tuple(f"psf_{dim}" for dim in image_dims), self.psf.kernel)}


@dataclass(frozen=True, eq=False)
class MatrixOperator(ForwardOperator):
    """A general sparse system matrix, held in memory."""

    matrix: sparse.csc_array
    image_shape: Shape
    data_shape: Shape

    @property
    @override
    def footprint_radius(self) -> None:
        return None

    @property
    @override
    def entry_count(self) -> int:
        return int(self.matrix.nnz)

    @override
    def apply(self, image: np.ndarray) -> np.ndarray:
        return np.reshape(self.matrix @ image.ravel(), self.data_shape)

    @override
    def apply_adjoint(self, data: np.ndarray) -> np.ndarray:
        return np.reshape(self.matrix.T @ data.ravel(), self.image_shape)

    @override
    def to_matrix(self) -> sparse.csc_array:
        return self.matrix

    @override
    def to_arrays(self, image_dims: Sequence[Hashable]) -> dict[str, LabelledArray]:
        entries = self.matrix.tocoo()
        return {
            _MATRIX_ROW: LabelledArray(("entry",), entries.row),
            _MATRIX_COLUMN: LabelledArray(("entry",), entries.col),
            _MATRIX_VALUE: LabelledArray(("entry",), entries.data),
        }


def load_operator(
    array_names: Collection[str],
    open_array: Callable[[str], SliceableArray],
    image_shape: Shape,
    data_shape: Shape,
) -> ForwardOperator:
    """Deserialize an operator from the arrays of `ForwardOperator.to_arrays`.

    `array_names` lists the arrays that `open_array` can open, and may include unrelated ones.
    """
    if _MATRIX_VALUE not in array_names:
        return ConvolutionOperator(Psf.from_kernel(read_array(open_array(_PSF))), image_shape)
    values = read_array(open_array(_MATRIX_VALUE))
    rows = read_array(open_array(_MATRIX_ROW))
    columns = read_array(open_array(_MATRIX_COLUMN))
    matrix_shape = (math.prod(data_shape), math.prod(image_shape))
    matrix = sparse.csc_array((values, (rows, columns)), matrix_shape)
    return MatrixOperator(matrix, image_shape, data_shape)
