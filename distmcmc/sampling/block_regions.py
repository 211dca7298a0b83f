"""The vectors of a block's regions, and their tables in a `BufferLayout`, for any target."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmcmc.kernels.simd import MAX_LANE_COUNT
from distmcmc.tiling.boxes import Box, Shape, round_up

_MAX_AXIS_COUNT = 4


class Region(NamedTuple):
    """The vectors of one region."""

    vector_starts: NDArray[np.int64]  # (vectors, axes), relative to the block's first pixel
    buffer_offsets: NDArray[np.int64]  # (vectors,)
    random_offsets: NDArray[np.int64] | int = 0  # (vectors,), if the region uses random numbers


class RegionTables(NamedTuple):
    """The fields of the same names in `BufferLayout`."""

    block_shapes: NDArray[np.integer]
    region_bounds: NDArray[np.integer]
    buffer_offsets: NDArray[np.integer]
    tile_offsets: NDArray[np.integer]
    random_offsets: NDArray[np.integer]


def list_vector_starts(box: Box, lane_count: int) -> NDArray[np.int64]:
    """Return (vectors, axes): the first pixels of the vectors that cover `box`, in C order."""
    coordinates = [np.arange(start, stop) for start, stop in zip(*box, strict=True)]
    coordinates[-1] = coordinates[-1][::lane_count]
    mesh = np.meshgrid(*coordinates, indexing="ij")
    return np.stack(mesh, axis=-1).reshape(-1, len(coordinates))


def list_pixel_regions(
    block_shape: Shape, lane_count: int, strides: Shape, origin: int
) -> list[Region]:
    """List the block region, the neighbour region and each edge region.

    `strides` and `origin` locate the block in a buffer. Random numbers are assigned to rows that
    are padded to `MAX_LANE_COUNT`, so a pixel has the same one for any `lane_count`.
    """
    block = Box.from_shape(block_shape)
    unit_margins = np.eye(len(block_shape), dtype=int)

    def list_starts(box: Box) -> NDArray[np.int64]:
        row_stop = box.start[-1] + round_up(box.shape[-1], MAX_LANE_COUNT)
        return list_vector_starts(Box(box.start, (*box.stop[:-1], row_stop)), lane_count)

    def create_region(starts: NDArray[np.int64]) -> Region:
        kept = np.flatnonzero(starts[:, -1] < block_shape[-1])  # The others are only padding.
        return Region(starts[kept], starts[kept] @ strides + origin, kept * lane_count)

    neighbour_parts = [list_starts(block.add_margin(unit_margins[-1]))]
    for margin in unit_margins[:-1]:
        starts = list_starts(block.add_margin(margin))
        is_outside = ((starts < 0) | (starts >= block.stop)).any(axis=1)
        neighbour_parts.append(starts[is_outside])
    edges = [list_starts(block.add_margin(margin, 0)) for margin in unit_margins]
    return list(map(create_region, [list_starts(block), np.concatenate(neighbour_parts), *edges]))


def build_region_tables(
    block_shapes: NDArray[np.int64],
    list_regions: Callable[[Shape], list[Region]],
    tile_strides: Shape,
    dtype: type[np.integer],
    padding_count: int = 0,
) -> RegionTables:
    """Concatenate the regions of all `block_shapes`, of shape (shapes, axes).

    A block's rows are rounded up to full vectors. Each region is followed by `padding_count` copies
    of its last offset.
    """
    shapes = block_shapes.copy()
    shapes[:, -1] += -shapes[:, -1] % MAX_LANE_COUNT
    offset_tables = [np.empty((3, 0), np.int64)]
    bounds = []
    offset_count = 0
    for shape in shapes.tolist():
        for region in list_regions(tuple(shape)):
            bounds.append((offset_count, offset_count + len(region.vector_starts)))
            table = np.broadcast_arrays(
                region.buffer_offsets, region.vector_starts @ tile_strides, region.random_offsets
            )
            offset_tables.append(np.pad(table, [(0, 0), (0, padding_count)], "edge"))
            offset_count += len(region.vector_starts) + padding_count
    buffer_offsets, tile_offsets, random_offsets = np.hstack(offset_tables).astype(dtype, order="C")
    region_count = len(bounds) // max(len(shapes), 1)
    padding = [(0, 0), (_MAX_AXIS_COUNT - shapes.shape[1], 0)]
    return RegionTables(
        block_shapes=np.pad(shapes, padding, constant_values=1).astype(dtype, order="C"),
        region_bounds=np.array(bounds, dtype).reshape(len(shapes), region_count, 2),
        buffer_offsets=buffer_offsets,
        tile_offsets=tile_offsets,
        random_offsets=random_offsets,
    )
