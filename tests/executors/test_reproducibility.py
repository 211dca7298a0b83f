"""Draws are bit-identical for every tile shape, thread count and worker count."""

import numpy as np
import pytest

from distmcmc.simulation import simulate
from tests.support.agreement import assert_same_draws

MASK = np.ones((77, 150), bool)
MASK[20:60, 40:100] = False  # It excludes entire blocks.

CASES = {
    "2d": ((77, 150), {}, [(32, 64), (32, 150), (64, 64)]),
    "2d-paper": ((77, 150), {"model": "paper"}, [(32, 64), (77, 128)]),
    "2d-masked": ((77, 150), {"mask": MASK, "background": 0.2, "grain": 0}, [(32, 64)]),
    "2d-smoothed": ((77, 150), {"mask": MASK, "grain": 1.9}, [(32, 64)]),
    "2d-wide": ((101, 139), {"fwhm": "9.5px,13px", "grain": 0}, [(26, 48), (101, 96)]),
    "3d": ((19, 27, 37), {"fwhm": "2,2.3,2.6px", "grain": 0.5}, [(8, 8, 16), (16, 27, 32)]),
    "3d-paper": ((19, 27, 37), {"model": "paper"}, [(8, 16, 16)]),
    "3d-wide": ((33, 35, 41), {"fwhm": "5.4px", "grain": 0}, [(14, 28, 16)]),
}


@pytest.mark.parametrize("case", CASES)
def test_draws_are_independent_of_tiles_threads_and_workers(case, run_short_sample, ray_cluster):
    shape, options, tile_shapes = CASES[case]
    counts = simulate("organs", shape=shape, peak=300, sigma=1.2).counts
    reference = run_short_sample(counts, threads=1, **options)
    assert reference["sample_stats/acceptance_rate"].mean() > 0.3
    for name in {"tau_l", "tau_g", "rho"}:
        assert (np.diff(reference["posterior"][name].values) != 0).mean() > 0.8  # Few rejections.
    assert_same_draws(run_short_sample(counts, threads=4, **options), reference)
    for tile in tile_shapes:
        result = run_short_sample(counts, tile=tile, threads=1, **options)
        assert result.attrs["layout"]["tiles"] > 1
        assert_same_draws(result, reference)
    result = run_short_sample(
        counts, tile=tile_shapes[0], workers=2, threads=1 + len(case) % 2, **options
    )
    assert result.attrs["layout"]["actors_per_chain"] == 2
    assert result.attrs["strip_bytes"] > 0
    assert_same_draws(result, reference)


@pytest.mark.parametrize(
    ("options", "actor_count", "actors_per_chain"),
    [
        ({"workers": 1, "threads": 2}, 1, 1),
        ({"workers": 2}, 2, 1),
        ({"workers": 3, "tile": 32}, 3, 3),
        ({"workers": 4}, 4, 2),
    ],
)
def test_draws_are_independent_of_the_worker_groups(
    options, actor_count, actors_per_chain, run_short_sample, ray_cluster
):
    counts = simulate("organs", shape=(77, 150), peak=30, sigma=1.2).counts
    result = run_short_sample(counts, grain=0, **{"threads": None} | options)
    layout = result.attrs["layout"]
    assert (layout["actors"], layout["actors_per_chain"]) == (actor_count, actors_per_chain)
    assert_same_draws(result, run_short_sample(counts, grain=0))


def test_draws_depend_on_the_seed_and_chain_index_but_not_on_the_chain_count(run_short_sample):
    counts = simulate("organs", shape=(20, 30), peak=30, sigma=1.2).counts

    def sample_images(**options):
        return run_short_sample(counts, **options)["images/activity"].values

    two_chains = sample_images()
    np.testing.assert_array_equal(sample_images(chains=3)[:2], two_chains)
    assert (two_chains[0] != two_chains[1]).mean() > 0.99
    assert (two_chains != sample_images(seed=2**40)).mean() > 0.99
