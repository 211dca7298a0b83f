"""A worker's thread pool."""

import threading

import numpy as np
import pytest

from distmcmc.sampling.threads import ThreadPool


def collect_batches(pool, job_count):
    batches = []
    pool.run_parallel(lambda batch, _: batches.append(batch), np.arange(job_count))
    return batches


@pytest.mark.parametrize("thread_count", [1, 2, 3, 8])
def test_every_job_runs_exactly_once(thread_count):
    pool = ThreadPool(thread_count)
    for job_count in [*range(1, 70), 1023, 100_003]:
        completed_jobs = np.concatenate(collect_batches(pool, job_count))
        assert np.array_equal(np.sort(completed_jobs), np.arange(job_count))


def test_a_blocked_thread_does_not_delay_parallel_jobs():
    pool = ThreadPool(2)
    release_event = threading.Event()
    wait_results = []
    thread_indices = set()
    pool.submit_background(lambda: wait_results.append(release_event.wait(60)))
    pool.run_parallel(lambda _, thread_index: thread_indices.add(thread_index), np.arange(100))
    release_event.set()
    pool.wait_for_background()
    assert thread_indices == {0}
    assert wait_results == [True]


def test_the_exception_of_a_background_task_is_raised():
    def write_chunk():
        raise OSError("No space left on device")

    pool = ThreadPool(2)
    pool.submit_background(write_chunk)
    with pytest.raises(OSError, match="No space"):
        pool.wait_for_background()
