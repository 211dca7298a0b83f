"""Construction of a `BufferLayout` for the CPU: every region's offsets, and the PSF's taps.

All buffers have the same strides. An image that extends beyond the block is stored shifted along
the last axis by its margin, so that it starts on a vector boundary as the block does.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmcmc.kernels.cpu.convolution import STENCIL_GROUP_SIZE
from distmcmc.kernels.cpu.convolution_1d import COLUMN_RUN_LENGTH, MAX_1D_RADIUS
from distmcmc.kernels.layout import BlockBuffers, BufferLayout
from distmcmc.kernels.simd import LANE_COUNT, MAX_LANE_COUNT
from distmcmc.model.psf import Psf
from distmcmc.sampling.block_regions import (
    Region,
    build_region_tables,
    list_pixel_regions,
    list_vector_starts,
)
from distmcmc.sampling.memory import (
    CACHE_LINE_FLOATS,
    allocate_aligned,
    compute_strides,
    round_to_odd_cache_lines,
)
from distmcmc.tiling.blocks import Grid
from distmcmc.tiling.boxes import Box, Shape, round_up


class _Taps(NamedTuple):
    offsets: NDArray[np.int64]
    weights: NDArray[np.float32]
    passes: NDArray[np.int64]


def build_buffer_layout(
    grid: Grid, psf: Psf, block_shapes: NDArray[np.int64], tile_strides: Shape
) -> BufferLayout:
    """Lay out the buffers for one tile's distinct `block_shapes`, of shape (shapes, axes)."""
    buffer_shape = np.add(grid.block, np.multiply(2, grid.read_radius)).tolist()
    buffer_shape[-1] = round_to_odd_cache_lines(buffer_shape[-1])
    strides = compute_strides(buffer_shape)
    origin = round_up(int(np.dot(grid.read_radius, strides)) + MAX_LANE_COUNT, CACHE_LINE_FLOATS)
    buffer_size = round_to_odd_cache_lines(origin + math.prod(buffer_shape))
    buffer_counts = {"precision": len(strides), "data": 2, "read": 2}
    counts = [buffer_counts.get(name, 1) for name in BlockBuffers._fields[:-2]]

    list_regions = partial(_list_regions, psf, strides, origin)
    tables = build_region_tables(
        block_shapes, list_regions, tile_strides, np.int64, STENCIL_GROUP_SIZE - 1
    )
    taps = _build_taps(psf, strides)
    return BufferLayout(
        strides=strides,
        buffer_size=buffer_size,
        buffer_starts=buffer_size * np.cumsum([0, *counts]),
        tap_offsets=taps.offsets,
        tap_weights=taps.weights,
        passes=taps.passes,
        **tables._asdict(),
    )


def create_scratch(layout: BufferLayout) -> NDArray[np.float32]:
    """Allocate one thread's buffers. They end with the convolution's input for each pass."""
    buffer_count = layout.buffer_starts[-1] // layout.buffer_size + len(layout.passes)
    return allocate_aligned((buffer_count, layout.buffer_size))


def _list_run_starts(box: Box, column_axis: int | None) -> NDArray[np.int64]:
    """List the vectors of `box`, and along `column_axis` only the first of each run."""
    starts = list_vector_starts(box, LANE_COUNT)
    if column_axis is None:
        return starts
    # The last run overlaps the one before it, if there is one.
    column = np.arange(box.start[column_axis], box.stop[column_axis])
    run_starts = column[::COLUMN_RUN_LENGTH].clip(None, column[-COLUMN_RUN_LENGTH:][0])
    return starts[np.isin(starts[:, column_axis], run_starts)]


def _list_regions(psf: Psf, strides: Shape, origin: int, block_shape: Shape) -> list[Region]:
    """List a block's regions, in the order of `kernels.layout`."""
    block = Box.from_shape(block_shape)
    radius = np.array(psf.radius)

    def create_region(margin: NDArray[np.int64], column_axis: int | None = None) -> Region:
        starts = _list_run_starts(block.add_margin(margin), column_axis)
        return Region(starts, starts @ strides + origin + margin[-1])

    own_block, neighbours, *edges = list_pixel_regions(block_shape, LANE_COUNT, strides, origin)
    regions = [own_block, neighbours, create_region(2 * radius), create_region(radius), *edges]
    input_margin = np.zeros_like(radius)
    for factor in psf.factors:
        axis = _find_1d_axis(factor)
        column_axis = None if axis == len(block_shape) - 1 else axis
        output_margin = input_margin + np.array(factor.shape) // 2
        for margin in output_margin, input_margin, radius + input_margin:
            regions.append(create_region(margin, column_axis))
        input_margin = output_margin
    return regions


def _find_1d_axis(factor: NDArray[np.float64]) -> int | None:
    """Return the axis of a short, symmetric 1D kernel without zeros, and otherwise None."""
    taps = factor.ravel().astype(np.float32)
    is_short_1d = 1 < factor.size == max(factor.shape) <= 2 * MAX_1D_RADIUS + 1
    if is_short_1d and taps.all() and np.array_equal(taps, taps[::-1]):
        return int(np.argmax(factor.shape))
    return None


def _build_taps(psf: Psf, strides: Shape) -> _Taps:
    """Flatten the nonzero taps of each factor of `psf`, for buffers with `strides`."""
    adjoint_parts = []
    valid_parts = []
    weight_parts = []
    passes = []
    tap_start = 0
    for factor in psf.factors:
        centre = np.array(factor.shape) // 2
        offsets = (np.argwhere(factor) - centre) @ strides + centre[-1]
        adjoint_parts.append(offsets)
        valid_parts.append(2 * centre[-1] - offsets)
        weight_parts.append(factor[factor != 0])
        axis = _find_1d_axis(factor)
        radius_and_stride = (0, 0) if axis is None else (centre[axis], strides[axis])
        tap_stop = tap_start + len(offsets)
        passes.append((tap_start, tap_stop, *radius_and_stride))
        tap_start = tap_stop
    adjoint_offsets = np.concatenate(adjoint_parts)
    return _Taps(
        offsets=np.stack([-adjoint_offsets, adjoint_offsets, np.concatenate(valid_parts)]),
        weights=np.concatenate(weight_parts).astype(np.float32),
        passes=np.array(passes, np.int64),
    )
