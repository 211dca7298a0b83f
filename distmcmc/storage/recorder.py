"""The writing of retained draws and segment moments during sampling."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray

from distmcmc.sampling.state import TileState
from distmcmc.storage.intermediate import DRAW_IMAGES_KEY, wrap_chunk_errors
from distmcmc.storage.run import Run
from distmcmc.tiling.boxes import Box, split_into_slabs

type _Selection = tuple[int | slice, ...]


class DrawRecorder:
    """Writes the images and moments that the run's schedule requires, from one tile.

    Parameters
    ----------
    run
        Its intermediate arrays are written.
    tile, chain_slice
        The tile, and the indices in the run of the chains that it holds.
    submit_write
        Executes a write of whole chunks, possibly in the background during the next sweeps.
    """

    def __init__(
        self,
        run: Run,
        tile: TileState,
        chain_slice: slice,
        submit_write: Callable[[Callable[[], None]], None],
    ) -> None:
        self._storage = run.storage
        self._schedule = run.schedule
        self._images = run.intermediate_arrays.images
        self._moments = run.intermediate_arrays.moments
        self._exposure_unit = np.float32(run.posterior.forward.exposure_unit)
        self._tile = tile
        self._chain_slice = chain_slice
        self._submit_write = submit_write
        self._slabs = list(split_into_slabs(tile.box, self._moments.chunks[3]))
        self._buffered_images: list[NDArray[np.float32]] = []
        self._next_slot = 0

    def record_draw(self, draw: int) -> None:
        """Record the tile after a sweep. `draw` is 0 at the end of warm-up, and negative before."""
        if (slot := self._schedule.slot_by_draw.get(draw)) is not None:
            self._record_image(slot)
        boundaries = self._schedule.segment_boundaries
        if draw in boundaries:
            if draw > 0:
                segment_index = boundaries.index(draw) - 1
                self._record_moments(segment_index, draw - boundaries[segment_index])
            self._tile.reset_moments()

    def _record_moments(self, segment_index: int, draw_count: int) -> None:
        for slab in self._slabs:
            moments = self._tile.get_moments(draw_count, slab)
            selection: _Selection = (self._chain_slice, segment_index, slice(None), *slab.slices)
            self._submit_write(partial(self._moments.__setitem__, selection, moments))

    def _record_image(self, slot: int) -> None:
        draws_per_chunk = self._images.chunks[1]
        if draws_per_chunk == 1:
            for slab in self._slabs:
                selection: _Selection = (self._chain_slice, slot, *slab.slices)
                self._submit_write(
                    partial(self._images.__setitem__, selection, self._copy_activity(slab))
                )
            return
        self._buffered_images.append(self._copy_activity(self._tile.box))
        self._next_slot = slot + 1
        if self._next_slot % draws_per_chunk == 0:
            self.flush_buffer()

    def _copy_activity(self, box: Box) -> NDArray[np.float32]:
        """Return the activity in the result's unit, with shape (chains, *box)."""
        activity = self._tile.get_activity(box)
        activity /= self._exposure_unit
        return activity

    def flush_buffer(self) -> None:
        """Write the buffered images, even if they do not fill a chunk."""
        if not self._buffered_images:
            return
        slots = slice(self._next_slot - len(self._buffered_images), self._next_slot)
        images = np.stack(self._buffered_images, axis=1)
        self._buffered_images = []
        with wrap_chunk_errors(self._storage, DRAW_IMAGES_KEY):  # A partial write reads the chunk.
            self._images[self._chain_slice, slots, *self._tile.box.slices] = images
