"""The kernels' random numbers against published values and SciPy's distributions."""

from typing import NamedTuple

import numba
import numpy as np
import pytest
from scipy import stats

from distmcmc.kernels import philox
from distmcmc.kernels.precisions import draw_laplace_precision
from distmcmc.kernels.primitives import (
    VECTOR_WIDTH,
    broadcast_float,
    broadcast_word,
    get_first_word,
    get_span,
)
from distmcmc.kernels.simd import MAX_LANE_COUNT

SAMPLE_COUNT = 2**18
MAX_CORRELATION = 4 / SAMPLE_COUNT**0.5


class Samples(NamedTuple):
    normal: np.ndarray
    uniform: np.ndarray
    precision: np.ndarray


@numba.njit
def compute_philox_words(x0, x1, x2, x3, seed):
    y0, y1, y2, y3 = philox.apply_philox(
        broadcast_word(x0), broadcast_word(x1), broadcast_word(x2), broadcast_word(x3), seed
    )
    return get_first_word(y0), get_first_word(y1), get_first_word(y2), get_first_word(y3)


@pytest.mark.parametrize(
    ("counter", "key", "expected"),
    [
        ((0, 0, 0, 0), 0, (0x5F6FB709, 0x0D893F64, 0x4F121F81, 0x4F730A48)),
        ((0xFFFFFFFF,) * 4, -1, (0x5207DDC2, 0x45165E59, 0x4D8EE751, 0x8C52F662)),
        (
            (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
            0x299F31D0_A4093822,
            (0x4DFCCABA, 0x190A87F0, 0xC47362BA, 0xB6B5242A),
        ),
    ],
)
def test_philox_matches_the_test_vectors_of_random123(counter, key, expected):
    assert compute_philox_words(*counter, key) == expected


@numba.njit
def fill_samples(output, key, rate, difference):
    normal = get_span(output[0], 0)
    uniform = get_span(output[1], 0)
    precision = get_span(output[2], 0)
    philox.fill_normal(normal, SAMPLE_COUNT, key, philox.MOMENTUM_STREAM)
    philox.fill_uniform(uniform, SAMPLE_COUNT, key, philox.LABEL_STREAM)
    for i in range(0, SAMPLE_COUNT, VECTOR_WIDTH):
        precision[i] = draw_laplace_precision(
            broadcast_float(rate), broadcast_float(difference), normal[i], uniform[i]
        )


def draw_samples(key=(1, 2, 3, 4), rate=1.0, difference=1.0):
    output = np.empty((3, SAMPLE_COUNT), np.float32)
    fill_samples(output, philox.RandomKey(*key), rate, difference)
    return Samples(*output.astype(float))


def test_normals_and_uniforms_have_their_distributions():
    normal, uniform, _ = draw_samples()
    assert stats.kstest(normal, "norm").pvalue > 1e-3
    assert stats.kstest(normal * 1.02, "norm").pvalue < 1e-3
    assert stats.kstest(uniform, "uniform").pvalue > 1e-3
    # Normals that are one vector apart can come from the same Box-Muller radius.
    correlation = np.corrcoef(normal[MAX_LANE_COUNT:] ** 2, normal[:-MAX_LANE_COUNT] ** 2)[0, 1]
    assert abs(correlation) < MAX_CORRELATION


def test_every_field_of_the_key_selects_an_independent_stream():
    keys = np.vstack([np.zeros(4, int), np.eye(4, dtype=int)])
    streams = [draw_samples(tuple(key)).uniform for key in keys]
    assert np.abs(np.corrcoef(streams) - np.eye(len(keys))).max() < MAX_CORRELATION


@pytest.mark.parametrize(
    ("rate", "difference"), [(2.0, 0.7), (0.01, -3.0), (30.0, 5.0), (2.0, 0.0)]
)
def test_edge_precisions_are_inverse_gaussian(rate, difference):
    scale = rate**2
    if difference:
        distribution = stats.invgauss(rate / abs(difference) / scale, scale=scale)
    else:
        distribution = stats.levy(scale=scale)
    precision = draw_samples(rate=rate, difference=difference).precision
    assert stats.kstest(precision, distribution.cdf).pvalue > 1e-3
