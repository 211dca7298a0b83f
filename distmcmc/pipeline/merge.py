"""The merge of all chains into the result's traces, maps and images, one chunk per task."""

from functools import partial
from typing import NamedTuple

import numpy as np
import zarr

from distmcmc.model.arrays import WritableArray, read_zero_padded
from distmcmc.pipeline.convergence import (
    PixelCounts,
    Traces,
    add_pixel_counts,
    compute_moment_maps,
    diagnose_scalars,
    get_draw_traces,
)
from distmcmc.sampling.diagnostics import goodness_of_fit
from distmcmc.sampling.diagnostics.convergence import ConvergenceReport
from distmcmc.sampling.diagnostics.draws import compute_quantiles
from distmcmc.storage import schema
from distmcmc.storage.backends import Storage
from distmcmc.storage.checkpoints import Checkpoint, prune_checkpoints
from distmcmc.storage.intermediate import (
    DRAW_IMAGES_KEY,
    LAST_DRAW_KEY,
    create_intermediate_array,
    reject_missing_chunks,
    wrap_chunk_errors,
)
from distmcmc.storage.manifest import commit_sections
from distmcmc.storage.metadata import FitCheck, RunMetadata, ScalarDiagnostics
from distmcmc.storage.reader import open_reader
from distmcmc.storage.run import Run, load_image_axes, load_image_sizes, open_root
from distmcmc.tiling.boxes import Box
from distmcmc.tiling.tasks import list_chunk_boxes, map_chunks

_MAP_NAMES = ("mean", "sd", "lower", "upper", "theta", "r_hat", "ess")
_FIT_TASK_PIXELS = 2**19


class _OutputArrays(NamedTuple):
    """The arrays on the image grid that the merge writes."""

    maps: dict[str, WritableArray]  # By the names in `_MAP_NAMES`.
    activity: WritableArray  # (chain, retained draw, *image)
    last_draws: WritableArray  # (chain, *image): temporary, for the goodness-of-fit check.


def merge_result(run: Run, checkpoint: Checkpoint, storage: Storage, metadata: RunMetadata) -> None:
    """Write the result of `run` as of `checkpoint`, and commit it with the updated `metadata`.

    `storage` is the run's own store, or a temporary one for a partial result. An interrupted call
    can be repeated.
    """
    root = open_root(storage)
    for group in schema.RESULT_GROUPS:
        storage.remove(group)
    traces = get_draw_traces(checkpoint)
    _write_traces(run, traces, root)
    outputs = _create_output_arrays(run, checkpoint, storage, root)
    merge_chunk = partial(_merge_chunk, run, checkpoint, outputs)
    pixel_counts = map_chunks(merge_chunk, run.grid.storage_chunk_boxes)
    metadata.fit = _write_fit_maps(run, root, outputs, metadata.is_approximate)
    storage.remove(LAST_DRAW_KEY)

    metadata.warmup_sweeps = checkpoint.tuning_window.stop
    _record_convergence(metadata, add_pixel_counts(diagnose_scalars(run, traces), pixel_counts))
    _write_quality_flags(root, metadata)
    if storage == run.storage:
        prune_checkpoints(storage, 1)
        commit_sections(storage, ["state", "result"], metadata)
    else:  # A temporary copy need not survive a power failure.
        commit_sections(storage, ["result"], metadata, flush=False)


def _write_traces(run: Run, traces: Traces, root: zarr.Group) -> None:
    chain_count, draw_count = traces["total"].shape
    sizes = {"chain": chain_count, "draw": draw_count}
    values = {**traces, "total": traces["total"] / run.posterior.forward.exposure_unit}
    names_by_group = {
        "posterior": (*run.posterior.prior.hyperparameters, "total"),
        "sample_stats": ("lp", "acceptance_rate", "step_size"),
    }
    for group, names in names_by_group.items():
        schema.add_group(root, group, {dim: range(size) for dim, size in sizes.items()})
        for name in names:
            schema.create_variable(root, f"{group}/{name}", sizes)[:] = values[name]


def _create_output_arrays(
    run: Run, checkpoint: Checkpoint, storage: Storage, root: zarr.Group
) -> _OutputArrays:
    """Create the groups `maps` and `images`, and their variables on the image grid."""
    coordinates = load_image_axes(run.storage).coords
    sizes = load_image_sizes(run.storage)
    chunk_shape = run.grid.storage_chunk_shape
    # The schedule counts draws from 1, and the `draw` coordinate from 0.
    draw_indices = np.array(run.schedule.get_retained_draws(checkpoint.draw_count)) - 1
    schema.add_group(root, "maps", coordinates)
    schema.add_group(
        root, "images", {"chain": range(run.chain_count), "draw": draw_indices, **coordinates}
    )
    maps: dict[str, WritableArray] = {
        name: schema.create_variable(root, f"maps/{name}", sizes, chunk_shape)
        for name in _MAP_NAMES
    }
    activity = schema.create_variable(
        root,
        "images/activity",
        {"chain": run.chain_count, "draw": len(draw_indices), **sizes},
        schema.choose_draw_chunk_shape(chunk_shape, len(draw_indices)),
    )
    last_draws = create_intermediate_array(
        storage, LAST_DRAW_KEY, (run.chain_count, *run.grid.shape), (1, *chunk_shape)
    )
    return _OutputArrays(maps, activity, last_draws)


def _merge_chunk(
    run: Run, checkpoint: Checkpoint, outputs: _OutputArrays, chunk: Box
) -> PixelCounts:
    """Write `chunk` of the maps and of the retained draws, in the user's units."""
    maps = compute_moment_maps(run, checkpoint, chunk)
    exposure_unit = run.posterior.forward.exposure_unit
    scaled_maps = maps._replace(mean=maps.mean / exposure_unit, sd=maps.sd / exposure_unit)
    for name, values in scaled_maps._asdict().items():
        outputs.maps[name][chunk.slices] = values

    retained_draws = run.schedule.get_retained_draws(checkpoint.draw_count)
    slots = np.array([run.schedule.slot_by_draw[draw] for draw in retained_draws])
    is_unobserved = np.isnan(maps.mean)
    with wrap_chunk_errors(run.storage, DRAW_IMAGES_KEY):
        activity = np.asarray(run.intermediate_arrays.images.oindex[:, slots, *chunk.slices])
        reject_missing_chunks(activity.sum((0, 1))[~is_unobserved])
    np.copyto(activity, np.nan, where=is_unobserved)
    outputs.activity[:, :, *chunk.slices] = activity
    outputs.last_draws[:, *chunk.slices] = activity[:, -1]
    lower, upper = compute_quantiles(activity.reshape(-1, *chunk.shape))
    outputs.maps["lower"][chunk.slices] = lower
    outputs.maps["upper"][chunk.slices] = upper
    return maps.count_pixels()


def _write_fit_maps(
    run: Run, root: zarr.Group, outputs: _OutputArrays, is_approximate: bool
) -> FitCheck:
    """Write the expected counts and Pearson residuals, and return the goodness-of-fit check."""
    forward = run.posterior.forward
    stored_counts = open_reader(run.storage).open_array("observed_data/counts")
    dims = stored_counts.async_array.metadata.dimension_names or ()
    sizes = dict(zip(dims, stored_counts.shape, strict=True))
    expected_map = schema.create_variable(root, "maps/expected_counts", sizes, stored_counts.chunks)
    residual_map = schema.create_variable(root, "maps/residual", sizes, stored_counts.chunks)

    def write_fit_chunk(chunk: Box) -> np.ndarray:
        counts = read_zero_padded(forward.counts, chunk)
        expected = forward.predict_counts(outputs.maps["mean"], chunk)[0]
        expected_map[chunk.slices] = expected
        residual_map[chunk.slices] = goodness_of_fit.compute_pearson_residuals(counts, expected)
        expected_by_draw = forward.predict_counts(outputs.last_draws, chunk)
        return goodness_of_fit.compute_fit_sums(counts, expected, expected_by_draw)

    chunk_sums = map_chunks(write_fit_chunk, list_chunk_boxes(stored_counts, _FIT_TASK_PIXELS))
    noise = _estimate_noise_moments(run) if is_approximate else None
    return FitCheck.model_validate(goodness_of_fit.check_fit(np.sum(chunk_sums, axis=0), noise))


def _estimate_noise_moments(run: Run) -> goodness_of_fit.NoiseMoments:
    from distmcmc.calibration.scale import estimate_noise_spectrum

    spectrum = estimate_noise_spectrum(
        open_reader(run.storage).open_dataset("observed_data").counts
    )
    if spectrum is None:  # The correlation is then not tested.
        return goodness_of_fit.NoiseMoments(variance=1, neighbour_correlation=1)
    variance, neighbour_covariance = spectrum.compute_autocovariance()[:2]
    return goodness_of_fit.NoiseMoments(variance, neighbour_covariance / variance)


def _record_convergence(metadata: RunMetadata, report: ConvergenceReport) -> None:
    """Copy `report` to `metadata`. A partial result is never marked as converged."""
    metadata.is_converged = report.is_converged and not metadata.is_partial
    metadata.diagnostic_message = report.diagnostic_message
    if metadata.is_partial:
        metadata.diagnostic_message = (
            f"PARTIAL: the run is {metadata.status}, at {report.draw_count:,} draws per chain. "
            "It is marked NOT CONVERGED until it is complete."
        )
    metadata.diagnostics = {
        name: ScalarDiagnostics(r_hat=_convert_to_json(r_hat), ess=_convert_to_json(ess))
        for name, (r_hat, ess) in report.scalar_diagnostics.items()
    }
    metadata.converged_pixel_fraction = report.converged_pixel_fraction


def _convert_to_json(value: float) -> float | None:
    """Map NaN and infinity, which JSON cannot represent, to None."""
    return value if np.isfinite(value) else None


def _write_quality_flags(root: zarr.Group, metadata: RunMetadata) -> None:
    """Repeat the root's quality flags on the groups that users open on their own."""
    fields = {"is_converged", "diagnostic_message", "is_approximate", "is_partial"}
    flags = metadata.model_dump(include=fields, by_alias=True, exclude_unset=True)
    for group in "posterior", "maps", "images":
        root[group].update_attributes(flags)
