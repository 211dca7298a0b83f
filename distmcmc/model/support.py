"""The exponential prior that keeps an empty field empty under a known background.

The background hides a faint, uniform activity, so the likelihood barely bounds it. Multiplying a
pixel's exposure and background by 1 + p, with the same counts, adds exactly the term -p times its
expected net counts to the log density. So the samplers need no further term.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from distmcmc.model.arrays import SliceableArray
from distmcmc.model.forward import ForwardModel
from distmcmc.tiling.boxes import Shape


class EmptyField(NamedTuple):
    """The pixels with a background and an edge weight factor from `min_factor` on, and their p."""

    min_factor: float
    penalty: float

    def add_penalty(self, forward: ForwardModel, factors: SliceableArray) -> ForwardModel:
        """Return the model whose likelihood is that of `forward` times the exponential prior."""
        return replace(
            forward,
            exposure=_PenalizedArray(forward.exposure, forward.background, factors, self),
            background=_PenalizedArray(forward.background, forward.background, factors, self),
        )


@dataclass(frozen=True, eq=False)
class _PenalizedArray:
    values: SliceableArray
    background: SliceableArray
    factors: SliceableArray
    field: EmptyField

    @property
    def shape(self) -> Shape:
        return self.values.shape

    def __getitem__(self, selection: Any, /) -> np.ndarray:
        is_empty = self.factors[selection] >= self.field.min_factor
        is_empty &= self.background[selection] > 0
        return np.asarray(self.values[selection] * (1 + self.field.penalty * is_empty))
