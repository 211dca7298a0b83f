"""Convolution of a block's buffers on the CPU, in one pass for each factor of the PSF.

All buffers have the same strides, so a stencil is a list of flat offsets. `data` and `read` are
each followed by a second buffer, and their passes alternate between the two. `convolution_input` is
followed by one buffer for each further pass, which is zero outside that pass's input.
"""

import numpy as np
from numpy.typing import NDArray

from distmcmc.kernels.cpu.convolution_1d import (
    convolve_column,
    convolve_row_full,
    convolve_row_valid,
)
from distmcmc.kernels.jit import jit_function, jit_inline, jit_inline_view
from distmcmc.kernels.layout import (
    BLOCK_TO_DATA,
    DATA_TO_BLOCK,
    EDGE_REGION,
    FULL_TAPS,
    READ_TO_DATA,
    BlockBuffers,
    BufferLayout,
    VectorOffsets,
)
from distmcmc.kernels.simd import LANE_COUNT, Floats, Span, broadcast_float
from distmcmc.kernels.spans import get_pointer, get_span

#: Vectors that a stencil computes at once. Each region is followed by copies of its last offset.
STENCIL_GROUP_SIZE = 8

# Columns of BufferLayout.passes.
TAP_START = 0
TAP_STOP = 1
PASS_RADIUS = 2  # Of a symmetric 1D kernel. It is 0 for a general stencil.
PASS_STRIDE = 3  # Of that kernel's axis.

_UNBOUNDED_OFFSET = 2**40


@jit_inline_view
def _get_pass_offsets(
    layout: BufferLayout, offsets: VectorOffsets, pass_index: int, direction: int
) -> NDArray[np.integer]:
    """Return the buffer offsets of the output region of a pass."""
    bounds = offsets.region_bounds[EDGE_REGION + len(layout.strides) + 3 * pass_index + direction]
    return offsets.buffer_offsets[bounds[0] : bounds[1]]


@jit_inline
def _get_four_spans(source: Span, offsets: Span, start: int) -> tuple[Span, ...]:
    return (
        get_span(source, offsets[start]),
        get_span(source, offsets[start + 1]),
        get_span(source, offsets[start + 2]),
        get_span(source, offsets[start + 3]),
    )


@jit_inline
def _add_tap(
    sums: tuple[Floats, ...], sources: tuple[Span, ...], tap_offset: int, weight: float
) -> tuple[Floats, ...]:
    return (
        sums[0] + sources[0][tap_offset] * weight,
        sums[1] + sources[1][tap_offset] * weight,
        sums[2] + sources[2][tap_offset] * weight,
        sums[3] + sources[3][tap_offset] * weight,
    )


@jit_function
def _apply_stencil(
    target: Span,
    source: Span,
    region_offsets: NDArray[np.integer],
    tap_offsets: NDArray[np.int64],
    tap_weights: NDArray[np.float32],
    support_start: int,
    support_stop: int,
) -> None:
    """Apply a general stencil to eight vectors at a time, to saturate the FMA units.

    `source` is zero outside the offsets [`support_start`, `support_stop`), so the taps that read
    only there are skipped. A finite support requires decreasing `tap_offsets`.
    """
    offsets = get_pointer(region_offsets)
    shifts = get_pointer(tap_offsets)
    weights = get_pointer(tap_weights)
    zero = broadcast_float(0)
    tap_start = 0
    tap_stop = 0
    for group in range(0, len(region_offsets), STENCIL_GROUP_SIZE):
        while (
            tap_stop < len(tap_offsets)
            and offsets[group + STENCIL_GROUP_SIZE - 1] + shifts[tap_stop]
            > support_start - LANE_COUNT
        ):
            tap_stop += 1
        while tap_start < tap_stop and offsets[group] + shifts[tap_start] >= support_stop:
            tap_start += 1
        first_sources = _get_four_spans(source, offsets, group)
        second_sources = _get_four_spans(source, offsets, group + 4)
        first_sums: tuple[Floats, ...] = (zero, zero, zero, zero)
        second_sums = first_sums
        for tap in range(tap_start, tap_stop):
            first_sums = _add_tap(first_sums, first_sources, shifts[tap], weights[tap])
            second_sums = _add_tap(second_sums, second_sources, shifts[tap], weights[tap])
        for index, total in enumerate(first_sums + second_sums):
            target[offsets[group + index]] = total


@jit_function
def _convolve_1d(
    target: Span,
    source: Span,
    region_offsets: NDArray[np.integer],
    weights: Span,
    radius: int,
    stride: int,
    tap_order: int,
) -> None:
    """Convolve with a symmetric 1D kernel, which is its own adjoint."""
    if stride > 1:
        convolve_column(target, source, region_offsets, weights, radius, stride)
    elif tap_order == FULL_TAPS:
        convolve_row_full(target, source, region_offsets, weights, radius, stride)
    else:
        convolve_row_valid(target, source, region_offsets, weights, radius, stride)


@jit_inline
def _apply_pass(
    target: Span,
    source: Span,
    layout: BufferLayout,
    offsets: VectorOffsets,
    pass_index: int,
    tap_order: int,
    direction: int,
) -> None:
    """Convolve `source` with one factor of the PSF."""
    parameters = layout.passes[pass_index]
    output_offsets = _get_pass_offsets(layout, offsets, pass_index, direction)
    tap_start = parameters[TAP_START]
    tap_stop = parameters[TAP_STOP]
    radius = parameters[PASS_RADIUS]
    if radius:
        weights = get_span(layout.tap_weights, tap_start)
        stride = parameters[PASS_STRIDE]
        _convolve_1d(target, source, output_offsets, weights, radius, stride, tap_order)
        return
    support_start = -_UNBOUNDED_OFFSET
    support_stop = _UNBOUNDED_OFFSET
    if tap_order == FULL_TAPS:  # Only these taps have decreasing offsets.
        input_offsets = _get_pass_offsets(layout, offsets, pass_index, DATA_TO_BLOCK)
        support_start = input_offsets[0]
        support_stop = input_offsets[-1] + LANE_COUNT
    _apply_stencil(
        target,
        source,
        output_offsets,
        layout.tap_offsets[tap_order][tap_start:tap_stop],
        layout.tap_weights[tap_start:tap_stop],
        support_start,
        support_stop,
    )


@jit_function
def clear_convolution_inputs(buffers: BlockBuffers, layout: BufferLayout) -> None:
    """Zero `buffers.convolution_input`, where a block of another shape may have left values."""
    for i in range(0, len(layout.passes) * layout.buffer_size, LANE_COUNT):
        buffers.convolution_input[i] = broadcast_float(0)


@jit_inline
def convolve_full(buffers: BlockBuffers, layout: BufferLayout, offsets: VectorOffsets) -> None:
    """Convolve the block in `buffers.convolution_input` into the data region of `buffers.data`."""
    source = buffers.convolution_input
    for pass_index in range(len(layout.passes)):
        is_last = pass_index + 1 == len(layout.passes)
        target = buffers.data if is_last else get_span(source, layout.buffer_size)
        _apply_pass(target, source, layout, offsets, pass_index, FULL_TAPS, BLOCK_TO_DATA)
        source = target


@jit_inline
def convolve_valid(
    buffers: BlockBuffers,
    layout: BufferLayout,
    offsets: VectorOffsets,
    tap_order: int,
    direction: int,
) -> Span:
    """Convolve into a region that is smaller by the PSF's radius, and return its buffer."""
    pair = buffers.read if direction == READ_TO_DATA else buffers.data
    source = pair
    for completed_count in range(len(layout.passes)):
        target = get_span(pair, (completed_count + 1) % 2 * layout.buffer_size)
        pass_index = len(layout.passes) - 1 - completed_count
        _apply_pass(target, source, layout, offsets, pass_index, tap_order, direction)
        source = target
    return source
