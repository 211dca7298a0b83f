"""Tiles, and the halo regions that they exchange."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmcmc.tiling.blocks import Grid
from distmcmc.tiling.boxes import Box, Shape, partition_box


class HaloRegion(NamedTuple):
    """The pixels of one colour that the tile `source` updates and the tile `target` reads."""

    source: int
    target: int
    parity: int
    colour: int
    coordinates: list[NDArray[np.int64]]  # Along each axis. The region is their product.


def round_tile_shape(grid: Grid, requested_shape: Shape) -> Shape:
    """Return the nearest multiple of the chunk shape: no chunk may have two writers."""
    lengths = zip(grid.shape, requested_shape, grid.chunk, strict=True)
    return tuple(
        length if requested >= length else min(length, chunk * max(1, round(requested / chunk)))
        for length, requested, chunk in lengths
    )


def split_into_tiles(grid: Grid, requested_shape: Shape) -> list[Box]:
    """Partition the image into tiles of about `requested_shape`, in C order."""
    return list(partition_box(grid.shape, round_tile_shape(grid, requested_shape)))


def list_halo_regions(
    grid: Grid, tiles: Sequence[Box], local_indices: Sequence[int]
) -> list[HaloRegion]:
    """List the regions whose source or target is in `local_indices`, in a global order."""
    halo_boxes = [grid.get_halo_box(tile) for tile in tiles]
    starts, stops = np.array(halo_boxes).transpose(1, 0, 2)
    pairs = set()
    for local in local_indices:
        is_overlapping = ((starts < stops[local]) & (starts[local] < stops)).all(axis=1)
        for other in np.flatnonzero(is_overlapping).tolist():
            if other != local:
                pairs |= {(local, other), (other, local)}
    regions = []
    for source, target in sorted(pairs):
        for parity in (0, 1):
            overlap = grid.get_owned_box(tiles[source], parity) & halo_boxes[target]
            for colour in range(grid.colour_count):
                coordinates = grid.get_colour_coordinates(overlap, parity, colour)
                if all(axis_coordinates.size for axis_coordinates in coordinates):
                    regions.append(HaloRegion(source, target, parity, colour, coordinates))
    return regions
