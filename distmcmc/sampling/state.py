"""The state of chains as storage sees it: traces, checkpoint rows and moments.

This module does not import the kernels, so results can be read without loading numba.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from distmcmc.tiling.boxes import Box

#: The scalars that a chain reports after each sweep, in order.
TRACE_NAMES = ("tau_l", "tau_g", "rho", "total", "lp", "acceptance_rate", "step_size")

#: The mean of the activity, its variance, and the mean of the label θ.
MOMENT_COUNT = 3

#: Returns the values of an array's last axes in a box.
type BoxReader = Callable[[Box], NDArray[np.float32]]


class StateRows(NamedTuple):
    """The images that make up the state of chains, in the order in which checkpoints store them."""

    u: NDArray[np.float32]
    scaling_centre: NDArray[np.float32]
    moment_reference: NDArray[np.float32]  # The activity at the last reset of the next three.
    deviation_sum: NDArray[np.float32]  # Of the activity less `moment_reference`.
    squared_deviation_sum: NDArray[np.float32]
    theta_sum: NDArray[np.float32]


STATE_ROW_COUNT = len(StateRows._fields)


def compute_moments(state_rows: NDArray[np.float32], draw_count: int) -> NDArray[np.float32]:
    """Compute the moments of the `draw_count` draws since the running sums were reset.

    `state_rows` is (chains, STATE_ROW_COUNT, *box), and the result (chains, MOMENT_COUNT, *box).
    """
    rows = StateRows(*state_rows.swapaxes(0, 1))
    moments = np.stack([rows.deviation_sum, rows.squared_deviation_sum, rows.theta_sum], axis=1)
    moments /= draw_count
    moments[:, 1] = np.maximum(moments[:, 1] - moments[:, 0] ** 2, 0)
    moments[:, 0] += rows.moment_reference
    return moments


class TileState(Protocol):
    """The state of consecutive chains in one box of the image, whatever its memory layout.

    Activities are in the sampler's units: counts at the mean exposure. A `box` argument is in the
    image's coordinates, and defaults to the entire tile.
    """

    @property
    def box(self) -> Box:
        """The tile's pixels, without the halo."""

    @property
    def step_size_box(self) -> Box | None:
        """The tile's cells of the grid, or None if the sampler has no step size for each block."""

    def export_state(self, box: Box) -> NDArray[np.float32]:
        """Return (chains, STATE_ROW_COUNT, *box). It may be a view, valid until the next sweep."""

    def import_state(self, read_rows: BoxReader) -> None:
        """Restore the tile and its halo from a reader of (chains, STATE_ROW_COUNT, *box)."""

    def export_step_sizes(self) -> NDArray[np.float32]:
        """Return (chains, 2, *step_size_box), for even and odd sweeps. Unused cells are 0."""

    def import_step_sizes(self, step_sizes: NDArray[np.float32]) -> None:
        """Restore the step sizes from an array in the layout of `export_step_sizes`."""

    def get_activity(self, box: Box | None = None) -> NDArray[np.float32]:
        """Return a copy of the activity x after the last sweep, as (chains, *box)."""

    def get_latent_image(self, box: Box | None = None) -> NDArray[np.float32]:
        """Return a copy of the image u on which the prior acts, as (chains, *box)."""

    def get_moments(self, draw_count: int, box: Box | None = None) -> NDArray[np.float32]:
        """Return (chains, MOMENT_COUNT, *box), over the `draw_count` draws since the reset."""

    def reset_moments(self) -> None:
        """Restart the running sums."""
