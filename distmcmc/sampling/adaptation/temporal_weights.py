"""Estimation of the edge weights between frames: their scale, and their local reductions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.special import xlogy

from distmcmc.model.arrays import WritableArray, read_array, read_zero_padded
from distmcmc.model.edges import Edges
from distmcmc.model.forward import ForwardModel
from distmcmc.model.frames import Frames
from distmcmc.model.posterior import Posterior
from distmcmc.sampling.adaptation.pilot import (
    Peak,
    PilotRunner,
    choose_pilot_box,
    find_peak,
    run_pilot_chain,
)
from distmcmc.sampling.sampler import DeviceName
from distmcmc.tiling.boxes import Box
from distmcmc.tiling.tasks import map_chunks

_WEIGHT_CANDIDATES = (0.0, 1.0, 2.0, 4.0)
_MAX_PILOT_PIXELS = 2**17
_TRAINING_FRACTION = 0.7

_FILTER_SIGMAS_PX = (2.0, 5.0)  # To detect changes in small and in large structures.
_FILTER_TRUNCATION_SIGMAS = 2
_SIGNIFICANCE = 3.5  # In standard errors.
# The difference vanishes at a peak in time, between a rise and a fall. So the differences are
# dilated by these radii.
_DILATION_FRAMES = 2
_DILATION_PX = 4


class TemporalEdges(NamedTuple):
    """Edges in space and time, and the scale of the weights between frames."""

    edges: Edges
    temporal_weight: float


class _ChunkDifference(NamedTuple):
    temporal_difference: np.ndarray
    smoothed_counts: np.ndarray  # Under the widest filter.


def estimate_temporal_edges(
    posterior: Posterior,
    frames: Frames,
    task_boxes: Sequence[Box],
    temporal_difference: WritableArray,
    seed: int,
    pilots: PilotRunner,
) -> TemporalEdges:
    """Add edges between frames to the spatial edges of `posterior`.

    Writes `temporal_difference`, unless `frames.temporal_weight` is 0. If that weight is None, it
    is selected by cross-validation on a crop around the brightest region.
    """
    if frames.temporal_weight == 0:
        return TemporalEdges(posterior.edges, 0.0)
    forward = posterior.forward

    def write_difference(box: Box) -> Peak:
        chunk = _compute_temporal_difference(forward, box, frames.is_cyclic)
        temporal_difference[box.slices] = chunk.temporal_difference
        return find_peak(chunk.smoothed_counts, box)

    peak = max(map_chunks(write_difference, task_boxes))
    edges = replace(posterior.edges, temporal_difference=temporal_difference)
    weight = frames.temporal_weight
    if weight is None:
        box = choose_pilot_box(
            forward.image_shape, peak.pixel_index, _MAX_PILOT_PIXELS, has_frames=True
        )
        crops = [
            replace(posterior, edges=_set_temporal_weight(edges, frames, candidate)).crop_to_box(
                box
            )
            for candidate in _WEIGHT_CANDIDATES
        ]
        score_crop = partial(_compute_held_out_log_likelihood, seed=seed, device=pilots.device)
        log_likelihoods = pilots.map_crops(score_crop, crops)
        weight = _WEIGHT_CANDIDATES[np.argmax(log_likelihoods)]
    return TemporalEdges(_set_temporal_weight(edges, frames, weight), weight)


def _set_temporal_weight(edges: Edges, frames: Frames, weight: float) -> Edges:
    """Set the weights along axis 0. At `weight` 1, contiguous frames are coupled as pixels are."""
    exposure = frames.relative_exposure
    harmonic_mean_exposure = 2 / (1 / exposure + 1 / np.roll(exposure, -1))
    exposure_scale = 1.0 if edges.frame_scale is None else harmonic_mean_exposure
    frame_weights = weight * np.sqrt(exposure_scale * frames.frame_adjacency)
    return replace(edges, axis_weights=(frame_weights, *edges.axis_weights[1:]))


def _compute_temporal_difference(
    forward: ForwardModel, box: Box, is_cyclic: bool
) -> _ChunkDifference:
    """Compute the soft-thresholded difference to the next frame of the smoothed rate's root."""
    spatial_axes = tuple(range(1, len(forward.image_shape)))
    spatial_axis_count = len(spatial_axes)
    dilation_radius = np.array([_DILATION_FRAMES] + [_DILATION_PX] * spatial_axis_count)
    filter_radius = int(_FILTER_TRUNCATION_SIGMAS * max(_FILTER_SIGMAS_PX))
    margin = np.add(dilation_radius, [1] + [filter_radius] * spatial_axis_count)
    padded_box = box.add_margin(margin) & Box.from_shape(forward.image_shape)
    counts = read_zero_padded(forward.counts, padded_box)
    exposure = forward.read_relative_exposure(padded_box)
    filter_spatially = partial(
        ndimage.gaussian_filter,
        mode="constant",
        truncate=_FILTER_TRUNCATION_SIGMAS,
        axes=spatial_axes,
    )
    difference = np.zeros(padded_box.shape)
    for sigma in _FILTER_SIGMAS_PX:
        smoothed_exposure = filter_spatially(exposure, sigma) + 1e-12
        smoothed_counts = filter_spatially(counts, sigma)
        root_rate = np.sqrt(smoothed_counts / smoothed_exposure)
        # By the delta method, the root of a weighted sum of counts has a variance of about the
        # sum of the squared weights over 4.
        filter_area = (4 * np.pi * sigma**2) ** (spatial_axis_count / 2)
        squared_weight_sum = filter_spatially(exposure, sigma / 2**0.5) / filter_area
        variance = (squared_weight_sum + 1e-12) / (4 * smoothed_exposure**2)
        threshold = _SIGNIFICANCE * np.sqrt(variance + np.roll(variance, -1, axis=0))
        absolute_difference = np.abs(root_rate - np.roll(root_rate, -1, axis=0))
        difference = np.maximum(difference, absolute_difference - threshold)
    difference[-1] *= is_cyclic
    modes = ["wrap" if is_cyclic else "constant"] + ["constant"] * spatial_axis_count
    dilated_difference = ndimage.maximum_filter(difference, 2 * dilation_radius + 1, mode=modes)
    interior = box.get_slices_within(padded_box)
    return _ChunkDifference(dilated_difference[interior], smoothed_counts[interior])


def _compute_held_out_log_likelihood(crop: Posterior, seed: int, device: DeviceName) -> float:
    """Split the counts by binomial thinning, fit the training counts, and score the others."""
    forward = crop.forward
    counts = read_array(forward.counts)
    training_counts = np.random.default_rng(seed).binomial(counts.astype(int), _TRAINING_FRACTION)
    training_model = replace(
        forward,
        counts=training_counts,
        background=read_array(forward.background) * _TRAINING_FRACTION,
    )
    training_crop = replace(crop, forward=training_model)
    activity_draws = run_pilot_chain(
        training_crop, seed, device, lambda tile: tile.get_activity()[0]
    )
    mean_activity = np.mean(activity_draws, axis=0) / forward.exposure_unit
    fitted_counts = training_model.predict_counts(mean_activity, Box.from_shape(counts.shape))[0]
    expected_counts = fitted_counts * (1 - _TRAINING_FRACTION) / _TRAINING_FRACTION
    held_out_counts = counts - training_counts
    return float((xlogy(held_out_counts, expected_counts + 1e-20) - expected_counts).sum())
