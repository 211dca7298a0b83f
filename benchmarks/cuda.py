"""The CUDA back end compared with the same machine's CPU, for the default model and four chains.

    python -m benchmarks.cuda sweeps     # Wall time of a complete sweep, per pixel and chain.
    python -m benchmarks.cuda run        # From an array of 96³ voxels to a converged result.

Every figure is the median of five repeats, with the kernels already compiled.
"""

import argparse
import os
import statistics
import tempfile
from functools import partial

import numpy as np

import distmcmc
from benchmarks.timing import measure_wall_time
from distmcmc.model.posterior import Posterior
from distmcmc.model.prior import MODELS
from distmcmc.model.psf import Psf
from distmcmc.sampling.cuda.devices import query_gpu
from distmcmc.sampling.in_memory import run_chains
from distmcmc.sampling.sampler import Sampler
from distmcmc.simulation import simulate
from tests.support.chains import copy_chain_state, create_posterior, fit_default_prior

#: The PSF's sigma in pixels, by the shape of the scan.
SWEEP_CASES = {(128, 128): 1.3, (2048, 2048): 1.3, (160, 160, 160): 1.0}
CHAIN_COUNT = 4
WARMUP_SWEEPS = 300
REPEAT_COUNT = 5


def create_organ_posterior(shape: tuple[int, ...], sigma_px: float) -> Posterior:
    counts = simulate("organs", shape=shape, peak=100, sigma=sigma_px, seed=7).counts.values
    psf = Psf.create_gaussian([sigma_px] * len(shape), shape)
    return fit_default_prior(create_posterior(counts, psf, MODELS["default"]))


def measure_sweep_ns(sampler: Sampler, sweep_count: int, repeat_count: int = REPEAT_COUNT) -> float:
    """Return the wall time per pixel, chain and sweep. A sweep ends with a synchronization."""

    def run_sweeps() -> None:
        for _ in range(sweep_count):
            sampler.run_sweep()

    sampler.run_sweep()
    elapsed_s = statistics.median(measure_wall_time(run_sweeps) for _ in range(repeat_count))
    return 1e9 * elapsed_s / sweep_count / CHAIN_COUNT / sampler.tiles[0].box.size


def compare_sweeps() -> None:
    core_count = os.process_cpu_count() or 1
    print(f"| Scan | Smoothing σ | GPU, ns | {core_count} threads, ns | One thread, ns |")
    print("|---|---|---|---|---|")
    for shape, sigma_px in SWEEP_CASES.items():
        posterior = create_organ_posterior(shape, sigma_px)
        start_chains = partial(run_chains, posterior, chain_count=CHAIN_COUNT)
        gpu_sampler = start_chains(warmup_sweep_count=WARMUP_SWEEPS, device="cuda").sampler
        is_small = np.prod(shape) < 10**5
        times_ns = [measure_sweep_ns(gpu_sampler, 200 if is_small else 20)]
        for thread_count in core_count, 1:
            cpu_sampler = start_chains(warmup_sweep_count=0, thread_count=thread_count).sampler
            copy_chain_state(gpu_sampler, cpu_sampler)
            times_ns.append(measure_sweep_ns(cpu_sampler, 20 if is_small else 1))
        name = " × ".join(map(str, shape))
        smoothing = max(posterior.smoothing_sigma_px, default=0)
        cells = " | ".join(f"{time_ns:.3g}" for time_ns in times_ns)
        print(f"| {name} | {smoothing:g} | {cells} |", flush=True)


def compare_runs(devices: tuple[str, ...] = ("cuda", "cpu")) -> None:
    """Time the run that `benchmarks.end_to_end` makes. The CPU's is timed once."""
    scene = simulate("spheres", shape=(96, 96, 96), peak=100, sigma=1.2)

    def time_run(device: str, **options: int) -> float:
        with tempfile.TemporaryDirectory() as directory:
            store = f"{directory}/result.zarr"
            run = partial(distmcmc.sample, scene.counts, store, fwhm=scene.fwhm, device=device)
            elapsed_s = measure_wall_time(partial(run, progress=False, **options))
            status = distmcmc.status(store)
        print(f"{device}: {elapsed_s:.1f} s, {status.saved_sweeps} sweeps. {status.verdict}")
        return elapsed_s

    for device in devices:
        time_run(device, warmup=5, draws=8)  # Compile the kernels.
        times_s = [time_run(device) for _ in range(REPEAT_COUNT if device == "cuda" else 1)]
        print(f"{device}: median {statistics.median(times_s):.1f} s", flush=True)


if __name__ == "__main__":
    studies = {"sweeps": compare_sweeps, "run": compare_runs}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    study = studies[parser.parse_args().study]
    print(query_gpu().name)
    study()
