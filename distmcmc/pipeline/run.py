"""The two entry points of the pipeline: start a new run, or resume a stored one."""

import logging
import time

import xarray as xr

from distmcmc.config import ExecutionConfig, RunConfig
from distmcmc.config.data import ImageSource
from distmcmc.executors.factory import open_executor
from distmcmc.pipeline.execution import finalize_store, needs_finalization, open_execution
from distmcmc.pipeline.extension import choose_schedule, create_extension, update_schedule
from distmcmc.pipeline.ingest import create_metadata, ingest_data
from distmcmc.pipeline.initialization import initialize_run
from distmcmc.pipeline.preflight import (
    check_new_run,
    check_resume_device,
    is_run_finished,
    validate_execution_options,
)
from distmcmc.pipeline.resource_estimate import choose_retained_draw_count, estimate_resources
from distmcmc.pipeline.result import open_result
from distmcmc.pipeline.verification import add_missing_manifests, verify_run_files
from distmcmc.sampling.schedule import Schedule
from distmcmc.storage.backends import open_storage, wrap_storage_errors
from distmcmc.storage.lease import Lease, acquire_lease
from distmcmc.storage.location import (
    ResultOrStore,
    find_latest_run,
    get_store_address,
    validate_output,
)
from distmcmc.storage.posterior import is_adapted, load_current_grid, load_model_spec
from distmcmc.storage.replacement import create_run_directory, promote_pending_run
from distmcmc.storage.run import load_image_sizes, load_run

_logger = logging.getLogger(__name__)


def start_run(scan: ImageSource, output: ResultOrStore | None, config: RunConfig) -> xr.DataTree:
    """Preprocess `scan`, ingest it, build the posterior, sample it, and merge the draws.

    Parameters
    ----------
    scan
        A path, a URL or an array.
    output
        The store to create. None selects a temporary directory that lasts until Python exits.
    config
        The options of the run. If `output` holds the same run under the same job name, that run
        is resumed.

    Returns
    -------
    xarray.DataTree
        The result, as `open_result` returns it.
    """
    start_time = time.perf_counter()
    address = None if output is None else get_store_address(output)
    with wrap_storage_errors(address):
        plan = check_new_run(scan, address, config)
        storage = plan.storage
        if plan.is_repeated_job:
            return resume_run(storage.address, None, config.execution)
        keep_count = choose_retained_draw_count(plan.grid, config.sampler, storage.get_free_bytes())
        metadata = create_metadata(scan, plan, config, keep_count)

        with open_executor(config.execution, plan.data.image_template.dims) as executor:
            estimate = estimate_resources(
                plan.grid,
                executor,
                Schedule(config.sampler.draws, keep_count),
                chain_count=config.sampler.chains,
                warmup_sweep_count=config.sampler.warmup,
                matrix_entry_count=plan.matrix_entry_count,
            )
            with acquire_lease(storage) as lease:
                # Another run may have written the output since it was first validated.
                validate_output(storage.address, config.output.overwrite, [])
                executor.verify_storage_access(lease)
                if config.execution.progress is True:
                    _logger.info("%s", estimate)
                with create_run_directory(lease) as run_storage:
                    spec = ingest_data(run_storage, plan.data, plan.grid, metadata)
                with open_execution(lease, run_storage, executor, start_time) as execution:
                    run = initialize_run(run_storage, spec, plan.grid, execution.pilots)
                    checkpoint = execution.sample_chains(run)
                    execution.merge_draws(run, checkpoint)
                finalize_store(lease)
    return open_result(storage.address)


def resume_run(
    store: ResultOrStore, draw_count: int | None, config: ExecutionConfig
) -> xr.DataTree:
    """Continue the run in `store` from its latest checkpoint, or extend a complete run.

    Parameters
    ----------
    store
        The address of a store, or a result that was opened from it.
    draw_count
        The new total of draws per chain, or None to keep the stored setting.
    config
        The execution options, which may differ from those of the earlier part of the run.

    Returns
    -------
    xarray.DataTree
        The result, as `open_result` returns it.
    """
    start_time = time.perf_counter()
    address = get_store_address(store)
    with wrap_storage_errors(address):
        storage = open_storage(address)
        reader = find_latest_run(address)
        is_finished = is_run_finished(reader.get_metadata(), draw_count)
        if not is_finished:
            check_resume_device(reader, config)  # Before the lease, which writes to the store.
        # A finished store is only read, so it may be on a read-only file system.
        if not is_finished or needs_finalization(storage):
            with acquire_lease(storage) as lease:
                promote_pending_run(lease)
                _continue_run(lease, draw_count, config, start_time)
                finalize_store(lease)
    return open_result(address)


def _continue_run(
    lease: Lease, draw_count: int | None, config: ExecutionConfig, start_time: float
) -> None:
    """Verify the latest run of the leased store, and execute its remaining stages."""
    reader = find_latest_run(lease.storage.address)
    metadata = reader.get_metadata()
    if is_run_finished(metadata, draw_count):
        return
    storage = reader.storage
    settings = metadata.settings
    validate_execution_options(settings.sampler, config)
    verify_run_files(reader)
    schedule = choose_schedule(storage, metadata, draw_count)

    with open_executor(config, list(load_image_sizes(storage))) as executor:
        grid = load_current_grid(storage)
        estimate_resources(  # Raises if the run does not fit in memory.
            grid,
            executor,
            schedule,
            chain_count=settings.chains,
            warmup_sweep_count=settings.warmup,
        )
        executor.verify_storage_access(lease)
        if reader.is_complete:
            storage = create_extension(lease, reader, schedule)
        else:
            add_missing_manifests(reader)
            if schedule.draw_count != settings.draws:
                update_schedule(storage, schedule)
        with open_execution(lease, storage, executor, start_time) as execution:
            if is_adapted(storage):
                run = load_run(storage)
            else:
                run = initialize_run(storage, load_model_spec(storage).spec, grid, execution.pilots)
            checkpoint = execution.sample_chains(run)
            execution.merge_draws(run, checkpoint)
