"""A private Ray uses only loopback addresses. Every socket call of every process is traced.

The runs are in a network namespace without an external route, so even a faulty one sends nothing.
"""

import ipaddress
import os
import re
import shutil
import subprocess
import sys

import pytest

NAMESPACE_COMMAND = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "sh",
]
SOCKET_CALL_PATTERN = re.compile(
    r'(bind|connect|sendto|sendmsg|sendmmsg)\(.*?(?:inet_addr\(|AF_INET6, )"([^"]+)"'
)
SAMPLE_SCRIPT = """
import numpy, distmcmc
counts = numpy.random.default_rng(0).poisson(9, (64, 64))
for _ in range({run_count}):
    result = distmcmc.sample(counts, fwhm="2px", warmup=5, draws=5, workers=2, tile=32)
    assert result.attrs["strip_bytes"]
"""
# Ray's GPU resources are only counters, so this needs no GPU.
GPU_SCRIPT = """
import os
from distmcmc.executors import cluster, private_ray
os.environ.pop("DISTMCMC_CUDA_EMULATOR", None)
os.environ["CUDA_VISIBLE_DEVICES"] = "5,7"
with private_ray.start_private_ray(2, gpu_count=2):
    assert [node.gpu_count for node in cluster.list_cluster_nodes()] == [2]
    gpu_ids = cluster._run_gpu_tasks(lambda: os.environ["CUDA_VISIBLE_DEVICES"], task_count=2)
assert sorted(gpu_ids) == ["5", "7"], gpu_ids
"""


@pytest.fixture
def trace_socket_calls(tmp_path):
    """Return a function that runs Python code and collects its (system call, address) pairs."""
    if (
        not all(map(shutil.which, ("unshare", "ip", "strace")))
        or subprocess.run([*NAMESPACE_COMMAND, "true"]).returncode
    ):
        pytest.skip("needs strace, ip, and unshare with permission to create a network namespace")

    def run_traced(code):
        call_filter = "trace=bind,connect,sendto,sendmsg,sendmmsg"
        log_path = tmp_path / "trace"
        # Remove the settings that another test's Ray may have left in this process.
        unset_options = [f"--unset={name}" for name in os.environ if name.startswith("RAY_")]
        strace = [
            "strace",
            "--seccomp-bpf",
            "-f",
            "-qq",
            "-s",
            "0",
            "-e",
            call_filter,
            "-o",
            log_path,
        ]
        # strace returns only once every process that the code started has ended.
        subprocess.run(
            [*NAMESPACE_COMMAND, "env", *unset_options, *strace, sys.executable, "-c", code],
            check=True,
            timeout=240,
        )
        return set(SOCKET_CALL_PATTERN.findall(log_path.read_text()))

    return run_traced


def select_external_calls(calls):
    def is_loopback(text):
        address = ipaddress.ip_address(text)
        return (getattr(address, "ipv4_mapped", None) or address).is_loopback

    return {(call, address) for call, address in calls if not is_loopback(address)}


@pytest.mark.parametrize(
    "code",
    [
        SAMPLE_SCRIPT.format(run_count=1),
        "import ray" + SAMPLE_SCRIPT.format(run_count=2),
        GPU_SCRIPT,
    ],
    ids=["plain", "ray-first-twice", "gpus"],
)
@pytest.mark.slow
def test_a_private_ray_uses_only_loopback_and_leaves_no_process(trace_socket_calls, code):
    calls = trace_socket_calls(code)
    assert {"bind", "connect"} <= {call for call, _ in calls}
    assert not select_external_calls(calls)


def test_the_trace_detects_a_child_that_binds_all_interfaces(trace_socket_calls):
    code = "import os, socket\nif not os.fork(): socket.socket().bind(('0.0.0.0', 0))"
    assert select_external_calls(trace_socket_calls(code)) == {("bind", "0.0.0.0")}
