"""A prior for the activity as a function of the distance from an outline, and its posterior.

The profile is a level, plus an edge of unknown height, plus a random walk. The edge's offset from
the outline, its width and the walk's roughness take a few values. For each combination, called a
component, the filtered counts and the region's sum are jointly Gaussian.
"""

from itertools import product

import numpy as np
from scipy import special

from distmcmc.outlines.filters import SHELL_DISTANCES_PX, Observation

_EDGE_OFFSETS_PX = (-3, -2, -1, 0, 1)  # Positive if the object is larger than its outline.
_EDGE_WIDTHS_PX = (0.1, 0.5, 1, 2)  # The sigma of a Gaussian blur.
_OFFSET_SCALE_PX = 1.5  # Of the offset's Laplace prior.
_MAX_SHARP_WIDTH_PX = 0.5
_SHARP_EDGE_PRIOR_FACTOR = 2  # For a sharp edge on the outline.
# Standard deviations relative to the level: of the edge's height, and of each step of the walk.
_HEIGHT_SD = 2
_ROUGHNESSES = (0.02, 0.08, 0.35)
_LEVEL_NOISE_SDS = 2  # The level's scale is at least this many standard errors.
_JITTER = 1e-6  # The filters coincide if conjugate gradients converge early.

_OFFSETS, _WIDTHS, _ROUGHNESS = np.array(
    list(product(_EDGE_OFFSETS_PX, _EDGE_WIDTHS_PX, _ROUGHNESSES))
).T
_IS_SHARP = (_OFFSETS == 0) & (_WIDTHS <= _MAX_SHARP_WIDTH_PX)
_LOG_PRIOR = np.log(_SHARP_EDGE_PRIOR_FACTOR) * _IS_SHARP - abs(_OFFSETS) / _OFFSET_SCALE_PX
_EDGES = special.ndtr((_OFFSETS[:, None] - SHELL_DISTANCES_PX) / _WIDTHS[:, None])
_STEPS = np.unique(SHELL_DISTANCES_PX.round())[:, None] > SHELL_DISTANCES_PX


def _multiply_outer(vectors: np.ndarray) -> np.ndarray:
    return np.asarray(vectors[..., :, None] * vectors[..., None, :])


class ProfilePosterior:
    """The posterior of a region's sum in each frame. The frames share one component."""

    def __init__(self, observations: Observation) -> None:
        self._observations = observations
        shell_sums = observations.shell_sums.swapaxes(1, 2)  # (frames, shells, filters + 1)
        constant = shell_sums.sum(1)
        noise = observations.covariance
        filter_count = noise.shape[-1]
        mean_variance = noise[:, 0, 0] / constant[:, 0].clip(1e-3) ** 2
        squared_scale = observations.level**2 + _LEVEL_NOISE_SDS**2 * mean_variance
        prior = squared_scale[:, None, None, None] * (
            _multiply_outer(constant)[:, None]
            + _HEIGHT_SD**2 * _multiply_outer(_EDGES @ shell_sums)
            + _ROUGHNESS[:, None, None] ** 2 * _multiply_outer(_STEPS @ shell_sums).sum(1)[:, None]
        )  # (frames, components, filters + 1, filters + 1)
        covariance = prior[..., :-1, :-1] + (noise * (1 + _JITTER * np.eye(filter_count)))[:, None]
        covariance = covariance * (1 + _JITTER**2 * np.eye(filter_count))
        covariance += 1e-100 * np.eye(filter_count)  # A frame may have no data.
        self._whitener = np.linalg.inv(np.linalg.cholesky(covariance))
        cross_covariance = np.matvec(self._whitener, prior[..., :-1, -1])
        self._gains = np.vecmat(cross_covariance, self._whitener)  # (frames, components, filters)
        variance = prior[..., -1, -1] - (cross_covariance**2).sum(-1)
        noise_variance = np.vecdot(self._gains, np.matvec(noise[:, None], self._gains))
        self._unresolved_sd = np.sqrt((variance - noise_variance).clip(0))
        self._prior_sums = observations.level * constant[:, -1] + observations.spike_sum
        self._deviations = observations.values - observations.level[:, None] * constant[:, :-1]
        information = (observations.level**2 / (mean_variance + 1e-100)) * (noise[:, 0, 0] > 0)
        self._frame_weights = (information + 1e-100) / (information + 1e-100).sum()

    def _compute_probabilities(self, width_errors: np.ndarray) -> np.ndarray:
        """Return (errors, components), given each error in the log of the PSF's width.

        The frames' log likelihoods are averaged. Their sum would count a misfit once per frame.
        """
        residuals = np.matvec(self._whitener, self._deviations[:, None])
        slopes = np.matvec(self._whitener, self._observations.width_derivatives[:, None])
        log_normalizer = np.log(self._whitener.diagonal(axis1=-2, axis2=-1)).sum(-1)
        coefficients = [
            -np.vecdot(slopes, slopes) / 2,
            np.vecdot(residuals, slopes),
            log_normalizer - np.vecdot(residuals, residuals) / 2,
        ]
        log_likelihood = np.vander(width_errors, 3) @ (self._frame_weights @ coefficients)
        return np.asarray(special.softmax(log_likelihood + _LOG_PRIOR, axis=1))

    def compute_edge_probability(self) -> float:
        """Return the probability of a sharp edge on the outline. Its prior is 0.26."""
        return float(self._compute_probabilities(np.zeros(1))[0, _IS_SHARP].sum())

    def draw_sums(
        self, noise: np.ndarray, width_errors: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw the sums as (frames, draws), with one of `width_errors` in each draw.

        `noise` is (frames, draws, filters): draws of the filtered noise, which other regions share.
        The error that the counts do not resolve is systematic, so all frames share its quantile.
        """
        quantiles, unresolved_quantiles = rng.random((len(width_errors), 2)).T
        cumulative = self._compute_probabilities(width_errors).cumsum(1)
        components = (cumulative[:, :-1] < quantiles[:, None]).sum(1)
        width_terms = width_errors[:, None] * self._observations.width_derivatives[:, None]
        deviations = self._deviations[:, None] - width_terms + noise
        return np.asarray(
            self._prior_sums[:, None]
            + np.vecdot(self._gains[:, components], deviations)
            + self._unresolved_sd[:, components] * special.ndtri(unresolved_quantiles)
        )
