"""Comparison of a repeated job with the run in its output store."""

import json
from collections.abc import Mapping

import dask
import dask.array as da
import numpy as np
import xarray as xr
from pydantic import JsonValue
from zarr.types import ArrayV3

from distmcmc.config import RunConfig
from distmcmc.errors import DamagedStoreError, InputError
from distmcmc.pipeline.preprocessing import PreparedData
from distmcmc.pipeline.verification import verify_store
from distmcmc.storage.backends import Storage
from distmcmc.storage.files import get_subdirectory
from distmcmc.storage.layout import MODEL_SPEC_KEY, PENDING_RUN_KEY
from distmcmc.storage.location import find_latest_run
from distmcmc.storage.metadata import RunMetadata
from distmcmc.storage.posterior import read_model_spec_record
from distmcmc.storage.reader import StoreReader
from distmcmc.storage.run import load_image_axes, load_image_sizes
from distmcmc.tiling.boxes import Box
from distmcmc.tiling.tasks import list_chunk_boxes, map_chunks

#: Option values by keyword name, as the root attribute `request` stores them.
type Request = dict[str, JsonValue]

_COUNTS_DESCRIPTION = "the scan's counts"
_PRIOR_DESCRIPTION = "the prior (--model, --tau-l, --tau-g, --rho or --offset)"
_GEOMETRY_DESCRIPTION = "the scan's geometry, timing or metadata"
# The input arrays that a store may have, and the options that determine each.
_ARRAY_DESCRIPTIONS = {
    "observed_data/counts": _COUNTS_DESCRIPTION,
    "constant_data/exposure": "the exposure (--mask, --sensitivity, frame durations or decay)",
    "constant_data/background": "--background",
    "constant_data/labels": "--labels",
    "constant_data/boundaries": "--boundaries",
    "constant_data/psf": "the PSF (--fwhm or --psf)",
    "constant_data/matrix_row": "--matrix",
    "constant_data/matrix_column": "--matrix",
    "constant_data/matrix_value": "--matrix",
}
# A requeued job may compute derived arrays on another processor type.
_RELATIVE_TOLERANCE = 1e-6
_COMPARISON_TASK_PIXELS = 2**20


def describe_request(data: PreparedData, config: RunConfig, sampler_name: str) -> Request:
    """Return the settings that affect the result as they were requested. None means automatic."""
    request = {
        "chains": config.sampler.chains,
        "warmup": config.sampler.warmup,
        "draws": config.sampler.draws,
        "keep": config.sampler.keep,
        "seed": config.sampler.seed,
        "sampler": sampler_name,
        "fwhm_sd": config.data.fwhm_sd,
        "grain": data.smoothing_sigma_px,
        "time_link": data.frames.temporal_weight if data.frames else None,
        "prior": config.prior.create_prior().to_dict(),
    }
    return _normalize_json(request)


def get_job_name(storage: Storage) -> JsonValue:
    """Return the job name of the latest run in `storage`, or None. The store may be damaged."""
    pending_attributes = get_subdirectory(storage, PENDING_RUN_KEY).read_attributes()
    job_name: JsonValue = (pending_attributes or storage.read_attributes() or {}).get("job")
    return job_name


def is_repeated_job(
    storage: Storage, data: PreparedData, request: Request, overwrite: bool
) -> bool:
    """Return whether `storage` holds the same run. If not, raise unless `overwrite` is set.

    With `overwrite`, a damaged store does not count as the same run, so that it is replaced.
    """
    try:
        reader = find_latest_run(storage.address)
        differences = _compare_settings(reader, request) + _compare_inputs(reader, data)
        if overwrite and not differences:
            verify_store(reader)
    except DamagedStoreError:
        if overwrite:
            return False
        raise
    if differences and not overwrite:
        raise InputError(
            f"{storage.address} holds another run under the job name "
            f"{reader.get_metadata().job!r}, which differs in "
            f"{'; '.join(dict.fromkeys(differences))}: choose another output, replace it with "
            "--overwrite, or continue that run with `distmcmc resume`."
        )
    return not differences


def _normalize_json(values: Mapping[str, object]) -> dict[str, JsonValue]:
    """Convert `values` to the types that reading them from JSON yields."""
    normalized_values: dict[str, JsonValue] = json.loads(json.dumps(values))
    return normalized_values


def _compare_settings(reader: StoreReader, request: Request) -> list[str]:
    """Describe each option whose value in `request` differs from the stored run's."""
    metadata = reader.get_metadata()
    stored_request = metadata.request or _reconstruct_request(reader, request)
    stored_request = {"fwhm_sd": metadata.settings.fwhm_sd} | stored_request
    if metadata.stream_seed is None and reader.read("constant_data/boundaries/zarr.json"):
        request = request | {"grain": request["grain"] or 0}  # As recorded up to release 0.5.0.
    settings = metadata.settings.model_dump()
    differences = []
    for name, value in request.items():
        option = f"--{name.replace('_', '-')}"
        if name not in stored_request:
            differences.append(f"{option} (unknown, because {MODEL_SPEC_KEY} is missing)")
            continue
        stored_value = stored_request[name]
        # The value in effect matches too: `keep` as chosen, or `draws` after an extension.
        if value not in (stored_value, settings.get(name, stored_value)):
            values_text = f"{_format_setting(value)}, not {_format_setting(stored_value)}"
            differences.append(
                _PRIOR_DESCRIPTION if name == "prior" else f"{option} ({values_text})"
            )
    return differences


def _format_setting(value: object) -> str:
    return "automatic" if value is None else str(value)


def _reconstruct_request(reader: StoreReader, request: Request) -> Request:
    """Infer the request of a store of release 0.3.0.

    That release recorded `keep` only as chosen, and `grain` and `time_link` only in `work`.
    """
    metadata = reader.get_metadata()
    stored_request: Request = metadata.settings.model_dump() | {"prior": metadata.prior}
    if request["keep"] is None:
        stored_request["keep"] = None
    if reader.read(MODEL_SPEC_KEY) is not None:
        adaptation_request = read_model_spec_record(reader).adaptation_request
        frames = adaptation_request.frames
        stored_request["grain"] = adaptation_request.smoothing_sigma_px
        stored_request["time_link"] = frames.temporal_weight if frames else None
    return stored_request


def _compare_inputs(reader: StoreReader, data: PreparedData) -> list[str]:
    """Describe each input in which `data` differ from the stored run's."""
    metadata = reader.get_metadata()
    noise = data.noise
    is_equal_by_description = {
        _COUNTS_DESCRIPTION: noise.statistics.checksum == metadata.input_checksum,
        "--noise": noise.is_approximate == metadata.is_approximate,
        "the unit": noise.units == metadata.units,
        "--half-life": data.half_life_s == metadata.half_life_s,
    }
    differences = [text for text, is_equal in is_equal_by_description.items() if not is_equal]
    arrays = data.get_store_arrays()
    for path, description in _ARRAY_DESCRIPTIONS.items():
        is_stored = reader.read(f"{path}/zarr.json") is not None
        if is_stored != (path in arrays) or (
            is_stored and not _are_arrays_equal(arrays[path], reader.open_array(path))
        ):
            differences.append(description)
    template = data.image_template
    if not (_are_coordinates_equal(reader, template) and _are_attributes_equal(metadata, template)):
        differences.append(_GEOMETRY_DESCRIPTION)
    return differences


def _are_arrays_equal(requested: xr.DataArray, stored: ArrayV3) -> bool:
    """Compare chunk by chunk, at the precision of the stored type."""
    stored_dims = stored.async_array.metadata.dimension_names
    if requested.dims != stored_dims or requested.shape != stored.shape:
        return False
    source = requested.data

    def is_block_equal(values: np.ndarray, slices: tuple[slice, ...]) -> bool:
        return np.allclose(values.astype(stored.dtype), stored[slices], _RELATIVE_TOLERANCE, 0)

    def is_box_equal(box: Box) -> bool:
        return is_block_equal(source[box.slices], box.slices)

    if isinstance(source, da.Array):
        blocks = source.to_delayed().ravel()
        block_slices = da.core.slices_from_chunks(source.chunks)
        tasks = map(dask.delayed(is_block_equal), blocks, block_slices, strict=True)
        return all(dask.compute(*tasks))
    boxes = list_chunk_boxes(stored, _COMPARISON_TASK_PIXELS)
    return all(map_chunks(is_box_equal, boxes, scheduler="threads"))


def _are_coordinates_equal(reader: StoreReader, template: xr.DataArray) -> bool:
    if reader.is_complete:  # Its working files may have been deleted.
        stored = reader.open_dataset("maps", decode_timedelta=False)
        stored_shape = stored["mean"].shape
    else:
        stored = load_image_axes(reader.storage)
        stored_shape = tuple(load_image_sizes(reader.storage).values())
    if stored_shape != template.shape:  # With --matrix, the counts do not imply --shape.
        return False
    return set(template.coords) == set(stored.coords) and all(
        coordinate.variable.equals(stored[name].variable)
        for name, coordinate in template.coords.items()
    )


def _are_attributes_equal(metadata: RunMetadata, template: xr.DataArray) -> bool:
    requested = _normalize_json(template.attrs)
    stored = metadata.scan
    names = {*stored, *requested} - {"format"}  # The container format does not affect the result.
    if metadata.request is None:
        # Release 0.3.0 recorded fewer keys, and defaults for some values that are now unknown.
        names = {name for name in names if name in stored and requested.get(name) is not None}
    return all(requested.get(name) == stored.get(name) for name in names)
