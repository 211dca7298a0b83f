"""The halo exchange that follows the update of each colour."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmcmc.sampling.communicator import Communicator
from distmcmc.sampling.tile import Tile
from distmcmc.tiling.tiles import HaloRegion


class _Segment(NamedTuple):
    """The part of a message that one local tile packs or unpacks."""

    tile: Tile
    indices: NDArray[np.int64]  # From `Tile.get_halo_indices`.


# By (parity, colour), and then by the other worker's rank.
type _MessagePlan = dict[tuple[int, int], dict[int, list[_Segment]]]


class HaloExchange:
    """One worker's halo messages: at most one to each neighbour for each colour, and none empty.

    `tiles` are the worker's own, by their index in `tile_owners`.
    """

    def __init__(
        self,
        tiles: Mapping[int, Tile],
        regions: Sequence[HaloRegion],
        tile_owners: Sequence[int],
        communicator: Communicator,
    ) -> None:
        self.bytes_sent = 0  # To other workers.
        self._communicator = communicator
        self._outgoing: _MessagePlan = defaultdict(dict)
        self._incoming: _MessagePlan = defaultdict(dict)
        for region in regions:
            for plan, local_index, remote_index in (
                (self._outgoing, region.source, region.target),
                (self._incoming, region.target, region.source),
            ):
                if tile := tiles.get(local_index):
                    segment = _Segment(tile, tile.get_halo_indices(region.coordinates))
                    messages = plan[region.parity, region.colour]
                    messages.setdefault(tile_owners[remote_index], []).append(segment)

    def send_halos(self, sweep_index: int, colour: int) -> None:
        """Start sending the pixels of `colour` that lie in other tiles' halos."""
        outgoing = self._outgoing[sweep_index % 2, colour]
        if not outgoing:
            return
        messages = {}
        for rank, segments in outgoing.items():
            parts = [segment.tile.pack_halo(segment.indices) for segment in segments]
            messages[rank] = np.concatenate(parts, axis=1)
            if rank != self._communicator.rank:
                self.bytes_sent += messages[rank].nbytes
        self._communicator.start_exchange((sweep_index, colour), messages)

    def receive_halos(self, sweep_index: int, colour: int) -> None:
        """Wait for the other tiles' pixels of `colour`, and write them to the local halos."""
        incoming = self._incoming[sweep_index % 2, colour]
        if not incoming:
            return
        messages = self._communicator.wait_exchange((sweep_index, colour), incoming.keys())
        for rank, segments in incoming.items():
            values = messages[rank].reshape(segments[0].tile.chain_count, -1)
            start = 0
            for segment in segments:
                stop = start + len(segment.indices)
                segment.tile.unpack_halo(segment.indices, values[:, start:stop])
                start = stop
