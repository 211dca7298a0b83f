"""Chains in the calling process, with no store: for pilot chains, tests and benchmarks."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from distmcmc.model.arrays import SliceableArray
from distmcmc.model.posterior import Posterior
from distmcmc.sampling.factory import create_sampler
from distmcmc.sampling.initialization import draw_initial_images
from distmcmc.sampling.sampler import DeviceName, Sampler, WorkerAssignment
from distmcmc.sampling.state import TRACE_NAMES
from distmcmc.tiling.blocks import Grid
from distmcmc.tiling.boxes import Shape, partition_box


@dataclass(frozen=True)
class InMemoryRun[Record]:
    """The result of `run_chains`."""

    sampler: Sampler  # After the last draw. It can run more sweeps.
    traces: NDArray[np.float64]  # (draws, chains, len(TRACE_NAMES)), without warm-up
    records: list[Record]


def run_chains[Record = None](
    posterior: Posterior,
    *,
    warmup_sweep_count: int,
    draw_count: int = 0,
    chain_count: int = 1,
    seed: int = 0,
    record: Callable[[Sampler], Record] | None = None,
    record_interval: int = 1,
    sampler_name: str = "block",
    thread_count: int = 1,
    device: DeviceName = "cpu",
    min_block_shape: Shape | None = None,
    tile_shape: Shape | None = None,
    initial_images: SliceableArray | None = None,
) -> InMemoryRun[Record]:
    """Run one round of warm-up and then `draw_count` sweeps, on a posterior that is in memory.

    Parameters
    ----------
    posterior
        The target density.
    warmup_sweep_count, draw_count
        The number of sweeps with tuning, and of those after them.
    chain_count, seed, thread_count, device
        As for a stored run.
    record, record_interval
        A function that is called with the sampler after every `record_interval`-th draw.
    sampler_name
        "block" or "metropolis".
    min_block_shape
        Replaces the grid's default lower bound of the block shape.
    tile_shape
        A multiple of the block shape. By default the image is one tile.
    initial_images
        u, as (chains, *image). By default it comes from `draw_initial_images`.

    Returns
    -------
    InMemoryRun
        The sampler, the traces of the draws, and the values that `record` returned.
    """
    image_shape = posterior.forward.image_shape
    if sampler_name == "metropolis":
        grid = Grid.from_single_chunk(image_shape)
    else:
        radius = posterior.latent_forward.require_convolution().psf.radius
        grid = Grid.from_radius(image_shape, radius, min_block_shape, posterior.edges.is_cyclic)
    tiles = list(partition_box(image_shape, tile_shape or image_shape))
    assignment = WorkerAssignment(
        tuple(range(chain_count)), tiles, [0] * len(tiles), thread_count=thread_count
    )
    if initial_images is None:
        initial_images = draw_initial_images(posterior, grid.image_box, seed, chain_count)

    sampler = create_sampler(sampler_name, posterior, grid, assignment, seed, device=device)
    sampler.tuning_sweeps = range(warmup_sweep_count)
    sampler.initialize_chains(initial_images)
    for _ in range(warmup_sweep_count):
        sampler.run_sweep()

    traces = np.empty((draw_count, chain_count, len(TRACE_NAMES)))
    records = []
    for draw_index in range(draw_count):
        traces[draw_index] = sampler.run_sweep()
        if record is not None and (draw_index + 1) % record_interval == 0:
            records.append(record(sampler))
    return InMemoryRun(sampler, traces, records)
