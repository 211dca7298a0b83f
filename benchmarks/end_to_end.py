"""The time from the command to a converged store at default settings, by stage.

python -m benchmarks.end_to_end [SCAN FWHM]    # Simulated scans, or the specified one.
"""

import multiprocessing
import os
import sys
import tempfile
import time
from collections import Counter
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

SCENES = {"mouse": "128,128", "spheres": "96,96,96"}


def _instrument_function(owner: Any, name: str, seconds_by_stage: Counter, stage: str) -> None:
    function = getattr(owner, name)

    def call_with_timer(*arguments: Any, **keywords: Any) -> Any:
        start_time = time.perf_counter()
        try:
            return function(*arguments, **keywords)
        finally:
            seconds_by_stage[stage] += time.perf_counter() - start_time

    setattr(owner, name, call_with_timer)


def _profile_run(scan: str, fwhm: str, store: str, start_time: float) -> None:
    """Run the command and print its stage times. In a new process, imports are included."""
    from distmcmc import status
    from distmcmc.cli import main
    from distmcmc.executors.worker import Worker
    from distmcmc.pipeline import execution
    from distmcmc.pipeline.driver import Driver

    seconds_by_stage: Counter = Counter()
    _instrument_function(Driver, "_run_batch", seconds_by_stage, "sweeps")
    _instrument_function(Worker, "_record_draw", seconds_by_stage, "stored draws")
    _instrument_function(Driver, "_save_checkpoint", seconds_by_stage, "checkpoints")
    _instrument_function(Driver, "_apply_stopping_rule", seconds_by_stage, "checks")
    _instrument_function(execution, "merge_result", seconds_by_stage, "merge")
    with redirect_stdout(None):
        main(["run", scan, "-o", store, "--fwhm", fwhm, "--quiet"])
    total_s = time.time() - start_time
    run_status = status(store)
    seconds_by_stage["stored draws"] /= min(len(os.sched_getaffinity(0)), 4)  # Concurrent writers.
    seconds_by_stage["sweeps"] -= seconds_by_stage["stored draws"]
    seconds_by_stage["start-up and set-up"] = total_s - seconds_by_stage.total()
    print(
        f"{total_s:.1f} s:",
        ", ".join(
            f"{stage} {stage_s / total_s:.1%}" for stage, stage_s in seconds_by_stage.most_common()
        ),
    )
    print(f"{run_status.saved_sweeps} sweeps, {run_status.saved_draws} of them draws.")
    print(run_status.verdict)


def time_run(scan: str, fwhm: str) -> None:
    with tempfile.TemporaryDirectory() as directory:
        arguments = scan, fwhm, f"{directory}/result.zarr", time.time()
        process = multiprocessing.get_context("spawn").Process(target=_profile_run, args=arguments)
        process.start()
        process.join()


def main() -> None:
    from distmcmc.cli import main as run_cli

    for name, shape in SCENES.items():
        with tempfile.TemporaryDirectory() as directory, redirect_stdout(None):
            scan = str(Path(directory, "scan.zarr"))
            run_cli(["simulate", name, "--shape", shape, "--peak=100", "--sigma=1.2", "-o", scan])
            print(f"{name}, {shape}", file=sys.stderr)
            time_run(scan, "2.826px")


if __name__ == "__main__":
    if sys.argv[1:]:
        time_run(*sys.argv[1:])
    else:
        main()
