"""The serialization of a `ModelSpec` and of the fitted `Posterior`.

Their arrays are variables of the result, and the prior is a root attribute. One JSON record for
each holds the remaining values, and the grid of blocks and chunks.
"""

from dataclasses import asdict
from typing import Annotated, NamedTuple, override

import numpy as np
from pydantic import Field, ValidationError

from distmcmc.errors import InputError
from distmcmc.model.arrays import SliceableArray, read_array
from distmcmc.model.edges import BOUNDARY_WEIGHT_FACTOR, Edges
from distmcmc.model.forward import ForwardModel, create_forward_model
from distmcmc.model.frames import Frames
from distmcmc.model.operators import load_operator
from distmcmc.model.posterior import Posterior
from distmcmc.model.prior import TAU_MIN, Prior
from distmcmc.model.spec import ModelSpec
from distmcmc.model.support import EmptyField
from distmcmc.storage.backends import Storage
from distmcmc.storage.layout import MODEL_SPEC_KEY, POSTERIOR_KEY, WORK_KEY
from distmcmc.storage.metadata import MANIFEST_ATTRIBUTE
from distmcmc.storage.reader import StoreReader, open_reader
from distmcmc.storage.records import JsonObject, Number, StoredRecord, describe_validation_error
from distmcmc.tiling.blocks import Grid

# The image fields of `Edges`, by the name of their variable in `constant_data`.
_EDGE_IMAGE_FIELDS = {
    "change": "temporal_difference",
    "stiffness": "edge_weight_factor",
    "boundaries": "boundaries",
}
# A smaller array is read once into memory, which avoids reopening its many small chunks.
_MAX_IN_MEMORY_PIXELS = 2**20
_OMIT_IF_EMPTY = Field(exclude_if=lambda value: not value)


class GridRecord(StoredRecord):
    """The fields of a `Grid`."""

    shape: tuple[int, ...]
    radius: tuple[int, ...]
    block: tuple[int, ...]
    chunk: tuple[int, ...]
    cyclic: bool

    def to_grid(self) -> Grid:
        """Return the grid that this record describes."""
        return Grid(self.shape, self.radius, self.block, self.chunk, self.cyclic)


class FramesRecord(NamedTuple):
    """The fields of `Frames`, stored as a JSON array."""

    relative_exposure: list[Number]
    frame_adjacency: list[Number]
    temporal_weight: Number | None


class AdaptationRequest(StoredRecord):
    """The fields of a `ModelSpec` that only empirical Bayes reads. None requests an estimate."""

    frames: FramesRecord | None = None
    smoothing_sigma_px: Annotated[Number | None, Field(alias="grain")] = None


class ModelRecord(StoredRecord):
    """The schema of work/given.json (`ModelSpec`) and of work/adapted.json (`Posterior`).

    The record of a `ModelSpec` has the defaults in place of the fitted values, because earlier
    releases require those keys. The record of a `Posterior` has an empty `adaptation_request`.
    """

    pixel_count: Annotated[int, Field(alias="pixels")] = 0
    component_count: Annotated[int, Field(alias="parts")] = 0
    resolution_cell_count: Annotated[Number, Field(alias="cells")] = 0.0
    shrinkage_shape: Annotated[Number, Field(alias="most_pull")] = 1.0
    tau_min: Annotated[Number, Field(alias="tau_floor")] = TAU_MIN
    is_flat: Annotated[bool, Field(alias="flat")] = False
    empty_field: Annotated[EmptyField | None, _OMIT_IF_EMPTY] = None
    smoothing_sigma_px: Annotated[tuple[Number, ...], Field(alias="grain")] = ()
    exposure_unit: Number = 1.0
    axis_weights: Annotated[list[list[Number]], Field(alias="lines")]
    frame_scale: list[Number] | None
    edge_image_names: Annotated[list[str], Field(alias="edge_images")]
    boundary_factor: Annotated[
        Number, Field(exclude_if=lambda factor: factor == BOUNDARY_WEIGHT_FACTOR)
    ] = BOUNDARY_WEIGHT_FACTOR
    rejected_boundaries: Annotated[tuple[int, ...], _OMIT_IF_EMPTY] = ()
    grid: GridRecord
    adaptation_request: Annotated[AdaptationRequest, Field(alias="more")] = Field(
        default_factory=AdaptationRequest
    )

    @override
    def model_post_init(self, context: object, /) -> None:
        self.model_fields_set.update(ModelRecord.model_fields)  # Defaults are stored too.


class StoredModelSpec(NamedTuple):
    """A model specification, and the grid that was chosen for its PSF."""

    spec: ModelSpec
    grid: Grid


class StoredPosterior(NamedTuple):
    """A fitted posterior, and the grid that was chosen for its PSF and smoothing kernel."""

    posterior: Posterior
    grid: Grid


def save_model_spec(storage: Storage, spec: ModelSpec, grid: Grid) -> None:
    """Write the record of `spec`. The caller writes its arrays, and commits the inputs."""
    frames_record = None
    if (frames := spec.frames) is not None:
        frames_record = FramesRecord(
            frames.relative_exposure.tolist(),
            frames.frame_adjacency.tolist(),
            frames.temporal_weight,
        )
    record = _create_record(spec.spatial_edges, grid)
    record.adaptation_request = AdaptationRequest(
        frames=frames_record, smoothing_sigma_px=spec.smoothing_sigma_px
    )
    storage.write(MODEL_SPEC_KEY, record.to_json())


def save_posterior(storage: Storage, posterior: Posterior, grid: Grid) -> None:
    """Write the record of `posterior`. The caller writes its arrays, and commits the prior."""
    record = _create_record(posterior.edges, grid)
    record.pixel_count = posterior.pixel_count
    record.component_count = posterior.component_count
    record.resolution_cell_count = posterior.resolution_cell_count
    record.shrinkage_shape = posterior.shrinkage_shape
    record.tau_min = posterior.tau_min
    record.is_flat = posterior.is_flat
    record.empty_field = posterior.empty_field
    record.smoothing_sigma_px = posterior.smoothing_sigma_px
    record.exposure_unit = posterior.forward.exposure_unit
    storage.write(POSTERIOR_KEY, record.to_json())


def _create_record(edges: Edges, grid: Grid) -> ModelRecord:
    return ModelRecord(
        axis_weights=[weights.tolist() for weights in edges.axis_weights],
        frame_scale=None if edges.frame_scale is None else edges.frame_scale.tolist(),
        edge_image_names=[
            name for name, field in _EDGE_IMAGE_FIELDS.items() if getattr(edges, field) is not None
        ],
        boundary_factor=edges.boundary_factor,
        rejected_boundaries=edges.rejected_boundaries,
        grid=GridRecord.model_validate(asdict(grid)),
    )


def read_model_spec_record(reader: StoreReader) -> ModelRecord:
    """Return the verified record of the `ModelSpec`, without opening any array."""
    return _parse_record(reader, MODEL_SPEC_KEY, reader.read_json(MODEL_SPEC_KEY))


def read_posterior_record(reader: StoreReader) -> ModelRecord:
    """Return the verified record of the `Posterior`, without opening any array.

    It comes from the prior's manifest, or for a store of release 0.4.0 or earlier from `work`.
    """
    document = reader.load_manifest("prior").get("posterior") if reader.has_manifests else None
    if document is None:
        if reader.is_complete and not reader.storage.list_names(WORK_KEY):
            raise InputError(
                f"{reader.storage.address} does not hold its fitted posterior, because "
                f"{POSTERIOR_KEY} was deleted or not copied: run it again with --overwrite."
            )
        document = reader.read_json(POSTERIOR_KEY)
    return _parse_record(reader, POSTERIOR_KEY, document)


def _parse_record(reader: StoreReader, key: str, document: JsonObject) -> ModelRecord:
    try:
        return ModelRecord.model_validate(document)
    except ValidationError as error:
        reader.report_damage(key, f"its content is invalid ({describe_validation_error(error)})")


def is_adapted(storage: Storage) -> bool:
    """Return whether empirical Bayes has finished, so that the store holds a posterior."""
    reader = open_reader(storage)
    if reader.has_manifests:
        return "prior" in reader.attributes[MANIFEST_ATTRIBUTE]
    return POSTERIOR_KEY.removeprefix(f"{WORK_KEY}/") in storage.list_names(WORK_KEY)


def load_current_grid(storage: Storage) -> Grid:
    """Return the posterior's grid if there is one: smoothing widens the PSF, and may change it."""
    read_record = read_posterior_record if is_adapted(storage) else read_model_spec_record
    return read_record(open_reader(storage)).grid.to_grid()


def load_model_spec(storage: Storage) -> StoredModelSpec:
    """Load the model that the run was started with. This needs the store's `work` directory."""
    reader = open_reader(storage)
    record = read_model_spec_record(reader)
    request = record.adaptation_request
    frames = None
    if request.frames is not None:
        frames = Frames(
            np.array(request.frames.relative_exposure),
            np.array(request.frames.frame_adjacency),
            request.frames.temporal_weight,
        )
    forward = _load_forward_model(reader, record)
    spec = ModelSpec(
        counts=forward.counts,
        exposure=forward.exposure,
        background=forward.background,
        operator=forward.operator,
        prior=Prior.from_dict(reader.get_metadata().prior),
        spatial_edges=_load_edges(reader, record),
        labels=_load_optional(reader, "labels"),
        field=_load_optional(reader, "field"),
        frames=frames,
        smoothing_sigma_px=request.smoothing_sigma_px,
    )
    return StoredModelSpec(spec, record.grid.to_grid())


def load_posterior(storage: Storage) -> StoredPosterior:
    """Load the posterior that a run samples, even from a result whose `work` was deleted.

    Large arrays stay in the store, and each chunk is verified when it is read.
    """
    reader = open_reader(storage)
    record = read_posterior_record(reader)
    posterior = Posterior(
        forward=_load_forward_model(reader, record),
        prior=Prior.from_dict(reader.get_metadata().prior),
        edges=_load_edges(reader, record),
        pixel_count=record.pixel_count,
        component_count=record.component_count,
        labels=_load_optional(reader, "labels"),
        field=_load_optional(reader, "field"),
        smoothing_sigma_px=record.smoothing_sigma_px,
        resolution_cell_count=record.resolution_cell_count,
        shrinkage_shape=record.shrinkage_shape,
        tau_min=record.tau_min,
        is_flat=record.is_flat,
        empty_field=record.empty_field,
    )
    return StoredPosterior(posterior, record.grid.to_grid())


def open_model_array(reader: StoreReader, path: str) -> SliceableArray:
    """Return the variable at `path` as a NumPy array if it is small, or else as a Zarr array."""
    array = reader.open_array(path)
    return read_array(array) if array.size <= _MAX_IN_MEMORY_PIXELS else array


def _open_constant(reader: StoreReader, name: str) -> SliceableArray:
    return open_model_array(reader, f"constant_data/{name}")


def _load_forward_model(reader: StoreReader, record: ModelRecord) -> ForwardModel:
    counts = open_model_array(reader, "observed_data/counts")
    exposure = _open_constant(reader, "exposure")
    background = _open_constant(reader, "background")
    operator = load_operator(
        reader.list_names("constant_data"),
        lambda name: _open_constant(reader, name),
        record.grid.shape,
        counts.shape,
    )
    return create_forward_model(counts, exposure, background, operator, record.exposure_unit)


def _load_edges(reader: StoreReader, record: ModelRecord) -> Edges:
    images = {
        _EDGE_IMAGE_FIELDS[name]: _open_constant(reader, name) for name in record.edge_image_names
    }
    return Edges(
        tuple(np.array(weights) for weights in record.axis_weights),
        None if record.frame_scale is None else np.array(record.frame_scale),
        boundary_factor=record.boundary_factor,
        rejected_boundaries=record.rejected_boundaries,
        **images,
    )


def _load_optional(reader: StoreReader, name: str) -> SliceableArray | None:
    return _open_constant(reader, name) if name in reader.list_names("constant_data") else None
