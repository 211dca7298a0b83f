"""Convergence diagnostics of a stored run: from the scalar traces, and from the pixel moments."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from distmcmc.sampling.diagnostics.convergence import ConvergenceReport, is_converged
from distmcmc.sampling.diagnostics.draws import MIN_DRAW_COUNT, compute_r_hat_and_ess
from distmcmc.sampling.diagnostics.moments import (
    Moments,
    compute_batch_means_ess,
    compute_split_r_hat,
)
from distmcmc.sampling.state import TRACE_NAMES, compute_moments
from distmcmc.storage.checkpoints import Checkpoint, open_state_rows
from distmcmc.storage.intermediate import reject_missing_chunks, wrap_chunk_errors
from distmcmc.storage.layout import CHECKPOINTS_KEY, MOMENTS_KEY
from distmcmc.storage.run import Run
from distmcmc.tiling.boxes import Box
from distmcmc.tiling.tasks import map_chunks

#: Arrays of shape (chain, draw), by the names in `TRACE_NAMES`.
type Traces = Mapping[str, np.ndarray]


class PixelCounts(NamedTuple):
    """The pixels of a chunk that meet the convergence criteria, and all that are observed."""

    converged_count: int
    observed_count: int


class MomentMaps(NamedTuple):
    """Pixel statistics of a chunk over all chains, in the sampler's units. NaN if unobserved."""

    mean: np.ndarray
    sd: np.ndarray
    theta: np.ndarray
    r_hat: np.ndarray
    ess: np.ndarray

    def count_pixels(self) -> PixelCounts:
        """Count the converged and the observed pixels."""
        converged_count = int(is_converged(self.r_hat, self.ess).sum())
        return PixelCounts(converged_count, int(np.isfinite(self.mean).sum()))


def check_convergence(run: Run, state: Checkpoint) -> ConvergenceReport:
    """Evaluate the stopping rule. The pixel moments are read only if all scalars have converged."""
    report = diagnose_scalars(run, get_draw_traces(state))
    if report.unconverged_scalars:
        return report

    def count_chunk_pixels(chunk: Box) -> PixelCounts:
        return compute_moment_maps(run, state, chunk).count_pixels()

    return add_pixel_counts(report, map_chunks(count_chunk_pixels, run.grid.storage_chunk_boxes))


def get_draw_traces(state: Checkpoint) -> Traces:
    """Return the traces after warm-up."""
    return dict(zip(TRACE_NAMES, state.traces[state.tuning_window.stop :].T, strict=True))


def diagnose_scalars(run: Run, traces: Traces) -> ConvergenceReport:
    """Compute R-hat and ESS of the sampled hyperparameters and of the total activity."""
    names = (*run.posterior.prior.sampled_hyperparameters, "total")
    diagnostics = {name: tuple(compute_r_hat_and_ess(traces[name]).tolist()) for name in names}
    return ConvergenceReport(traces["total"].shape[1], diagnostics)


def add_pixel_counts(report: ConvergenceReport, counts: Sequence[PixelCounts]) -> ConvergenceReport:
    """Return `report` with the fraction of converged pixels over all chunks."""
    converged_count = sum(chunk.converged_count for chunk in counts)
    observed_count = sum(chunk.observed_count for chunk in counts)
    return replace(report, converged_pixel_fraction=converged_count / observed_count)


def compute_moment_maps(run: Run, state: Checkpoint, chunk: Box) -> MomentMaps:
    """Pool the segment moments of `chunk`, and compute split R-hat and batch-means ESS."""
    boundaries = run.schedule.get_boundaries_until(state.draw_count)
    means, variances, label_means = np.moveaxis(_read_moments(run, state, boundaries, chunk), 2, 0)
    batch_boundaries = run.schedule.get_batch_boundaries(state.draw_count)
    batches = Moments(boundaries, means, variances).pool_segments(batch_boundaries)
    mean, variance = batches.compute_mean_and_variance()
    theta = np.average(label_means.mean(0), 0, np.diff(boundaries))
    r_hat = ess = np.full_like(mean, np.nan)
    if state.draw_count >= MIN_DRAW_COUNT and len(batches.segment_boundaries) > 2:
        with np.errstate(divide="ignore", invalid="ignore"):  # A constant pixel has not converged.
            r_hat = compute_split_r_hat(batches)
            ess = compute_batch_means_ess(batches)
    is_observed = run.posterior.forward.compute_sensitivity(chunk) > 0
    maps = MomentMaps(mean, np.sqrt(variance), theta, r_hat, ess)
    return MomentMaps._make(np.where(is_observed, values, np.nan) for values in maps)


def _read_moments(run: Run, state: Checkpoint, boundaries: Sequence[int], chunk: Box) -> np.ndarray:
    """Read the moments of the segments between `boundaries`, as (chain, segment, moment, *chunk).

    An incomplete last segment, which only a partial result has, comes from the checkpoint.
    """
    is_last_complete = state.draw_count in run.schedule.segment_boundaries
    complete_count = len(boundaries) - (1 if is_last_complete else 2)
    with wrap_chunk_errors(run.storage, MOMENTS_KEY):
        moments = np.asarray(run.intermediate_arrays.moments[:, :complete_count, :, *chunk.slices])
        reject_missing_chunks(moments)
    if is_last_complete:
        return moments
    with wrap_chunk_errors(run.storage, f"{CHECKPOINTS_KEY}/{state.sweep_count}/rows"):
        state_array = open_state_rows(run.storage, state.sweep_count)
        saved_state = np.asarray(state_array[:, :, *chunk.slices])
        last_moments = compute_moments(saved_state, state.draw_count - boundaries[-2])
        reject_missing_chunks(last_moments)
        return np.concatenate([moments, last_moments[:, None]], axis=1)
