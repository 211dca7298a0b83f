"""CPU time per pixel and effective sample, on a small scan and on a large one.

Run with `python -m benchmarks.size`. The large scan repeats the small one's truth, with new noise.
"""

import time
import warnings

import numpy as np

import distmcmc
from benchmarks.timing import SweepTimer
from distmcmc.simulation import simulate
from tests.support.scenes import simulate_scene

AXIS_LENGTHS = (256, 4096)
PSF_SIGMA_PX = 1.3
CHAIN_COUNT = 2
WARMUP_SWEEPS = 150
DRAW_COUNT = 160


def measure_cpu_time(axis_length: int) -> None:
    """Print the CPU time per pixel of a sweep, and of an effective sample of the median pixel."""
    scene = simulate("mouse", shape=(AXIS_LENGTHS[0],) * 2, peak=100, sigma=PSF_SIGMA_PX)
    truth = np.tile(scene.truth.values, (axis_length // AXIS_LENGTHS[0],) * 2)
    counts = simulate_scene("", truth, PSF_SIGMA_PX, np.random.default_rng(0)).counts
    timer = SweepTimer(time.process_time)
    options = {"chains": CHAIN_COUNT, "warmup": WARMUP_SWEEPS, "draws": DRAW_COUNT, "keep": 2}
    result = distmcmc.sample(counts, fwhm=scene.fwhm, progress=timer, **options)
    sweep_ns = 1e9 * timer.compute_sweep_time(WARMUP_SWEEPS) / CHAIN_COUNT / counts.size
    median_ess = float(np.nanmedian(result["maps/ess"].values))
    sample_ns = sweep_ns * CHAIN_COUNT * DRAW_COUNT / median_ess
    print(f"{axis_length}²: {sweep_ns:.0f} ns per sweep, {sample_ns:.0f} ns per effective sample")


if __name__ == "__main__":
    warnings.simplefilter("ignore", distmcmc.errors.ResultWarning)
    for length in AXIS_LENGTHS:
        measure_cpu_time(length)
