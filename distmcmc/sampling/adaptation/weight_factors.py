"""Edge weight factors above 1, in the background.

With a single τ, the roughness of the foreground would bias the background upwards, and the
background would shrink τ in proportion to its area. `local_means` defines a "level".
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import ndimage

from distmcmc.model.arrays import WritableArray, orient_along_axis, read_zero_padded
from distmcmc.model.posterior import Posterior
from distmcmc.model.support import EmptyField
from distmcmc.sampling.adaptation.local_means import compute_filter_sigmas, compute_local_means
from distmcmc.sampling.adaptation.pilot import Peak, find_peak
from distmcmc.tiling.boxes import Box, Shape
from distmcmc.tiling.tasks import map_chunks

# The counts must exceed a known background by this many standard errors to be foreground.
_BACKGROUND_SIGNIFICANCE = 4
_DIFFUSE_SIGNIFICANCE = 2.5  # The same for the sum of all other pixels.
_RIM_SIGMAS = 2  # Of the matched filter.
_EMPTY_FACTOR_FRACTION = 0.9  # Of the limit. From this factor on, a pixel is in the empty field.
# The empty field's penalty limits the correlation length to this, so that the chains mix.
_EMPTY_CORRELATION_LENGTH_PX = 20
# Below this fraction of the foreground level, the factor is inversely proportional to the level.
_BACKGROUND_LEVEL_FRACTION = 0.08
# The factor's limit grows with the root of the foreground level, as τ does, so the background has
# an effective τ_g of about 0.05. Larger factors would mix slowly.
_LIMIT_PER_ROOT_LEVEL = 3
_LIMIT_RANGE = (5, 16)
# If nearly all pixels are background, the limit must rise, or τ shrinks and flattens the source.
_LIMIT_TIMES_ROOT_MEAN_COUNT = 2.5
_MAX_SPARSE_LIMIT = 32
# A frame whose level is below this fraction of the foreground level gets an additional factor.
_DIM_FRAME_LEVEL_FRACTION = 0.3
_MAX_DIM_FRAME_FACTOR = 4
_PEAK_FILTER_LENGTH_PX = 9


class _LevelSums(NamedTuple):
    """Sums of one box for each index along axis 0, which may be frames, and the box's peak."""

    weighted_log_level: np.ndarray  # Weighted by the counts.
    counts: np.ndarray
    peak: Peak


class BackgroundEstimate(NamedTuple):
    """The result of `increase_background_weights`."""

    peak_index: Shape  # Of the pixel with the most counts in its neighbourhood.
    empty_field: EmptyField | None


def increase_background_weights(
    posterior: Posterior,
    task_boxes: Sequence[Box],
    tau: float,
    levels: WritableArray,
    factors: WritableArray,
) -> BackgroundEstimate:
    """Write edge weight factors of at least 1 to `factors`, using `levels` as a scratch array.

    In a static scan, the pixels that do not significantly exceed a known background are an empty
    field, unless their sum does. `tau` is the predicted τ_g.
    """
    write_factors = partial(_write_factors, posterior, task_boxes, levels, factors)
    if posterior.edges.frame_scale is not None:
        return BackgroundEstimate(write_factors(0)[0], None)
    peak_index, limit = write_factors(_BACKGROUND_SIGNIFICANCE)
    min_factor = _EMPTY_FACTOR_FRACTION * limit

    def sum_empty_pixels(box: Box) -> tuple[float, float]:
        background = read_zero_padded(posterior.forward.background, box)
        is_empty = (factors[box.slices] >= min_factor) & (background > 0)
        counts = read_zero_padded(posterior.forward.counts, box)
        return counts[is_empty].sum(), background[is_empty].sum()

    counts, background = np.sum(map_chunks(sum_empty_pixels, task_boxes), axis=0)
    if not background:
        return BackgroundEstimate(peak_index, None)
    if counts > background + _DIFFUSE_SIGNIFICANCE * math.sqrt(background):
        return BackgroundEstimate(write_factors(0)[0], None)
    penalty = max((limit / tau / _EMPTY_CORRELATION_LENGTH_PX) ** 2, 1)
    return BackgroundEstimate(peak_index, EmptyField(min_factor, penalty))


def _write_factors(
    posterior: Posterior,
    task_boxes: Sequence[Box],
    levels: WritableArray,
    factors: WritableArray,
    significance: float,
) -> tuple[Shape, float]:
    """Subtract the known background and `significance` times its noise, and write the factors.

    Return the index of the peak, and the limit of the factors.
    """
    image_shape = posterior.forward.image_shape
    sigmas = compute_filter_sigmas(posterior)

    def write_levels(box: Box) -> _LevelSums:
        means = compute_local_means(posterior, box, sigmas)
        background_rate = means.background_rate
        noise_rate = background_rate + significance * means.background_rate_error
        level = np.maximum(means.surround, means.centre - 3 * means.standard_error)
        net_rate = (level**2 - noise_rate).clip(0)
        levels[box.slices] = np.sqrt(net_rate)
        net_fraction = (net_rate + 1e-20) / (net_rate + background_rate + 1e-20)
        counts = read_zero_padded(posterior.forward.counts, box) * net_fraction
        smoothed_counts = ndimage.uniform_filter(counts, _PEAK_FILTER_LENGTH_PX, mode="constant")
        weighted_log_level = counts * np.log((means.centre**2 - background_rate).clip(1e-6)) / 2
        return _LevelSums(
            weighted_log_level=weighted_log_level.reshape(len(counts), -1).sum(axis=1),
            counts=counts.reshape(len(counts), -1).sum(axis=1),
            peak=find_peak(smoothed_counts, box),
        )

    box_sums = map_chunks(write_levels, task_boxes)
    log_level_sums = np.zeros(image_shape[0])
    count_sums = np.zeros(image_shape[0])
    for box, sums in zip(task_boxes, box_sums, strict=True):
        log_level_sums[box.slices[0]] += sums.weighted_log_level
        count_sums[box.slices[0]] += sums.counts

    foreground_level = _compute_geometric_mean(log_level_sums.sum(), count_sums.sum())
    mean_count = max(count_sums.sum(), 1) / math.prod(image_shape)
    limit = np.clip(_LIMIT_PER_ROOT_LEVEL * np.sqrt(foreground_level), *_LIMIT_RANGE)
    limit = np.clip(_LIMIT_TIMES_ROOT_MEAN_COUNT / np.sqrt(mean_count), limit, _MAX_SPARSE_LIMIT)
    frame_factors = np.ones(image_shape[0])
    if posterior.edges.frame_scale is not None:
        frame_levels = _compute_geometric_mean(log_level_sums, count_sums)
        dim_frame_level = _DIM_FRAME_LEVEL_FRACTION * foreground_level
        frame_factors = np.clip(dim_frame_level / frame_levels, 1, _MAX_DIM_FRAME_FACTOR)

    def write_factors(box: Box) -> None:
        background_level = _BACKGROUND_LEVEL_FRACTION * foreground_level
        box_levels = levels[box.slices]
        has_background = read_zero_padded(posterior.forward.background, box) > 0
        if significance and has_background.any():  # An object's blurred rim is not significant.
            radius = (_RIM_SIGMAS * sigmas).astype(int)
            padded_box = box.add_margin(radius)
            dilated = ndimage.maximum_filter(read_zero_padded(levels, padded_box), 2 * radius + 1)
            box_levels = np.where(
                has_background, dilated[box.get_slices_within(padded_box)], box_levels
            )
        pixel_factors = np.minimum(background_level / box_levels.clip(1e-9), limit)
        box_frame_factors = orient_along_axis(frame_factors[box.slices[0]], 0, len(image_shape))
        factors[box.slices] = (pixel_factors * box_frame_factors).clip(1)

    map_chunks(write_factors, task_boxes)
    return max(sums.peak for sums in box_sums).pixel_index, float(limit)


def _compute_geometric_mean(
    weighted_log_sum: np.ndarray | np.float64, weight_sum: np.ndarray | np.float64
) -> np.ndarray:
    geometric_mean: np.ndarray = np.exp(weighted_log_sum / weight_sum.clip(1e-9))
    return geometric_mean
