"""The empirical Bayes pass from a `ModelSpec` to a `Posterior`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from distmcmc.model.arrays import SliceableArray, WritableArray, read_zero_padded
from distmcmc.model.forward import create_forward_model
from distmcmc.model.posterior import Posterior
from distmcmc.model.prior import Frugal
from distmcmc.model.spec import ModelSpec
from distmcmc.sampling.adaptation import (
    boundaries,
    smoothing,
    sources,
    temporal_weights,
    weight_factors,
)
from distmcmc.sampling.adaptation.graph_statistics import compute_graph_statistics
from distmcmc.sampling.adaptation.pilot import PilotRunner
from distmcmc.tiling.boxes import Box
from distmcmc.tiling.tasks import map_chunks

#: "stiffness" and "change" become `Edges.edge_weight_factor` and `Edges.temporal_difference` of
#: the result. "levels" and "factors" are scratch arrays, which the caller may delete afterwards.
type ArrayName = Literal["stiffness", "change", "levels", "factors"]
type ArrayFactory = Callable[[ArrayName], WritableArray]


class AdaptationResult(NamedTuple):
    """The result of `build_posterior`.

    Attributes
    ----------
    posterior
        The posterior to sample.
    temporal_weight
        The scale of the edge weights between frames, or None if there are no frames.
    """

    posterior: Posterior
    temporal_weight: float | None


def build_posterior(
    spec: ModelSpec,
    seed: int,
    task_boxes: Sequence[Box] | None = None,
    create_array: ArrayFactory | None = None,
    pilots: PilotRunner | None = None,
) -> AdaptationResult:
    """Estimate all that `spec` leaves to the data, and return the posterior to sample.

    No task reads the array that it writes, so a scheduler may repeat any task.

    Parameters
    ----------
    spec
        The data and the requested model.
    seed
        The seed of the pilot chains.
    task_boxes
        A partition of the image grid in C order, with one Dask task for each box. The default is
        a single box.
    create_array
        Creates the named floating-point array on the image grid, to which the tasks must be able
        to write concurrently. The default creates arrays in memory.
    pilots
        Where the pilot chains run. The default is the CPU.

    Returns
    -------
    AdaptationResult
    """
    operator = spec.operator
    task_boxes = task_boxes or [Box.from_shape(operator.image_shape)]
    has_single_grid = operator.data_shape == operator.image_shape
    data_boxes = task_boxes if has_single_grid else [Box.from_shape(operator.data_shape)]
    exposure_unit = _compute_exposure_unit(spec.exposure, data_boxes)
    forward = create_forward_model(
        spec.counts, spec.exposure, spec.background, operator, exposure_unit
    )
    # The graph statistics depend on the edge weights and the smoothing, so they are computed last.
    posterior = Posterior(
        forward,
        spec.prior,
        spec.spatial_edges,
        pixel_count=0,
        component_count=0,
        labels=spec.labels,
        field=spec.field,
    )
    temporal_weight = None
    if operator.footprint_radius is not None:  # The estimators need counts on the image grid.
        create_array = create_array or (lambda name: np.zeros(operator.image_shape))
        posterior, temporal_weight = _adapt_prior(
            posterior, spec, seed, task_boxes, create_array, pilots or PilotRunner()
        )
    return AdaptationResult(compute_graph_statistics(posterior, task_boxes), temporal_weight)


def _compute_exposure_unit(exposure: SliceableArray, boxes: Sequence[Box]) -> float:
    """Compute the mean exposure of the counts that are not missing."""
    box_sums = map_chunks(partial(_sum_exposure, exposure), boxes)
    total_exposure, exposed_count = np.sum(box_sums, axis=0)
    return float(total_exposure / exposed_count)


def _sum_exposure(exposure: SliceableArray, box: Box) -> tuple[float, int]:
    values = read_zero_padded(exposure, box)
    return values.sum(), int(np.count_nonzero(values))


def _adapt_prior(
    posterior: Posterior,
    spec: ModelSpec,
    seed: int,
    task_boxes: Sequence[Box],
    create_array: ArrayFactory,
    pilots: PilotRunner,
) -> AdaptationResult:
    """Test the boundaries, and estimate the weight factors, temporal edges and smoothing."""
    prior = spec.prior
    frames = spec.frames
    if frames and prior.weighted:
        frame_scale = np.sqrt(frames.relative_exposure)
        posterior = replace(posterior, edges=replace(posterior.edges, frame_scale=frame_scale))

    sigma_px = spec.smoothing_sigma_px
    if prior.adaptive and (labels := posterior.edges.boundaries) is not None:
        has_edge = boundaries.detect_boundary_edges(
            posterior.forward.require_convolution(), labels, task_boxes, has_frames=bool(frames)
        )
        edges = replace(
            posterior.edges,
            boundary_factor=boundaries.TESTED_BOUNDARY_FACTOR,
            rejected_boundaries=tuple(label for label in has_edge if not has_edge[label]),
        )
        posterior = replace(posterior, edges=edges)
        if any(has_edge.values()):  # Smoothing would blur the boundaries.
            sigma_px = sigma_px or 0

    has_shrinkage = prior.adaptive and isinstance(prior.tau_g, Frugal)
    excess_variance = math.inf
    if has_shrinkage:
        excess_variance = sources.compute_excess_variance(posterior, task_boxes)
    is_flat = excess_variance < 1
    tau = sources.predict_tau(excess_variance)
    has_source_factors = is_flat or (has_shrinkage and not frames)

    if prior.adaptive:
        factors = create_array("factors" if has_source_factors else "stiffness")
        peak_index, empty_field = weight_factors.increase_background_weights(
            posterior, task_boxes, tau, create_array("levels"), factors
        )
        posterior = replace(_set_weight_factors(posterior, factors), empty_field=empty_field)

    temporal_weight = None
    if frames:
        edges, temporal_weight = temporal_weights.estimate_temporal_edges(
            posterior, frames, task_boxes, create_array("change"), seed, pilots
        )
        posterior = replace(posterior, edges=edges)

    # Spatial edge weights are inversely proportional to the pixel size, and 0 along frames.
    sigma_ratios = np.array([weights[0] for weights in spec.spatial_edges.axis_weights], float)
    posterior = replace(posterior, is_flat=is_flat)
    if has_source_factors:
        reduced_factors = create_array("stiffness")
        sources.reduce_weights_at_sources(
            posterior, task_boxes, excess_variance, factors, reduced_factors
        )
        posterior = _set_weight_factors(posterior, reduced_factors)
    if has_shrinkage and sigma_px is None and not is_flat:
        sigma_px = smoothing.estimate_smoothing_sigma(
            posterior, peak_index, sigma_ratios, seed, pilots, has_frames=bool(frames)
        )
    posterior = smoothing.set_smoothing_sigma(posterior, sigma_px or 0, sigma_ratios)
    return AdaptationResult(posterior, temporal_weight)


def _set_weight_factors(posterior: Posterior, factors: SliceableArray) -> Posterior:
    return replace(posterior, edges=replace(posterior.edges, edge_weight_factor=factors))
