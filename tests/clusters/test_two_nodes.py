"""`--cluster`, on a Ray cluster of two hosts."""

import re
import secrets
import sys

import pytest

from distmcmc.executors.ray_session import RAY_PRIVACY_SETTINGS
from tests.clusters.hosts import assert_token_is_hidden, wait_until
from tests.clusters.reference_run import (
    assert_matches_reference,
    format_run_arguments,
    get_checkpoint_sweep_count,
)

pytestmark = pytest.mark.cluster

DRAWS = 1000
OCCUPY_ONE_CPU = """
import sys, ray
ray.init(sys.argv[1])
ray.util.placement_group([{"CPU": 1}]).wait(120)
print("One CPU is occupied.", flush=True)
sys.stdin.read()
"""


@pytest.fixture
def address(first_host, second_host):
    node_command = [sys.executable, "-m", "distmcmc.launch.node"]
    token = secrets.token_hex(32)
    for host in first_host, second_host:
        host.environment |= {"RAY_AUTH_TOKEN": token, "SLURM_CPUS_PER_TASK": "1"}
    first_host.start_process("head", *node_command, "head", second_host.address, 2)
    address_match = wait_until(
        lambda: re.search(rf"(?m)^{first_host.address}:\d+$", first_host.read_logs()),
        first_host.read_logs,
    )
    second_host.start_process("worker", *node_command, "worker", address_match[0])
    wait_until(lambda: "on 2 of 2 nodes" in first_host.read_logs(), first_host.read_logs)
    return address_match[0]


def assert_rejected(process, message):
    assert process.returncode
    assert message in process.stderr.splitlines()[-1], process.stderr
    assert "Traceback" not in process.stderr


def test_a_run_validates_the_cluster_and_survives_node_loss(
    first_host, second_host, address, scan, store
):
    run = [
        "distmcmc",
        "run",
        scan,
        *format_run_arguments(DRAWS, "--tile=48,32", f"--cluster={address}"),
    ]
    unshared_store = first_host.run_command(*run, "-o", "/tmp/local.zarr", check=False)
    assert_rejected(unshared_store, f"The node {second_host.address} cannot access /tmp/local.zarr")
    assert not (first_host.shared_directory / "first/tmp/local.zarr").exists()
    wrong_token = first_host.run_command(*run, "-o", store, check=False, RAY_AUTH_TOKEN="wrong")
    assert_rejected(wrong_token, "RAY_AUTH_TOKEN")
    closed_port = first_host.run_command(
        *run, "-o", store, f"--cluster={first_host.address}:1", check=False
    )
    assert_rejected(closed_port, "Cannot connect to")

    driver = first_host.start_process("run", *run, "-o", store)
    wait_until(
        lambda: get_checkpoint_sweep_count(store) or driver.poll() is not None, first_host.read_logs
    )
    assert any("TileActor" in command for command in second_host.list_command_lines().values()), (
        first_host.read_logs()
    )
    second_host.power_off()
    assert_token_is_hidden(first_host.environment["RAY_AUTH_TOKEN"], [first_host])
    assert driver.wait(240) == 0, first_host.read_logs()
    assert "Restarting from the last valid checkpoint" in first_host.read_logs()
    assert assert_matches_reference(store, DRAWS).attrs["layout"]["actors"] == 1


def test_a_run_waits_for_a_busy_cluster(first_host, address, scan, store):
    variables = RAY_PRIVACY_SETTINGS | {"RAY_AUTH_MODE": "token"}
    other_client = first_host.start_process(
        "other", sys.executable, "-c", OCCUPY_ONE_CPU, address, **variables
    )
    wait_until(lambda: "One CPU is occupied." in first_host.read_logs(), first_host.read_logs)
    options = format_run_arguments(40, "--tile=48,32", f"--cluster={address}")
    driver = first_host.start_process("run", "distmcmc", "run", scan, "-o", store, *options)
    message = "Waiting for a placement group of 2 CPUs: the Ray cluster has 1 free."
    wait_until(
        lambda: message in first_host.read_logs() or driver.poll() is not None, first_host.read_logs
    )
    assert driver.poll() is None, first_host.read_logs()
    other_client.communicate()
    assert driver.wait(240) == 0, first_host.read_logs()
    assert "Restarting" not in first_host.read_logs()
    assert assert_matches_reference(store, 40).attrs["layout"]["actors"] == 2
