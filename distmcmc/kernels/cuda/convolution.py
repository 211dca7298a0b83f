"""Convolution of a block's buffers on CUDA, in one pass for each factor of the PSF.

A pass maps one dense box to another, each with its own strides, so that the buffers are small
enough for shared memory. It has four loop axes. The last is the image's last axis, along which
adjacent threads lie. Along the third, a thread computes a run of outputs from a sliding window of
inputs. The geometry is constant data of the compiled kernel, so LLVM unrolls the loops over taps.
"""

import numpy as np
from numpy.typing import NDArray

from distmcmc.kernels.cuda.intrinsics import load_invariant, multiply_add
from distmcmc.kernels.cuda.threads import (
    get_scratch_span,
    get_thread_count,
    get_thread_index,
    synchronize_threads,
)
from distmcmc.kernels.jit import jit_function, jit_inline
from distmcmc.kernels.layout import (
    ADJOINT_TAPS,
    BLOCK_TO_DATA,
    FULL_TAPS,
    BlockBuffers,
    BufferLayout,
    VectorOffsets,
)
from distmcmc.kernels.simd import Floats, Span, broadcast_float

# `BufferLayout.passes` is (directions, passes, PASS_FIELD_COUNT, LOOP_AXIS_COUNT). The fields are:
TARGET_SHAPE = 0
TARGET_STRIDES = 1
SOURCE_SHAPE = 2
SOURCE_STRIDES = 3
TAP_COUNTS = 4
IMAGE_AXES = 5  # The column of `VectorOffsets.block_shape` that each loop axis corresponds to.
TARGET_LOCATION = 6  # (buffer, offset of the box's first pixel)
SOURCE_LOCATION = 7
WEIGHT_RANGE = 8  # (start, stop) in `tap_weights`, whose order of loop axes is 0, 1, 3, 2.
PASS_FIELD_COUNT = 9
LOOP_AXIS_COUNT = 4

_RUN_LENGTH = 4


@jit_inline
def _divide(dividend: int, divisor: int) -> tuple[int, int]:
    """Return the quotient and the remainder in unsigned 32-bit arithmetic, which is cheapest."""
    quotient = np.uint32(np.uint32(dividend) // np.uint32(divisor))
    remainder = np.uint32(np.uint32(dividend) % np.uint32(divisor))
    return np.int64(quotient), np.int64(remainder)  # type: ignore[return-value]


@jit_inline
def _is_in_range(coordinate: int, length: int) -> bool:
    return bool(np.uint32(coordinate) < np.uint32(length))


@jit_inline
def _load_or_zero(source: Span, offset: int, is_inside: bool) -> Floats:
    return source[offset] if is_inside else broadcast_float(0)


@jit_inline
def _get_box_span(buffers: BlockBuffers, layout: BufferLayout, location: NDArray[np.int64]) -> Span:
    return get_scratch_span(buffers.scratch, layout.buffer_starts[location[0]] + location[1])


@jit_inline
def _get_source_length(
    geometry: NDArray[np.int64], offsets: VectorOffsets, is_block: bool, axis: int
) -> int:
    """Return the length of the source along a loop axis. A block may be truncated at a border."""
    if is_block:
        return int(load_invariant(offsets.block_shape, geometry[IMAGE_AXES, axis]))
    return int(geometry[SOURCE_SHAPE, axis])


@jit_function
def _apply_pass(
    buffers: BlockBuffers,
    layout: BufferLayout,
    offsets: VectorOffsets,
    tap_order: int,
    direction: int,
    pass_index: int,
) -> None:
    """Compute ``target[c] = sum over t of weight[t] * source[c + t - padding]``.

    The source is zero outside its shape. Unless `tap_order` is the adjoint's, t runs backwards
    through the weights.
    """
    if pass_index >= layout.passes.shape[1]:
        return
    geometry = layout.passes[direction, pass_index]
    target = _get_box_span(buffers, layout, geometry[TARGET_LOCATION])
    source = _get_box_span(buffers, layout, geometry[SOURCE_LOCATION])
    shape = geometry[TARGET_SHAPE]
    target_strides = geometry[TARGET_STRIDES]
    source_strides = geometry[SOURCE_STRIDES]
    tap_counts = geometry[TAP_COUNTS]
    is_full = tap_order == FULL_TAPS
    is_block = is_full and pass_index == 0
    length_0 = _get_source_length(geometry, offsets, is_block, 0)
    length_1 = _get_source_length(geometry, offsets, is_block, 1)
    length_2 = _get_source_length(geometry, offsets, is_block, 2)
    length_3 = _get_source_length(geometry, offsets, is_block, 3)
    is_adjoint = tap_order == ADJOINT_TAPS
    first_weight = geometry[WEIGHT_RANGE, 0] if is_adjoint else geometry[WEIGHT_RANGE, 1] - 1
    weight_step = 1 if is_adjoint else -1
    run_count = (shape[2] + _RUN_LENGTH - 1) // _RUN_LENGTH
    item_count = shape[0] * shape[1] * run_count * shape[3]

    synchronize_threads()
    for item in range(get_thread_index(), item_count, get_thread_count()):
        row, c3 = _divide(item, shape[3])
        plane, run = _divide(row, run_count)
        c0, c1 = _divide(plane, shape[1])
        c2 = _RUN_LENGTH * run
        sum_0 = sum_1 = sum_2 = sum_3 = broadcast_float(0)
        for line in range(tap_counts[0] * tap_counts[1] * tap_counts[3]):
            tap_plane, t3 = _divide(line, tap_counts[3])
            t0, t1 = _divide(tap_plane, tap_counts[1])
            s0 = c0 + t0 - is_full * (tap_counts[0] - 1)
            s1 = c1 + t1 - is_full * (tap_counts[1] - 1)
            s2 = c2 - is_full * (tap_counts[2] - 1)
            s3 = c3 + t3 - is_full * (tap_counts[3] - 1)
            has_line = not is_full or (
                _is_in_range(s0, length_0) & _is_in_range(s1, length_1) & _is_in_range(s3, length_3)
            )
            stride = source_strides[2]
            start = s0 * source_strides[0] + s1 * source_strides[1] + s2 * stride + s3
            x0 = _load_or_zero(source, start, has_line & _is_in_range(s2, length_2))
            x1 = _load_or_zero(source, start + stride, has_line & _is_in_range(s2 + 1, length_2))
            x2 = _load_or_zero(
                source, start + 2 * stride, has_line & _is_in_range(s2 + 2, length_2)
            )
            for t2 in range(tap_counts[2]):
                is_inside = has_line & _is_in_range(s2 + t2 + 3, length_2)
                x3 = _load_or_zero(source, start + (t2 + 3) * stride, is_inside)
                tap = first_weight + weight_step * (line * tap_counts[2] + t2)
                weight = broadcast_float(load_invariant(layout.tap_weights, tap))
                sum_0 = multiply_add(weight, x0, sum_0)
                sum_1 = multiply_add(weight, x1, sum_1)
                sum_2 = multiply_add(weight, x2, sum_2)
                sum_3 = multiply_add(weight, x3, sum_3)
                x0 = x1
                x1 = x2
                x2 = x3
        start = c0 * target_strides[0] + c1 * target_strides[1] + c2 * target_strides[2] + c3
        for index, total in enumerate((sum_0, sum_1, sum_2, sum_3)):
            if c2 + index < shape[2]:
                target[start + index * target_strides[2]] = total


@jit_inline
def convolve_valid(
    buffers: BlockBuffers,
    layout: BufferLayout,
    offsets: VectorOffsets,
    tap_order: int,
    direction: int,
) -> Span:
    """Apply the passes of `direction`, and return the buffer that contains the result."""
    # A PSF has at most five factors. Unlike a loop, these calls give each pass constant geometry.
    _apply_pass(buffers, layout, offsets, tap_order, direction, 0)
    _apply_pass(buffers, layout, offsets, tap_order, direction, 1)
    _apply_pass(buffers, layout, offsets, tap_order, direction, 2)
    _apply_pass(buffers, layout, offsets, tap_order, direction, 3)
    _apply_pass(buffers, layout, offsets, tap_order, direction, 4)
    last_pass = layout.passes[direction, layout.passes.shape[1] - 1]
    return get_scratch_span(buffers.scratch, layout.buffer_starts[last_pass[TARGET_LOCATION, 0]])


@jit_inline
def convolve_full(buffers: BlockBuffers, layout: BufferLayout, offsets: VectorOffsets) -> None:
    """Convolve the block in `buffers.convolution_input` into the data region of `buffers.data`."""
    convolve_valid(buffers, layout, offsets, FULL_TAPS, BLOCK_TO_DATA)


@jit_inline
def clear_convolution_inputs(buffers: BlockBuffers, layout: BufferLayout) -> None:
    """Do nothing: the passes check their bounds, and need no zero padding."""
