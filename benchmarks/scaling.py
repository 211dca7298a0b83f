"""Speed-up of one chain of a large scan on two actors or two threads, relative to one actor.

Run with `python -m benchmarks.scaling` on an idle machine. It measures the wall time of the sweeps
after warm-up, through `distmcmc.sample`, including their writes to the store. Two chains with one
thread each are independent, so their speed-up is a reference for the machine's second core.
"""

import argparse
import statistics
import tempfile
import warnings
from typing import Any

import xarray as xr

import distmcmc
from benchmarks.timing import SweepTimer
from distmcmc.simulation import simulate

WARMUP_SWEEPS = 30
DRAW_COUNT = 60


def measure_sweep_time(scene: xr.Dataset, chains: int = 1, **execution_options: Any) -> float:
    """Return the wall time in seconds of one sweep of one chain."""
    timer = SweepTimer()
    options = {"chains": chains, "warmup": WARMUP_SWEEPS, "draws": DRAW_COUNT, "keep": 4}
    options |= {"fwhm": scene.fwhm, "progress": timer} | execution_options
    with tempfile.TemporaryDirectory() as directory, warnings.catch_warnings(action="ignore"):
        distmcmc.sample(scene.counts, f"{directory}/run.zarr", **options)
    return timer.compute_sweep_time(WARMUP_SWEEPS) / chains


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shape", default="2048,2048")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    shape = tuple(map(int, arguments.shape.split(",")))
    scene = simulate("organs", shape=shape, peak=100, sigma=1.3 if len(shape) == 2 else 1.0)
    layouts = {
        "1 actor": {"workers": 1, "threads": 1},
        "2 actors": {"workers": 2, "threads": 1, "tile": (shape[0] // 2, *shape[1:])},
        "2 threads": {"threads": 2},
        "2 chains": {"threads": 2, "chains": 2},
    }
    sweep_times_by_repeat = [
        {name: measure_sweep_time(scene, **options) for name, options in layouts.items()}
        for _ in range(arguments.repeats)
    ]
    for name in layouts:
        sweep_s = statistics.median(times[name] for times in sweep_times_by_repeat)
        speedups = ", ".join(
            f"{times['1 actor'] / times[name]:.2f}" for times in sweep_times_by_repeat
        )
        print(
            f"{name:<10}{sweep_s * 1e3:7.1f} ms per sweep, "
            f"{sweep_s / scene.counts.size * 1e9:5.1f} ns per pixel; speed-up {speedups}"
        )


if __name__ == "__main__":
    main()
