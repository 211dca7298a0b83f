"""Initialization of a run: the empirical Bayes posterior, the final grid and initial images."""

import textwrap
from dataclasses import replace

import xarray as xr

from distmcmc.model.arrays import WritableArray
from distmcmc.model.posterior import Posterior
from distmcmc.model.spec import ModelSpec
from distmcmc.pipeline.ingest import write_variable
from distmcmc.sampling.adaptation import ArrayName, PilotRunner, build_posterior
from distmcmc.sampling.initialization import draw_initial_images
from distmcmc.storage import schema
from distmcmc.storage.backends import Storage
from distmcmc.storage.intermediate import (
    EDGE_FACTORS_KEY,
    EDGE_LEVELS_KEY,
    INITIAL_IMAGES_KEY,
    create_draw_array,
    create_intermediate_array,
    create_moment_array,
)
from distmcmc.storage.manifest import commit_sections
from distmcmc.storage.posterior import open_model_array, save_posterior
from distmcmc.storage.reader import open_reader
from distmcmc.storage.run import Run, load_image_sizes, open_root
from distmcmc.tiling.blocks import Grid
from distmcmc.tiling.boxes import Box
from distmcmc.tiling.tasks import map_chunks

_SCRATCH_KEYS = {"levels": EDGE_LEVELS_KEY, "factors": EDGE_FACTORS_KEY}


def initialize_run(storage: Storage, spec: ModelSpec, grid: Grid, pilots: PilotRunner) -> Run:
    """Build the posterior of `spec`, create the arrays for the draws, and commit the prior.

    The commit is the last write, so an interrupted call can be repeated.
    """
    metadata = open_reader(storage).get_metadata()
    settings = metadata.settings
    root = open_root(storage)
    sizes = load_image_sizes(storage)
    chunk_shape = grid.storage_chunk_shape

    def create_array(name: ArrayName) -> WritableArray:
        if name in _SCRATCH_KEYS:
            return create_intermediate_array(storage, _SCRATCH_KEYS[name], grid.shape, chunk_shape)
        return schema.create_variable(root, f"constant_data/{name}", sizes, chunk_shape)

    posterior, temporal_weight = build_posterior(
        spec, metadata.get_stream_seed(), grid.task_boxes, create_array, pilots
    )
    for key in _SCRATCH_KEYS.values():
        storage.remove(key)
    if temporal_weight is not None:
        frame_weights = xr.DataArray(posterior.edges.axis_weights[0], dims=list(sizes)[:1])
        write_variable(root, "constant_data/link", frame_weights)
    if any(posterior.smoothing_sigma_px):  # The smoothing kernel widens the PSF.
        radius = posterior.latent_forward.require_convolution().psf.radius
        grid = Grid.from_radius(grid.shape, radius, cyclic=grid.cyclic)

    create_draw_array(storage, grid, settings.chains, metadata.get_schedule())
    create_moment_array(storage, grid, settings.chains)
    save_posterior(storage, posterior, grid)
    if labels := posterior.edges.rejected_boundaries:
        metadata.notes = [*metadata.notes, _format_boundary_note(labels)]
    metadata.time_link = temporal_weight
    metadata.resolution_cell_count = posterior.resolution_cell_count
    metadata.shrinkage_shape = posterior.shrinkage_shape
    metadata.tau_min = posterior.tau_min
    metadata.smoothing_sigma_px = posterior.smoothing_sigma_px
    metadata.block_shape = grid.block
    metadata.chunk_shape = grid.chunk
    commit_sections(storage, ["prior"], metadata)
    return Run.from_metadata(storage, metadata, _bind_stored_arrays(posterior, storage), grid)


def _format_boundary_note(labels: tuple[int, ...]) -> str:
    label_text = textwrap.shorten(", ".join(map(str, labels)), 60, placeholder=" ...")
    return (
        f"The counts show no sharp edge at {len(labels):,} of the --boundaries, which are "
        f"therefore not used (labels {label_text})."
    )


def _bind_stored_arrays(posterior: Posterior, storage: Storage) -> Posterior:
    """Replace the writable arrays of `posterior` by read-only ones that verify their checksums."""
    reader = open_reader(storage)
    edges = posterior.edges
    if edges.edge_weight_factor is not None:
        factors = open_model_array(reader, "constant_data/stiffness")
        edges = replace(edges, edge_weight_factor=factors)
    if edges.temporal_difference is not None:
        edges = replace(edges, temporal_difference=open_model_array(reader, "constant_data/change"))
    return replace(posterior, edges=edges)


def write_initial_images(run: Run) -> None:
    """Draw the initial image of each chain, and write it for the workers to read."""
    grid = run.grid
    images = create_intermediate_array(
        run.storage, INITIAL_IMAGES_KEY, (run.chain_count, *grid.shape), (1, *grid.chunk)
    )

    def write_box(box: Box) -> None:
        images[:, *box.slices] = draw_initial_images(run.posterior, box, run.seed, run.chain_count)

    map_chunks(write_box, grid.task_boxes)
