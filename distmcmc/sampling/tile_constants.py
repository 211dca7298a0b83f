"""The per-pixel constants of the posterior that the block sampler's kernels read."""

import numpy as np
from numpy.typing import NDArray

from distmcmc.kernels import state
from distmcmc.model.arrays import read_zero_padded
from distmcmc.model.posterior import Posterior
from distmcmc.tiling.boxes import Box

#: Added to rates to keep 0 / 0 out of the likelihood. It is far below any rate that matters.
MIN_RATE = 1e-20

_MIN_CURVATURE = 1e-12  # A curvature of 0 marks a dropped pixel.
# A dropped pixel never counts as a Laplace pixel, even if the prior is purely Laplace.
_DROPPED_LABEL_BIAS = -4 * state.MAX_LOG_ODDS


def count_constant_rows(posterior: Posterior) -> int:
    """Return the number of rows of `TileArrays.constants`."""
    axis_count = len(posterior.forward.image_shape)
    optional_row_count = any(posterior.smoothing_sigma_px) + (posterior.field is not None)
    return state.EDGE_WEIGHT + axis_count + optional_row_count


def mark_all_dropped(constants: NDArray[np.float32]) -> None:
    """Turn zeroed `constants`, (rows, *box), into those of dropped pixels."""
    constants[state.BACKGROUND_OVER_GAIN] = 1
    constants[state.LABEL_BIAS] = _DROPPED_LABEL_BIAS


def fill_constants(constants: NDArray[np.float32], posterior: Posterior, box: Box) -> None:
    """Write the constants of the pixels in `box` to `constants`, (rows, *box)."""
    forward = posterior.latent_forward.require_convolution()
    gain = forward.compute_gain(box)
    sensitivity = forward.compute_sensitivity(box)
    constants[state.COUNTS] = read_zero_padded(forward.counts, box)
    constants[state.GAIN] = gain
    constants[state.BACKGROUND_OVER_GAIN] = MIN_RATE + np.divide(
        read_zero_padded(forward.background, box), gain, out=np.ones(box.shape), where=gain > 0
    )
    constants[state.LIKELIHOOD_CURVATURE] = np.where(
        sensitivity > 0,
        np.maximum(_estimate_curvature(posterior, box, sensitivity), _MIN_CURVATURE),
        0,
    )
    known_labels = -1 if posterior.labels is None else np.asarray(posterior.labels[box.slices])
    label_bias = np.where(known_labels < 0, 0, (2.0 * known_labels - 1) * state.MAX_LOG_ODDS)
    constants[state.LABEL_BIAS] = np.where(sensitivity > 0, label_bias, _DROPPED_LABEL_BIAS)
    weight_rows = slice(state.EDGE_WEIGHT, state.EDGE_WEIGHT + len(box.shape))
    constants[weight_rows] = posterior.compute_edge_weights(box)
    if any(posterior.smoothing_sigma_px):
        constants[weight_rows.stop] = posterior.compute_smoothing_gain(box)
    if posterior.field is not None:
        constants[-1] = posterior.read_field(box)


def _estimate_curvature(
    posterior: Posterior, box: Box, sensitivity: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Approximate the likelihood's curvature, for the mass matrix, independently of u."""
    if posterior.prior.squared:
        return 2 * sensitivity
    forward = posterior.forward.require_convolution()
    counts = forward.backproject_array(forward.counts, box)
    # Low-count pixels often reach u = 0. Extra mass keeps them from reducing the block's step size.
    mass_factor = 1 + 30 / (1 + counts / 100) ** 2
    return np.asarray(sensitivity**2 / (counts + 1) * mass_factor)
