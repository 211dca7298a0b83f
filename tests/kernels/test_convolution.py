"""The kernels' convolutions against SciPy's, for every kind of pass and any block shape."""

import os
import subprocess
import sys
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from distmcmc.kernels.cpu.convolution_1d import MAX_1D_RADIUS
from distmcmc.kernels.layout import ADJOINT_TAPS, VALID_TAPS
from distmcmc.model.prior import MODELS
from distmcmc.model.psf import Psf
from distmcmc.sampling.in_memory import run_chains
from distmcmc.sampling.state import TRACE_NAMES
from tests.support.chains import create_posterior


class SamplerErrors(NamedTuple):
    log_likelihood: float  # Of the sum of all accepted changes. It needs the correct convolution.
    rejection_rate: float  # At a small step size. It needs the correct adjoint.


def create_sampler_with_random_psf(shape, radii, is_asymmetric=False):
    rng = np.random.default_rng([*shape, *radii])
    taps_by_axis = [rng.uniform(0.05, 1, 2 * radius + 1) ** 3 for radius in radii]
    if not is_asymmetric:
        taps_by_axis = [taps + taps[::-1] for taps in taps_by_axis]
    kernel = np.prod(np.meshgrid(*taps_by_axis, indexing="ij"), axis=0)
    psf = Psf.from_kernel(kernel / kernel.sum())
    counts = rng.poisson(psf.convolve(rng.uniform(100, 900, shape)))
    posterior = create_posterior(counts, psf, MODELS["default"])
    return run_chains(posterior, warmup_sweep_count=6).sampler


def measure_errors(sampler):
    tile = sampler.tiles[0]
    tile.arrays.step_sizes[:] = 0.01
    acceptance = [sampler.run_sweep()[0, TRACE_NAMES.index("acceptance_rate")] for _ in range(4)]
    drift = sampler.scalars["likelihood"][0] - tile.compute_log_likelihood().sum()
    return SamplerErrors(abs(drift), 1 - min(acceptance))


def assert_errors_small(sampler):
    errors = measure_errors(sampler)
    assert errors.log_likelihood < 0.1
    assert errors.rejection_rate < 0.02


@pytest.mark.parametrize("radius", range(MAX_1D_RADIUS + 2))
def test_convolution_is_correct_for_each_radius(radius):
    assert_errors_small(create_sampler_with_random_psf((37, 75), (radius, radius)))


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.lists(st.tuples(st.integers(2, 40), st.integers(0, 5)), min_size=2, max_size=3),
    st.booleans(),
)
def test_convolution_is_correct_for_any_shape(lengths_and_radii, is_asymmetric):
    shape = [length for length, _ in lengths_and_radii]
    radii = [min(radius, length - 1) for length, radius in lengths_and_radii]
    radii[-1] = max(radii[-1], 1)
    assert_errors_small(create_sampler_with_random_psf(shape, radii, is_asymmetric))


def test_an_incorrect_adjoint_is_detected():
    sampler = create_sampler_with_random_psf((37, 75), (3, 3), is_asymmetric=True)
    tap_offsets = sampler.tiles[0].psf_layout.tap_offsets
    tap_offsets[ADJOINT_TAPS] = tap_offsets[VALID_TAPS]
    assert measure_errors(sampler).rejection_rate > 0.2


def test_an_incorrect_tap_weight_is_detected():
    sampler = create_sampler_with_random_psf((37, 75), (3, 3))
    sampler.tiles[0].psf_layout.tap_weights[0] *= 1.2
    assert measure_errors(sampler).log_likelihood > 1


@pytest.mark.slow
def test_convolution_is_correct_with_eight_lanes():
    script = """
from distmcmc.kernels.simd import LANE_COUNT
from tests.kernels.test_convolution import assert_errors_small, create_sampler_with_random_psf
assert LANE_COUNT == 8
assert_errors_small(create_sampler_with_random_psf((37, 75), (3, 8)))
"""
    environment = os.environ | {"NUMBA_CPU_NAME": "generic"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)
