"""Data augmentation that makes a block's prior Gaussian: pixel labels θ and edge precisions w.

The Laplace density is a scale mixture of normals, so w has an inverse Gaussian conditional.
"""

import numpy as np
from numpy.typing import NDArray

from distmcmc.kernels import labels, philox, state
from distmcmc.kernels.layout import (
    EDGE_REGION,
    NEIGHBOUR_REGION,
    BlockBuffers,
    BufferLayout,
    VectorOffsets,
)
from distmcmc.kernels.philox import RandomKey
from distmcmc.kernels.primitives import (
    Floats,
    Span,
    broadcast_float,
    fabs,
    get_span,
    jit_function,
    jit_inline,
    load_next,
    load_previous,
    sqrt,
    where,
)
from distmcmc.kernels.regions import count_random_numbers, iterate_region
from distmcmc.kernels.state import BlockView


@jit_function
def draw_labels(
    buffers: BlockBuffers,
    offsets: VectorOffsets,
    view: BlockView,
    hyperparameters: NDArray[np.float64],
    key: RandomKey,
) -> None:
    """Draw θ and copy u, for the block and its neighbours. Labels are never stored or sent."""
    random_count = count_random_numbers(offsets, NEIGHBOUR_REGION)
    philox.fill_uniform(buffers.uniform, random_count, key, philox.LABEL_STREAM)
    coefficients = labels.compute_label_coefficients(hyperparameters)
    for i, j, k in iterate_region(offsets, NEIGHBOUR_REGION):
        s1, s2 = labels.compute_edge_sums(view, j)
        probability = labels.compute_laplace_probability(view, j, s1, s2, coefficients)
        buffers.theta[i] = where(buffers.uniform[k] < probability, 1.0, 0.0)
        u = view.u[j]
        buffers.u[i] = u
        buffers.u_next[i] = u


@jit_inline
def draw_laplace_precision(
    rate: Floats, difference: Floats, normal: Floats, uniform: Floats
) -> Floats:
    """Transform `normal` and `uniform` to InverseGaussian(mean rate / |difference|, shape rate²).

    This is the Michael-Schucany-Haas method, in a form that also holds where `difference` is 0.
    """
    energy = rate * fabs(difference)
    half_square = 0.5 * normal * normal
    root = energy + half_square + sqrt(half_square * (half_square + 2.0 * energy)) + 1e-20
    is_larger_root = uniform * (root + energy) > root
    numerator = rate * rate * where(is_larger_root, root, 1.0)
    return numerator / where(is_larger_root, energy * energy, root)


@jit_function
def draw_precisions(
    buffers: BlockBuffers,
    layout: BufferLayout,
    offsets: VectorOffsets,
    view: BlockView,
    hyperparameters: NDArray[np.float64],
    key: RandomKey,
) -> None:
    """Draw w for every edge of the block into `buffers.precision`, after `draw_labels`."""
    laplace_rate = broadcast_float(1 / hyperparameters[state.TAU_L])
    gaussian_precision = broadcast_float(hyperparameters[state.TAU_G] ** -2)
    for axis, stride in enumerate(layout.strides):
        random_count = count_random_numbers(offsets, EDGE_REGION + axis)
        philox.fill_normal(buffers.normal, random_count, key, philox.EDGE_NORMAL_STREAM + axis)
        philox.fill_uniform(buffers.uniform, random_count, key, philox.EDGE_UNIFORM_STREAM + axis)
        weight = state.get_constant_row(view, state.EDGE_WEIGHT + axis)
        precision = get_span(buffers.precision, axis * layout.buffer_size)
        for i, j, k in iterate_region(offsets, EDGE_REGION + axis):
            laplace_count = buffers.theta[i] + buffers.theta[i + stride]  # Of its two endpoints.
            gamma = weight[j]
            difference = buffers.u[i + stride] - buffers.u[i]
            normal = buffers.normal[k]
            uniform = buffers.uniform[k]
            rate = laplace_count * gamma * laplace_rate
            laplace_term = draw_laplace_precision(rate, difference, normal, uniform)
            precision[i] = laplace_term + (2.0 - laplace_count) * gamma * gamma * gaussian_precision


@jit_inline
def compute_total_precision(precision: Span, layout: BufferLayout, i: int) -> Floats:
    """Sum w over a pixel's edges: the diagonal of the prior's precision matrix."""
    w = get_span(precision, (len(layout.strides) - 1) * layout.buffer_size)
    total = w[i] + load_previous(w, i)
    for axis, stride in enumerate(layout.strides[:-1]):
        w = get_span(precision, axis * layout.buffer_size)
        total += w[i] + w[i - stride]
    return total


@jit_inline
def compute_prior_force(u: Span, precision: Span, layout: BufferLayout, i: int) -> Floats:
    """Compute minus the gradient of the prior's energy, the sum of w d² / 2 over the edges."""
    value = u[i]
    w = get_span(precision, (len(layout.strides) - 1) * layout.buffer_size)
    forward = w[i] * (load_next(u, i) - value)
    backward = load_previous(w, i) * (load_previous(u, i) - value)
    for axis, stride in enumerate(layout.strides[:-1]):
        w = get_span(precision, axis * layout.buffer_size)
        forward += w[i] * (u[i + stride] - value)
        backward += w[i - stride] * (u[i - stride] - value)
    return forward + backward
