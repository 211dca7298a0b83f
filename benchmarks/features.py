"""Timings of every feature, through Python and the command line, on a small and a large scan.

Run with `python -m benchmarks.features`. Runs are short, so each stage is timed separately. The
scans are the mouse phantom, which was not used to tune the sampler.
"""

import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import chdir
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import ndimage

import distmcmc
from benchmarks.timing import SweepTimer, measure_wall_time
from distmcmc.launch.job import create_job
from distmcmc.model.psf import FWHM_PER_SIGMA

SHAPES = {
    "yx": ((128, 128), (768, 768)),
    "zyx": ((32, 32, 32), (80, 80, 80)),
    "tyx": ((12, 48, 48), (36, 128, 128)),
    "tzyx": ((4, 16, 24, 24), (12, 32, 40, 40)),
}
SHORT_RUN_OPTIONS = {"chains": 2, "warmup": 20, "draws": 20, "keep": 20, "overwrite": True}


class Case(NamedTuple):
    axes: str = "yx"
    sigma: float = 1.3
    peak: float = 100
    options: dict[str, Any] = {}  # noqa: RUF012


CASES = {
    "2D": Case(),
    "narrow PSF": Case(sigma=0.7),
    "wide PSF": Case(sigma=3),
    "measured PSF": Case(options={"fwhm": None, "psf": "psf.npy"}),
    "sparse": Case(peak=0.5),
    "bright": Case(peak=10_000),
    "paper": Case(peak=1000, options={"model": "paper"}),
    "paper-laplace": Case(peak=1000, options={"model": "paper-laplace"}),
    "paper-gaussian": Case(peak=1000, options={"model": "paper-gaussian"}),
    "mask": Case(options={"mask": "mask.npy"}),
    "approximate": Case(options={"noise": "approximate"}),
    "3D": Case("zyx"),
    "2D and time": Case("tyx"),
    "3D and time": Case("tzyx"),
}


def write_inputs(case: Case, shape: tuple[int, ...]) -> None:
    rng = np.random.default_rng(11)
    spatial_shape = shape[1:] if case.axes.startswith("t") else shape
    scene = distmcmc.simulate("mouse", shape=spatial_shape, peak=case.peak, sigma=case.sigma)
    rate = ndimage.gaussian_filter(scene.truth.values, case.sigma)
    if spatial_shape != shape:
        rate = np.multiply.outer(np.sin(np.linspace(0.3, 2.5, shape[0])), rate)
    np.save("scan.npy", rng.poisson(rate))
    np.save("labels.npy", scene.regions.values)
    np.save("mask.npy", rng.random(spatial_shape) > 0.02)
    moffat_kernel = (1 + (np.hypot(*np.mgrid[-7:8, -7:8]) / 2.5) ** 2) ** -3
    np.save("psf.npy", moffat_kernel)


def time_python(*arguments: str) -> float:
    command = [sys.executable, *arguments]
    return measure_wall_time(partial(subprocess.run, command, check=True, capture_output=True))


def time_command(*arguments: str) -> float:
    return time_python("-m", "distmcmc", *arguments)


def time_run(case: Case, shape: tuple[int, ...]) -> dict[str, float]:
    keywords = (
        {"axes": case.axes, "fwhm": f"{case.sigma * FWHM_PER_SIGMA}px"}
        | SHORT_RUN_OPTIONS
        | case.options
    )
    timer = SweepTimer()
    start_time = time.perf_counter()
    distmcmc.sample("scan.npy", "result.zarr", **keywords, progress=timer)
    end_time = time.perf_counter()
    sweep_ns = 1e9 * timer.compute_sweep_time() / SHORT_RUN_OPTIONS["chains"] / np.prod(shape)
    stage_times = {
        "set-up": timer.time_by_sweep[0] - start_time,
        "ns per voxel": sweep_ns,
        "merge": end_time - max(timer.time_by_sweep.values()),
    }
    arguments = create_job("scan.npy", "result.zarr", keywords | {"job": "timed"}).arguments
    return stage_times | {
        "Python": end_time - start_time,
        "command": time_command(*arguments, "--job=other"),
    }


def time_result_operations() -> Iterator[dict[str, Any]]:
    store = "result.zarr"
    draw_count = SHORT_RUN_OPTIONS["draws"] + 1
    operations = {
        "regions": (lambda: distmcmc.measure_regions(store, "labels.npy").table, "labels.npy"),
        "report": (lambda: distmcmc.write_report(store, "a.html", overwrite=True), "-ob.html"),
        "export": (lambda: distmcmc.export(store, "a.nii.gz", overwrite=True), "b.nii.gz"),
        "resume": (
            lambda: distmcmc.resume(store, draws=draw_count, progress=False),
            f"--draws={draw_count + 1}",
        ),
    }
    for name, (function, argument) in operations.items():
        yield {
            "operation": name,
            "Python": measure_wall_time(function),
            "command": time_command(name, store, argument),
        }


def main() -> None:
    warnings.simplefilter("ignore", distmcmc.errors.ResultWarning)
    run_rows = []
    operations = []
    for name, case in CASES.items():
        for size, shape in zip(("small", "large"), SHAPES[case.axes], strict=True):
            with tempfile.TemporaryDirectory() as directory, chdir(directory):
                write_inputs(case, shape)
                if size == "small" and case == Case(case.axes):
                    time_run(case, shape)  # Compile the kernels before timing.
                run_rows.append({"size": size, "case": name} | time_run(case, shape))
                if name in ("2D", "3D and time"):
                    operations += [
                        {"size": size, "case": name} | row for row in time_result_operations()
                    ]
    table = pd.DataFrame(run_rows).sort_values(["size", "ns per voxel"], ascending=False)
    print("Stage times in s and wall time per voxel and sweep, slowest first")
    for rows in table, pd.DataFrame(operations).sort_values("command", ascending=False):
        print(rows.to_string(index=False, float_format="{:.2f}".format), end="\n\n")
    startup_commands = {"--help": ("-m", "distmcmc", "--help"), "import": ("-c", "import distmcmc")}
    for name, arguments in startup_commands.items():
        print(f"{name}: {min(time_python(*arguments) for _ in range(3)):.2f} s")


if __name__ == "__main__":
    main()
