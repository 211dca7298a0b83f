"""`submit ray` against the job server of a head node started by `ray start`."""

import os
import re
import secrets
import shlex
from importlib.util import find_spec
from pathlib import Path

import pytest
import yaml

import distmcmc
from distmcmc.executors.ray_session import RAY_PRIVACY_SETTINGS
from tests.clusters.hosts import assert_token_is_hidden, wait_until
from tests.clusters.reference_run import assert_matches_reference, format_run_arguments

pytestmark = pytest.mark.cluster

ADDRESS = "http://127.0.0.1:8265"


@pytest.fixture
def token(first_host, tmp_path):
    """Start a head node and return its token. The bootstrap file disables cloud metadata probes."""
    assert find_spec("aiohttp"), "Install the extra named cluster, as .ci/run does."
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    first_host.environment |= RAY_PRIVACY_SETTINGS | {
        "HOME": str(tmp_path),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME", str(Path.home() / ".cache")),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    resource_options = ["--num-cpus=2", "--object-store-memory=200000000"]
    first_host.start_process(
        "head", "ray", "start", "--head", "--block", *resource_options, PYTHONUNBUFFERED="1"
    )
    wait_until(lambda: "Ray runtime started" in first_host.read_logs(), first_host.read_logs)
    return first_host.environment["RAY_AUTH_TOKEN"]


def test_job_submission_requires_the_token(first_host, token, scan, store):
    submit = ["distmcmc", "submit", "ray", f"--address={ADDRESS}", "--", scan, "-o", store]
    submit += format_run_arguments(40, "--tile=48,32")
    rejected = first_host.run_command(*submit, check=False, RAY_AUTH_TOKEN="")
    assert rejected.returncode == 1
    assert re.fullmatch(r"distmcmc: .* set RAY_AUTH_TOKEN .*\n", rejected.stderr)

    submit_output = first_host.run_command(*submit, RAY_ADDRESS="http://127.0.0.1:1").stdout
    job_log = first_host.run_command("sh", "-c", submit_output.splitlines()[1]).stdout
    assert "succeeded" in job_log, job_log
    assert assert_matches_reference(store, 40).attrs["layout"]["actors"] == 2
    assert token not in submit_output + job_log
    assert_token_is_hidden(token, [first_host])
    assert not list(
        first_host.shared_directory.glob("first/tmp/ray/*/runtime_resources/working_dir_files/*")
    )


@pytest.mark.parametrize(
    ("output_name", "expected"), [("scan.npy", "was stopped"), ("scan.npy/a.zarr", "failed")]
)
def test_a_rayjob_stops_after_an_input_error_only(first_host, token, scan, output_name, expected):
    """KubeRay retries a failed job and no stopped one. This runs its submitter's commands."""
    scan = scan.rename(scan.with_name("scan.npy"))
    options = {"image": "image", "volume": f"claim:{first_host.shared_directory}", "fwhm": "2px"}
    output = scan.parent / output_name
    job = distmcmc.submit("kubernetes", scan, output, dry_run=True, remote_files=True, **options)
    spec = yaml.safe_load(job.text)["spec"]
    submit = ["ray", "job", "submit", "--address", ADDRESS, "--submission-id", spec["jobId"]]
    first_host.run_command(
        "bash", "-c", f"{shlex.join(submit)} --no-wait -- {spec['entrypoint']} ;"
    )
    log = first_host.run_command(
        "ray", "job", "logs", "--address", ADDRESS, "--follow", spec["jobId"]
    ).stdout
    assert "distmcmc: " in log
    assert f"Job '{spec['jobId']}' {expected}" in log
