"""The CUDA back end against the CPU's: on the emulator, or with --gpu on a GPU."""

import re
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import pytest

from distmcmc.kernels import hmc
from distmcmc.kernels.cuda import ptx
from distmcmc.kernels.cuda.compiler import lower_kernel
from distmcmc.kernels.cuda.ptx import LaunchShape
from distmcmc.model.prior import MODELS
from distmcmc.model.psf import Psf
from distmcmc.sampling.adaptation.graph_statistics import compute_graph_statistics
from distmcmc.sampling.backend import CpuBackend
from distmcmc.sampling.block_sampler import BlockSampler
from distmcmc.sampling.communicator import Mailbox
from distmcmc.sampling.cuda import backend as cuda_backend
from distmcmc.sampling.cuda.backend import CudaBackend, choose_launch_shape
from distmcmc.sampling.cuda.devices import EmulatedDevice, GpuDevice, Launch, split_parameters
from distmcmc.sampling.initialization import draw_initial_images
from distmcmc.sampling.sampler import WorkerAssignment
from distmcmc.tiling.blocks import Grid
from distmcmc.tiling.boxes import Box, partition_box
from tests.support.chains import copy_chain_state, create_posterior

pytestmark = pytest.mark.emulator

CHAIN_IDS = (0, 1)
SWEEP_COUNT = 5  # Both parities, both scaling moves, and both updates of the hyperparameters.


class Case(NamedTuple):
    shape: tuple[int, ...]
    psf_sigma_px: tuple[float, ...] | None  # None is an asymmetric kernel that is not separable.
    model: str = "default"
    smoothing_sigma_px: tuple[float, ...] = ()
    is_cyclic: bool = False


CASES = {
    "2d": Case((37, 75), (1.3, 1.3)),
    "smoothed": Case((21, 70), (0.8, 1.6), smoothing_sigma_px=(0.9, 0.9)),
    "measured": Case((35, 41), None, smoothing_sigma_px=(0.6, 0.6)),
    "paper": Case((18, 40), (1, 1), "paper"),
    "paper-laplace": Case((18, 40), (3.1, 0), "paper-laplace"),
    "paper-gaussian": Case((18, 40), (0, 3.1), "paper-gaussian"),
    "3d": Case((11, 18, 37), (1, 1, 1)),
    "measured-3d": Case((9, 10, 20), None),
    "time": Case((10, 19, 35), (0, 1, 1), smoothing_sigma_px=(0, 0.7, 0.7)),
    "gated": Case((5, 19, 35), (0, 1, 1), is_cyclic=True),
    "3d-time": Case((5, 9, 10, 18), (0, 0.7, 0.7, 0.7)),
}


class ChainState(NamedTuple):
    traces: np.ndarray  # (sweeps, chains, traces)
    rows: np.ndarray  # (chains, state rows, *image)


@cache
def create_masked_posterior(name):
    """Create a posterior with an edge, a background, varying exposure and dropped pixels."""
    case = CASES[name]
    rng = np.random.default_rng(0)
    if case.psf_sigma_px is None:
        kernel = rng.uniform(0.1, 1, (3, 5, 7)[-len(case.shape) :]) ** 3
        psf = Psf.from_kernel(kernel / kernel.sum())
    else:
        psf = Psf.create_gaussian(case.psf_sigma_px, case.shape)
    exposure = rng.uniform(0.7, 1.3, case.shape)
    exposure[..., :7, :12] = 0
    activity = np.where(np.indices(case.shape)[-1] < case.shape[-1] // 2, 8, 90)
    background = 0.5 * (exposure > 0)
    counts = rng.poisson(exposure * psf.convolve(activity) + background)
    posterior = create_posterior(counts, psf, MODELS[case.model], exposure, background)
    if case.is_cyclic:
        axis_weights = (np.ones(case.shape[0]), *posterior.edges.axis_weights[1:])
        posterior = replace(posterior, edges=replace(posterior.edges, axis_weights=axis_weights))
    posterior = replace(posterior, smoothing_sigma_px=case.smoothing_sigma_px)
    return compute_graph_statistics(posterior, [Box.from_shape(case.shape)])


def start_sampler(name, create_backend, is_tiled=False):
    """Initialize chains for warm-up. With `is_tiled`, each chunk is a tile."""
    posterior = create_masked_posterior(name)
    radius = posterior.latent_forward.require_convolution().psf.radius
    grid = Grid.from_radius(CASES[name].shape, radius, None, CASES[name].is_cyclic)
    tiles = list(partition_box(grid.shape, grid.chunk if is_tiled else grid.shape))
    assert (len(tiles) > 1) == is_tiled
    assignment = WorkerAssignment(CHAIN_IDS, tiles, [0] * len(tiles))
    sampler = BlockSampler(posterior, grid, assignment, 7, Mailbox(), create_backend)
    sampler.tuning_sweeps = range(4 * SWEEP_COUNT)
    sampler.initialize_chains(draw_initial_images(posterior, grid.image_box, 7, len(CHAIN_IDS)))
    return sampler


def advance_chains(sampler, name, sweep_count):
    traces = np.array([sampler.run_sweep() for _ in range(sweep_count)])
    rows = np.empty((len(CHAIN_IDS), 6, *CASES[name].shape), np.float32)
    for tile in sampler.tiles:
        rows[..., *tile.box.slices] = tile.export_state(tile.box)
    return ChainState(traces, rows)


def run_sweeps(name, create_backend, is_tiled=False):
    return advance_chains(start_sampler(name, create_backend, is_tiled), name, SWEEP_COUNT)


def assert_sweeps_agree_with_cpu(name, device):
    """Compare every pixel after each sweep, which both back ends start from the CPU's state.

    Otherwise rounding errors would grow until they changed a label or an acceptance. A sweep moves
    u by about 0.5.
    """
    cpu_sampler = start_sampler(name, CpuBackend)
    cuda_sampler = start_sampler(name, lambda _: CudaBackend(device))
    for _ in range(SWEEP_COUNT):
        actual = advance_chains(cuda_sampler, name, 1)
        expected = advance_chains(cpu_sampler, name, 1)
        np.testing.assert_allclose(actual.rows[:, 0], expected.rows[:, 0], atol=2e-3)
        np.testing.assert_allclose(actual.rows, expected.rows, rtol=2e-3, atol=2e-2)
        np.testing.assert_allclose(actual.traces, expected.traces, rtol=1e-4)
        copy_chain_state(cpu_sampler, cuda_sampler)


def assert_identical(actual, expected):
    np.testing.assert_array_equal(actual.rows, expected.rows)
    np.testing.assert_array_equal(actual.traces, expected.traces)


@pytest.fixture
def create_device(request):
    return GpuDevice if request.config.getoption("--gpu") else EmulatedDevice


@pytest.mark.parametrize("name", CASES)
def test_sweeps_agree_with_the_cpu(name, create_device):
    assert_sweeps_agree_with_cpu(name, create_device())


@pytest.mark.parametrize("name", ["2d", "3d", "gated"])
def test_draws_do_not_depend_on_the_repeat_tiling_or_launch_shape(name, create_device):
    def run_on_device(choose_shape=choose_launch_shape, is_tiled=False, **device_attributes):
        device = create_device()
        vars(device).update(device_attributes)
        return run_sweeps(name, lambda _: CudaBackend(device, choose_shape), is_tiled)

    expected = run_on_device()
    assert_identical(run_on_device(), expected)
    assert_identical(run_on_device(is_tiled=True), expected)
    # The emulator has its own launch shape. With 0 shared bytes, all buffers are global.
    attributes = {"thread_count": 96, "shared_bytes": 0, "multiprocessor_count": 1}
    assert_identical(run_on_device(lambda *_: LaunchShape(96, 16), **attributes), expected)


def test_the_gpu_and_the_emulator_are_bit_identical(request):
    if not request.config.getoption("--gpu"):
        pytest.skip("requires --gpu")
    actual = run_sweeps("smoothed", lambda _: CudaBackend(GpuDevice()))
    assert_identical(actual, run_sweeps("smoothed", lambda _: CudaBackend(EmulatedDevice())))


def test_a_removed_barrier_is_detected(monkeypatch, tmp_path):
    def lower_without_barrier(kernel, arguments):
        """Remove the barrier that precedes each leapfrog step."""
        path = lower_kernel(kernel, arguments)
        if kernel is not hmc.update_blocks:
            return path
        function_start = r"(^define [^\n]*_apply_leapfrog_step(?:(?!^define).)*?)"
        pattern = function_start + r"(?:tail )?call void @simt_barrier\(\)[^\n]*"
        text, removed_count = re.subn(pattern, r"\1", path.read_text(), flags=re.M | re.S)
        assert removed_count
        modified_path = tmp_path / f"without-barrier-{path.name}"
        modified_path.write_text(text)
        return modified_path

    monkeypatch.setattr(cuda_backend, "lower_kernel", lower_without_barrier)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        assert_sweeps_agree_with_cpu("2d", EmulatedDevice())


@pytest.mark.parametrize("name", ["smoothed", "3d", "3d-time"])
def test_every_kernel_compiles_to_ptx(name):
    ptx_paths = set()

    class CompilingDevice(EmulatedDevice):
        def prepare_launch(self, ir_path, arguments, shape, block_count, shared_bytes) -> Launch:
            parameters, _ = split_parameters(arguments, lambda array: array.ctypes.data)
            ptx_paths.add(ptx.compile_ptx(ir_path, parameters, LaunchShape(256, 4)))
            return super().prepare_launch(ir_path, arguments, shape, block_count, shared_bytes)

    run_sweeps(name, lambda _: CudaBackend(CompilingDevice()))
    assert len(ptx_paths) == 6
    for path in ptx_paths:
        text = path.read_text()
        assert f".entry {ptx.ENTRY_NAME}(" in text
        assert ".func" not in text  # Nothing is left to link, and nothing is called.
        assert ".local" not in text
