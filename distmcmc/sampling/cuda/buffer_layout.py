"""Construction of a `BufferLayout` for CUDA, and placement of its buffers in shared memory.

Shared memory is scarce, so each region is stored densely with its own strides, and buffers that are
not in use at the same time coincide.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmcmc.kernels.cuda import convolution
from distmcmc.kernels.cuda.convolution import LOOP_AXIS_COUNT
from distmcmc.kernels.layout import BLOCK_TO_DATA, SHARED_MEMORY_START, BlockBuffers, BufferLayout
from distmcmc.kernels.simd import CUDA_LANE_COUNT, MAX_LANE_COUNT
from distmcmc.model.psf import Psf
from distmcmc.sampling.block_regions import (
    Region,
    build_region_tables,
    list_pixel_regions,
    list_vector_starts,
)
from distmcmc.sampling.memory import compute_strides
from distmcmc.tiling.blocks import Grid
from distmcmc.tiling.boxes import Box, Shape, round_up

# The entries of `BufferLayout.buffer_starts`. "spare" alternates with "data" in convolutions.
_BUFFER_NAMES = (*BlockBuffers._fields[:-1], "spare")
# These buffers are no longer needed by the time that the other is written.
_ALIASES = {"theta": "initial_rate", "normal": "data", "uniform": "momentum", "read": "counts"}
_WARP_SIZE = 32


class _StoredBox(NamedTuple):
    """The input or the output of a convolution pass."""

    buffer: str
    shape: Shape
    strides: Shape
    offset: int = 0


class BufferPlacement(NamedTuple):
    """Where a thread block's buffers are."""

    starts: NDArray[np.int64]  # The value of `BufferLayout.buffer_starts`.
    shared_float_count: int
    global_float_count: int


def build_cuda_layout(
    grid: Grid, psf: Psf, block_shapes: NDArray[np.int64], tile_strides: Shape
) -> BufferLayout:
    """Lay out the buffers for one tile's distinct `block_shapes`. `place_buffers` completes it."""
    # The vectors of the neighbour region start one pixel before a row, and end after it.
    padded_shape = [length + 2 for length in grid.block[:-1]] + [grid.block[-1] + MAX_LANE_COUNT]
    strides = compute_strides(padded_shape)
    block = _StoredBox("", grid.block, strides, offset=sum(strides))
    data_shape, read_shape = _get_data_and_read_shapes(grid.block, psf.radius)
    data = _StoredBox("data", data_shape, compute_strides(data_shape))
    read_row_length = round_up(read_shape[-1], CUDA_LANE_COUNT)
    read = _StoredBox("counts", read_shape, compute_strides((*read_shape[:-1], read_row_length)))
    radius = np.array(psf.radius)

    def create_region(box: _StoredBox, shape: Shape, margin: NDArray[np.int64]) -> Region:
        starts = list_vector_starts(Box.from_shape(shape), CUDA_LANE_COUNT)
        return Region(starts - margin, starts @ box.strides)

    def list_regions(block_shape: Shape) -> list[Region]:
        own_block, neighbours, *edges = list_pixel_regions(
            block_shape, CUDA_LANE_COUNT, strides, block.offset
        )
        own_data_shape, own_read_shape = _get_data_and_read_shapes(block_shape, psf.radius)
        read_region = create_region(read, own_read_shape, 2 * radius)
        data_region = create_region(data, own_data_shape, radius)
        return [own_block, neighbours, read_region, data_region, *edges]

    factors = list(psf.factors)
    weights = [_transpose_for_loops(factor).swapaxes(2, 3).ravel() for factor in factors]
    weight_stops = np.cumsum([len(values) for values in weights]).tolist()
    weight_ranges = list(zip([0, *weight_stops[:-1]], weight_stops, strict=True))
    passes = [
        [
            _describe_pass(source, target, factors[index], weight_ranges[index])
            for source, target, index in direction
        ]
        for direction in _plan_passes(factors, block, data, read, psf.radius)
    ]
    tables = build_region_tables(block_shapes, list_regions, tile_strides, np.int32)
    return BufferLayout(
        strides=strides,
        buffer_size=math.prod(padded_shape),
        buffer_starts=np.zeros(len(_BUFFER_NAMES), np.int64),
        tap_offsets=np.zeros((0, 0), np.int64),
        tap_weights=np.concatenate(weights).astype(np.float32),
        passes=np.array(passes, np.int64),
        **tables._asdict(),
    )


def _get_data_and_read_shapes(block_shape: Shape, radius: Shape) -> tuple[Shape, Shape]:
    """Return the shapes of the data region, in full vectors, and of the pixels that affect it."""
    data_shape = np.add(block_shape, np.multiply(2, radius))
    data_shape[-1] = round_up(data_shape[-1], CUDA_LANE_COUNT)
    read_shape = data_shape + np.multiply(2, radius)
    return tuple(data_shape.tolist()), tuple(read_shape.tolist())


def _plan_passes(
    factors: Sequence[NDArray[np.float64]],
    block: _StoredBox,
    data: _StoredBox,
    read: _StoredBox,
    radius: Shape,
) -> list[list[tuple[_StoredBox, _StoredBox, int]]]:
    """List (source, target, factor index) for each pass, in the order of the directions."""
    pass_count = len(factors)

    def plan_direction(
        first: _StoredBox, last: _StoredBox, buffers: Sequence[str], growth: int
    ) -> list[tuple[_StoredBox, _StoredBox, int]]:
        """`buffers` has one name for each box. A pass adds `growth` times its margins."""
        order = range(pass_count)[::growth]
        boxes = [first._replace(buffer=buffers[0])]
        for buffer, index in zip(buffers[1:-1], order, strict=False):
            margins = growth * np.subtract(factors[index].shape, 1)
            shape = tuple((boxes[-1].shape + margins).tolist())
            boxes.append(_StoredBox(buffer, shape, compute_strides(shape)))
        boxes.append(last._replace(buffer=buffers[-1]))
        return list(zip(boxes[:-1], boxes[1:], order, strict=True))

    data_buffers = [("data", "spare")[index % 2] for index in range(pass_count + 1)]
    read_buffers = [("counts", "gain")[index % 2] for index in range(pass_count)]
    exact_data = data._replace(shape=tuple(np.add(block.shape, np.multiply(2, radius)).tolist()))
    return [
        plan_direction(block, data, data_buffers[::-1], growth=1),
        plan_direction(exact_data, block, data_buffers, growth=-1),
        plan_direction(read, data, [*read_buffers, "initial_rate"], growth=-1),
    ]


def _choose_loop_axes(factor: NDArray[np.float64]) -> list[int]:
    """Order the four padded axes so that runs lie along the factor's longest leading axis."""
    lengths = (1,) * (LOOP_AXIS_COUNT - factor.ndim) + factor.shape
    return [*sorted(range(LOOP_AXIS_COUNT - 1), key=lengths.__getitem__), LOOP_AXIS_COUNT - 1]


def _transpose_for_loops(factor: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.array(factor, ndmin=LOOP_AXIS_COUNT).transpose(_choose_loop_axes(factor))


def _describe_pass(
    source: _StoredBox, target: _StoredBox, factor: NDArray[np.float64], weight_range: Shape
) -> NDArray[np.int64]:
    """Return one (PASS_FIELD_COUNT, LOOP_AXIS_COUNT) entry of `BufferLayout.passes`."""
    axes = _choose_loop_axes(factor)

    def order_axes(values: Shape) -> NDArray[np.int64]:
        return np.array((1,) * (LOOP_AXIS_COUNT - len(values)) + values)[axes]

    fields = np.zeros((convolution.PASS_FIELD_COUNT, LOOP_AXIS_COUNT), np.int64)
    fields[convolution.TARGET_SHAPE] = order_axes(target.shape)
    fields[convolution.TARGET_STRIDES] = order_axes(target.strides)
    fields[convolution.SOURCE_SHAPE] = order_axes(source.shape)
    fields[convolution.SOURCE_STRIDES] = order_axes(source.strides)
    fields[convolution.TAP_COUNTS] = order_axes(factor.shape)
    fields[convolution.IMAGE_AXES] = axes
    fields[convolution.TARGET_LOCATION, :2] = _BUFFER_NAMES.index(target.buffer), target.offset
    fields[convolution.SOURCE_LOCATION, :2] = _BUFFER_NAMES.index(source.buffer), source.offset
    fields[convolution.WEIGHT_RANGE, :2] = weight_range
    return fields


def _compute_buffer_sizes(layout: BufferLayout) -> dict[str, int]:
    """Return the floats in each buffer. Any can hold a region of pixels or its random numbers."""
    sizes = dict.fromkeys(_BUFFER_NAMES, round_up(layout.buffer_size, 4 * MAX_LANE_COUNT))
    sizes["precision"] = len(layout.strides) * layout.buffer_size
    for fields in layout.passes.reshape(-1, *layout.passes.shape[2:]):
        for shape, strides, location in (
            (convolution.SOURCE_SHAPE, convolution.SOURCE_STRIDES, convolution.SOURCE_LOCATION),
            (convolution.TARGET_SHAPE, convolution.TARGET_STRIDES, convolution.TARGET_LOCATION),
        ):
            name = _BUFFER_NAMES[fields[location, 0]]
            sizes[name] = max(sizes[name], int((fields[shape] * fields[strides]).max()))
    for name in "counts", "gain":
        sizes[name] = max(sizes[name], sizes["initial_rate"])
    return sizes


def place_buffers(
    layout: BufferLayout, names: Sequence[str], max_shared_floats: int
) -> BufferPlacement:
    """Put each buffer of `names` in shared memory if it still fits, and else in global memory."""
    sizes = _compute_buffer_sizes(layout)
    starts = dict.fromkeys(_BUFFER_NAMES, 0)
    shared_float_count = 0
    global_float_count = 0
    for name in names:
        size = round_up(sizes[name], _WARP_SIZE)
        if shared_float_count + size <= max_shared_floats:
            starts[name] = SHARED_MEMORY_START + shared_float_count
            shared_float_count += size
        else:
            starts[name] = global_float_count
            global_float_count += size
    input_buffer = _BUFFER_NAMES[layout.passes[BLOCK_TO_DATA, 0, convolution.SOURCE_LOCATION, 0]]
    for alias, name in (_ALIASES | {"convolution_input": input_buffer}).items():
        starts[alias] = starts[name]
    return BufferPlacement(np.array(list(starts.values())), shared_float_count, global_float_count)
