"""Timers shared by the benchmarks."""

import time
from collections.abc import Callable
from typing import Any


def measure_wall_time(function: Callable[[], object]) -> float:
    """Call `function`, and return the elapsed wall time in seconds."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


class SweepTimer:
    """A progress callback that records the clock's value at the first report of each sweep."""

    def __init__(self, clock: Callable[[], float] = time.perf_counter) -> None:
        self.time_by_sweep: dict[int, float] = {}
        self._clock = clock

    def __call__(self, progress: Any) -> None:
        self.time_by_sweep.setdefault(progress.sweeps, self._clock())

    def compute_sweep_time(self, first_sweep: int = 0, last_sweep: int | None = None) -> float:
        """Return the mean seconds per sweep between two reported sweeps, by default over all."""
        last_sweep = last_sweep or max(self.time_by_sweep)
        elapsed_s = self.time_by_sweep[last_sweep] - self.time_by_sweep[first_sweep]
        return elapsed_s / (last_sweep - first_sweep)
