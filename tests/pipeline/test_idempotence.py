"""Ray and Dask may run any task again, which must not change the result."""

from concurrent.futures import Executor, Future

import dask
import numpy as np
import pytest

from tests.storage.stores import assert_same_values, extend_run, run_sample

pytestmark = pytest.mark.filterwarnings("ignore::distmcmc.errors.ResultWarning")

FLAT_RATE = np.full((2, 48, 64), 6.0)
FLAT_RATE[:, 20:23, 30:33] = 18
BODY_RATE = np.pad(np.full((12, 12), 80.0), 20, constant_values=0.01)


class RepeatingExecutor(Executor):
    """Runs each task twice, and returns the second result."""

    def submit(self, function, /, *arguments):
        function(*arguments)
        future = Future()
        future.set_result(function(*arguments))
        return future


@pytest.mark.parametrize(
    ("rate", "options", "is_flat"),
    [(FLAT_RATE, {"axes": "tyx", "time_link": 1}, True), (BODY_RATE, {}, False)],
    ids=["flat", "body"],
)
def test_repeated_tasks_preserve_the_result(rate, options, is_flat):
    counts = np.random.default_rng(0).poisson(rate)
    expected = extend_run(run_sample(counts, None, **options))
    factors = expected["constant_data/stiffness"].values
    assert factors.min() < 0.5 if is_flat else factors.max() > 2
    with dask.config.set(scheduler=RepeatingExecutor()):
        result = extend_run(run_sample(counts, None, **options))
    assert_same_values(result, expected)
