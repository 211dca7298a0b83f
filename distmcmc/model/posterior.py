"""The posterior density that the samplers target."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from distmcmc.model.arrays import SliceableArray, read_zero_padded
from distmcmc.model.edges import Edges
from distmcmc.model.forward import ForwardModel
from distmcmc.model.prior import TAU_MIN, Prior
from distmcmc.model.psf import Psf
from distmcmc.model.support import EmptyField
from distmcmc.tiling.boxes import Box

_SMOOTHING_TRUNCATION_SIGMAS = 2.5


@dataclass(frozen=True, eq=False)
class Posterior:
    """A forward model and a Markov random field prior on the graph of face neighbours.

    Attributes
    ----------
    forward
        The likelihood of the activity. The block sampler requires a `ConvolutionModel`.
    prior, edges
        The prior of the latent image u, and its edge weights γ.
    pixel_count, component_count
        The number m of observed pixels, and the number C of connected components that they form.
    labels
        Known mixture labels θ: 0 or 1 where known, and -1 elsewhere.
    smoothing_sigma_px
        The sigma along each axis, in pixels, of the Gaussian that blurs u² into the activity. It
        is empty if there is no smoothing.
    resolution_cell_count, shrinkage_shape
        The constants n and s of a `Frugal` (shrinkage) hyperprior.
    tau_min
        The lower bound of every sampled τ.
    is_flat
        Whether the scan has almost no structure. It affects only the initial state of the chains.
    empty_field
        The pixels that hold only the known background, if there are any.
    field
        (y, x): the fraction of each pixel inside the field of view, and so its weight in the total.
    """

    forward: ForwardModel
    prior: Prior
    edges: Edges
    pixel_count: int
    component_count: int
    labels: SliceableArray | None = None
    smoothing_sigma_px: tuple[float, ...] = ()
    resolution_cell_count: float = 0.0
    shrinkage_shape: float = 1.0
    tau_min: float = TAU_MIN
    is_flat: bool = False
    empty_field: EmptyField | None = None
    field: SliceableArray | None = None

    @cached_property
    def smoothing_kernel(self) -> Psf:
        """The Gaussian of `smoothing_sigma_px`, or the identity."""
        image_shape = self.forward.image_shape
        sigma_px = self.smoothing_sigma_px or (0,) * len(image_shape)
        return Psf.create_gaussian(sigma_px, image_shape, _SMOOTHING_TRUNCATION_SIGMAS)

    @cached_property
    def latent_forward(self) -> ForwardModel:
        """The model that the samplers use: with `smoothing_kernel` and `empty_field` included."""
        forward = self.forward
        if self.empty_field and self.edges.edge_weight_factor is not None:
            forward = self.empty_field.add_penalty(forward, self.edges.edge_weight_factor)
        if not any(self.smoothing_sigma_px):
            return forward
        forward = forward.require_convolution()
        latent_psf = forward.psf.compose_with(self.smoothing_kernel)
        return replace(forward, operator=replace(forward.operator, psf=latent_psf))

    def compute_edge_weights(self, box: Box) -> np.ndarray:
        """Compute γ of the edge from each pixel of `box` to the next, as (axis, *box.shape)."""
        return self.edges.compute_weights(self.latent_forward, box)

    def compute_smoothing_gain(self, box: Box) -> np.ndarray:
        """Compute the factor in `box` that keeps a uniform image uniform under smoothing.

        It is 0 at unobserved pixels, where no activity is reported.
        """
        padded_box = box.add_margin(self.smoothing_kernel.radius)
        is_sampled = self.latent_forward.compute_sensitivity(padded_box) > 0
        kernel_mass = self.smoothing_kernel.convolve(is_sampled)[box.get_slices_within(padded_box)]
        gain = np.zeros(box.shape)
        np.divide(1, kernel_mass, out=gain, where=self.forward.compute_sensitivity(box) > 0)
        return gain

    def read_field(self, box: Box) -> np.ndarray:
        """Read the weight in the total of each pixel in `box`."""
        if self.field is None:
            return np.ones(box.shape)
        plane = read_zero_padded(self.field, Box(box.start[-2:], box.stop[-2:]))
        return np.broadcast_to(plane, box.shape)

    def crop_to_box(self, box: Box) -> Posterior:
        """Return the same convolution model on `box` alone, with its arrays in memory.

        The graph statistics, such as `pixel_count`, are not recomputed.
        """
        return replace(
            self,
            forward=self.forward.require_convolution().crop_to_box(box),
            edges=self.edges.crop_to_box(box),
            labels=None if self.labels is None else read_zero_padded(self.labels, box),
            field=None if self.field is None else self.read_field(box)[(0,) * (len(box.shape) - 2)],
        )
