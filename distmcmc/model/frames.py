"""The properties of a time or gate axis that the prior depends on."""

from typing import NamedTuple

import numpy as np


class Frames(NamedTuple):
    """The first image axis of a dynamic or gated study.

    Attributes
    ----------
    relative_exposure
        (frame,): the exposure of each frame, with a mean of 1.
    frame_adjacency
        (frame,): 1 if the next frame follows without a gap, and less otherwise. The last entry is
        0, unless the axis is cyclic.
    temporal_weight
        The scale of the edge weights between frames. 0 makes the frames independent, and None
        selects the value by cross-validation.
    """

    relative_exposure: np.ndarray
    frame_adjacency: np.ndarray
    temporal_weight: float | None

    @property
    def is_cyclic(self) -> bool:
        """Whether the prior has edges from the last frame to the first."""
        return bool(self.frame_adjacency[-1]) and self.temporal_weight != 0
