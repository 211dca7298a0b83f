"""The padding, alignment and size of a tile's arrays."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from distmcmc.kernels import state
from distmcmc.kernels.simd import LANE_COUNT, MAX_LANE_COUNT
from distmcmc.tiling.blocks import Grid
from distmcmc.tiling.boxes import Box, Shape, round_up

CACHE_LINE_FLOATS = 16
_FLOAT_BYTES = 4


def compute_strides(shape: Sequence[int]) -> Shape:
    """Return the strides of a C-ordered array, in elements."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def round_to_odd_cache_lines(length: int) -> int:
    """Round `length` floats up to an odd number of cache lines, which avoids conflict misses."""
    return round_up(length, CACHE_LINE_FLOATS) | CACHE_LINE_FLOATS


def allocate_aligned(shape: Sequence[int]) -> NDArray[np.float32]:
    """Allocate a zeroed float32 array that starts on a cache line."""
    size = math.prod(shape)
    buffer = np.zeros(size + CACHE_LINE_FLOATS, np.float32)
    start = -buffer.ctypes.data // _FLOAT_BYTES % CACHE_LINE_FLOATS
    return buffer[start : start + size].reshape(shape)


def get_padded_box(grid: Grid, tile: Box) -> Box:
    """Return `tile` with its halo and padding for full vectors. Its rows start on cache lines."""
    lower_margin = grid.read_radius + grid.get_block_shift(1)
    lower_margin[-1] = round_up(lower_margin[-1], CACHE_LINE_FLOATS)
    upper_margin = np.array(grid.read_radius)
    tile_stop = lower_margin[-1] + tile.shape[-1]
    overrun = MAX_LANE_COUNT + LANE_COUNT  # Of a truncated block, and of its regions' last vectors.
    row_length = round_to_odd_cache_lines(tile_stop + upper_margin[-1] + overrun)
    upper_margin[-1] = row_length - tile_stop
    return tile.add_margin(lower_margin, upper_margin)


def compute_state_bytes(pixel_count: int, axis_count: int, chain_count: int) -> int:
    """Return the size of the sampler's arrays without padding: a lower bound of a run's memory."""
    row_count = state.EDGE_WEIGHT + axis_count + state.CHAIN_ROW_COUNT * chain_count
    return _FLOAT_BYTES * row_count * pixel_count


def estimate_tile_bytes(grid: Grid, tile: Box, chain_count: int) -> int:
    """Return the resident size of a tile's arrays. Pages that are never written take no memory."""
    padded_box = get_padded_box(grid, tile)
    inner_pixel_count = grid.get_halo_box(tile).shape[0] * math.prod(padded_box.shape[1:])
    # In the padding of the first axis, two rows are written for the data and two for each chain.
    padding_bytes = _FLOAT_BYTES * 2 * (1 + chain_count) * (padded_box.size - inner_pixel_count)
    return compute_state_bytes(inner_pixel_count, len(grid.shape), chain_count) + padding_bytes
