"""The status of a run, read from its store by any process with access to it."""

from dataclasses import dataclass, replace

from dask.utils import format_time

from distmcmc.storage.backends import open_storage, wrap_storage_errors
from distmcmc.storage.checkpoints import load_latest_checkpoint
from distmcmc.storage.lease import is_lease_active, read_lease_record
from distmcmc.storage.location import ResultOrStore, find_latest_run, get_store_address


@dataclass(frozen=True)
class Status:
    """The state and progress of a run. Unknown values are None.

    Attributes
    ----------
    status
        "running", "interrupted" (also if the run was killed) or "complete".
    stage
        Of a live run: "starting", "warm-up", "sampling" or "merging".
    sweeps
        The sweeps that each chain of a live run has completed, including warm-up.
    expected_sweeps
        The total sweeps per chain of a live run. Without a fixed `draws` it is an estimate.
    seconds_left
        The estimated remaining sampling time of a live run, in seconds.
    saved_sweeps, saved_draws
        The sweeps per chain in the latest checkpoint, with and without warm-up.
    converged
        Whether the run is complete and meets the convergence criteria.
    verdict
        The diagnostic message on the convergence of a complete run.
    """

    status: str
    stage: str | None = None
    sweeps: int | None = None
    expected_sweeps: int | None = None
    seconds_left: float | None = None
    saved_sweeps: int = 0
    saved_draws: int = 0
    converged: bool = False
    verdict: str | None = None

    def __str__(self) -> str:
        if self.status == "complete":
            return f"complete\n{self.verdict}"
        checkpoint_line = "There is no checkpoint yet."
        if self.saved_sweeps:
            checkpoint_line = (
                f"The last checkpoint has {self.saved_sweeps:,} sweeps, of which "
                f"{self.saved_draws:,} are draws."
            )
        if self.status == "interrupted":
            return f"interrupted\n{checkpoint_line} Continue with `distmcmc resume`."
        progress_line = f"running: {self.stage}"
        if self.sweeps is not None:
            progress_line += f", sweep {self.sweeps:,} of about {self.expected_sweeps:,}"
        if self.seconds_left:
            progress_line += f", {format_time(self.seconds_left)} left"
        return f"{progress_line}\n{checkpoint_line}"


def status(store: ResultOrStore) -> Status:
    """Read the state and progress of the run in a store, without modifying the store.

    If the run is on another machine and its lease has no recent timestamp, this waits up to 6 s
    for a renewal, since the two clocks may differ.

    Parameters
    ----------
    store
        A path, an s3:// URL, or a result, whose store is then read again.

    Returns
    -------
    Status
        The status of the store's unfinished extension or replacement if there is one, and
        otherwise of its run. Printing it gives the text of `distmcmc status`.
    """
    address = get_store_address(store)
    with wrap_storage_errors(address):
        storage = open_storage(address)
        # The record is None too if the run has ended since the first call.
        lease = read_lease_record(storage) if is_lease_active(storage) else None
        if lease is not None and storage.read_attributes() is None:
            return Status("running", "starting")
        reader = find_latest_run(address)
        metadata = reader.get_metadata()
        checkpoint = load_latest_checkpoint(reader.storage)
    stored_status = Status(
        "interrupted",
        saved_sweeps=checkpoint.sweep_count if checkpoint else 0,
        saved_draws=max(checkpoint.draw_count, 0) if checkpoint else 0,
    )
    if lease is not None:
        return replace(
            stored_status,
            status="running",
            stage=lease.stage,
            sweeps=lease.sweep_count,
            expected_sweeps=lease.expected_sweep_count,
            seconds_left=lease.remaining_s,
        )
    if metadata.status == "complete":
        return replace(
            stored_status,
            status="complete",
            converged=metadata.is_converged,
            verdict=metadata.diagnostic_message,
        )
    return stored_status
