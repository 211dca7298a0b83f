"""Fault injection: kill a run's driver or signal one of its actors at a random time.

The checkpoint interval is so short that about half of the faults occur during a checkpoint write.
"""

import multiprocessing
import os
import signal
import threading
import time
import warnings
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import psutil
import xarray as xr

import distmcmc
from distmcmc.pipeline import driver
from distmcmc.simulation import simulate

ACTOR_OPTIONS = {"workers": 2, "threads": 1, "tile": 32}
WARMUP_SWEEP_COUNT = 40
DRAW_COUNT = 80

_CHILD_EXIT_TIMEOUT_S = 30


class ActorFault(NamedTuple):
    """The outcome of `signal_actor`."""

    result: xr.DataTree
    stage: str  # Of the run when the signal was sent.
    process: psutil.Process  # The actor that received the signal.


def run_job(store: Path, **options: object) -> xr.DataTree:
    """Start the reference job in `store`, or resume it. `options` are keywords of `sample`."""
    counts = simulate("organs", shape=(64, 64), peak=50, sigma=1.1).counts
    defaults = {
        "fwhm": "2.6px",
        "job": "soak",
        "chains": 2,
        "warmup": WARMUP_SWEEP_COUNT,
        "draws": DRAW_COUNT,
        "keep": 40,
        "progress": False,
    }
    with warnings.catch_warnings(action="ignore", category=distmcmc.ConvergenceWarning):
        return distmcmc.sample(counts, store, **defaults | options)


def run_with_frequent_checkpoints(store: Path, **options: object) -> xr.DataTree:
    """Call `run_job` with a checkpoint every 30 ms."""
    with mock.patch.object(driver, "BATCH_DURATION_S", 0.02):
        return run_job(store, checkpoint_interval=0.03, **options)


def are_results_identical(result: xr.DataTree, reference: xr.DataTree) -> bool:
    """Return whether every group of `reference` has the same values in `result`."""
    return all(result[group].equals(reference[group]) for group in reference.children)


def get_run_stage(store: Path) -> str:
    """Infer from the files in `store` which stage its run has reached."""
    checkpoint_directories = list(store.glob("work/checkpoints/*"))
    if (store / "posterior").exists():
        return "merge"
    if any(not (directory / "commit.npz").exists() for directory in checkpoint_directories):
        return "checkpoint"
    return "sampling" if (store / "work/start").exists() else "set-up"


def kill_driver(store: Path, rng: np.random.Generator, **options: object) -> str:
    """Run the job in a subprocess, and kill that shortly after a random stage has started.

    Return the stage that was interrupted, once all descendants of the driver have exited.
    """
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["distmcmc.api", __name__])
    process = context.Process(target=run_with_frequent_checkpoints, args=(store,), kwargs=options)
    process.start()
    trigger_keys = ["work/checkpoints"] * 3 + ([] if options else ["work/lock", "posterior"])
    trigger_key = rng.choice(trigger_keys)
    while process.is_alive() and not (store / trigger_key).exists():
        time.sleep(0.005)
    time.sleep(rng.uniform(0, 0.15 if trigger_key == "posterior" else 0.35))
    children = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.join()
    if process.exitcode != -signal.SIGKILL:
        raise RuntimeError(f"The driver exited before SIGKILL (exitcode={process.exitcode}).")
    wait_for_exit(children, _CHILD_EXIT_TIMEOUT_S)
    return get_run_stage(store)


def wait_for_exit(processes: list[psutil.Process], timeout_s: float) -> None:
    """Wait until each of `processes` has exited or is a zombie, or raise `TimeoutError`."""
    deadline = time.monotonic() + timeout_s
    while running_processes := list(filter(is_running, processes)):
        if time.monotonic() > deadline:
            raise TimeoutError(f"{running_processes} still run after timeout_s={timeout_s}.")
        time.sleep(0.1)


def is_running(process: psutil.Process) -> bool:
    """Return whether `process` exists and is not a zombie."""
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def list_actor_processes() -> list[psutil.Process]:
    """List the tile actors among the descendants of this process."""
    actors = []
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            if "".join(child.cmdline()).startswith("ray::TileActor"):
                actors.append(child)
    return actors


def signal_actor(
    store: Path, rng: np.random.Generator, signal_number: int = signal.SIGKILL
) -> ActorFault:
    """Run the job on actors, and send `signal_number` to one of them near a random sweep."""
    trigger_sweep = rng.integers(1, WARMUP_SWEEP_COUNT + DRAW_COUNT // 2)
    stage = None
    actor = None

    def send_signal() -> None:
        nonlocal stage
        os.kill(actor.pid, signal_number)
        stage = get_run_stage(store)

    def schedule_signal(progress) -> None:
        nonlocal actor
        if progress.sweeps >= trigger_sweep and actor is None:
            delay_s = rng.uniform(0, 0.1)
            actor = rng.choice(list_actor_processes())
            threading.Timer(delay_s, send_signal).start()

    result = run_with_frequent_checkpoints(store, progress=schedule_signal, **ACTOR_OPTIONS)
    if stage is None:
        raise RuntimeError(f"The run completed before the signal (trigger_sweep={trigger_sweep}).")
    return ActorFault(result, stage, actor)
