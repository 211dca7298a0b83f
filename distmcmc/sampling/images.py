"""The images of several chains in one box, with their running moments."""

import numpy as np
from numpy.typing import NDArray

from distmcmc.kernels import state
from distmcmc.sampling.backend import DeviceMemory
from distmcmc.sampling.state import STATE_ROW_COUNT, BoxReader, compute_moments
from distmcmc.tiling.boxes import Box


class ChainImages:
    """A `TileState` without blocks or halo. The sampler's kernels add each sweep to its sums.

    Its device array is (chains, CHAIN_ROW_COUNT, *padded_box), with the rows of `kernels.state`.
    """

    def __init__(
        self,
        box: Box,
        padded_box: Box,
        chain_count: int,
        memory: DeviceMemory,
    ) -> None:
        self.box = box
        self.padded_box = padded_box
        self.chain_count = chain_count
        self._memory = memory
        self._chain_rows = memory.allocate_array(
            (chain_count, state.CHAIN_ROW_COUNT, *padded_box.shape)
        )

    @property
    def step_size_box(self) -> Box | None:
        """None, as there are no blocks."""
        return None

    def get_flat_rows(self) -> NDArray[np.float32]:
        """Return the view (chains, CHAIN_ROW_COUNT, padded pixels) that kernels take."""
        return self._chain_rows.reshape(self.chain_count, state.CHAIN_ROW_COUNT, -1)

    def export_state(self, box: Box) -> NDArray[np.float32]:
        """Return the state, which on the CPU is a view, as (chains, STATE_ROW_COUNT, *box)."""
        return self._memory.copy_to_host(self._get_rows(box)[:, :STATE_ROW_COUNT])

    def import_state(self, read_rows: BoxReader) -> None:
        """Restore the state from a reader of (chains, STATE_ROW_COUNT, *box)."""
        self._load_rows(slice(STATE_ROW_COUNT), read_rows)

    def export_step_sizes(self) -> NDArray[np.float32]:
        """Return an empty array, as there are no blocks."""
        return np.empty((self.chain_count, 2, 0), np.float32)

    def import_step_sizes(self, step_sizes: NDArray[np.float32]) -> None:
        """Do nothing, as there are no blocks."""

    def set_latent_image(self, read_image: BoxReader) -> None:
        """Set u from a reader of (chains, *box)."""
        self._load_rows(state.U, read_image)

    def get_latent_image(self, box: Box | None = None) -> NDArray[np.float32]:
        """Return a copy of u, as (chains, *box)."""
        return self._memory.copy_to_host(self._get_rows(box)[:, state.U].copy())

    def get_activity(self, box: Box | None = None) -> NDArray[np.float32]:
        """Return a copy of the activity after the last sweep, as (chains, *box)."""
        return self._memory.copy_to_host(self._get_rows(box)[:, state.ACTIVITY].copy())

    def get_moments(self, draw_count: int, box: Box | None = None) -> NDArray[np.float32]:
        """Return (chains, MOMENT_COUNT, *box), over the `draw_count` draws since the reset."""
        moments = compute_moments(self._get_rows(box)[:, :STATE_ROW_COUNT], draw_count)
        return self._memory.copy_to_host(moments)

    def reset_moments(self) -> None:
        """Restart the sums relative to the current activity, to avoid float32 cancellation."""
        rows = self._get_rows()
        for chain in rows:  # One at a time, so that NumPy detects no overlap and makes no copy.
            chain[state.MOMENT_REFERENCE] = chain[state.ACTIVITY]
        rows[:, state.DEVIATION_SUM : state.THETA_SUM + 1] = 0

    def _get_rows(self, box: Box | None = None) -> NDArray[np.float32]:
        """Return a view of all rows in `box`, by default the tile without its halo."""
        return self._chain_rows[:, :, *(box or self.box).get_slices_within(self.padded_box)]

    def _load_rows(self, rows: int | slice, read_values: BoxReader) -> None:
        self._get_rows()[:, rows] = self._memory.copy_to_device(read_values(self.box))
