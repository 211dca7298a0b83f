"""The protocol shared by NumPy and Zarr arrays, and functions that read boxes from them."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from distmcmc.tiling.boxes import Box, Shape


class SliceableArray(Protocol):
    """An array, in memory or in storage, whose slices are NumPy arrays."""

    @property
    def shape(self) -> Shape:
        """The length of each axis."""

    def __getitem__(self, selection: Any, /) -> Any: ...


class WritableArray(SliceableArray, Protocol):
    """A `SliceableArray` that supports slice assignment."""

    def __setitem__(self, selection: Any, values: Any, /) -> None: ...


def read_array(array: SliceableArray) -> np.ndarray:
    """Read all of `array`, keeping its dtype. A NumPy array is not copied."""
    return np.asarray(array[...])


def read_zero_padded(array: SliceableArray, box: Box) -> NDArray[np.float64]:
    """Read `box` from the trailing axes of `array` as float64, with zeros outside the array.

    The result has shape (*leading axes, *box.shape).
    """
    leading_axis_count = len(array.shape) - len(box.shape)
    overlap = box & Box.from_shape(array.shape[leading_axis_count:])
    values = np.zeros((*array.shape[:leading_axis_count], *box.shape))
    leading_slices = (slice(None),) * leading_axis_count
    values[leading_slices + overlap.get_slices_within(box)] = array[..., *overlap.slices]
    return values


def orient_along_axis(vector: np.ndarray, axis: int, axis_count: int) -> np.ndarray:
    """Reshape `vector` to `axis_count` axes, so that it broadcasts over all of them but `axis`."""
    return vector.reshape([-1 if other == axis else 1 for other in range(axis_count)])


def divide_or_zero(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Divide as float64, with 0 where `denominator` is not positive."""
    quotient = np.zeros(numerator.shape)
    np.divide(numerator, denominator, out=quotient, where=denominator > 0)
    return quotient
