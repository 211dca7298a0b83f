"""The layout of the scratch buffers in which a block is updated, and the regions in them.

A region is a list of the offsets at which its vectors start, so kernels do not depend on shapes.
The offsets of a region apply to every buffer in which that region is stored. Each target chooses
its own strides for them: see `sampling.buffer_layout` and `sampling.cuda.buffer_layout`.

By convention, ``i`` is a vector's offset in a buffer, and ``j`` its offset in the tile's arrays.
    random_offsets: NDArray[np.integer]  # In the region's random numbers, the same on every target.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmcmc.kernels.jit import jit_inline
from distmcmc.kernels.simd import Span

# Regions. On the CPU, those of the convolution passes follow.
BLOCK_REGION = 0
NEIGHBOUR_REGION = 1  # The block and its face neighbours.
READ_REGION = 2  # Every pixel that affects DATA_REGION.
DATA_REGION = 3  # The counts that the block affects.
EDGE_REGION = 4  # Plus the axis: the lower endpoints of the block's edges.

# Directions of a convolution, each a sequence of passes.
BLOCK_TO_DATA = 0
DATA_TO_BLOCK = 1
READ_TO_DATA = 2

# Tap orders.
FULL_TAPS = 0  # Convolution, to a larger region.
ADJOINT_TAPS = 1  # Its adjoint, to a smaller region.
VALID_TAPS = 2  # Convolution, to a smaller region.

#: On CUDA, an entry of `BufferLayout.buffer_starts` from this value on is in shared memory.
SHARED_MEMORY_START = 2**40


class BufferLayout(NamedTuple):
    """The geometry of one tile's blocks under one convolution. Offsets are counted in floats."""

    strides: tuple[int, ...]  # Of the block, neighbour and edge regions.
    buffer_size: int  # The distance between the buffers of the precisions of two axes.
    buffer_starts: NDArray[np.int64]  # One for each span of BlockBuffers.
    tap_offsets: NDArray[np.int64]  # (tap orders, taps). Only the CPU uses them.
    tap_weights: NDArray[np.float32]  # (taps,)
    passes: NDArray[np.int64]  # In the format of the target's `convolution` module.
    block_shapes: NDArray[np.integer]  # (block shapes, 4), with leading ones
    region_bounds: NDArray[np.integer]  # (block shapes, regions, 2): ranges of the next fields
    buffer_offsets: NDArray[np.integer]  # From the start of a buffer.
    tile_offsets: NDArray[np.integer]  # From the block's first pixel, in the tile's arrays.
    random_offsets: NDArray[np.integer]  # In the region's random numbers, the same on every target.


class VectorOffsets(NamedTuple):
    """The regions of the blocks of one shape."""

    block_shape: NDArray[np.integer]
    region_bounds: NDArray[np.integer]  # (regions, 2)
    buffer_offsets: NDArray[np.integer]
    tile_offsets: NDArray[np.integer]
    random_offsets: NDArray[np.integer]


class BlockBuffers(NamedTuple):
    """One job's scratch buffers. On CUDA, those that are not in use at once share memory."""

    u: Span
    u_next: Span
    precision: Span  # One buffer for each axis: w of the edge to the next pixel.
    momentum: Span
    step_over_mass: Span  # 0 for a dropped pixel.
    initial_force: Span
    theta: Span
    normal: Span
    uniform: Span
    counts: Span
    gain: Span
    initial_rate: Span
    data: Span  # The input of DATA_TO_BLOCK, which overwrites it, and the output of BLOCK_TO_DATA.
    read: Span  # The input of READ_TO_DATA.
    convolution_input: Span  # The input of BLOCK_TO_DATA.
    scratch: NDArray[np.float32]  # The array that `BufferLayout.buffer_starts` refer to.


@jit_inline
def get_vector_offsets(layout: BufferLayout, shape_index: int) -> VectorOffsets:
    """Select the regions of the blocks that have the shape `shape_index`."""
    return VectorOffsets(
        layout.block_shapes[shape_index],
        layout.region_bounds[shape_index],
        layout.buffer_offsets,
        layout.tile_offsets,
        layout.random_offsets,
    )
