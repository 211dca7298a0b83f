"""The specification of a model, before empirical Bayes turns it into a `Posterior`."""

from dataclasses import dataclass

from distmcmc.model.arrays import SliceableArray
from distmcmc.model.edges import Edges
from distmcmc.model.frames import Frames
from distmcmc.model.operators import ForwardOperator
from distmcmc.model.prior import Prior


@dataclass(frozen=True, eq=False)
class ModelSpec:
    """The data and the model that the user requested, with nothing estimated from the data.

    Attributes
    ----------
    counts, exposure, background
        Arrays on the data grid. All three are 0 where data are missing.
    operator
        The map from the image grid to the data grid.
    prior
        The image prior and its hyperpriors.
    spatial_edges
        The edge weights from the pixel spacing and the known boundaries. They are 0 along frames.
    labels
        Known mixture labels θ on the image grid: 0 or 1 where known, and -1 elsewhere.
    frames
        The first image axis, if it is time or gates.
    smoothing_sigma_px
        The requested sigma of the smoothing kernel along the finest axis, in pixels. 0 disables
        smoothing, and None estimates the value from the data.
    field
        As in `Posterior`.
    """

    counts: SliceableArray
    exposure: SliceableArray
    background: SliceableArray
    operator: ForwardOperator
    prior: Prior
    spatial_edges: Edges
    labels: SliceableArray | None = None
    frames: Frames | None = None
    smoothing_sigma_px: float | None = None
    field: SliceableArray | None = None
