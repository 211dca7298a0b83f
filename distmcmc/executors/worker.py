"""A worker samples its assignment and writes its own chunks. A pool runs all workers in step."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from distmcmc.executors.planning import WorkerGroup
from distmcmc.sampling.communicator import Communicator
from distmcmc.sampling.factory import create_sampler
from distmcmc.sampling.sampler import DeviceName, WorkerAssignment
from distmcmc.sampling.state import TRACE_NAMES
from distmcmc.storage import checkpoints
from distmcmc.storage.checkpoints import Checkpoint, SamplerScalars
from distmcmc.storage.intermediate import INITIAL_IMAGES_KEY, open_intermediate_array
from distmcmc.storage.recorder import DrawRecorder
from distmcmc.storage.run import Run


class BatchResult(NamedTuple):
    """The outcome of a batch of sweeps."""

    traces: NDArray[np.float64]  # (sweeps, chains, traces)
    halo_bytes_sent: int  # To other workers, during this batch.


class Worker:
    """A sampler for some tiles of some chains, connected to the run's store."""

    def __init__(
        self,
        run: Run,
        assignment: WorkerAssignment,
        device: DeviceName,
        communicator: Communicator | None = None,
    ) -> None:
        self._storage = run.storage
        self._chain_slice = assignment.chain_slice
        self._chain_count = len(assignment.chain_ids)
        self._sampler = create_sampler(
            run.sampler, run.posterior, run.grid, assignment, run.seed, communicator, device
        )
        submit_write = self._sampler.thread_pool.submit_background
        self._recorders = [
            DrawRecorder(run, tile, self._chain_slice, submit_write) for tile in self._sampler.tiles
        ]

    def start_chains(self, tuning_window: range) -> None:
        """Initialize the chains from the stored initial images."""
        self._sampler.tuning_sweeps = tuning_window
        self._sampler.initialize_chains(open_intermediate_array(self._storage, INITIAL_IMAGES_KEY))
        self._record_draw()
        self._sampler.thread_pool.wait_for_background()

    def restore_state(self, sweep_count: int, scalars: SamplerScalars) -> None:
        """Load the checkpoint after `sweep_count` sweeps. `scalars` covers all chains."""
        self._sampler.sweep_count = sweep_count
        for tile in self._sampler.tiles:
            checkpoints.restore_tile(self._storage, sweep_count, tile, self._chain_slice)
        for name, values in self._sampler.scalars.items():
            values[...] = scalars[name][self._chain_slice]

    def advance_chains(self, sweep_count: int, tuning_window: range) -> BatchResult:
        """Run `sweep_count` sweeps, and wait for their writes."""
        self._sampler.tuning_sweeps = tuning_window
        bytes_before = self._sampler.halo_bytes_sent
        traces = np.empty((sweep_count, self._chain_count, len(TRACE_NAMES)))
        try:
            for sweep_traces in traces:
                sweep_traces[:] = self._sampler.run_sweep()
                self._record_draw()
        finally:
            self._sampler.thread_pool.wait_for_background()
        return BatchResult(traces, self._sampler.halo_bytes_sent - bytes_before)

    def save_state(self) -> SamplerScalars:
        """Write this worker's chunks of a checkpoint, and return its chains' scalars."""
        sweep_count = self._sampler.sweep_count
        for tile, recorder in zip(self._sampler.tiles, self._recorders, strict=True):
            recorder.flush_buffer()
            checkpoints.save_tile(self._storage, sweep_count, tile, self._chain_slice)
        return self._sampler.scalars

    def _record_draw(self) -> None:
        for recorder in self._recorders:
            recorder.record_draw(self._sampler.sweep_count - self._sampler.tuning_sweeps.stop)


class WorkerMap(Protocol):
    """The one operation that a runtime must provide for a `WorkerPool`."""

    def __call__[Result](self, function: Callable[[Worker], Result]) -> list[Result]:
        """Call a picklable `function` on all workers concurrently, and keep the plan's order."""


class WorkerPool:
    """The workers of a run. Each method calls all of them, and joins their results over chains."""

    def __init__(self, groups: Sequence[WorkerGroup], map_workers: WorkerMap) -> None:
        self._ranks = [assignment.rank for group in groups for assignment in group]
        self._map_workers = map_workers

    @property
    def worker_count(self) -> int:
        """The number of workers, in all groups."""
        return len(self._ranks)

    def start_chains(self, tuning_window: range) -> None:
        """Initialize all chains from the stored initial images."""
        self._map_workers(partial(Worker.start_chains, tuning_window=tuning_window))

    def restore_checkpoint(self, checkpoint: Checkpoint) -> None:
        """Load the state of all chains. Raise `CorruptCheckpointError` if a chunk is damaged."""
        self._map_workers(
            partial(
                Worker.restore_state, sweep_count=checkpoint.sweep_count, scalars=checkpoint.scalars
            )
        )

    def advance_chains(self, sweep_count: int, tuning_window: range) -> BatchResult:
        """Run `sweep_count` sweeps of all chains, tuning during those in `tuning_window`."""
        results = self._map_workers(
            partial(Worker.advance_chains, sweep_count=sweep_count, tuning_window=tuning_window)
        )
        group_traces = [result.traces for result in self._select_rank_zero(results)]
        halo_bytes_sent = sum(result.halo_bytes_sent for result in results)
        return BatchResult(np.concatenate(group_traces, axis=1), halo_bytes_sent)

    def save_state(self) -> SamplerScalars:
        """Write the chunks of a checkpoint, and return the scalars that its commit file needs."""
        group_scalars = self._select_rank_zero(self._map_workers(Worker.save_state))
        return {
            name: np.concatenate([scalars[name] for scalars in group_scalars])
            for name in group_scalars[0]
        }

    def _select_rank_zero[Result](self, results: Sequence[Result]) -> list[Result]:
        """Keep one result for each group, whose workers all have the same traces and scalars."""
        return [result for rank, result in zip(self._ranks, results, strict=True) if rank == 0]
