"""The checks that precede a run. They write nothing, so a job submission can run them too."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial

from distmcmc.config import ExecutionConfig, RunConfig
from distmcmc.config.data import ImageSource
from distmcmc.errors import InputError
from distmcmc.executors.factory import open_executor, query_memory_limit
from distmcmc.parsing.values import parse_tile_shape
from distmcmc.pipeline.extension import choose_schedule
from distmcmc.pipeline.job_identity import Request, describe_request, get_job_name, is_repeated_job
from distmcmc.pipeline.preprocessing import PreparedData, prepare_data
from distmcmc.pipeline.resource_estimate import validate_device_memory, validate_scan_size
from distmcmc.storage.backends import Storage, open_storage, wrap_storage_errors
from distmcmc.storage.lease import is_lease_active
from distmcmc.storage.location import PathLike, find_latest_run, validate_output
from distmcmc.storage.metadata import RunMetadata
from distmcmc.storage.posterior import load_current_grid
from distmcmc.storage.reader import StoreReader
from distmcmc.storage.run import load_image_sizes
from distmcmc.tiling.blocks import Grid

_MAX_MATRIX_ENTRY_COUNT = 10**8


@dataclass(frozen=True)
class RunPlan:
    """A validated new run.

    Attributes
    ----------
    storage
        The output store.
    data
        The preprocessed inputs.
    sampler_name
        "block" or "metropolis".
    grid
        The blocks and chunks of the image, before any smoothing kernel widens the PSF.
    request
        The settings that identify the run; see `describe_request`.
    is_repeated_job
        Whether `storage` already holds this run, under the same job name.
    """

    storage: Storage
    data: PreparedData
    sampler_name: str
    grid: Grid
    request: Request
    is_repeated_job: bool

    @property
    def matrix_entry_count(self) -> int:
        """The size of the system matrix that each worker builds. The block sampler builds none."""
        return 0 if self.sampler_name == "block" else self.data.blur.operator.entry_count


def check_new_run(
    scan: ImageSource, output: PathLike | None, config: RunConfig, *, is_submission: bool = False
) -> RunPlan:
    """Preprocess `scan`, and validate the output, the scan's size, the sampler and the job name.

    With `is_submission`, the run will start later on other machines. Their memory and GPUs are
    then not checked, nor is a store that `overwrite` allows the run to replace.
    """
    job = config.output.job
    overwrite = config.output.overwrite
    has_same_job_name = bool(job and output and get_job_name(open_storage(output)) == job)
    storage = validate_output(output, overwrite or has_same_job_name, [scan, *config.input_paths])
    validate_shape = partial(
        validate_scan_size,
        config=config.sampler,
        # A repeated job's own files already occupy a part of the space that it needs.
        free_bytes=math.inf if has_same_job_name else storage.get_free_bytes(),
        query_memory_limit=lambda: (
            math.inf if is_submission else query_memory_limit(config.execution)
        ),
        device=config.execution.device,
    )
    data = prepare_data(scan, config.data, validate_shape)

    sampler_name = choose_sampler(data, config)
    operator = data.blur.operator
    if sampler_name == "block" and operator.footprint_radius is not None:
        is_cyclic = data.frames is not None and data.frames.is_cyclic
        grid = Grid.from_radius(operator.image_shape, operator.footprint_radius, cyclic=is_cyclic)
    else:
        grid = Grid.from_single_chunk(operator.image_shape)
        data = replace(data, smoothing_sigma_px=0.0)

    request = describe_request(data, config, sampler_name)
    is_repeated = False
    if has_same_job_name and not (is_submission and overwrite):
        is_repeated = is_repeated_job(storage, data, request, overwrite)
    return RunPlan(storage, data, sampler_name, grid, request, is_repeated)


def choose_sampler(data: PreparedData, config: RunConfig) -> str:
    """Return the requested or default sampler, and reject options that it does not support."""
    operator = data.blur.operator
    has_psf = operator.footprint_radius is not None
    sampler_name = config.sampler.sampler or ("block" if has_psf else "metropolis")
    validate_execution_options(sampler_name, config.execution)
    if sampler_name == "block":
        if not has_psf:
            raise InputError("--sampler block needs a PSF: use --sampler metropolis with --matrix.")
    elif data.smoothing_sigma_px:
        raise InputError(
            f"--grain is {data.smoothing_sigma_px:g}, but the Metropolis sampler has no smoothing "
            "kernel: omit --grain."
        )
    elif has_psf and operator.entry_count > _MAX_MATRIX_ENTRY_COUNT:
        raise InputError(
            f"The pixel count times the PSF taps is {operator.entry_count:,}, above the Metropolis "
            f"sampler's limit of {_MAX_MATRIX_ENTRY_COUNT:,}: crop the scan, or use "
            "--sampler block."
        )
    return sampler_name


def validate_execution_options(sampler_name: str, config: ExecutionConfig) -> None:
    """Reject `tile` and `device` for a sampler that cannot split the image or use a GPU."""
    if sampler_name == "metropolis" and config.tile is not None:
        raise InputError("The Metropolis sampler runs on one tile: omit --tile.")
    if sampler_name == "metropolis" and config.device == "cuda":
        raise InputError("The Metropolis sampler runs only on the CPU: omit --device cuda.")


def check_resume_device(reader: StoreReader, config: ExecutionConfig) -> None:
    """Raise `InputError` if the run of `reader` cannot resume on the GPUs that `config` selects."""
    if config.device == "cpu":
        return
    settings = reader.get_metadata().settings
    validate_execution_options(settings.sampler, config)
    with open_executor(config, list(load_image_sizes(reader.storage))) as executor:
        validate_device_memory(load_current_grid(reader.storage), executor, settings.chains)


def is_run_finished(metadata: RunMetadata, draw_count: int | None) -> bool:
    """Return whether a run is complete, and `draw_count` requests no other length."""
    return metadata.status == "complete" and draw_count in (None, metadata.settings.draws)


def check_submitted_run(scan: ImageSource, output: PathLike, config: RunConfig) -> None:
    """Raise `InputError` if a job that starts this run would fail its validation."""
    with wrap_storage_errors(output):
        _reject_active_lease(output)
        plan = check_new_run(scan, output, config, is_submission=True)
    _validate_tile_shape(config.execution, map(str, plan.data.image_template.dims))


def check_submitted_resume(
    store: PathLike, draw_count: int | None, config: ExecutionConfig
) -> None:
    """Raise `InputError` if a job that resumes `store` would fail, or would have nothing to do."""
    with wrap_storage_errors(store):
        _reject_active_lease(store)
        reader = find_latest_run(store)
        metadata = reader.get_metadata()
        if is_run_finished(metadata, draw_count):
            raise InputError(f"{store} is complete: extend it with a larger --draws.")
        validate_execution_options(metadata.settings.sampler, config)
        choose_schedule(reader.storage, metadata, draw_count)  # Raises for an invalid length.
        _validate_tile_shape(config, load_image_sizes(reader.storage))


def _reject_active_lease(store: PathLike) -> None:
    if is_lease_active(open_storage(store)):
        raise InputError(f"{store} is in use by a live run: wait for it, or stop it.")


def _validate_tile_shape(config: ExecutionConfig, dims: Iterable[str]) -> None:
    if config.tile is not None:
        parse_tile_shape(config.tile, list(dims))
