"""The interface of a sampler, and the part of a run that one worker's sampler computes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from distmcmc.model.arrays import SliceableArray
from distmcmc.sampling.state import TileState
from distmcmc.sampling.threads import ThreadPool
from distmcmc.tiling.boxes import Box

type DeviceName = Literal["cpu", "cuda"]


@dataclass(frozen=True)
class WorkerAssignment:
    """One worker's part of a run. The workers that have the same chains form a group."""

    chain_ids: tuple[int, ...]  # Consecutive.
    tiles: Sequence[Box]  # Those of all workers in the group.
    tile_owners: Sequence[int]  # For each tile, the rank of the worker that updates it.
    rank: int = 0  # Within the group.
    thread_count: int = 1

    @property
    def chain_slice(self) -> slice:
        """The worker's chains, as an index into an array of all chains."""
        return slice(self.chain_ids[0], self.chain_ids[-1] + 1)


class Sampler(Protocol):
    """Markov chains that advance in lockstep on one worker's tiles."""

    sweep_count: int
    #: The current round of warm-up: sweeps `start` + 1 to `stop` tune the proposals.
    tuning_sweeps: range

    @property
    def tiles(self) -> Sequence[TileState]:
        """The worker's own tiles."""

    @property
    def thread_pool(self) -> ThreadPool:
        """The worker's threads, which also accept background tasks."""

    @property
    def halo_bytes_sent(self) -> int:
        """The total size of the halo messages sent to other workers."""

    @property
    def scalars(self) -> dict[str, NDArray[np.float64]]:
        """The state that is not in the tiles, as arrays of shape (chains, ...) by stored key.

        The arrays are not copies: assigning to their elements restores a checkpoint.
        """

    def initialize_chains(self, images: SliceableArray) -> None:
        """Read u from the `images` of all the run's chains, and draw hyperparameters given it."""

    def run_sweep(self) -> NDArray[np.float64]:
        """Update every variable once, and return the traces as (chains, len(TRACE_NAMES))."""
