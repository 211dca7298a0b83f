"""The block sampler's sweep on one worker's tiles, from a single tile to a part of a cluster."""

from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmcmc.errors import DistmcmcError
from distmcmc.kernels import fixed_point, scaling, state
from distmcmc.kernels.hmc import update_blocks
from distmcmc.kernels.hyperparameters import draw_hyperparameters, update_log_odds
from distmcmc.kernels.state import SweepParameters
from distmcmc.kernels.statistics import sample_labels_and_accumulate_statistics
from distmcmc.model.arrays import SliceableArray
from distmcmc.model.posterior import Posterior
from distmcmc.sampling.backend import Backend, CpuBackend, KernelCaller, TileKernel
from distmcmc.sampling.communicator import Communicator
from distmcmc.sampling.halo import HaloExchange
from distmcmc.sampling.hyperprior import build_hyperprior, create_initial_hyperparameters
from distmcmc.sampling.sampler import WorkerAssignment
from distmcmc.sampling.state import TRACE_NAMES
from distmcmc.sampling.threads import ThreadPool
from distmcmc.sampling.tile import Tile
from distmcmc.sampling.warmup import tune_step_sizes
from distmcmc.tiling.blocks import Grid
from distmcmc.tiling.boxes import Box
from distmcmc.tiling.tiles import list_halo_regions

_SCALING_TARGET_ACCEPTANCE = 0.5


class _ColourLaunches(NamedTuple):
    """The launches of one colour, one for each tile."""

    boundary: list[Callable[[], None]]
    interior: list[Callable[[], None]]


def _run_launches(launches: Iterable[Callable[[], None]]) -> None:
    for launch in launches:
        launch()


class BlockSampler:
    """A `Sampler` that updates blocks by Hamiltonian Monte Carlo, one colour after another.

    Attributes
    ----------
    hyperparameters
        (chains, HYPERPARAMETER_COLUMN_COUNT), with the columns of `kernels.state`.
    """

    def __init__(
        self,
        posterior: Posterior,
        grid: Grid,
        assignment: WorkerAssignment,
        seed: int,
        communicator: Communicator,
        create_backend: Callable[[ThreadPool], Backend] = CpuBackend,
    ) -> None:
        self.sweep_count = 0
        self.tuning_sweeps = range(0)
        self.thread_pool = ThreadPool(assignment.thread_count)
        self._backend = create_backend(self.thread_pool)
        self._call_kernel = KernelCaller()
        self._communicator = communicator
        self._seed = seed
        self._colour_count = grid.colour_count
        self._chain_ids = np.array(assignment.chain_ids)
        self._chain_slice = assignment.chain_slice
        chain_count = len(self._chain_ids)

        tiles = {
            index: Tile(posterior, grid, box, chain_count, self._backend)
            for index, box in enumerate(assignment.tiles)
            if assignment.tile_owners[index] == assignment.rank
        }
        self.tiles = list(tiles.values())
        regions = list_halo_regions(grid, assignment.tiles, list(tiles))
        self._halo_exchange = HaloExchange(tiles, regions, assignment.tile_owners, communicator)

        self._hyperprior = build_hyperprior(posterior)
        self._has_scaling_move = posterior.prior.has_free_scale
        self._log_likelihood = np.zeros(chain_count)
        self.hyperparameters = create_initial_hyperparameters(posterior.prior, chain_count)
        log_scale = 0.5 * (-1) ** self._chain_ids / posterior.pixel_count**0.5
        self.hyperparameters[:, state.CENTRED_LOG_SCALE] = log_scale
        self._scaling_moves = np.zeros((chain_count, state.SCALING_COLUMN_COUNT))

        self._backend.set_sweep(self._create_sweep())
        self._colour_launches = {
            (parity, colour): _ColourLaunches([], [])
            for parity, colour in np.ndindex(2, grid.colour_count)
        }
        for index, tile in tiles.items():
            targets = {region.target for region in regions if region.source == index}
            halos = [grid.get_halo_box(assignment.tiles[target]) for target in targets]
            for (parity, colour), launches in self._colour_launches.items():
                jobs = tile.create_colour_jobs(parity, colour, halos)
                launches.boundary.append(self._bind_kernel(update_blocks, jobs.boundary, tile))
                launches.interior.append(self._bind_kernel(update_blocks, jobs.interior, tile))
        self._proposal_launches = []
        self._acceptance_launches = []
        for tile in self.tiles if self._has_scaling_move else ():
            self._proposal_launches += [
                self._bind_kernel(scaling.propose_scaling, tile.range_jobs, tile),
                self._bind_kernel(scaling.compute_block_log_ratios, tile.block_jobs, tile),
            ]
            self._acceptance_launches.append(
                self._bind_kernel(scaling.apply_proposal, tile.range_jobs, tile)
            )
        self._statistics_launches = [
            self._backend.bind_kernel(
                sample_labels_and_accumulate_statistics,
                tile.block_jobs,
                tile.arrays,
                tile.smoothing_layout,
            )
            for tile in self.tiles
        ]
        self._sum_tile_statistics = self._backend.bind_reduction(
            [tile.arrays.block_statistics for tile in self.tiles]
        )

    @property
    def halo_bytes_sent(self) -> int:
        """The total size of the halo messages sent to other workers."""
        return self._halo_exchange.bytes_sent

    @property
    def scalars(self) -> dict[str, NDArray[np.float64]]:
        """The state that is not in the tiles, by stored key."""
        return {"hyper": self.hyperparameters, "likelihood": self._log_likelihood}

    def initialize_chains(self, images: SliceableArray) -> None:
        """Read u from the `images` of all the run's chains, and draw hyperparameters given it."""

        def read_images(box: Box) -> NDArray[np.float32]:
            return np.asarray(images[self._chain_slice, *box.slices])

        for tile in self.tiles:
            tile.set_latent_image(read_images)
            tile.reset_scaling_centre()
        for hyperparameters in self.hyperparameters:
            update_log_odds(self._hyperprior, hyperparameters)
        log_likelihood = np.concatenate([tile.compute_log_likelihood() for tile in self.tiles], 1)
        chunk_statistics = np.zeros((*log_likelihood.shape, state.STATISTIC_COUNT))
        chunk_statistics[..., state.LOG_LIKELIHOOD_CHANGE] = log_likelihood
        sweep = self._create_sweep()
        self._backend.set_sweep(sweep)
        traces = self._update_hyperparameters(sweep, chunk_statistics)
        total_activity = traces[:, TRACE_NAMES.index("total")]
        self.hyperparameters[:, state.GLOBAL_LOG_SCALE] = 0.7 / np.sqrt(total_activity + 10)

    def run_sweep(self) -> NDArray[np.float64]:
        """Apply the scaling move, update every block, and draw the hyperparameters.

        Return the traces as (chains, len(TRACE_NAMES)).
        """
        self.sweep_count += 1
        sweep = self._create_sweep()
        if self._has_scaling_move:
            self._apply_scaling_move(sweep)
        else:
            self._backend.set_sweep(sweep)
        for colour in range(self._colour_count):
            self._update_colour(sweep, colour)
        if self.sweep_count <= self.tuning_sweeps.stop:
            for tile in self.tiles:
                tile.tune_proposals(self.sweep_count, self.tuning_sweeps)
        return self._update_hyperparameters(sweep)

    def _create_sweep(self) -> SweepParameters:
        return SweepParameters(
            self._seed, self.sweep_count, self._chain_ids, self.hyperparameters, self._scaling_moves
        )

    def _bind_kernel(
        self, kernel: TileKernel, jobs: NDArray[np.int64], tile: Tile
    ) -> Callable[[], None]:
        return self._backend.bind_kernel(kernel, jobs, tile.arrays, tile.psf_layout)

    def _update_colour(self, sweep: SweepParameters, colour: int) -> None:
        """Update the blocks of one colour. Interior blocks overlap in time with the exchange."""
        launches = self._colour_launches[sweep.sweep_index % 2, colour]
        _run_launches(launches.boundary)
        self._halo_exchange.send_halos(sweep.sweep_index, colour)
        _run_launches(launches.interior)
        self._halo_exchange.receive_halos(sweep.sweep_index, colour)
        for tile in self.tiles:
            tile.update_cyclic_halo()

    def _apply_scaling_move(self, sweep: SweepParameters) -> None:
        self._call_kernel(scaling.choose_scales, sweep)
        self._backend.set_sweep(sweep)
        _run_launches(self._proposal_launches)
        sums = self._reduce_statistics((sweep.sweep_index, "scaling"))
        self._call_kernel(
            scaling.accept_or_reject, self._hyperprior, sweep, sums, self._log_likelihood
        )
        self._backend.set_sweep(sweep)
        if self._scaling_moves[:, state.IS_SCALING_ACCEPTED].any():
            _run_launches(self._acceptance_launches)
        if sweep.sweep_index <= self.tuning_sweeps.stop:
            progress = (sweep.sweep_index - self.tuning_sweeps.start) / len(self.tuning_sweeps)
            log_scale = self.hyperparameters[:, scaling.get_log_scale_column(sweep.sweep_index)]
            probability = self._scaling_moves[:, state.SCALING_PROBABILITY]
            tune_step_sizes(log_scale, probability, _SCALING_TARGET_ACCEPTANCE, progress)

    def _reduce_statistics(
        self, tag: Hashable, *host_statistics: NDArray[np.float64]
    ) -> NDArray[np.int64]:
        """Sum the statistics of all workers' blocks in fixed point, and reset them to 0."""
        sums = self._sum_tile_statistics()
        for values in host_statistics:
            chain_count, row_count = values.shape[:2]
            jobs = fixed_point.create_row_jobs(chain_count, row_count, job_size=row_count)
            fixed_point.accumulate_and_reset(jobs, values, sums)
        self._communicator.allreduce_sum(tag, sums)
        return sums

    def _update_hyperparameters(
        self, sweep: SweepParameters, *host_statistics: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """Draw the labels and then the hyperparameters, and return the sweep's traces."""
        _run_launches(self._statistics_launches)
        sums = self._reduce_statistics((sweep.sweep_index, "statistics"), *host_statistics)
        has_overflow = fixed_point.has_overflow(sums)
        if has_overflow.any():
            raise DistmcmcError(
                "Block statistics are non-finite or exceed 2**80 "
                f"(chain={self._chain_ids[has_overflow][0]}, sweep={sweep.sweep_index}). "
                "Check the scale of the sensitivity and of any fixed tau."
            )
        traces = np.empty((len(self._chain_ids), len(TRACE_NAMES)))
        self._call_kernel(
            draw_hyperparameters, self._hyperprior, sweep, sums, self._log_likelihood, traces
        )
        return traces
