"""The assignment of chains and tiles to workers.

Chains are distributed before tiles, since separate chains exchange no messages.
"""

import math

import numpy as np

from distmcmc.executors.gpus import GpuResources
from distmcmc.sampling.sampler import WorkerAssignment
from distmcmc.tiling.blocks import Grid
from distmcmc.tiling.boxes import Box, Shape, round_up
from distmcmc.tiling.tiles import split_into_tiles

#: The assignments of the workers that hold the tiles of the same chains, in the order of rank.
type WorkerGroup = list[WorkerAssignment]

# Waking a thread takes as long as updating a few thousand pixels.
_MIN_PIXELS_PER_THREAD = 2**15
# An actor's messages take as long as a sweep over this many pixels.
_MIN_PIXELS_PER_ACTOR = 2**18
# With more, each thread has too little work between two synchronizations.
_MAX_THREADS_PER_ACTOR = 8
_MAX_TILES_PER_WORKER = 4
# One thread launches the kernels, and the others compress and write the retained draws.
_MAX_THREADS_PER_GPU = 4


def plan_threads(
    grid: Grid,
    chain_count: int,
    core_count: int,
    thread_count: int | None,
    tile_shape: Shape | None,
) -> list[WorkerGroup]:
    """Plan groups of one worker, each on a thread of the calling process."""
    total_threads = thread_count or core_count
    tiles = split_into_tiles(grid, tile_shape or grid.shape)
    max_worker_threads = thread_count or max(math.prod(grid.shape) // _MIN_PIXELS_PER_THREAD, 1)

    def count_worker_threads(group_count: int) -> int:
        return min(total_threads // group_count, max_worker_threads)

    # Minimize the chains per thread of the slowest group. A tie goes to the most groups.
    group_count = min(
        range(min(chain_count, total_threads), 0, -1),
        key=lambda count: math.ceil(chain_count / count) / count_worker_threads(count),
    )
    return _build_groups(chain_count, group_count, tiles, 1, count_worker_threads(group_count))


def plan_actors(
    grid: Grid,
    chain_count: int,
    core_count: int,
    worker_count: int,
    thread_count: int | None,
    tile_shape: Shape | None,
    max_group_count: int | None = None,
) -> list[WorkerGroup]:
    """Plan `worker_count` actors, or fewer if there are not enough chains and tiles.

    `max_group_count`, a divisor of `chain_count`, forces more actors to share each chain.
    """
    balanced_group_size = worker_count // math.gcd(max_group_count or chain_count, worker_count)
    tiles = split_into_tiles(grid, tile_shape or _choose_tile_shape(grid, balanced_group_size))
    group_size = min(worker_count if tile_shape else balanced_group_size, len(tiles))
    group_count = min(chain_count, worker_count // group_size)
    thread_count = thread_count or max(core_count // (group_count * group_size), 1)
    return _build_groups(chain_count, group_count, tiles, group_size, thread_count)


def plan_cluster(
    grid: Grid,
    chain_count: int,
    node_core_counts: list[int],
    worker_count: int | None,
    thread_count: int | None,
    tile_shape: Shape | None,
) -> list[WorkerGroup]:
    """Plan as many actors as fit on the nodes and have enough pixels, up to `worker_count`."""
    pixel_count = math.prod(grid.shape)
    total_cores = sum(node_core_counts)
    default_thread_count = min(
        total_cores // (worker_count or chain_count),
        min(node_core_counts),
        _MAX_THREADS_PER_ACTOR,
        pixel_count // _MIN_PIXELS_PER_THREAD,
    )
    thread_count = min(thread_count or max(default_thread_count, 1), max(node_core_counts))
    capacity = sum(core_count // thread_count for core_count in node_core_counts)
    if not worker_count:
        worker_count = (
            capacity if tile_shape else _choose_actor_count(pixel_count, chain_count, capacity)
        )
    worker_count = min(worker_count, capacity)
    return plan_actors(grid, chain_count, total_cores, worker_count, thread_count, tile_shape)


def plan_gpus(
    grid: Grid,
    chain_count: int,
    gpus: GpuResources,
    cores_per_gpu: int,
    thread_count: int | None,
    tile_shape: Shape | None,
) -> list[WorkerGroup]:
    """Plan a worker for each GPU, with the fewest workers per chain that fit the GPUs' memory.

    If no plan fits, return the one that needs the least memory.
    """
    thread_count = thread_count or max(min(cores_per_gpu, _MAX_THREADS_PER_GPU), 1)
    if gpus.gpu_count == 1:
        tiles = split_into_tiles(grid, tile_shape or grid.shape)
        return _build_groups(chain_count, 1, tiles, 1, thread_count)
    core_count = cores_per_gpu * gpus.gpu_count
    max_group_count = math.gcd(chain_count, gpus.gpu_count)
    plans = [
        plan_actors(grid, chain_count, core_count, gpus.gpu_count, thread_count, tile_shape, count)
        for count in range(max_group_count, 0, -1)
        if max_group_count % count == 0
    ]
    # All plans that fit have the same key, and `min` returns the first of them.
    return min(plans, key=lambda plan: max(gpus.estimate_max_bytes(grid, plan), gpus.free_bytes))


def _choose_actor_count(pixel_count: int, chain_count: int, capacity: int) -> int:
    """Split chains into tiles only as far as each actor keeps `_MIN_PIXELS_PER_ACTOR` pixels."""
    candidates = range(1, min(chain_count, capacity) + 1)
    untiled_actor_count = max(count for count in candidates if chain_count % count == 0)
    tiled_actor_count = min(capacity, pixel_count * chain_count // _MIN_PIXELS_PER_ACTOR)
    return max(tiled_actor_count, untiled_actor_count)


def _choose_tile_shape(grid: Grid, worker_count: int) -> Shape:
    """Return the tile shape that minimizes the maximum load of a worker, halos included.

    The candidates come from repeatedly adding a split along the tile's longest axis.
    """
    tile_counts = np.ones(len(grid.shape), int)
    chunk_counts = np.ceil(np.divide(grid.shape, grid.chunk))
    candidates = [grid.shape]
    max_tile_count = _MAX_TILES_PER_WORKER * worker_count
    while tile_counts.prod() < max_tile_count and (tile_counts < chunk_counts).any():
        splittable_lengths = np.divide(grid.shape, tile_counts) * (tile_counts < chunk_counts)
        tile_counts[np.argmax(splittable_lengths)] += 1
        lengths = (grid.shape // tile_counts).tolist()
        candidates.append(tuple(map(round_up, lengths, grid.chunk, strict=True)))

    def compute_max_load(tile_shape: Shape) -> int:
        tile_count = int(np.ceil(np.divide(grid.shape, tile_shape)).prod())
        pixels_per_tile = int(np.add(tile_shape, grid.radius).prod())
        return math.ceil(tile_count / worker_count) * pixels_per_tile

    return min(candidates, key=compute_max_load)


def _build_groups(
    chain_count: int, group_count: int, tiles: list[Box], group_size: int, thread_count: int
) -> list[WorkerGroup]:
    """Assign consecutive chains to each group. All groups map tiles to ranks identically."""
    tile_owners = _assign_tiles(tiles, group_size)
    return [
        [
            WorkerAssignment(tuple(chain_ids.tolist()), tiles, tile_owners, rank, thread_count)
            for rank in range(group_size)
        ]
        for chain_ids in np.array_split(np.arange(chain_count), group_count)
    ]


def _assign_tiles(tiles: list[Box], worker_count: int) -> list[int]:
    """Return each tile's rank. Every rank gets consecutive tiles with about equal pixel counts."""
    sizes = np.array([tile.size for tile in tiles])
    ideal_ranks = (np.cumsum(sizes) - sizes / 2) * worker_count // sizes.sum()
    ranks = [0]
    for index in range(1, len(tiles)):
        is_rank_full = ideal_ranks[index] > ranks[-1]
        is_needed_by_later_rank = len(tiles) - index < worker_count - ranks[-1]
        ranks.append(ranks[-1] + int(is_rank_full or is_needed_by_later_rank))
    return ranks
