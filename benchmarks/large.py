"""Peak memory and stage times of one chain of a large volume on two actors, from ingest to merge.

Run with `python -m benchmarks.large 128 512`. The input is a Zarr array of tiled phantoms.
"""

import argparse
import tempfile
import threading
import time
import warnings
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import psutil
import zarr

import distmcmc
from benchmarks.timing import SweepTimer
from distmcmc.simulation import simulate
from distmcmc.tiling.boxes import partition_box
from tests.support.faults import list_actor_processes

PHANTOM_AXIS_LENGTH = 128
WARMUP_SWEEPS = 2
DRAW_COUNT = 3


def write_scan(path: Path, axis_length: int) -> None:
    phantom = simulate("organs", shape=(PHANTOM_AXIS_LENGTH,) * 3, peak=100, sigma=1.0).counts
    scan = zarr.create_array(path, shape=(axis_length,) * 3, chunks=(64,) * 3, dtype="uint16")
    for box in partition_box(scan.shape, phantom.shape):
        scan[box.slices] = phantom.values


def measure_run(axis_length: int, directory: Path) -> None:
    write_scan(directory / "scan.zarr", axis_length)
    peak_bytes_by_pid: dict[int, int] = defaultdict(int)
    run_finished = threading.Event()

    def poll_memory() -> None:
        while not run_finished.wait(0.2):
            for process in psutil.Process(), *list_actor_processes():
                with suppress(psutil.Error):
                    rss = process.memory_info().rss
                    peak_bytes_by_pid[process.pid] = max(peak_bytes_by_pid[process.pid], rss)

    threading.Thread(target=poll_memory, daemon=True).start()
    timer = SweepTimer()
    options = {"chains": 1, "warmup": WARMUP_SWEEPS, "draws": DRAW_COUNT, "keep": 1}
    options |= {"axes": "zyx", "fwhm": "2.35px", "workers": 2, "checkpoint_interval": "1d"}
    start_time = time.perf_counter()
    distmcmc.sample(directory / "scan.zarr", directory / "result.zarr", progress=timer, **options)
    merge_s = time.perf_counter() - timer.time_by_sweep[WARMUP_SWEEPS + DRAW_COUNT]
    run_finished.set()

    voxel_count = axis_length**3
    voxel_ns = 1e9 * timer.compute_sweep_time(0, WARMUP_SWEEPS) / voxel_count
    driver_bytes = peak_bytes_by_pid.pop(psutil.Process().pid)
    actor_bytes = list(peak_bytes_by_pid.values())
    print(
        f"{axis_length}³: {voxel_ns:.0f} ns per voxel and sweep; set-up "
        f"{timer.time_by_sweep[0] - start_time:.0f} s, merge {merge_s:.0f} s. Driver "
        f"{driver_bytes / 1e6:.0f} MB; actors {[round(size / 1e6) for size in actor_bytes]} MB, or "
        f"{sum(actor_bytes) / voxel_count:.1f} bytes per voxel including their fixed overhead."
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "axis_lengths", type=int, nargs="+", help=f"multiples of {PHANTOM_AXIS_LENGTH}"
    )
    warnings.simplefilter("ignore", distmcmc.errors.ResultWarning)
    for length in parser.parse_args().axis_lengths:
        with tempfile.TemporaryDirectory() as temporary_directory:
            measure_run(length, Path(temporary_directory))
