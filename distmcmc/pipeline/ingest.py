"""Ingestion: write the preprocessed data to a new store, with all that is needed to resume."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import dask.array as da
import xarray as xr
import zarr

from distmcmc.config import RunConfig
from distmcmc.config.data import ImageSource
from distmcmc.formats.sources import split_extension
from distmcmc.model.edges import Edges
from distmcmc.model.operators import ForwardOperator, load_operator
from distmcmc.model.prior import Prior
from distmcmc.model.scan import get_spacing_mm
from distmcmc.model.spec import ModelSpec
from distmcmc.pipeline.preflight import RunPlan
from distmcmc.pipeline.preprocessing import PreparedData
from distmcmc.pipeline.preprocessing.noise import NoiseModel
from distmcmc.storage import schema
from distmcmc.storage.backends import Storage
from distmcmc.storage.manifest import commit_sections
from distmcmc.storage.metadata import RunMetadata, RunSettings
from distmcmc.storage.posterior import open_model_array, save_model_spec
from distmcmc.storage.reader import open_reader
from distmcmc.storage.run import create_root, save_image_axes
from distmcmc.tiling.blocks import Grid
from distmcmc.tiling.boxes import Box, Shape
from distmcmc.tiling.tasks import create_task_pool, list_chunk_boxes, map_chunks

_RECORDED_LIBRARIES = ("distmcmc", "numba", "numpy", "zarr", "xarray", "dask", "ray")
_WRITE_TASK_PIXELS = 2**20


def create_metadata(
    scan: ImageSource, plan: RunPlan, config: RunConfig, keep_count: int
) -> RunMetadata:
    """Describe the provenance and the measurement of a new run that retains `keep_count` draws."""
    data = plan.data
    noise = data.noise
    settings = config.get_stored_settings() | {"sampler": plan.sampler_name, "keep": keep_count}
    return RunMetadata(
        settings=RunSettings.model_validate(settings),
        request=plan.request,
        input_file_sha256=hash_input_files([scan, *config.input_paths]),
        seed=config.sampler.seed,
        stream_seed=_derive_stream_seed(config.sampler.seed, noise),
        job=config.output.job,
        prior=config.prior.create_prior().to_dict(),
        versions={name: version(name) for name in _RECORDED_LIBRARIES},
        blur=data.blur.description,
        psf_sigma_px=data.blur.psf_sigma_px,
        is_approximate=noise.is_approximate,
        units=noise.units,
        noise_scale=None if noise.noise_scale is None else noise.noise_scale.values.tolist(),
        notes=data.notes,
        input_checksum=noise.statistics.checksum,
        input_total=noise.statistics.total,
        half_life_s=data.half_life_s,
        scan=data.image_template.attrs,
    )


def _derive_stream_seed(seed: int, noise: NoiseModel) -> int:
    """Hash `seed` with the counts. A reconstruction has the same result in any unit."""
    statistics = noise.statistics
    input_key = statistics.checksum
    if noise.noise_scale is not None:
        scale = float(noise.noise_scale.mean())
        input_key = f"{statistics.total / scale:.4e} {statistics.max_value / scale:.3e}"
    return int.from_bytes(hashlib.blake2b(f"{seed} {input_key}".encode(), digest_size=7).digest())


def hash_input_files(sources: Iterable[object]) -> list[str]:
    """Return the SHA-256 hex digest of each of `sources` that is a local, regular file."""
    digests = []
    for source in sources:
        if isinstance(source, str | os.PathLike):
            path = Path(split_extension(os.fspath(source))[0]).expanduser()
            if path.is_file():
                with path.open("rb") as file:
                    digests.append(hashlib.file_digest(file, "sha256").hexdigest())
    return digests


def ingest_data(
    storage: Storage, data: PreparedData, grid: Grid, metadata: RunMetadata
) -> ModelSpec:
    """Write and commit the inputs of a new run, and return the model over the stored arrays.

    From here on the run reads only the store. Its values are rounded to the stored types, and its
    chunks are accessible to remote workers.
    """
    root = create_root(storage, metadata)
    for group in "observed_data", "constant_data":
        schema.add_group(root, group, data.counts.coords)
    chunk_shapes = dict.fromkeys(["labels", "boundaries"], grid.storage_chunk_shape)
    if data.blur.operator.footprint_radius is not None:  # Otherwise the data grid is not tiled.
        chunk_shapes |= dict.fromkeys(
            ["counts", "exposure", "background"], grid.storage_chunk_shape
        )
    for path, array in data.get_store_arrays().items():
        write_variable(root, path, array, chunk_shapes.get(path.partition("/")[2]))
    save_image_axes(storage, data.image_template)
    spec = _create_model_spec(data, Prior.from_dict(metadata.prior))
    save_model_spec(storage, spec, grid)
    commit_sections(storage, ["inputs"], metadata)
    return _bind_stored_arrays(spec, storage)


def _create_model_spec(data: PreparedData, prior: Prior) -> ModelSpec:
    edges = _create_spatial_edges(data.image_template, prior)
    return ModelSpec(
        counts=data.counts,
        exposure=data.exposure,
        background=data.background,
        operator=_normalize_operator(data.blur.operator, data.image_template),
        prior=prior,
        spatial_edges=replace(edges, boundaries=data.boundaries),
        labels=data.labels,
        frames=data.frames,
        field=data.field,
        smoothing_sigma_px=data.smoothing_sigma_px,
    )


def _create_spatial_edges(template: xr.DataArray, prior: Prior) -> Edges:
    """Create edges with weight γ = min(spacing) / spacing, or 1 if a spacing is unknown."""
    spacing_mm = get_spacing_mm(template)
    known_spacing_mm = {dim: step for dim, step in spacing_mm.items() if step}
    weights = dict.fromkeys(spacing_mm, 1.0)
    if prior.weighted and len(known_spacing_mm) == len(spacing_mm):
        min_step = min(known_spacing_mm.values())
        weights = {dim: min_step / step for dim, step in known_spacing_mm.items()}
    axis_weights = tuple(weights.get(str(dim), 0) for dim in template.dims)
    return Edges.create_uniform(template.shape, axis_weights)


def _normalize_operator(operator: ForwardOperator, template: xr.DataArray) -> ForwardOperator:
    """Return the operator that a resumed run will deserialize.

    A PSF is stored as a dense kernel and factorized again, which changes the last bits of its taps.
    """
    arrays = operator.to_arrays(template.dims)
    return load_operator(
        arrays, lambda name: arrays[name].values, operator.image_shape, operator.data_shape
    )


def _bind_stored_arrays(spec: ModelSpec, storage: Storage) -> ModelSpec:
    """Replace the source arrays of `spec` by their committed copies in `storage`."""
    reader = open_reader(storage)
    edges = spec.spatial_edges
    if edges.boundaries is not None:
        edges = replace(edges, boundaries=open_model_array(reader, "constant_data/boundaries"))
    return replace(
        spec,
        counts=open_model_array(reader, "observed_data/counts"),
        exposure=open_model_array(reader, "constant_data/exposure"),
        background=open_model_array(reader, "constant_data/background"),
        spatial_edges=edges,
        labels=None if spec.labels is None else open_model_array(reader, "constant_data/labels"),
        field=None if spec.field is None else open_model_array(reader, "constant_data/field"),
    )


def write_variable(
    root: zarr.Group, path: str, array: xr.DataArray, chunk_shape: Shape | None = None
) -> None:
    """Create the variable at `path` and copy `array` to it. By default it is a single chunk."""
    source = array.data
    target = schema.create_variable(root, path, array.sizes, chunk_shape)

    def copy_box(box: Box) -> None:
        target[box.slices] = source[box.slices]

    with create_task_pool() as pool:  # No task may write after a failed run has been cleared.
        if isinstance(source, da.Array):
            source.rechunk(target.chunks).store(target, lock=False, pool=pool)
        else:  # Dask would first copy the whole array, even a broadcast or memory-mapped one.
            boxes = list_chunk_boxes(target, _WRITE_TASK_PIXELS)
            map_chunks(copy_box, boxes, scheduler="threads", pool=pool)
