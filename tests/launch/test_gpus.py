"""The GPU requests of submitted jobs. No test here starts a scheduler or needs a GPU."""

import io
import os
import shlex
import subprocess
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import yaml

import distmcmc
from distmcmc.launch import allocation


@pytest.fixture(autouse=True)
def hide_cupy(monkeypatch):
    """Make any check for a GPU on the submitting machine fail."""
    monkeypatch.delenv("DISTMCMC_CUDA_EMULATOR", raising=False)
    monkeypatch.setitem(sys.modules, "cupy", None)


def render_script(**options):
    job = distmcmc.submit("slurm", "scan.npy", "out.zarr", fwhm="2px", dry_run=True, **options)
    return shlex.split(job.text)


@pytest.mark.parametrize(
    ("options", "expected_arguments"),
    [
        ({}, ["--gpus-per-node=1"]),
        ({"gpus": 4}, ["--gpus-per-node=4", "--workers=4"]),
        ({"gpus": 4, "workers": 2}, ["--gpus-per-node=4", "--workers=2"]),
        ({"gpus": 4, "nodes": 2}, ["--gpus-per-node=4"]),
        ({"gpus": 2, "sbatch": ["--gres=gpu:a100:2"]}, ["--gres=gpu:a100:2", "--workers=2"]),
    ],
)
def test_a_slurm_job_requests_and_uses_its_gpus(options, expected_arguments):
    arguments = render_script(device="cuda", **options)
    assert "--device=cuda" in arguments
    prefixes = ("--gpus", "--gres", "--workers")
    assert [text for text in arguments if text.startswith(prefixes)] == expected_arguments


def test_a_cpu_job_requests_no_gpu():
    assert not [text for text in render_script() if text.startswith(("--gpus", "--device"))]


def test_a_resumed_job_requests_gpus(run_short_sample):
    result = run_short_sample("scan.npy", output="out.zarr")
    job = distmcmc.submit("slurm", resume=result, draws=20, device="cuda", dry_run=True)
    assert "#SBATCH --gpus-per-node=1" in job.text


@pytest.mark.parametrize("target", [["slurm"], ["kubernetes", "--image=image"]])
@pytest.mark.parametrize(
    ("options", "run_options", "message"),
    [
        (["--gpus=1"], [], "add --device cuda"),
        (["--gpus=8"], ["--device=cuda"], "raise --cpus"),
        (["--nodes=2"], ["--device=cuda", "--workers=3"], "GPU count is 2"),
        ([], ["--device=cuda", "--sampler=metropolis"], "only on the CPU"),
    ],
)
def test_conflicting_options_are_rejected(target, options, run_options, message, run_failing_cli):
    command = ["submit", *target, "--dry-run", "--remote-files", *options]
    run_arguments = ["s3://bucket/scan.npy", "-o", "s3://bucket/out.zarr", "--fwhm=2px"]
    assert message in run_failing_cli(*command, "--", *run_arguments, *run_options)


def test_every_ray_pod_requests_gpus():
    paths = "s3://bucket/scan.npy", "s3://bucket/out.zarr"
    options = {"image": "image", "fwhm": "2px", "dry_run": True, "remote_files": True}
    job = distmcmc.submit("kubernetes", *paths, device="cuda", nodes=2, gpus=3, **options)
    spec = yaml.safe_load(job.text)["spec"]
    cluster = spec["rayClusterSpec"]
    for group in cluster["headGroupSpec"], *cluster["workerGroupSpecs"]:
        resources = group["template"]["spec"]["containers"][0]["resources"]
        assert resources["limits"]["nvidia.com/gpu"] == resources["requests"]["nvidia.com/gpu"]
        assert resources["limits"]["nvidia.com/gpu"] == group["rayStartParams"]["num-gpus"] == "3"
    assert "gpu" not in str(spec["submitterPodTemplate"])


@pytest.mark.parametrize(
    ("device_arguments", "has_gpus"),
    [
        ([], False),
        (["--device=cpu"], False),
        (["--device=cuda"], True),
        (["--device", "cuda"], True),
    ],
)
def test_the_nodes_of_a_job_advertise_gpus_only_for_cuda(device_arguments, has_gpus, monkeypatch):
    commands = []

    def record_command(command, _):
        commands.append(command)
        return nullcontext(SimpleNamespace(stdout=io.BytesIO(b"head:1\n")))

    job_variables = {
        "SLURM_JOB_NUM_NODES": "2",
        "SLURMD_NODENAME": "first",
        "SLURM_CPUS_PER_TASK": "4",
        "SLURM_GPUS_PER_NODE": "a100:2",
    }
    forwarder = SimpleNamespace(run_command=lambda _: 0, received_signals=[])
    monkeypatch.setattr(os, "environ", dict(os.environ) | job_variables)
    monkeypatch.setattr(allocation, "SignalForwarder", lambda: forwarder)
    monkeypatch.setattr(allocation, "run_program", lambda *_: "first second")
    monkeypatch.setattr(allocation, "_run_node_process", record_command)
    monkeypatch.setattr(allocation, "_wait_for_nodes", lambda *_: None)
    assert allocation.main(0, ["run", "scan.npy", *device_arguments]) == 0
    head_command, worker_command = commands
    assert ("--gpus" in head_command) == ("--gpus" in worker_command) == has_gpus
    assert ("--gpus-per-node=a100:2" in worker_command) == has_gpus


def test_a_node_without_a_usable_gpu_exits_before_it_starts_ray(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    command = [sys.executable, "-m", "distmcmc.launch.node", "--gpus", "head", "127.0.0.1", "1"]
    process = subprocess.run(command, input="", capture_output=True, text=True, timeout=120)
    assert process.returncode == 1
    [message] = process.stderr.splitlines()
    assert message.startswith("distmcmc on ")
    assert message.endswith("--device cpu.")
