"""The posterior density, written from docs/model.md with none of the product's code.

It runs on NumPy or on JAX, with the labels marginalized. Other libraries' samplers sample it, and
tests compare the product with it. Images may have leading batch axes.
"""

import math
from dataclasses import dataclass
from types import ModuleType

import numpy as np

type Array = np.ndarray  # Or a JAX array, if `xp` is jax.numpy.
type ArrayOrScalar = Array | float


def create_gaussian_taps(axis_length: int, sigma: float, truncation_sigmas: float) -> np.ndarray:
    """Create a normalized 1D Gaussian kernel whose radius is less than `axis_length`."""
    radius = min(math.ceil(truncation_sigmas * sigma), axis_length - 1)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / max(sigma, 1e-9)) ** 2)
    return taps / taps.sum()


def compose_with_smoothing(psf_taps: np.ndarray, smoothing_taps: np.ndarray) -> np.ndarray:
    """Convolve two kernels, and crop to 99.73% of the sum, but not below the length of either."""
    taps = np.convolve(psf_taps, smoothing_taps)
    max_crop = min(len(psf_taps), len(smoothing_taps)) // 2
    candidates = (taps[crop : len(taps) - crop] for crop in range(max_crop, -1, -1))
    return next(candidate for candidate in candidates if candidate.sum() > 0.9973)


def create_convolution_matrix(axis_length: int, taps: np.ndarray) -> np.ndarray:
    """Create the matrix of a symmetric 1D convolution, with rows normalized to a sum of 1."""
    distance = np.abs(np.subtract.outer(np.arange(axis_length), np.arange(axis_length)))
    matrix = np.pad(taps[len(taps) // 2 :], (0, axis_length))[distance]
    return matrix / matrix.sum(axis=1, keepdims=True)


@dataclass(frozen=True)
class ReferenceDensity:
    """The likelihood of `counts` under a Gaussian PSF, and the mixture prior of the image u."""

    counts: np.ndarray
    sigma: tuple[float, ...]  # Of the PSF along each axis, in pixels.
    is_squared: bool  # Whether the activity is u², and not u.
    laplace_offset: float = 0.0
    exposure: ArrayOrScalar = 1.0
    background: ArrayOrScalar = 0.0
    gamma: tuple[float, ...] | None = None  # The edge weight along each axis.
    smoothing_sigma_px: float = 0.0
    edge_weight_factor: np.ndarray | None = None
    shrinkage_rate: float = 0.0  # k n
    xp: ModuleType = np

    @property
    def axes(self) -> tuple[int, ...]:
        """The image's axes, counted from the end."""
        return tuple(range(-self.counts.ndim, 0))

    @property
    def smoothing_taps(self) -> list[np.ndarray]:
        """The smoothing kernel along each axis."""
        sigma = self.smoothing_sigma_px
        return [create_gaussian_taps(length, sigma, 2.5) for length in self.counts.shape]

    def _convolve_activity(self, u: Array, taps_by_axis: list[np.ndarray]) -> Array:
        image = u * u if self.is_squared else u
        for axis in self.axes:  # Under XLA, matrix products are faster than convolutions or shifts.
            matrix = create_convolution_matrix(self.counts.shape[axis], taps_by_axis[axis])
            product = self.xp.moveaxis(image, axis, -1) @ self.xp.asarray(matrix, image.dtype).T
            image = self.xp.moveaxis(product, -1, axis)
        return image

    def compute_activity(self, u: Array) -> Array:
        """Compute the activity x."""
        return self._convolve_activity(u, self.smoothing_taps)

    def compute_rate(self, u: Array) -> Array:
        """Compute the expected counts λ."""
        psf_taps = [
            create_gaussian_taps(length, sigma, 3)
            for length, sigma in zip(self.counts.shape, self.sigma, strict=True)
        ]
        taps = list(map(compose_with_smoothing, psf_taps, self.smoothing_taps, strict=True))
        return self.exposure * self._convolve_activity(u, taps) + self.background

    def compute_log_likelihood(self, u: Array) -> Array:
        """Compute it relative to the saturated model, so that float32 keeps its precision."""
        counts = self.counts
        rate = self.compute_rate(u) + 1e-30
        return (counts * self.xp.log(rate / np.maximum(counts, 1)) - rate + counts).sum(self.axes)

    def compute_edge_sums(self, u: Array) -> tuple[Array, Array]:
        """Compute S1 and S2 of each pixel."""
        s1 = 0
        s2 = 0
        for axis in self.axes:
            difference = self.xp.diff(u, axis=axis) * (self.gamma[axis] if self.gamma else 1)
            if self.edge_weight_factor is not None:
                lower_factor = np.delete(self.edge_weight_factor, -1, axis)
                upper_factor = np.delete(self.edge_weight_factor, 0, axis)
                difference *= np.minimum(lower_factor, upper_factor)
            for padding in (1, 0), (0, 1):
                widths = [padding if other == axis else (0, 0) for other in range(-u.ndim, 0)]
                padded_difference = self.xp.pad(difference, widths)
                s1 = s1 + self.xp.abs(padded_difference)
                s2 = s2 + padded_difference * padded_difference
        return s1, s2

    def compute_log_components(
        self, u: Array, tau_l: ArrayOrScalar, tau_g: ArrayOrScalar, rho: ArrayOrScalar
    ) -> tuple[Array, Array]:
        """Compute the log of each pixel's factor of the prior, for θ = 1 and for θ = 0."""
        log = self.xp.log
        s1, s2 = self.compute_edge_sums(u)
        laplace = log(rho / (2 * tau_l)) + self.laplace_offset - s1 / tau_l
        gaussian = log((1 - rho) / (math.sqrt(2 * math.pi) * tau_g)) - s2 / (2 * tau_g**2)
        return laplace, gaussian

    def compute_log_mixture(
        self, u: Array, tau_l: ArrayOrScalar, tau_g: ArrayOrScalar, rho: ArrayOrScalar
    ) -> Array:
        """Compute the log prior density of the image, given the hyperparameters."""
        return self.xp.logaddexp(*self.compute_log_components(u, tau_l, tau_g, rho)).sum(self.axes)

    def compute_log_prior(
        self, model: str, u: Array, tau_l: ArrayOrScalar, tau_g: ArrayOrScalar, rho: ArrayOrScalar
    ) -> Array:
        """Compute the joint log prior of the image and of `model`'s sampled τ and ρ."""
        log = self.xp.log
        pixel_count = self.counts.size
        if model == "paper-laplace":
            s1_sum = self.compute_edge_sums(u)[0].sum(self.axes)
            return -(pixel_count + 1) * log(tau_l) - s1_sum / tau_l
        if model == "paper-gaussian":
            s2_sum = self.compute_edge_sums(u)[1].sum(self.axes)
            return -(pixel_count + 1) * log(tau_g) - s2_sum / (2 * tau_g**2)
        if model == "paper":
            log_hyperprior = -((tau_l - 100) ** 2 + (tau_g - 10) ** 2 + log(rho * (1 - rho))) / 2
            return self.compute_log_mixture(u, tau_l, tau_g, rho) + log_hyperprior
        # The normalizer τ_g cancels the 1 / τ_g of the log-normal density.
        log_rho_prior = (2 * pixel_count - 0.5) * log(4 * rho * (1 - rho))
        log_hyperprior = -(log(tau_g) ** 2) / 18 + log_rho_prior
        shape = 2 * math.sqrt(self.counts.sum())
        log_hyperprior -= shape * self.xp.log1p(self.shrinkage_rate * tau_g / shape)
        return self.compute_log_mixture(u, 10 * tau_g, tau_g, rho) + log_hyperprior


def create_reference_density(
    model: str, counts: np.ndarray, sigma: float, **fields: object
) -> ReferenceDensity:
    """Create the density of a named `model`, with an isotropic PSF of `sigma` pixels."""
    is_default = model == "default"
    laplace_offset = {2: 1.0, 3: 1.3}[counts.ndim] if is_default else 0.0
    return ReferenceDensity(
        counts.astype(np.float32), (sigma,) * counts.ndim, is_default, laplace_offset, **fields
    )
