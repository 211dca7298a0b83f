"""Recovery from killed or stopped processes and a full disk; see also `benchmarks.soak`."""

import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

import distmcmc
from tests.support import faults

pytestmark = pytest.mark.filterwarnings("ignore::distmcmc.errors.ResultWarning")

FULL_DISK_SCRIPT = """
import contextlib, pathlib, shutil, sys
from tests.support import faults
mount_point = pathlib.Path(sys.argv[1])

def fill_disk(progress):
    with contextlib.suppress(OSError):
        if progress.sweeps > 60:
            (mount_point / "filler").write_bytes(bytes(2**25))

try:
    faults.run_with_frequent_checkpoints(mount_point / "r.zarr", progress=fill_disk)
    sys.exit("The run completed without ENOSPC.")
except OSError as error:
    assert "No space" in str(error)
(mount_point / "filler").unlink()
faults.run_job(mount_point / "r.zarr")
shutil.copytree(mount_point / "r.zarr", mount_point.parent / "r.zarr")
"""


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """Return the result of the job without faults."""
    return faults.run_job(tmp_path_factory.mktemp("reference") / "r.zarr").load()


def test_comparison_detects_a_different_seed(reference, tmp_path):
    assert not faults.are_results_identical(faults.run_job(tmp_path / "r.zarr", seed=1), reference)


@pytest.mark.parametrize(("seed", "options"), [(0, {}), (4, {}), (0, faults.ACTOR_OPTIONS)])
@pytest.mark.slow
def test_killed_driver_leaves_no_process_and_no_lease(
    seed, options, reference, tmp_path, monkeypatch
):
    for name in [name for name in os.environ if name.startswith("RAY_")]:
        monkeypatch.delenv(name)
    faults.kill_driver(tmp_path / "r.zarr", np.random.default_rng(seed), **options)
    assert faults.are_results_identical(faults.run_job(tmp_path / "r.zarr"), reference)


@pytest.mark.parametrize("signal_name", ["SIGKILL", "SIGSTOP"])
@pytest.mark.slow
def test_run_recovers_from_a_lost_actor(signal_name, reference, tmp_path, ray_cluster, monkeypatch):
    monkeypatch.setattr("distmcmc.executors.actors.ACTOR_TIMEOUT_S", 3)
    random = np.random.default_rng(1)
    fault = faults.signal_actor(tmp_path / "r.zarr", random, signal.Signals[signal_name])
    assert faults.are_results_identical(fault.result, reference)
    faults.wait_for_exit([fault.process], timeout_s=60)


def test_restart_count_is_bounded(tmp_path, ray_cluster, monkeypatch):
    monkeypatch.setattr("distmcmc.pipeline.execution.MAX_CONSECUTIVE_RESTARTS", 1)

    def kill_actors(_):
        for actor in faults.list_actor_processes():
            actor.kill()

    with pytest.raises(distmcmc.DistmcmcError, match=r"2 consecutive times.*resume"):
        faults.run_job(tmp_path / "r.zarr", workers=1, progress=kill_actors)
    assert distmcmc.status(tmp_path / "r.zarr").status == "interrupted"


def test_run_resumes_after_a_full_disk_is_freed(reference, tmp_path):
    mount_point = tmp_path / "disk"
    mount_point.mkdir()
    mount_script = 'mount -t tmpfs -o size=24m none "$0" && exec "$@"'
    command_prefix = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        mount_script,
        mount_point,
    ]
    if subprocess.run(["env", *command_prefix, "true"]).returncode:
        pytest.skip("requires unshare, with permission to mount a tmpfs")
    command = [*command_prefix, sys.executable, "-c", FULL_DISK_SCRIPT, mount_point]
    subprocess.run(command, check=True)
    assert faults.are_results_identical(distmcmc.open_result(tmp_path / "r.zarr"), reference)


def test_sigterm_writes_a_checkpoint_and_prints_the_resume_command(tmp_path):
    np.save(tmp_path / "scan.npy", np.full((30, 30), 9))
    command = "run scan.npy -o r.zarr --fwhm 2px --warmup 0 --draws 9999999 --quiet"
    process = subprocess.Popen(
        [sys.executable, "-m", "distmcmc", *command.split()], cwd=tmp_path, stderr=subprocess.PIPE
    )
    store = tmp_path / "r.zarr"
    while process.poll() is None and not (
        (store / "zarr.json").exists() and distmcmc.status(store).sweeps
    ):
        time.sleep(0.2)
    assert "left" in str(distmcmc.status(store))
    process.terminate()
    _, stderr = process.communicate()
    assert b"distmcmc resume" in stderr.strip().splitlines()[-1]
    assert process.returncode == 128 + signal.SIGTERM
    status = distmcmc.status(store)
    assert status.status == "interrupted"
    assert status.saved_draws > 0
