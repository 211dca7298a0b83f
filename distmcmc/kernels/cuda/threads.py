"""The thread block of the CUDA target: its threads share one job, and each processes one lane.

`kernels.cpu.threads` defines and documents the same names for the CPU. Sums are accumulated in
fixed point, so they do not depend on how the pixels are divided among the threads.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from distmcmc.kernels.cuda import intrinsics
from distmcmc.kernels.jit import jit_function, jit_inline
from distmcmc.kernels.layout import SHARED_MEMORY_START
from distmcmc.kernels.simd import Floats, Span, get_first_float
from distmcmc.kernels.spans import get_span

WARP_SIZE = 32

# A term is split into multiples of these two units, each below 2^43, so 2^20 terms can be added.
_HIGH_UNIT = np.float32(2.0**12)
_LOW_UNIT = np.float32(2.0**-30)
_MAX_TERM = np.float32(2.0**54)  # A larger term, or NaN, makes the sum NaN.

# The shared integers: for each field of `Sum` one per warp, then the three totals, then the job.
_TOTAL_SLOT = 3 * WARP_SIZE
JOB_SLOT = _TOTAL_SLOT + 3

_EXP_SQUARING_COUNT = 12


class Sum(NamedTuple):
    """One thread's part of a sum."""

    high: np.int64
    low: np.int64
    invalid_count: np.int64


get_thread_index = intrinsics.read_thread_index
get_thread_count = intrinsics.read_thread_count
synchronize_threads = intrinsics.wait_at_barrier
add_atomically = intrinsics.fetch_and_add


@jit_inline
def get_scratch_span(scratch: NDArray[np.float32], start: int) -> Span:
    """Return a buffer in shared memory, or in this thread block's row of the global `scratch`."""
    if start >= SHARED_MEMORY_START:
        return get_span(intrinsics.get_shared_span(), start - SHARED_MEMORY_START)
    return get_span(scratch, intrinsics.read_block_index() * scratch.shape[1] + start)


@jit_inline
def exp_scalar(x: float) -> float:
    """Compute exp(x) for x <= 0 by scaling and squaring, to a relative error of 1e-10."""
    y = max(x, -100.0) * 2.0**-_EXP_SQUARING_COUNT
    value = 1 + y * (1 + y * (1 / 2 + y * (1 / 6 + y * (1 / 24 + y * (1 / 120 + y * (1 / 720))))))
    for _ in range(_EXP_SQUARING_COUNT):
        value *= value
    return value


@jit_inline
def create_sum() -> Sum:
    """Start a sum over the pixels of a block."""
    return Sum(np.int64(0), np.int64(0), np.int64(0))


@jit_inline
def add_to_sum(total: Sum, term: Floats) -> Sum:
    """Return `total` plus `term`, rounded to a multiple of `_LOW_UNIT`."""
    value = get_first_float(term)
    if not abs(value) < _MAX_TERM:
        return Sum(total.high, total.low, total.invalid_count + 1)
    high = np.rint(value / _HIGH_UNIT)
    low = np.rint((value - high * _HIGH_UNIT) / _LOW_UNIT)
    return Sum(total.high + np.int64(high), total.low + np.int64(low), total.invalid_count)


@jit_function
def reduce_sum(total: Sum) -> float:
    """Return the sum over the thread block. Every thread must call this."""
    slots = intrinsics.get_shared_integers()
    thread = get_thread_index()
    high = intrinsics.sum_over_warp(total.high)
    low = intrinsics.sum_over_warp(total.low)
    invalid_count = intrinsics.sum_over_warp(total.invalid_count)
    if thread % WARP_SIZE == 0:
        slot = 3 * (thread // WARP_SIZE)
        slots[slot] = high
        slots[slot + 1] = low
        slots[slot + 2] = invalid_count
    synchronize_threads()
    if thread < 3:
        field_total = 0
        for warp in range(get_thread_count() // WARP_SIZE):
            field_total += slots[3 * warp + thread]
        slots[_TOTAL_SLOT + thread] = field_total
    synchronize_threads()
    value: float = slots[_TOTAL_SLOT] * _HIGH_UNIT + slots[_TOTAL_SLOT + 1] * _LOW_UNIT
    return np.nan if slots[_TOTAL_SLOT + 2] else value
