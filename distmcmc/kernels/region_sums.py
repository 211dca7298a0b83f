"""Segmented sum: the inner loop of regional sums. `numpy.add.reduceat` is seven times slower."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from distmcmc.kernels.jit import jit_kernel


@partial(jit_kernel, fastmath={"reassoc"})
def accumulate_segment_sums(
    values: NDArray[np.floating],
    segment_offsets: NDArray[np.uint64],
    output_columns: NDArray[np.intp],
    output: NDArray[np.float64],
) -> None:
    """Add the sum of each segment of each row of `values` to a column of `output`.

    `values` has shape (row, pixel) and `output` (row, column). Segment i covers the pixels
    ``segment_offsets[i]:segment_offsets[i + 1]``, and is added to column ``output_columns[i]``.
    """
    for row in range(len(values)):
        for segment in range(len(output_columns)):
            total = 0.0
            for pixel in range(segment_offsets[segment], segment_offsets[segment + 1]):
                total += values[row, pixel]
            output[row, output_columns[segment]] += total
