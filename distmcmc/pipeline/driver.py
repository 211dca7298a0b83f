"""The driver loop: batches of sweeps, convergence checks and checkpoints."""

import time

import numpy as np

from distmcmc.config import Progress, ProgressCallback
from distmcmc.executors.worker import WorkerPool
from distmcmc.pipeline.convergence import check_convergence
from distmcmc.pipeline.signals import SignalHandler
from distmcmc.sampling.state import TRACE_NAMES
from distmcmc.sampling.warmup import FIRST_ROUND_SWEEPS, choose_tuning_round
from distmcmc.storage.checkpoints import Checkpoint, commit_checkpoint, create_checkpoint_arrays
from distmcmc.storage.intermediate import delete_unretained_draws
from distmcmc.storage.run import Run

#: The target time between two calls of the workers. It has no effect on the draws.
BATCH_DURATION_S = 0.5
#: The assumed length of a run without `draws`, until a convergence check gives an estimate.
TYPICAL_DRAW_COUNT = 1000

# Each call of a worker costs the driver a millisecond, so batches are longer above this count.
_WORKERS_PER_BATCH_DURATION = 25
_MAX_BATCH_GROWTH = 4
# By default, checkpoints are at least this far apart, and take at most this fraction of the time.
_MIN_CHECKPOINT_INTERVAL_S = 60.0
_MAX_CHECKPOINT_TIME_FRACTION = 0.03


class Driver:
    """Advances the chains of a run from a checkpoint until the stopping rule holds.

    The lengths of warm-up and sampling depend only on the draws so far, so a restart reproduces
    them.

    Attributes
    ----------
    state
        The traces and tuning window so far, with the sampler's scalars as of the last checkpoint.
    is_finished
        Whether the stopping rule holds for `state`.
    halo_bytes_sent
        The bytes that the workers have exchanged under this driver.
    """

    def __init__(
        self, run: Run, checkpoint: Checkpoint | None, checkpoint_interval_s: float | None
    ) -> None:
        self._run = run
        self._checkpoint = checkpoint
        self._checkpoint_interval_s = checkpoint_interval_s
        self._next_checkpoint_time = 0.0
        self._expected_draw_count = run.schedule.draw_count or TYPICAL_DRAW_COUNT
        self._batch_sweep_count = 1
        self.state = checkpoint or _create_initial_state(run)
        self.halo_bytes_sent = 0
        self.is_finished = self._apply_stopping_rule()

    def run_sweeps(
        self, pool: WorkerPool, report_progress: ProgressCallback, signals: SignalHandler
    ) -> None:
        """Run batches until the run is finished or interrupted, and then write a checkpoint."""
        if self._checkpoint:
            pool.restore_checkpoint(self._checkpoint)
        else:
            pool.start_chains(self.state.tuning_window)
        self._schedule_checkpoint(write_duration_s=0)
        with signals.defer_interrupt():
            while not self.is_finished and signals.signal_number is None:
                report_progress(self._get_progress())
                self._run_batch(pool)
                self.is_finished = self._apply_stopping_rule()
                if time.monotonic() > self._next_checkpoint_time:
                    self._save_checkpoint(pool)
            self._save_checkpoint(pool)
        report_progress(Progress("sampling", self.state.sweep_count, self.state.sweep_count))

    def _get_progress(self) -> Progress:
        state = self.state
        next_check = self._run.schedule.get_next_check(state.draw_count + 1)
        expected_sweep_count = state.tuning_window.stop + max(self._expected_draw_count, next_check)
        stage = "warm-up" if state.draw_count < 0 else "sampling"
        return Progress(stage, state.sweep_count, expected_sweep_count)

    def _run_batch(self, pool: WorkerPool) -> None:
        """Run sweeps, at most up to the end of warm-up or the next check, and adapt their count."""
        start_time = time.perf_counter()
        draw_count = self.state.draw_count
        stop_draw_count = 0 if draw_count < 0 else self._run.schedule.get_next_check(draw_count + 1)
        sweep_count = min(self._batch_sweep_count, stop_draw_count - draw_count)
        batch = pool.advance_chains(sweep_count, self.state.tuning_window)
        self.halo_bytes_sent += batch.halo_bytes_sent
        self.state = self.state._replace(traces=np.concatenate([self.state.traces, batch.traces]))

        duration_s = BATCH_DURATION_S * max(pool.worker_count / _WORKERS_PER_BATCH_DURATION, 1)
        target_count = sweep_count * duration_s / (time.perf_counter() - start_time)
        max_count = _MAX_BATCH_GROWTH * self._batch_sweep_count
        self._batch_sweep_count = int(np.clip(target_count, 1, max_count))

    def _apply_stopping_rule(self) -> bool:
        """Extend an automatic warm-up if necessary, and return whether the run is finished."""
        state = self.state
        schedule = self._run.schedule
        if state.draw_count == 0 and self._run.warmup_sweeps is None:
            tuning_window = choose_tuning_round(state.traces, state.tuning_window)
            self.state = state._replace(tuning_window=tuning_window)
        if state.draw_count not in schedule.check_draws[:-1]:
            return state.draw_count == schedule.check_draws[-1]
        report = check_convergence(self._run, state)
        self._expected_draw_count = schedule.get_next_check(report.required_draw_count)
        return report.is_converged

    def _save_checkpoint(self, pool: WorkerPool) -> None:
        """Write and commit a checkpoint of `state`, unless there is one."""
        run = self._run
        previous = self._checkpoint
        if previous and previous.sweep_count == self.state.sweep_count:
            return
        start_time = time.monotonic()
        create_checkpoint_arrays(run.storage, run.grid, run.chain_count, self.state.sweep_count)
        self.state = self.state._replace(scalars=pool.save_state())
        self._checkpoint = self.state
        commit_checkpoint(run.storage, self._checkpoint)
        if previous:  # The run may still fall back to it.
            delete_unretained_draws(
                run.storage, run.intermediate_arrays, run.schedule, previous.draw_count
            )
        self._schedule_checkpoint(write_duration_s=time.monotonic() - start_time)

    def _schedule_checkpoint(self, write_duration_s: float) -> None:
        default_interval_s = max(
            _MIN_CHECKPOINT_INTERVAL_S, write_duration_s / _MAX_CHECKPOINT_TIME_FRACTION
        )
        interval_s = self._checkpoint_interval_s or default_interval_s
        self._next_checkpoint_time = time.monotonic() + interval_s


def _create_initial_state(run: Run) -> Checkpoint:
    warmup_sweep_count = FIRST_ROUND_SWEEPS if run.warmup_sweeps is None else run.warmup_sweeps
    traces = np.empty((0, run.chain_count, len(TRACE_NAMES)))
    return Checkpoint(traces, range(warmup_sweep_count), {})
