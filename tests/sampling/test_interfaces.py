"""The contracts of `Sampler`, `TileState`, `Backend` and `run_chains`."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from distmcmc.errors import DistmcmcError
from distmcmc.kernels import state as kernel_state
from distmcmc.kernels.hmc import update_blocks
from distmcmc.model.prior import MODELS
from distmcmc.model.psf import Psf
from distmcmc.sampling.backend import CpuBackend
from distmcmc.sampling.block_sampler import BlockSampler
from distmcmc.sampling.communicator import Mailbox
from distmcmc.sampling.factory import create_sampler
from distmcmc.sampling.in_memory import run_chains
from distmcmc.sampling.sampler import WorkerAssignment
from distmcmc.sampling.state import STATE_ROW_COUNT, TRACE_NAMES, StateRows
from distmcmc.tiling.blocks import Grid
from tests.support.chains import create_posterior

SHAPE = (32, 64)
PSF = Psf.create_gaussian((1.0, 1.0), SHAPE)
POSTERIOR = create_posterior(np.random.default_rng(0).poisson(20, SHAPE), PSF, MODELS["default"])
GRID = Grid.from_radius(SHAPE, PSF.radius)
ONE_TILE = WorkerAssignment(chain_ids=(0,), tiles=[GRID.image_box], tile_owners=[0])
SAMPLER_NAMES = ["block", "metropolis"]


def get_activity(sampler):
    return sampler.tiles[0].get_activity()


def test_the_kernels_rows_are_in_checkpoint_order():
    for index, name in enumerate(StateRows._fields):
        assert getattr(kernel_state, name.upper()) == index
    assert kernel_state.ACTIVITY == STATE_ROW_COUNT


@pytest.mark.parametrize("sampler_name", SAMPLER_NAMES)
def test_run_chains_returns_traces_and_thinned_records(sampler_name):
    run = run_chains(
        POSTERIOR,
        warmup_sweep_count=5,
        draw_count=7,
        chain_count=2,
        record=get_activity,
        record_interval=3,
        sampler_name=sampler_name,
    )
    assert run.sampler.sweep_count == 12
    assert run.traces.shape == (7, 2, len(TRACE_NAMES))
    totals = np.sum(run.records, axis=(2, 3))
    np.testing.assert_allclose(totals, run.traces[[2, 5], :, TRACE_NAMES.index("total")], rtol=1e-5)


@pytest.mark.parametrize("sampler_name", SAMPLER_NAMES)
def test_running_moments_equal_those_of_the_draws(sampler_name):
    sampler = run_chains(POSTERIOR, warmup_sweep_count=5, sampler_name=sampler_name).sampler
    sampler.tiles[0].reset_moments()
    draws = []
    for _ in range(6):
        sampler.run_sweep()
        draws.append(get_activity(sampler))
    moments = sampler.tiles[0].get_moments(len(draws))
    np.testing.assert_allclose(moments[:, 0], np.mean(draws, 0), rtol=1e-4)
    np.testing.assert_allclose(moments[:, 1], np.var(draws, 0), atol=1e-3)


@pytest.mark.parametrize(
    ("sampler_name", "tile_shape"), [("block", (16, 32)), ("metropolis", None)]
)
def test_exported_state_continues_the_chain_on_other_tiles(sampler_name, tile_shape):
    source = run_chains(POSTERIOR, warmup_sweep_count=9, sampler_name=sampler_name).sampler
    target = run_chains(
        POSTERIOR, warmup_sweep_count=2, sampler_name=sampler_name, tile_shape=tile_shape
    ).sampler
    source_tile = source.tiles[0]
    for tile in target.tiles:
        tile.import_state(source_tile.export_state)
        if tile.step_size_box is not None:
            cells = tile.step_size_box.slices
            tile.import_step_sizes(source_tile.export_step_sizes()[:, :, *cells])
    for key, values in source.scalars.items():
        target.scalars[key][...] = values
    target.sweep_count = source.sweep_count
    target.tuning_sweeps = source.tuning_sweeps
    for _ in range(3):
        np.testing.assert_array_equal(target.run_sweep(), source.run_sweep())
    for tile in target.tiles:
        np.testing.assert_array_equal(
            tile.get_latent_image(), source_tile.get_latent_image(tile.box)
        )


def test_the_block_sampler_allocates_and_launches_through_its_backend():
    call_counts = Counter()

    class CountingBackend(CpuBackend):
        def allocate_array(self, shape):
            call_counts["arrays"] += 1
            return super().allocate_array(shape)

        def bind_kernel(self, kernel, jobs, arrays, layout):
            launch = super().bind_kernel(kernel, jobs, arrays, layout)

            def count_and_launch():
                call_counts[kernel] += len(jobs)
                launch()

            return count_and_launch

    sampler = BlockSampler(POSTERIOR, GRID, ONE_TILE, 0, Mailbox(), CountingBackend)
    sampler.initialize_chains(np.full((1, *SHAPE), 4, np.float32))
    sampler.run_sweep()
    assert call_counts["arrays"] == 2
    assert call_counts[update_blocks] == len(GRID.list_blocks(GRID.image_box, 1).block_id)


def test_a_non_finite_image_raises_an_error_that_names_the_chain():
    images = np.full((3, *SHAPE), 4, np.float32)
    images[2, 5, 5] = np.nan
    sampler = create_sampler("block", POSTERIOR, GRID, replace(ONE_TILE, chain_ids=(1, 2)), 0)
    with pytest.raises(DistmcmcError, match=r"non-finite .*\(chain=2, sweep=0\)"):
        sampler.initialize_chains(images)


def test_an_unknown_sampler_name_is_rejected():
    with pytest.raises(ValueError, match="name='gibbs'"):
        create_sampler("gibbs", POSTERIOR, GRID, ONE_TILE, 0)
