"""The only module from which the formulas import target-specific code.

On the CPU, one thread processes a job, a SIMD vector at a time. On CUDA, a thread block processes
it, with one thread for each lane. The formulas are written for both: see `kernels.regions`.
"""

from typing import TYPE_CHECKING

from distmcmc.kernels.jit import jit_function, jit_inline, jit_kernel
from distmcmc.kernels.simd import (
    VECTOR_WIDTH,
    Floats,
    Span,
    Words,
    bitcast_to_floats,
    bitcast_to_words,
    broadcast_float,
    broadcast_word,
    convert_to_floats,
    fabs,
    get_first_word,
    get_lane_indices,
    multiply_high,
    sqrt,
    where,
)
from distmcmc.kernels.spans import get_span, load_next, load_previous, prefetch
from distmcmc.kernels.target import IS_CUDA

if IS_CUDA and not TYPE_CHECKING:
    from distmcmc.kernels.cuda import convolution, threads
else:
    from distmcmc.kernels.cpu import convolution, threads

clear_convolution_inputs = convolution.clear_convolution_inputs
convolve_full = convolution.convolve_full
convolve_valid = convolution.convolve_valid
add_atomically = threads.add_atomically
add_to_sum = threads.add_to_sum
create_sum = threads.create_sum
exp_scalar = threads.exp_scalar
get_scratch_span = threads.get_scratch_span
get_thread_count = threads.get_thread_count
get_thread_index = threads.get_thread_index
reduce_sum = threads.reduce_sum
synchronize_threads = threads.synchronize_threads

__all__ = [
    "VECTOR_WIDTH",
    "Floats",
    "Span",
    "Words",
    "bitcast_to_floats",
    "bitcast_to_words",
    "broadcast_float",
    "broadcast_word",
    "convert_to_floats",
    "fabs",
    "get_first_word",
    "get_lane_indices",
    "get_span",
    "jit_function",
    "jit_inline",
    "jit_kernel",
    "load_next",
    "load_previous",
    "multiply_high",
    "prefetch",
    "sqrt",
    "where",
]
