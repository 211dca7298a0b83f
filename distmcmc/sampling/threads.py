"""One worker's threads: the calling thread, and a pool for kernels and background writes."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

# Guided scheduling: batches shrink, so that all threads finish at about the same time.
_BATCH_FRACTIONS = (1 / 2, 1 / 4, 1 / 8, 1 / 16, 1 / 32, 1 / 32)
_MAX_PENDING_TASKS = 4  # Limit pending writes: each retains an array until it completes.


class ThreadPool:
    """`thread_count` threads, of which the calling thread has index 0."""

    def __init__(self, thread_count: int) -> None:
        self.thread_count = thread_count
        self._executor = ThreadPoolExecutor(thread_count - 1) if thread_count > 1 else None
        self._pending_tasks: deque[Future[None]] = deque()

    def run_parallel(
        self, run_batch: Callable[[NDArray[np.int64], int], None], jobs: NDArray[np.int64]
    ) -> None:
        """Call ``run_batch(batch, thread_index)`` for batches of `jobs`, on the idle threads."""
        if self._executor is None:
            run_batch(jobs, 0)
            return
        batches = iter(_split_into_batches(len(jobs), self.thread_count))

        def run_remaining_batches(thread_index: int) -> None:
            for batch in batches:
                run_batch(jobs[batch], thread_index)

        futures = [
            self._executor.submit(run_remaining_batches, thread_index)
            for thread_index in range(1, self.thread_count)
        ]
        run_remaining_batches(0)
        for future in futures:
            if not future.cancel():
                future.result()

    def submit_background(self, task: Callable[[], None]) -> None:
        """Run `task` on another thread, if any. It may be pending until `wait_for_background`."""
        if self._executor is None:
            task()
            return
        self.wait_for_background(_MAX_PENDING_TASKS - 1)
        self._pending_tasks.append(self._executor.submit(task))

    def wait_for_background(self, max_pending_count: int = 0) -> None:
        """Wait until at most `max_pending_count` tasks are pending, and raise their exceptions."""
        while len(self._pending_tasks) > max_pending_count:
            self._pending_tasks.popleft().result()


@cache
def _split_into_batches(job_count: int, thread_count: int) -> list[slice]:
    cumulative_fractions = np.cumsum(np.repeat(_BATCH_FRACTIONS, thread_count))
    stops = np.rint(cumulative_fractions * job_count / thread_count).astype(int)
    return [slice(start, stop) for start, stop in pairwise([0, *stops.tolist()]) if start < stop]
