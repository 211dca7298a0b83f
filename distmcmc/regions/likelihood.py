"""A result's counts and forward model, read one region's window at a time."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import xarray as xr

from distmcmc.model.arrays import SliceableArray
from distmcmc.model.operators import ConvolutionOperator, ForwardOperator, load_operator
from distmcmc.model.psf import Psf
from distmcmc.outlines.filters import FrameData
from distmcmc.outlines.window import Window
from distmcmc.storage.accessors import get_frame_dims, get_metadata, get_variable
from distmcmc.tiling.boxes import Box, join_boxes

_FRAME_DATA_PATHS = (
    "observed_data/counts",
    "constant_data/exposure",
    "constant_data/background",
    "maps/expected_counts",
    "maps/mean",
)
_MAX_IN_MEMORY_PIXELS = 2**21
_MAX_READ_PIXELS = 2**22


class ResultLikelihood:
    """The likelihood of a result. A static scan is treated as one frame.

    Attributes
    ----------
    operator
        The forward operator of one frame.
    """

    def __init__(self, result: xr.DataTree) -> None:
        self._result = result
        mean = get_variable(result, "maps/mean")
        has_frames = bool(get_frame_dims(mean))
        variables = (get_variable(result, path).data for path in _FRAME_DATA_PATHS)
        self._arrays = [array if has_frames else array[None] for array in variables]
        self.frame_count: int = len(self._arrays[-1])
        constants = result["constant_data"]

        def open_constant(name: str) -> SliceableArray:
            return np.asarray(constants[name])

        self.operator: ForwardOperator = load_operator(
            list(constants), open_constant, self._arrays[-1].shape[1:], self._arrays[0].shape[1:]
        )
        if has_frames:  # The PSF does not blur frames, and a system matrix has none.
            psf = Psf.from_kernel(open_constant("psf")[0])
            self.operator = ConvolutionOperator(psf, self.operator.image_shape)

    @cached_property
    def correlate_noise(self) -> Callable[[np.ndarray], np.ndarray] | None:
        """The filter from white noise to that of a reconstruction. None for Poisson counts."""
        if not get_metadata(self._result).is_approximate:
            return None
        from distmcmc.calibration.scale import estimate_noise_spectrum

        spectrum = estimate_noise_spectrum(get_variable(self._result, "observed_data/counts"))
        return spectrum.correlate_noise if spectrum else None

    def create_reader(self, windows: Sequence[Window]) -> FrameReader:
        """Return a reader for `windows`. If their bounding box is small, it is read only once."""
        data_box = join_boxes([window.data_box for window in windows])
        image_box = join_boxes([window.image_box for window in windows])
        boxes = [data_box] * (len(self._arrays) - 1) + [image_box]
        crops = (array[:, *box.slices] for array, box in zip(self._arrays, boxes, strict=True))
        arrays = [
            np.asarray(crop) if crop.size <= _MAX_IN_MEMORY_PIXELS else crop for crop in crops
        ]
        return FrameReader(arrays, data_box, image_box)


class FrameReader(NamedTuple):
    """The fields of `FrameData` for all frames, cropped to two boxes."""

    arrays: list[SliceableArray]
    data_box: Box
    image_box: Box

    def read_frames(self, window: Window) -> Iterator[FrameData]:
        """Yield each frame's data in `window`. A dropped pixel's activity is NaN."""
        indices = [window.data_box.get_slices_within(self.data_box)] * (len(self.arrays) - 1)
        indices.append(window.image_box.get_slices_within(self.image_box))
        batch_length = max(_MAX_READ_PIXELS // window.data_box.size, 1)
        for start in range(0, self.arrays[0].shape[0], batch_length):
            batches = [
                np.asarray(array[start : start + batch_length, *index])
                for array, index in zip(self.arrays, indices, strict=True)
            ]
            yield from map(FrameData._make, zip(*batches, strict=True))
