"""The elementary functions of vectors against NumPy's, in float64."""

from typing import NamedTuple

import numba
import numpy as np

from distmcmc.kernels import elementary
from distmcmc.kernels.primitives import VECTOR_WIDTH, get_span

POINT_COUNT = 2**18
EPSILON = np.finfo(np.float32).eps


class Evaluation(NamedTuple):
    x: np.ndarray  # The arguments, after rounding to float32.
    y: np.ndarray
    log: np.ndarray
    exp: np.ndarray
    log_ratio: np.ndarray
    sin: np.ndarray
    cos: np.ndarray


@numba.njit
def fill_function_values(x_array, y_array, output):
    x = get_span(x_array, 0)
    y = get_span(y_array, 0)
    length = len(x_array)
    for i in range(0, length, VECTOR_WIDTH):
        column = get_span(output, i)
        column[0] = elementary.log(x[i])
        column[length] = elementary.exp(x[i])
        column[2 * length] = elementary.compute_log_ratio(x[i], y[i])
        column[3 * length], column[4 * length] = elementary.compute_sin_cos(x[i])


def evaluate_functions(x, y=1.0):
    x, y = (np.ascontiguousarray(values, np.float32) for values in np.broadcast_arrays(x, y))
    output = np.empty((5, len(x)), np.float32)
    fill_function_values(x, y, output)
    return Evaluation(x.astype(float), y.astype(float), *output)


def test_log_has_float32_accuracy():
    full_range = np.geomspace(1e-37, 1e38, POINT_COUNT)
    near_one = np.linspace(0.5, 2, POINT_COUNT)
    result = evaluate_functions(np.concatenate([full_range, near_one, np.ones(VECTOR_WIDTH)]))
    np.testing.assert_allclose(result.log, np.log(result.x), rtol=3 * EPSILON)


def test_exp_has_float32_accuracy():
    result = evaluate_functions(np.linspace(-100, 100, POINT_COUNT))
    np.testing.assert_allclose(result.exp, np.exp(result.x.clip(-80, 80)), rtol=2 * EPSILON)


def test_sine_and_cosine_have_float32_accuracy():
    result = evaluate_functions(np.linspace(-np.pi / 2, np.pi / 2, POINT_COUNT))
    np.testing.assert_allclose(result.sin, np.sin(result.x), atol=2 * EPSILON)
    np.testing.assert_allclose(result.cos, np.cos(result.x), atol=2 * EPSILON)


def test_log_ratio_keeps_its_relative_accuracy_near_one():
    rng = np.random.default_rng(0)
    denominator = rng.uniform(1, 1e7, POINT_COUNT)
    log_ratio = rng.normal(size=POINT_COUNT) * np.geomspace(1e-6, 5, POINT_COUNT)
    result = evaluate_functions(denominator * np.exp(log_ratio), denominator)
    expected = np.log1p((result.x - result.y) / result.y)
    np.testing.assert_allclose(result.log_ratio, expected, rtol=6 * EPSILON)
