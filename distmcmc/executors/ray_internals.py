"""Every call to a private Ray API, and every patch of Ray. Check this module when upgrading Ray.

Ray is imported inside the functions, because it reads its environment variables on import.
"""

import logging
import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from importlib import import_module
from typing import TYPE_CHECKING
from unittest import mock

if TYPE_CHECKING:
    from ray._private.node import Node


@contextmanager
def override_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set `variables`, and restore the whole environment afterwards, as Ray also modifies it."""
    with mock.patch.dict(os.environ, variables):
        yield


def _disable_api_server() -> AbstractContextManager[object]:
    """Ray's API server queries cloud metadata addresses, even without dashboard and statistics."""
    from ray._private.node import Node

    return mock.patch.object(Node, "start_api_server")


def _disable_sigterm_handler() -> AbstractContextManager[object]:
    """Ray's SIGTERM handler would exit without a checkpoint, and stay installed after the run."""
    return mock.patch("ray._private.utils.set_sigterm_handler")


def connect_to_ray(address: str) -> None:
    """Connect this process to the existing cluster at `address`."""
    import ray

    with _disable_sigterm_handler():
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)


def start_loopback_ray(
    cpu_count: int, gpu_count: int, object_store_bytes: int, directory: str
) -> None:
    """Start a single-node Ray on loopback with its files in `directory`, and connect to it."""
    import ray
    from ray._private import ray_constants

    # Reload the settings and the token, in case the caller imported Ray before they were set.
    raylet = import_module("ray._raylet")
    raylet.Config.initialize("")
    raylet.AuthenticationTokenLoader.instance().reset_cache()
    with (
        mock.patch.multiple(
            ray_constants, ENABLE_RAY_CLUSTER=False, RAY_ENABLE_UV_RUN_RUNTIME_ENV=False
        ),
        _disable_api_server(),
        _disable_sigterm_handler(),
    ):
        ray.init(
            address="local",
            include_dashboard=False,
            num_cpus=cpu_count,
            num_gpus=gpu_count,
            object_store_memory=object_store_bytes,
            logging_level=logging.ERROR,
            log_to_driver=False,
            _temp_dir=directory,
        )


def list_raylet_pids() -> list[int]:
    """Return the process IDs of the raylets that this process has started."""
    from ray._private.worker import global_worker

    assert global_worker.node is not None, "Ray is not initialized"
    return [entry.process.pid for entry in global_worker.node.all_processes["raylet"]]


class RayNode:
    """A handle on the daemons that `start_ray_node` has started."""

    def __init__(self, node: Node) -> None:
        self._node = node

    @property
    def address(self) -> str:
        """The HOST:PORT of the cluster's head node."""
        return str(self._node.address)

    def count_nodes(self) -> int:
        """Return the number of nodes that have joined the cluster."""
        return len(self._node.get_gcs_client().get_all_node_info())


def start_ray_node(
    *,
    ip_address: str,
    head_address: str | None,
    cpu_count: int,
    gpu_count: int,
    memory_bytes: int,
    object_store_bytes: int,
    directory: str,
) -> RayNode:
    """Start the daemons of one cluster node, which is the head if `head_address` is None.

    Unlike `ray start`, this queries no cloud metadata address, looks up no route to a public
    address, and lets the operating system choose every port. The caller terminates the daemons.
    """
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    parameters = RayParams(
        node_ip_address=ip_address,
        gcs_address=head_address,
        num_cpus=cpu_count,
        num_gpus=gpu_count,
        memory=memory_bytes,
        object_store_memory=object_store_bytes,
        dashboard_agent_listen_port=0,
        include_dashboard=False,
        include_log_monitor=False,  # type: ignore[arg-type]  # Ray annotates it as a string.
        no_monitor=True,
        temp_dir=directory,
    )
    with _disable_api_server():
        return RayNode(Node(parameters, head=head_address is None, shutdown_at_exit=False))
