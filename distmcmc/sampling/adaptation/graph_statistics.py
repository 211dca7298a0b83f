"""The constants of a posterior that require a pass over the whole scan."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from distmcmc.errors import InputError
from distmcmc.model.arrays import read_zero_padded
from distmcmc.model.graph import ChunkGraph, label_chunk, merge_chunk_graphs
from distmcmc.model.posterior import Posterior
from distmcmc.model.prior import TAU_MIN, Frugal
from distmcmc.tiling.boxes import Box
from distmcmc.tiling.tasks import map_chunks

_MIN_CELL_PIXELS = 10  # Even without blur, the prior correlates about this many pixels.

# Below this τ, the correlation length far exceeds a block, and the chains mix very slowly.
_MAX_TAU_MIN = 0.02
# In a low-count scan the bound must be lower, or the prior's variance would inflate the total.
_TAU_MIN_PER_ROOT_COUNT = 0.1


class _ChunkStatistics(NamedTuple):
    graph: ChunkGraph
    foreground_area: float  # In pixels, each weighted by its sensitivity and its prior variance.
    total_counts: float


def compute_graph_statistics(posterior: Posterior, task_boxes: Sequence[Box]) -> Posterior:
    """Return `posterior` with its graph size and the constants of a shrinkage hyperprior set."""
    chunks = map_chunks(partial(_compute_chunk_statistics, posterior), task_boxes)
    size = merge_chunk_graphs(task_boxes, [chunk.graph for chunk in chunks])
    if not size.pixel_count:
        raise InputError(
            "No pixel contributes to a valid count: check the mask and the PSF or matrix."
        )
    posterior = replace(
        posterior, pixel_count=size.pixel_count, component_count=size.component_count
    )
    foreground_area = sum(chunk.foreground_area for chunk in chunks)
    if not (foreground_area and isinstance(posterior.prior.tau_g, Frugal)):
        return posterior
    total_counts = sum(chunk.total_counts for chunk in chunks)
    psf_area = 1 / np.square(posterior.forward.require_convolution().psf.kernel).sum()
    tau_min = _TAU_MIN_PER_ROOT_COUNT * np.sqrt(total_counts / foreground_area)
    return replace(
        posterior,
        resolution_cell_count=float(foreground_area / (psf_area + _MIN_CELL_PIXELS)),
        shrinkage_shape=2 * math.sqrt(max(total_counts, 1)),
        tau_min=float(np.clip(tau_min, TAU_MIN, _MAX_TAU_MIN)),
    )


def _compute_chunk_statistics(posterior: Posterior, box: Box) -> _ChunkStatistics:
    forward = posterior.forward
    graph = label_chunk(posterior.latent_forward, posterior.edges, box)
    if forward.operator.footprint_radius is None:  # Without a PSF there are no resolution cells.
        return _ChunkStatistics(graph, foreground_area=0, total_counts=0)
    pixel_weights = forward.compute_sensitivity(box).clip(max=1)
    if (factors := posterior.edges.edge_weight_factor) is not None:
        pixel_weights /= read_zero_padded(factors, box).clip(1) ** 2
    return _ChunkStatistics(graph, pixel_weights.sum(), read_zero_padded(forward.counts, box).sum())
