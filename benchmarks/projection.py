"""A projection of the sweep time on a cluster, from costs that are measured on two cores.

Run with `python -m benchmarks.projection`. It uses the planner's actual tiles and halo regions.
"""

import math
import time
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from distmcmc.executors.actors import TileActor
from distmcmc.executors.planning import plan_cluster
from distmcmc.executors.private_ray import start_private_ray
from distmcmc.model.prior import MODELS
from distmcmc.model.psf import Psf
from distmcmc.sampling.in_memory import run_chains
from distmcmc.sampling.sampler import WorkerAssignment
from distmcmc.simulation import simulate
from distmcmc.tiling.blocks import Grid
from distmcmc.tiling.tiles import list_halo_regions
from tests.support.chains import create_posterior, fit_default_prior

SCAN_SHAPES = [(4096, 4096), (256,) * 3, (512,) * 3, (1024,) * 3]
CORE_COUNTS = [40, 200, 1000]
CORES_PER_NODE = 40
CHAIN_COUNT = 4
PSF_SIGMA_PX = 1.0
PSF_RADIUS_PX = 3
NODE_BANDWIDTH_BYTES_PER_S = 10e9 / 8  # Assumed, not measured.
TIMED_SWEEPS = 20


class Costs(NamedTuple):
    """Measured costs in seconds."""

    voxel_sweep_s: dict[int, float]  # By the number of axes.
    exchange_s: float  # One exchange of a small message between two actors: a reduction round.
    byte_s: float  # The additional time for each byte of a message.


class ExchangeActor(TileActor):
    def time_exchanges(self, peers: list[Any], message_bytes: int, round_count: int) -> float:
        self.connect_peers(peers)
        peer_rank = 1 - self._mailbox.rank
        message = bytes(message_bytes)
        start_time = time.perf_counter()
        for tag in range(round_count):
            self._mailbox.send_message(peer_rank, tag, message)
            self._mailbox.receive_message(peer_rank, tag)
        return (time.perf_counter() - start_time) / round_count


def measure_voxel_sweep_time(shape: tuple[int, ...]) -> float:
    counts = simulate("mouse", shape=shape, peak=100, sigma=PSF_SIGMA_PX).counts.values
    psf = Psf.create_gaussian([PSF_SIGMA_PX] * len(shape), shape)
    posterior = fit_default_prior(create_posterior(counts, psf, MODELS["default"]))
    sampler = run_chains(posterior, warmup_sweep_count=60).sampler
    start_time = time.perf_counter()
    for _ in range(TIMED_SWEEPS):
        sampler.run_sweep()
    return (time.perf_counter() - start_time) / TIMED_SWEEPS / counts.size


def measure_costs() -> Costs:
    voxel_sweep_s = {
        len(shape): measure_voxel_sweep_time(shape) for shape in [(512, 512), (64, 64, 64)]
    }
    with start_private_ray(2):
        import ray

        actor_class = ray.remote(max_concurrency=2, enable_task_events=False)(ExchangeActor)
        actors = [actor_class.remote(rank) for rank in range(2)]

        def time_exchanges(message_bytes: int, round_count: int) -> float:
            arguments = actors, message_bytes, round_count
            return max(ray.get([actor.time_exchanges.remote(*arguments) for actor in actors]))

        time_exchanges(256, 100)  # Open the connections.
        small_message_s = time_exchanges(256, 1000)
        large_message_s = time_exchanges(2**20, 200)
    return Costs(voxel_sweep_s, small_message_s, (large_message_s - small_message_s) / 2**20)


def project_halo_time(grid: Grid, assignment: WorkerAssignment, costs: Costs) -> float:
    """Return the time per sweep that the slowest actor of a group spends on halo messages."""
    owners = assignment.tile_owners
    tiles = list(assignment.tiles)
    message_bytes: Counter[tuple[int, ...]] = Counter()
    for region in list_halo_regions(grid, tiles, list(range(len(tiles)))):
        if owners[region.source] != owners[region.target]:
            key = owners[region.source], owners[region.target], region.parity, region.colour
            pixel_count = math.prod(map(len, region.coordinates))
            message_bytes[key] += 4 * len(assignment.chain_ids) * pixel_count
    actors_per_node = CORES_PER_NODE / assignment.thread_count
    byte_s = costs.byte_s + actors_per_node / NODE_BANDWIDTH_BYTES_PER_S
    time_by_rank = np.zeros(max(owners) + 1)
    for (rank, *_), byte_count in message_bytes.items():
        time_by_rank[rank] += (costs.exchange_s + byte_count * byte_s) / 2  # Every other sweep.
    return time_by_rank.max()


def format_projection(shape: tuple[int, ...], core_count: int, costs: Costs) -> str:
    """Format one row of the table. It assumes no overlap of communication and computation."""
    grid = Grid.from_radius(shape, (PSF_RADIUS_PX,) * len(shape))
    node_cores = [CORES_PER_NODE] * (core_count // CORES_PER_NODE)
    groups = plan_cluster(grid, CHAIN_COUNT, node_cores, None, None, None)
    group_size = len(groups[0])
    assignment = groups[0][0]
    voxel_s = costs.voxel_sweep_s[len(shape)]
    voxel_counts = np.bincount(assignment.tile_owners, [tile.size for tile in assignment.tiles])
    compute_s = len(assignment.chain_ids) * voxel_counts.max() * voxel_s / assignment.thread_count
    round_count = int(math.log2(group_size)) + 2 * (group_size.bit_count() > 1)
    reduction_s = 2 * round_count * costs.exchange_s
    terms_s = [compute_s, project_halo_time(grid, assignment, costs), reduction_s]
    ideal_s = CHAIN_COUNT * math.prod(shape) * voxel_s / core_count
    layout = f"{len(groups) * group_size} x {assignment.thread_count}"
    times = "".join(f"{term_s * 1e3:11.0f}" for term_s in (*terms_s, sum(terms_s)))
    return f"{shape!s:<20}{core_count:6}{layout:>10}{times}{ideal_s / sum(terms_s):11.0%}"


def main() -> None:
    costs = measure_costs()
    for axis_count, voxel_s in costs.voxel_sweep_s.items():
        print(f"{axis_count}D: {voxel_s * 1e9:.0f} ns per voxel and sweep")
    print(f"Exchange: {costs.exchange_s * 1e3:.2f} ms, plus {costs.byte_s * 1e9:.2f} ms per MB")
    headers = ["compute", "halos", "reduction", "sweep, ms", "efficiency"]
    print(f"{'Scan':<20}{'cores':>6}{'actors':>10}", *(f"{header:>10}" for header in headers))
    for shape in SCAN_SHAPES:
        for core_count in CORE_COUNTS:
            print(format_projection(shape, core_count, costs))


if __name__ == "__main__":
    main()
