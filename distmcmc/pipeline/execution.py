"""Execution of a stored run from its latest checkpoint, with restarts after worker failures."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from distmcmc.config import Progress, ProgressCallback
from distmcmc.errors import DistmcmcError, InputError
from distmcmc.executors.actors import WorkerLostError
from distmcmc.executors.base import Executor
from distmcmc.executors.gpus import wrap_device_memory_errors
from distmcmc.pipeline.driver import Driver
from distmcmc.pipeline.initialization import write_initial_images
from distmcmc.pipeline.merge import merge_result
from distmcmc.pipeline.progress import open_progress_callback
from distmcmc.pipeline.signals import SignalHandler, install_signal_handler
from distmcmc.sampling.adaptation import PilotRunner
from distmcmc.storage.backends import Storage
from distmcmc.storage.checkpoints import (
    Checkpoint,
    CorruptCheckpointError,
    delete_checkpoint,
    load_latest_checkpoint,
)
from distmcmc.storage.intermediate import DRAW_IMAGES_KEY, INITIAL_IMAGES_KEY
from distmcmc.storage.layout import PENDING_RUN_KEY
from distmcmc.storage.lease import Lease, LeaseProgress
from distmcmc.storage.posterior import is_adapted
from distmcmc.storage.reader import open_reader
from distmcmc.storage.replacement import discard_pending_run, promote_pending_run
from distmcmc.storage.run import Run, edit_metadata

#: The limit on restarts with no new checkpoint between them.
MAX_CONSECUTIVE_RESTARTS = 5

_TEMPORARY_KEYS = (PENDING_RUN_KEY, DRAW_IMAGES_KEY, INITIAL_IMAGES_KEY)

_logger = logging.getLogger(__name__)


@dataclass
class Execution:
    """The part of a run that one call of `sample` or `resume` performs.

    Attributes
    ----------
    start_time
        The `time.perf_counter` value from which this part's duration is measured.
    halo_bytes_sent
        The bytes that the workers of this part have exchanged.
    """

    lease: Lease
    executor: Executor
    signals: SignalHandler
    start_time: float
    halo_bytes_sent: int = 0

    @property
    def pilots(self) -> PilotRunner:
        """The runner of pilot chains on the executor's device."""
        return PilotRunner(self.executor.config.device, self.executor.call_on_gpu)

    def sample_chains(self, run: Run) -> Checkpoint:
        """Sample until the stopping rule holds, and return the final checkpoint."""
        with open_progress_callback(self.executor.config.progress) as callback:
            publisher = _ProgressPublisher(self.lease, callback)
            return self._sample_with_restarts(run, publisher.publish_progress)

    def merge_draws(self, run: Run, checkpoint: Checkpoint) -> None:
        """Write the result from the final `checkpoint`, and commit the run as complete."""
        self.lease.progress = LeaseProgress(stage="merging")
        metadata = open_reader(run.storage).get_metadata()
        metadata.status = "complete"
        metadata.halo_bytes_sent += self.halo_bytes_sent
        metadata.duration_s += time.perf_counter() - self.start_time
        self.lease.raise_if_lost()
        merge_result(run, checkpoint, run.storage, metadata)

    def _sample_with_restarts(self, run: Run, report_progress: ProgressCallback) -> Checkpoint:
        """Restart from the latest valid checkpoint if a worker is lost or a checkpoint corrupt."""
        restart_count = 0
        max_sweep_count = 0
        while True:
            checkpoint = load_latest_checkpoint(run.storage)
            driver = Driver(run, checkpoint, self.executor.config.checkpoint_interval)
            if driver.is_finished:
                return driver.state
            sweep_count = checkpoint.sweep_count if checkpoint else 0
            if sweep_count > max_sweep_count:
                max_sweep_count = sweep_count
                restart_count = 0
            if checkpoint is None:
                # All draws will be repeated, and a chunk of the earlier ones may be corrupt.
                run.storage.remove(f"{DRAW_IMAGES_KEY}/c")
                write_initial_images(run)
            try:
                self._run_workers(run, driver, report_progress)
                return driver.state
            except CorruptCheckpointError:
                delete_checkpoint(run.storage, sweep_count)
                cause = f"the checkpoint of sweep {sweep_count:,} is corrupt"
            except WorkerLostError as error:
                self.signals.raise_if_interrupted()  # A scheduler's SIGTERM also ends the workers.
                cause = str(error)
                restart_count += 1
                if restart_count > MAX_CONSECUTIVE_RESTARTS:
                    raise DistmcmcError(
                        f"The run failed {restart_count} consecutive times, because {cause}: check "
                        "the machines and their memory, and continue with `distmcmc resume`."
                    ) from error
            if self.executor.config.progress is True:
                # The newline ends the line of the progress bar.
                _logger.warning("\nRestarting from the last valid checkpoint: %s.", cause)

    def _run_workers(self, run: Run, driver: Driver, report_progress: ProgressCallback) -> None:
        """Start workers on the nodes that are alive, and let `driver` run them."""
        groups = self.executor.plan_workers(run.grid, run.chain_count)
        with edit_metadata(run.storage) as metadata:
            metadata.layout = self.executor.describe_layout(groups)
        try:
            with self.executor.start_workers(run, groups) as pool:
                driver.run_sweeps(pool, report_progress, self.signals)
        finally:
            self.halo_bytes_sent += driver.halo_bytes_sent


@contextmanager
def open_execution(
    lease: Lease, storage: Storage, executor: Executor, start_time: float
) -> Iterator[Execution]:
    """Mark a run as running, handle signals, and mark it as interrupted if the block fails.

    `storage` is the leased store or its pending run. Within the block, Dask uses `executor`.
    """
    with edit_metadata(storage) as metadata:
        metadata.status = "running"
    try:
        with (
            install_signal_handler() as signals,
            executor.configure_dask(),
            wrap_device_memory_errors(),
        ):
            yield Execution(lease, executor, signals, start_time)
    except BaseException as error:
        # The disk may be full or the storage unreachable, and `is_lost` may read it too.
        with suppress(Exception):
            if not lease.is_lost:
                _record_interruption(lease, storage, error, time.perf_counter() - start_time)
        raise


def _record_interruption(
    lease: Lease, storage: Storage, error: BaseException, duration_s: float
) -> None:
    with edit_metadata(storage) as metadata:
        if metadata.status == "complete":
            return
        metadata.status = "interrupted"
        metadata.duration_s += duration_s
    # A replacement whose input is rejected during initialization could never be resumed.
    if isinstance(error, InputError) and storage != lease.storage and not is_adapted(storage):
        discard_pending_run(lease.storage)


def needs_finalization(storage: Storage) -> bool:
    """Return whether a complete run was stopped before the end of `finalize_store`."""
    return any(storage.list_names(key) for key in _TEMPORARY_KEYS)


def finalize_store(lease: Lease) -> None:
    """Promote a complete pending run, and keep only the working files that an extension needs."""
    with install_signal_handler() as signals, signals.defer_interrupt():
        promote_pending_run(lease)
    for key in _TEMPORARY_KEYS:
        lease.storage.remove(key)


class _ProgressPublisher:
    """Forwards progress to a callback, and to the lease, from which `status` reads it."""

    def __init__(self, lease: Lease, callback: ProgressCallback) -> None:
        self._lease = lease
        self._callback = callback
        self._start_time = 0.0
        self._start_sweep_count: int | None = None

    def publish_progress(self, event: Progress) -> None:
        """Publish `event` with the remaining time, extrapolated from the mean sweep duration."""
        self._lease.raise_if_lost()
        # After a restart the sweep count may decrease.
        if self._start_sweep_count is None or event.sweeps < self._start_sweep_count:
            self._start_time = time.monotonic()
            self._start_sweep_count = event.sweeps
        remaining_s = None
        if timed_sweep_count := event.sweeps - self._start_sweep_count:
            sweep_duration_s = (time.monotonic() - self._start_time) / timed_sweep_count
            remaining_s = sweep_duration_s * (event.expected_sweeps - event.sweeps)
        self._lease.progress = LeaseProgress(
            stage=event.stage,
            sweep_count=event.sweeps,
            expected_sweep_count=event.expected_sweeps,
            remaining_s=remaining_s,
        )
        self._callback(event)
