"""One node of a private Ray cluster. The process exits when its standard input closes.

    python -m distmcmc.launch.node [--gpus] head PEER NODE_COUNT
    python -m distmcmc.launch.node [--gpus] worker HOST:PORT

The head prints its address, and a second line once NODE_COUNT nodes have joined. PEER is any other
node. The token is read from RAY_AUTH_TOKEN. With --gpus, the node advertises its visible GPUs.

This replaces `ray start`, which queries cloud metadata addresses, looks up the route to a public
address, and binds fixed ports that another user's job may hold.
"""

import os
import select
import signal
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import psutil

from distmcmc.errors import InputError
from distmcmc.executors.ray_internals import RayNode, start_ray_node
from distmcmc.executors.ray_session import RAY_PRIVACY_SETTINGS, create_ray_directory
from distmcmc.executors.resources import detect_local_node

_RAY_SETTINGS = RAY_PRIVACY_SETTINGS | {
    "RAY_AUTH_MODE": "token",
    # Ray then uses the specified IP address, and makes no route lookup.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_worker_niceness": "0",
    # An unresponsive node is declared lost after about 20 s, which is within the actor timeout.
    "RAY_health_check_period_ms": "2000",
    "RAY_health_check_timeout_ms": "5000",
    "RAY_health_check_failure_threshold": "3",
}
_JOIN_TIMEOUT_S = 180
_OBJECT_STORE_BYTES_PER_CORE = 2**27


def main(role: str, peer: str, node_count: str = "", *, has_gpus: bool = False) -> None:
    """Run a "head" or "worker" node until standard input closes."""
    os.environ.update(_RAY_SETTINGS)
    # Slurm sends SIGTERM to every process of a job, and the run needs Ray for its last checkpoint.
    # Ray's processes inherit this signal mask.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    report_file = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Redirect Ray's output, so that the supervisor cannot parse it as a report.
    gpu_count = _count_node_gpus() if has_gpus else 0
    with _manage_node_resources() as directory:
        if role == "head":
            head = _start_node(_find_local_address(peer), None, gpu_count, directory)
            print(head.address, file=report_file)
            joined_count = _wait_for_nodes(head, int(node_count))
            print(format_join_report(joined_count, int(node_count)), file=report_file)
        else:
            head_host = peer.rpartition(":")[0].strip("[]")
            # Hold the handle, so that the node is not garbage-collected.
            _worker = _start_node(_find_local_address(head_host), peer, gpu_count, directory)
        sys.stdin.read()


def format_join_report(joined_count: int, expected_count: int) -> str:
    """Return the line by which the head reports how many nodes have joined."""
    return f"Ray runs on {joined_count} of {expected_count} nodes."


@contextmanager
def _manage_node_resources() -> Iterator[str]:
    """Yield Ray's temporary directory. On exit, kill all child processes and remove it."""
    with create_ray_directory() as directory:
        try:
            yield directory
        finally:
            children = psutil.Process().children(recursive=True)
            for child in children:
                with suppress(psutil.Error):
                    child.kill()
            psutil.wait_procs(children, timeout=5)


def _count_node_gpus() -> int:
    """Return the number of GPUs to advertise, which is 0 for the emulator."""
    from distmcmc.sampling.cuda.devices import count_gpus, is_emulated

    return 0 if is_emulated() else count_gpus()


def _find_local_address(peer: str) -> str:
    """Return this machine's IP address on the route to `peer`. No packet is sent."""
    family, socket_type, _, _, address = socket.getaddrinfo(peer, 1, type=socket.SOCK_DGRAM)[0]
    with socket.socket(family, socket_type) as probe:
        probe.connect(address)
        return str(probe.getsockname()[0])


def _start_node(
    ip_address: str, head_address: str | None, gpu_count: int, directory: str
) -> RayNode:
    machine = detect_local_node()
    object_store_bytes = _OBJECT_STORE_BYTES_PER_CORE * (1 + machine.core_count)
    return start_ray_node(
        ip_address=ip_address,
        head_address=head_address,
        cpu_count=machine.core_count,
        gpu_count=gpu_count,
        memory_bytes=int(machine.memory_bytes),
        object_store_bytes=min(object_store_bytes, int(machine.memory_bytes / 4)),
        directory=directory,
    )


def _wait_for_nodes(head: RayNode, expected_count: int) -> int:
    """Return the node count once all nodes have joined, the timeout expires or stdin closes."""
    deadline = time.monotonic() + _JOIN_TIMEOUT_S
    while (joined_count := head.count_nodes()) < expected_count:
        if time.monotonic() > deadline or select.select([sys.stdin], [], [], 0.2)[0]:
            break
    return joined_count


if __name__ == "__main__":
    has_gpus = sys.argv[1] == "--gpus"
    try:
        main(*sys.argv[1 + has_gpus :], has_gpus=has_gpus)
    except InputError as error:
        sys.exit(f"distmcmc on {socket.gethostname()}: {error}")
