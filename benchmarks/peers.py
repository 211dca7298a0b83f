"""Effective samples per CPU second compared with other exact samplers, for the default model.

Run with `python -m benchmarks.peers`. Each sampler has one chain and one core. The peers start from
a posterior draw, and those that accept a mass matrix receive the posterior variances.
"""

import argparse
import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats

from distmcmc.model.posterior import Posterior
from distmcmc.sampling.in_memory import run_chains
from distmcmc.sampling.sampler import Sampler
from distmcmc.sampling.state import TRACE_NAMES
from tests.support import hamiltonian
from tests.support.chains import CASES, TimedDraws, create_default_posterior
from tests.support.jax_target import JaxTarget


class Peer(NamedTuple):
    run_sampler: Callable[..., TimedDraws]
    warmup_count: int
    draw_count: int


BLOCK_SAMPLER = "distmcmc"
METROPOLIS_SAMPLER = "Table 1"
LIBRARY_PEERS = {  # The slowest come first, so that the process pool is balanced.
    "nutpie NUTS": Peer(hamiltonian.run_nutpie_nuts, 150, 400),
    "NumPyro NUTS": Peer(hamiltonian.run_numpyro_nuts, 50, 400),
    "BlackJAX HMC, 128 steps": Peer(partial(hamiltonian.run_blackjax_hmc, steps=128), 80, 600),
    "BlackJAX HMC, 32 steps": Peer(partial(hamiltonian.run_blackjax_hmc, steps=32), 150, 2000),
}
SWEEP_COUNTS = {
    BLOCK_SAMPLER: {"2d": 20_000, "3d": 10_000},
    METROPOLIS_SAMPLER: {"2d": 20_000, "3d": 5000},
}
QUANTITIES = ["median pixel", "worst 1%", "tau"]
MONITORED_PIXEL_COUNT = 2000


def select_pixels(images: np.ndarray) -> np.ndarray:
    """Return (images, pixels): the same random subset of pixels from each image."""
    indices = np.random.default_rng(0).choice(images[0].size, MONITORED_PIXEL_COUNT, replace=False)
    return images.reshape(len(images), -1)[:, indices]


def time_sweeps(sampler: Sampler, sweep_count: int) -> TimedDraws:
    traces = []
    activity = []
    cpu_seconds = 0.0
    for _ in range(sweep_count):
        start_time = time.process_time()
        traces.append(sampler.run_sweep()[0])
        images = sampler.tiles[0].get_activity()
        cpu_seconds += time.process_time() - start_time
        activity.append(select_pixels(images)[0])
    hyperparameters = dict(zip(TRACE_NAMES, np.transpose(traces), strict=True))
    return TimedDraws(np.array(activity), hyperparameters, cpu_seconds)


def run_library_peer(peer: Peer, case: str, posterior: Posterior, sampler: Sampler) -> TimedDraws:
    """Run `peer`, with its initial point and mass matrix from 1,000 sweeps of `sampler`."""
    density_options = {
        "smoothing_sigma_px": max(posterior.smoothing_sigma_px, default=0),
        "edge_weight_factor": posterior.edges.edge_weight_factor,
        "shrinkage_rate": posterior.prior.tau_g.k * posterior.resolution_cell_count,
    }
    target = JaxTarget("default", posterior.forward.counts, CASES[case].sigma_px, density_options)
    points = []
    for _ in range(1000):
        hyperparameters = dict(zip(TRACE_NAMES, sampler.run_sweep()[0], strict=True))
        latent_image = sampler.tiles[0].get_latent_image()[0]
        points.append(target.convert_to_unconstrained(latent_image, hyperparameters))
    variance = np.var(points, axis=0)
    draws = peer.run_sampler(target, points[-1], variance, peer.warmup_count, peer.draw_count)
    return draws._replace(activity=select_pixels(draws.activity))


def run_sampler(case: str, name: str) -> TimedDraws:
    posterior = create_default_posterior(case)
    sampler = run_chains(posterior, warmup_sweep_count=300).sampler
    if name in LIBRARY_PEERS:
        return run_library_peer(LIBRARY_PEERS[name], case, posterior, sampler)
    if name == METROPOLIS_SAMPLER:
        sampler = run_chains(
            posterior,
            warmup_sweep_count=200,
            sampler_name="metropolis",
            initial_images=sampler.tiles[0].get_latent_image(),
        ).sampler
    return time_sweeps(sampler, SWEEP_COUNTS[name][case])


def measure_efficiency(case: str, name: str) -> dict[str, Any]:
    """Return one row of the table, with ArviZ's bulk ESS per CPU second."""
    draws = run_sampler(case, name)
    pixel_ess = array_stats.ess(draws.activity.T[:, None, :])
    tau = draws.hyperparameters["tau_g"]
    tau_ess = float(array_stats.ess(tau[None]))
    ess_rates = np.array([np.median(pixel_ess), np.quantile(pixel_ess, 0.01), tau_ess])
    ess_rates /= draws.cpu_seconds
    row = {"case": case, "sampler": name, "seconds": draws.cpu_seconds}
    row |= {"steps": draws.steps_per_draw, "mean tau": tau.mean(), "ESS of tau": tau_ess}
    return row | dict(zip(QUANTITIES, ess_rates, strict=True))


def _pin_to_free_core(free_cores: Any) -> None:
    """Pin this process to one core, so that XLA's idle threads add nothing to its CPU time."""
    os.sched_setaffinity(0, {free_cores.get()})


def main(cases: tuple[str, ...] = tuple(CASES)) -> None:
    os.environ["XLA_FLAGS"] = "--xla_cpu_prefer_vector_width=512"  # It makes the peers 8% faster.
    context = multiprocessing.get_context("spawn")
    cores = os.sched_getaffinity(0)
    free_cores = context.Queue()
    for core in cores:
        free_cores.put(core)
    jobs = [(case, name) for name in (*LIBRARY_PEERS, *SWEEP_COUNTS) for case in cases]
    with ProcessPoolExecutor(len(cores), context, _pin_to_free_core, (free_cores,)) as pool:
        table = pd.DataFrame(pool.map(measure_efficiency, *zip(*jobs, strict=True)))
    for case, rows in table.set_index("sampler").groupby("case"):
        shape, sigma_px = CASES[case]
        print(f"\nOrgans, {shape}, sigma {sigma_px} px: ESS per CPU second")
        print(rows.drop(columns="case").to_string(float_format="{:.4g}".format))
        speedups = rows[QUANTITIES].loc[BLOCK_SAMPLER] / rows[QUANTITIES].drop(BLOCK_SAMPLER)
        speedups.loc["The fastest peer"] = speedups.min()
        print(f"Speed-up of {BLOCK_SAMPLER}")
        print(speedups.to_string(float_format="{:.0f}".format))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help="2d, 3d or both")
    main(parser.parse_args().cases)
