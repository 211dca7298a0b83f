"""The settings, temporary directory and node queries that all uses of Ray share."""

import os
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from distmcmc.errors import DistmcmcError
from distmcmc.executors.resources import Node

#: Environment variables that stop Ray from sending data. It reads most of them once, on import.
RAY_PRIVACY_SETTINGS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled:",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # Otherwise `uv run` uploads the working directory.
}

_CONNECT_TIMEOUT_S = 5


class LiveNode(NamedTuple):
    """A Ray node that has CPUs and accepts connections."""

    node_id: str
    ip_address: str
    resources: Node


def is_connected() -> bool:
    """Return whether this process is connected to Ray, without importing it."""
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


def is_port_open(host: str, port: int) -> bool:
    """Return whether a TCP connection to `host` and `port` succeeds."""
    try:
        socket.create_connection((host.strip("[]"), port), _CONNECT_TIMEOUT_S).close()
    except OSError, UnicodeError:
        return False
    return True


def list_live_nodes() -> list[LiveNode]:
    """List the nodes that can start an actor.

    Ray reports a lost node as alive for up to a minute, so each node's port is checked too.
    """
    import ray

    live_nodes = []
    for entry in ray.nodes():
        ip_address = entry["NodeManagerAddress"]
        cpu_count = int(entry["Resources"].get("CPU", 0)) if entry["Alive"] else 0
        if cpu_count and is_port_open(ip_address, entry["NodeManagerPort"]):
            gpu_count = int(entry["Resources"].get("GPU", 0))
            resources = Node(cpu_count, entry["Resources"].get("memory", 0), gpu_count)
            live_nodes.append(LiveNode(entry["NodeID"], ip_address, resources))
    return live_nodes


def list_cluster_nodes() -> list[Node]:
    """Return the resources of each live node, or raise if there is none."""
    nodes = [node.resources for node in list_live_nodes()]
    if not nodes:
        raise DistmcmcError("The Ray cluster has no CPUs: start a worker node, and resume.")
    return nodes


@contextmanager
def create_ray_directory() -> Iterator[str]:
    """Yield a path for Ray's sockets, logs and spilled objects that only this user can access.

    Ray sets mode 0777 on its directory, so the path is inside a parent of mode 0700.
    """
    base = "/tmp" if os.name == "posix" else None  # TMPDIR may be too long for a socket's path.
    with tempfile.TemporaryDirectory(prefix="ray", dir=base, ignore_cleanup_errors=True) as parent:
        yield str(Path(parent, "ray"))
