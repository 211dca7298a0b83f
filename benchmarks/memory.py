"""The peak memory of complete runs, compared with the estimate that each run prints.

Run with `python -m benchmarks.memory [CASE...]`, on Linux. Each case runs the command line in a new
process. The peak is the larger of that process's maximum resident set size and the highest sampled
sum of the proportional set sizes of its process tree, which includes a private Ray. The exit status
is 1 if an estimate is more than 25% from its peak. The estimate excludes the compiler's memory,
so a small scan with the same axes is run first.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil
from dask.utils import parse_bytes

from distmcmc.simulation import simulate

TOLERANCE = 0.25
SAMPLING_INTERVAL_S = 0.1
COMMON_OPTIONS = "--fwhm=2.5px --grain=off --warmup=4 --draws=8 --threads=2"


class Case(NamedTuple):
    shape: tuple[int, ...]
    options: str


VOLUME_OPTIONS = "--axes=zyx"
DYNAMIC_OPTIONS = "--axes=tyx --frame-duration=2"
CASES = {
    "2d-small": Case((128, 128), "--draws=100 --grain=auto"),
    "2d-keep-500": Case((128, 128), "--draws=500 --keep=500"),
    "2d-keep-2000": Case((128, 128), "--draws=2000 --keep=2000"),
    "2d-open-length": Case((256, 256), "--chains=2 --draws=None --warmup=100"),
    "2d-keep-200": Case((512, 512), "--draws=200 --keep=200"),
    "2d-one-thread": Case((512, 512), "--draws=200 --keep=200 --threads=1"),
    "2d-16-chains": Case((1024, 1024), "--chains=16"),
    "2d-large": Case((2048, 2048), ""),
    "2d-large-one-chain": Case((3072, 3072), "--chains=1 --draws=2"),
    "2d-8-threads": Case((2048, 2048), "--threads=8 --chains=2 --draws=2"),
    "2d-metropolis": Case((384, 384), "--sampler=metropolis --model=paper --chains=2"),
    "3d-small": Case((64, 64, 64), f"{VOLUME_OPTIONS} --draws=100"),
    "3d-large": Case((160, 160, 160), f"{VOLUME_OPTIONS} --chains=2"),
    "time": Case((60, 128, 128), f"{DYNAMIC_OPTIONS} --draws=24"),
    "3d-wide-psf": Case((96, 96, 96), f"{VOLUME_OPTIONS} --fwhm=5px --chains=2 --draws=4"),
    "3d-keep-300": Case((40, 64, 64), f"{VOLUME_OPTIONS} --chains=2 --draws=300 --keep=300"),
    "time-3d": Case((8, 32, 64, 64), "--axes=tzyx --frame-duration=2 --time-link=1 --chains=2"),
    "2d-one-actor": Case((128, 128), "--workers=1 --threads=1"),
    "2d-actors": Case((512, 512), "--workers=2 --threads=1 --draws=200 --keep=200"),
    "3d-tiled-actors": Case(
        (160, 160, 160), f"{VOLUME_OPTIONS} --workers=4 --threads=1 --chains=2"
    ),
}


def shrink_case(case: Case) -> Case:
    """Return a short run that compiles the kernels of `case`."""
    shape = tuple(min(length, 24) for length in case.shape)
    return Case(shape, f"{case.options} --warmup=4 --draws=8 --workers=None")


def write_scan(path: Path, shape: tuple[int, ...]) -> None:
    plane = simulate("organs", shape=(128, 128), peak=60, sigma=1.0).truth.values
    tiled_plane = np.tile(plane, [-(-length // 128) for length in shape[-2:]])
    rate = tiled_plane[: shape[-2], : shape[-1]] + 1
    np.save(path, np.random.default_rng(0).poisson(rate, shape).astype(np.uint16))


def read_tree_bytes(root: psutil.Process) -> int:
    total_bytes = 0
    for process in root, *root.children(recursive=True):
        with suppress(psutil.Error):
            total_bytes += process.memory_full_info().pss
    return total_bytes


def measure_case(case: Case, directory: Path) -> tuple[int, int]:
    """Return the estimated and the peak memory, in bytes."""
    scan_path = directory / "scan.npy"
    log_path = directory / "run.log"
    write_scan(scan_path, case.shape)
    options = dict(argument.split("=") for argument in f"{COMMON_OPTIONS} {case.options}".split())
    command = [sys.executable, "-m", "distmcmc", "run", scan_path, "-o", directory / "result.zarr"]
    command += [f"{name}={value}" for name, value in options.items() if value != "None"]
    peak_bytes = 0
    with log_path.open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as process:
        root = psutil.Process(process.pid)
        while not (wait_result := os.wait4(process.pid, os.WNOHANG))[0]:
            peak_bytes = max(peak_bytes, read_tree_bytes(root))
            time.sleep(SAMPLING_INTERVAL_S)
    _, wait_status, usage = wait_result
    estimate_match = re.search(r"Expecting (.+?) of memory", log_path.read_text())
    if wait_status or not estimate_match:
        raise RuntimeError(log_path.read_text())
    return parse_bytes(estimate_match[1]), max(peak_bytes, 1024 * usage.ru_maxrss)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", choices=CASES, metavar="CASE")
    relative_errors = []
    print("| Case | Shape | Estimate, MB | Peak, MB | Error |\n|---|---|---|---|---|")
    for name in parser.parse_args().cases or CASES:
        with tempfile.TemporaryDirectory() as directory:
            measure_case(shrink_case(CASES[name]), Path(directory))
        with tempfile.TemporaryDirectory() as directory:
            estimated_bytes, peak_bytes = measure_case(CASES[name], Path(directory))
        relative_errors.append(estimated_bytes / peak_bytes - 1)
        shape = " × ".join(map(str, CASES[name].shape))
        sizes = f"{estimated_bytes / 1e6:,.0f} | {peak_bytes / 1e6:,.0f}"
        print(f"| {name} | {shape} | {sizes} | {relative_errors[-1]:+.0%} |", flush=True)
    return int(max(map(abs, relative_errors)) > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
