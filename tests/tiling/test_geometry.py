"""Properties of blocks, tiles and worker plans, on arbitrary shapes."""

import itertools
from typing import NamedTuple

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from distmcmc.executors.planning import plan_actors, plan_cluster, plan_threads
from distmcmc.tiling.blocks import Grid
from distmcmc.tiling.boxes import Box, Shape
from distmcmc.tiling.tiles import list_halo_regions, round_tile_shape, split_into_tiles

DETERMINISTIC_SETTINGS = settings(derandomize=True, deadline=None, max_examples=40)
PARITIES = st.integers(0, 1)


class Tiling(NamedTuple):
    grid: Grid
    requested_shape: Shape


class Block(NamedTuple):
    box: Box
    block_id: int
    colour: int


@st.composite
def generate_tilings(draw):
    axis_count = draw(st.integers(2, 3))

    def draw_shape(min_length, max_length):
        return draw(st.tuples(*[st.integers(min_length, max_length)] * axis_count))

    shape = draw_shape(1, 150 if axis_count == 2 else 40)
    return Tiling(Grid.from_radius(shape, radius=draw_shape(0, 10)), draw_shape(1, 100))


def list_blocks(grid, tile, parity):
    return [
        Block(Box(tuple(start), tuple(stop)), block_id, colour)
        for start, stop, block_id, colour in zip(*grid.list_blocks(tile, parity), strict=True)
    ]


@DETERMINISTIC_SETTINGS
@given(generate_tilings(), PARITIES)
def test_tiles_partition_the_global_blocks_and_halos_cover_their_reads(tiling, parity):
    grid = tiling.grid
    blocks = []
    update_counts = np.zeros(grid.shape, int)
    for tile in split_into_tiles(grid, tiling.requested_shape):
        assert not np.mod(tile.start, grid.chunk).any()
        for block in list_blocks(grid, tile, parity):
            read_box = block.box.add_margin(grid.read_radius) & grid.image_box
            assert read_box & grid.get_halo_box(tile) == read_box
            update_counts[block.box.slices] += 1
            blocks.append(block)
    assert (update_counts == 1).all()
    assert sorted(blocks) == sorted(list_blocks(grid, grid.image_box, parity))
    assert len({block.block_id for block in blocks}) == len(blocks)


@DETERMINISTIC_SETTINGS
@given(generate_tilings(), PARITIES)
def test_blocks_of_one_colour_do_not_read_each_other(tiling, parity):
    grid = tiling.grid
    for first, second in itertools.combinations(list_blocks(grid, grid.image_box, parity), 2):
        if first.colour == second.colour:
            assert not (first.box.add_margin(grid.read_radius) & second.box).size


@DETERMINISTIC_SETTINGS
@given(generate_tilings(), PARITIES)
def test_each_halo_pixel_is_received_exactly_once(tiling, parity):
    grid = tiling.grid
    tiles = split_into_tiles(grid, tiling.requested_shape)
    target = len(tiles) // 2
    write_counts = np.zeros(grid.shape, int)
    write_counts[grid.get_owned_box(tiles[target], parity).slices] += 1
    for region in list_halo_regions(grid, tiles, [target]):
        if region.target == target and region.parity == parity:
            write_counts[np.ix_(*region.coordinates)] += 1
    halo_box = grid.get_halo_box(tiles[target])
    assert (write_counts[halo_box.slices] == 1).all()
    assert write_counts.sum() == halo_box.size


@DETERMINISTIC_SETTINGS
@given(generate_tilings(), st.integers(1, 9), st.integers(1, 12), st.booleans())
def test_plans_assign_every_chain_and_leave_no_worker_idle(
    tiling, chain_count, worker_count, has_tile_shape
):
    grid = tiling.grid
    tile_shape = tiling.requested_shape if has_tile_shape else None
    for groups in (
        plan_actors(grid, chain_count, 2, worker_count, 1, tile_shape),
        plan_cluster(grid, chain_count, [worker_count], None, 1, tile_shape),
        plan_threads(grid, chain_count, 2, worker_count, tile_shape),
    ):
        chain_ids = [chain_id for group in groups for chain_id in group[0].chain_ids]
        assert chain_ids == list(range(chain_count))
        assert sum(worker.thread_count for group in groups for worker in group) <= worker_count
        for group in groups:
            assert group[0].chain_ids
            assert set(group[0].tile_owners) == {worker.rank for worker in group}


def test_typical_tile_shapes_need_no_rounding():
    assert round_tile_shape(Grid.from_radius((1024, 256), (6, 6)), (256, 256)) == (256, 256)
    assert len(split_into_tiles(Grid.from_radius((128, 128), (4, 4)), (64, 64))) == 4


def test_a_box_is_coarsened_to_every_cell_that_it_overlaps():
    assert Box((3, 8), (9, 16)).coarsen_to_cells((4, 8)) == Box((0, 1), (3, 2))
