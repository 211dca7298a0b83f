"""Fixed-point sums, whose value does not depend on the order of the terms."""

import numpy as np
from numpy.typing import NDArray

from distmcmc.kernels.primitives import (
    add_atomically,
    get_thread_count,
    get_thread_index,
    jit_inline,
    jit_kernel,
)

# A number is four signed digits of 32 bits, each in an int64, so 2^31 numbers can be added. A
# fifth int64 counts the terms that were too large or not finite.
_DIGIT_UNITS = (2.0**48, 2.0**16, 2.0**-16, 2.0**-48)
_MAX_MAGNITUDE = 2.0**80


def create_sums(chain_count: int, column_count: int) -> NDArray[np.int64]:
    """Create zeroed sums of shape (chains, columns, digits)."""
    return np.zeros((chain_count, column_count, len(_DIGIT_UNITS) + 1), np.int64)


def has_overflow(sums: NDArray[np.int64]) -> NDArray[np.bool]:
    """Return, for each chain, whether a term of its `sums` was not finite or reached 2**80."""
    return np.asarray(sums[..., -1].any(axis=-1))


def create_row_jobs(chain_count: int, row_count: int, job_size: int) -> NDArray[np.int64]:
    """Create the jobs of `accumulate_and_reset` that cover all rows of all chains."""
    jobs = [
        (chain, start, min(start + job_size, row_count))
        for chain in range(chain_count)
        for start in range(0, row_count, job_size)
    ]
    return np.array(jobs, np.int64).reshape(-1, 3)


@jit_inline
def _add_term(digits: NDArray[np.int64], term: float) -> None:
    if not abs(term) < _MAX_MAGNITUDE:
        add_atomically(digits, len(_DIGIT_UNITS), 1)
    elif term != 0:
        for index, unit in enumerate(_DIGIT_UNITS):
            digit = int(term / unit)
            if digit:
                add_atomically(digits, index, digit)
                term -= digit * unit


@jit_kernel
def accumulate_and_reset(
    jobs: NDArray[np.int64], values: NDArray[np.float64], sums: NDArray[np.int64]
) -> None:
    """For each (chain, start, stop), add those rows of `values` to `sums`, and zero them.

    `values` is (chains, rows, columns), and `sums` is (chains, columns, digits).
    """
    for job in range(len(jobs)):
        chain = jobs[job, 0]
        for row in range(jobs[job, 1] + get_thread_index(), jobs[job, 2], get_thread_count()):
            for column in range(values.shape[2]):
                _add_term(sums[chain, column], values[chain, row, column])
                values[chain, row, column] = 0.0


@jit_inline
def convert_to_float(digits: NDArray[np.int64]) -> float:
    """Return the value of one sum, or NaN if a term was out of range."""
    value = 0.0
    for index, unit in enumerate(_DIGIT_UNITS):
        value += digits[index] * unit
    return np.nan if digits[-1] else value
