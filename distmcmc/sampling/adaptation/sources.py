"""Edge weight factors below 1, at the sources that the prior would otherwise smooth away.

A source loses about 0.4 / τ_g Poisson standard deviations of its counts to the prior, and τ_g is
small in a scan that is mostly uniform. `local_means` defines a "level".
"""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage, special

from distmcmc.model.arrays import SliceableArray, WritableArray, read_zero_padded
from distmcmc.model.posterior import Posterior
from distmcmc.sampling.adaptation.compact_sources import find_compact_sources
from distmcmc.sampling.adaptation.local_means import compute_filter_sigmas, compute_local_means
from distmcmc.tiling.boxes import Box
from distmcmc.tiling.tasks import map_chunks

# A scan is flat if the variance of its structure is below this fraction of the noise variance.
_FLAT_VARIANCE_FRACTION = 0.5
_MAX_SQUARED_RESIDUAL = 9
_TEMPORAL_FILTER_SIGMA = 3.0  # In frames.

_EXCESS_VARIANCE_KNOTS = (0.4, 1, 8)
_TAU_KNOTS = (0.02, 0.1, 0.15)
# Limits of a pixel's effective τ_g, which is τ_g over its factor. Where that exceeds the pixel's u,
# the pixel adds up to half a count to the total. So at a compact source it follows the profile.
_CONTRAST_TAU = 0.5
_MAX_POINT_TAU = 3.0
# Over this range of the excess variance, the limit for a resolved source falls to τ_g itself.
_RESOLVED_VARIANCE_RANGE = (1, 3)
_MAX_FAINT_RATE = 4  # A resolved source with fewer counts per pixel barely increases τ_g.
_SOURCE_SIGNIFICANCE = 4.0  # In standard errors.
_SOURCE_WIDTHS = (1, 2.5)  # Relative to the PSF.
_DILATION_SIGMAS = 1.5  # Of the matched filter.


def compute_excess_variance(posterior: Posterior, task_boxes: Sequence[Box]) -> float:
    """Compute the variance beyond Poisson noise at the scale of the PSF, away from compact sources.

    The unit is the threshold of flatness: a scan is flat if the result is below 1.
    """
    sigmas = compute_filter_sigmas(posterior, temporal_sigma=_TEMPORAL_FILTER_SIGMA)

    def sum_squared_residuals(box: Box) -> tuple[float, float]:
        centre, surround, standard_error, *_ = compute_local_means(posterior, box, sigmas)
        weights = surround**2 * (read_zero_padded(posterior.forward.exposure, box) > 0)
        for source in find_compact_sources(posterior, box):
            if source.excess_rate.max() < _MAX_FAINT_RATE or source.is_unresolved():
                weights[(source.window & box).get_slices_within(box)] = 0
        pearson_residuals = (centre**2 - surround**2) / (2 * surround * standard_error + 1e-12)
        squared_residuals = (pearson_residuals**2).clip(max=_MAX_SQUARED_RESIDUAL)
        return (weights * squared_residuals).sum(), weights.sum()

    residual_sum, weight_sum = np.sum(map_chunks(sum_squared_residuals, task_boxes), axis=0)
    return float(residual_sum / max(weight_sum, 1e-12) - 1) / _FLAT_VARIANCE_FRACTION


def predict_tau(excess_variance: float) -> float:
    """Predict τ_g, to a factor of about 2, from the result of `compute_excess_variance`."""
    return float(np.interp(excess_variance, _EXCESS_VARIANCE_KNOTS, _TAU_KNOTS))


def _compute_contrast_probability(posterior: Posterior, box: Box) -> np.ndarray:
    """Compute the probability that each pixel of `box` is near a significant local contrast."""
    dilation_radius = np.round(_DILATION_SIGMAS * compute_filter_sigmas(posterior)).astype(int)
    padded_box = box.add_margin(dilation_radius + 1) & Box.from_shape(posterior.forward.image_shape)
    probability = np.zeros(padded_box.shape)
    for source_width in _SOURCE_WIDTHS:
        sigmas = compute_filter_sigmas(posterior, source_width)
        centre, surround, standard_error, *_ = compute_local_means(posterior, padded_box, sigmas)
        # A centre far below its surround is adjacent to a bright source, and is not a source.
        z_score = (centre - surround) / standard_error * (2 * centre > surround)
        log_odds = (z_score * z_score - _SOURCE_SIGNIFICANCE**2) / 2
        probability = np.maximum(probability, special.expit(log_odds))
    dilated = ndimage.maximum_filter(probability, 2 * dilation_radius + 1)
    smoothed = ndimage.uniform_filter(dilated, 2 * np.sign(dilation_radius) + 1)
    return np.asarray(smoothed[box.get_slices_within(padded_box)])


def reduce_weights_at_sources(
    posterior: Posterior,
    task_boxes: Sequence[Box],
    excess_variance: float,
    factors: SliceableArray,
    reduced_factors: WritableArray,
) -> None:
    """Copy `factors` to `reduced_factors`, and reduce them at compact sources.

    In a flat scan they are also reduced at every other significant local contrast.
    """
    tau = predict_tau(excess_variance)
    max_resolved_tau = np.interp(excess_variance, _RESOLVED_VARIANCE_RANGE, (_CONTRAST_TAU, tau))

    def write_reduced_factors(box: Box) -> None:
        contrast_probability = np.zeros(box.shape)
        if posterior.is_flat:
            contrast_probability = _compute_contrast_probability(posterior, box)
        source_tau = np.full(box.shape, 1e-9)
        for source in find_compact_sources(posterior, box):
            overlap = source.window & box
            levels = source.deconvolve_levels()[overlap.get_slices_within(source.window)]
            target = source_tau[overlap.get_slices_within(box)]
            max_tau = _MAX_POINT_TAU if source.is_unresolved() else max_resolved_tau
            np.maximum(target, levels.clip(max=max_tau), out=target)
            contrast_probability[overlap.get_slices_within(box)] = 0
        box_factors = factors[box.slices] * (tau / _CONTRAST_TAU) ** contrast_probability
        reduced_factors[box.slices] = np.minimum(box_factors, tau / source_tau)

    map_chunks(write_reduced_factors, task_boxes)
