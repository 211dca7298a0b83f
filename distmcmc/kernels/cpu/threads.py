"""The thread block of the CPU target: a single thread, which processes a vector at a time.

`kernels.cuda.threads` defines the same names for CUDA.
"""

import math

import numpy as np
from numpy.typing import NDArray

from distmcmc.kernels.jit import jit_inline
from distmcmc.kernels.simd import Floats, Span, broadcast_float, sum_lanes
from distmcmc.kernels.spans import get_span

type Sum = Floats


@jit_inline
def get_thread_index() -> int:
    """Return this thread's index among those that process the same job."""
    return 0


@jit_inline
def get_thread_count() -> int:
    """Return the number of threads that process the same job."""
    return 1


@jit_inline
def synchronize_threads() -> None:
    """Wait for the other threads of the job, and make their writes visible."""


@jit_inline
def add_atomically(array: NDArray[np.int64], index: int, value: int) -> None:
    """Add `value` to an element of a 1D `array`. On the CPU, only one thread may call this."""
    array[index] += value


@jit_inline
def get_scratch_span(scratch: NDArray[np.float32], start: int) -> Span:
    """Return the scratch buffer with the entry `start` in `BufferLayout.buffer_starts`."""
    return get_span(scratch, start)


@jit_inline
def exp_scalar(x: float) -> float:
    """Compute the exponential of a float64 that is at most 0."""
    return math.exp(x)


@jit_inline
def create_sum() -> Sum:
    """Start a sum over the pixels of a block."""
    return broadcast_float(0)


@jit_inline
def add_to_sum(total: Sum, term: Floats) -> Sum:
    """Return `total` plus this thread's `term`."""
    return total + term


@jit_inline
def reduce_sum(total: Sum) -> float:
    """Return the sum over all lanes and threads. Every thread of the job must call this."""
    value: float = sum_lanes(total)
    return value
