"""An existing Ray cluster, which runs both the actors and the Dask tasks."""

import concurrent.futures
import math
import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from importlib.metadata import version
from typing import override

import dask

from distmcmc.config.execution import ExecutionConfig
from distmcmc.errors import DistmcmcError, InputError
from distmcmc.executors.actors import WorkerLostError, reserve_resources, start_actors
from distmcmc.executors.base import Executor, set_dask_defaults
from distmcmc.executors.gpus import (
    GpuResources,
    count_gpus_per_worker,
    get_device_environment,
    merge_gpu_resources,
    query_local_gpus,
    validate_worker_count,
)
from distmcmc.executors.planning import WorkerGroup, plan_cluster, plan_gpus
from distmcmc.executors.ray_internals import connect_to_ray, override_environment
from distmcmc.executors.ray_session import (
    RAY_PRIVACY_SETTINGS,
    is_connected,
    is_port_open,
    list_cluster_nodes,
    list_live_nodes,
)
from distmcmc.executors.resources import Node
from distmcmc.executors.worker import WorkerPool
from distmcmc.storage.backends import Storage
from distmcmc.storage.layout import WORK_KEY
from distmcmc.storage.lease import Lease, read_lease_record
from distmcmc.storage.run import Run
from distmcmc.tiling.blocks import Grid
from distmcmc.tiling.boxes import Shape

_PROBE_TIMEOUT_S = 120
_MAX_CAUSE_LENGTH = 200


class ClusterExecutor(Executor):
    """The executor for `cluster`. Its `address` is the head node's HOST:PORT, or "auto"."""

    has_actors = True
    has_remote_tasks = True

    def __init__(
        self, address: str, config: ExecutionConfig, tile_shape: Shape | None = None
    ) -> None:
        self.address = address
        self.config = config
        self.tile_shape = tile_shape
        self._gpus: GpuResources | None = None

    @override
    @contextmanager
    def connect(self) -> Iterator[None]:
        """Connect unless already connected. A token comes from Ray's environment variables."""
        if is_connected():
            yield
            return
        host, _, port = self.address.rpartition(":")
        if host and not is_port_open(host, int(port)):  # Ray would retry for minutes.
            raise DistmcmcError(
                f"Cannot connect to {self.address}: check --cluster, and that Ray is running."
            )
        with override_environment(RAY_PRIVACY_SETTINGS):
            import ray

            try:
                connect_to_ray(self.address)
            except (ConnectionError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
                raise DistmcmcError(
                    f"Cannot join the Ray cluster at {self.address} "
                    f"({str(error).splitlines()[0]}): check the address, the Ray version, "
                    "RAY_AUTH_MODE and RAY_AUTH_TOKEN."
                ) from error
            try:
                yield
            finally:
                ray.shutdown()

    @override
    def list_nodes(self) -> list[Node]:
        return list_cluster_nodes()

    @override
    def query_gpus(self) -> GpuResources | None:
        """Probe the GPUs in tasks on the first call. Later calls deduct those of lost nodes."""
        if self.config.device == "cpu":
            return None
        gpu_count = sum(node.gpu_count for node in self._list_gpu_nodes())
        worker_count = self.config.workers or gpu_count
        if self._gpus is None:
            validate_worker_count(worker_count, gpu_count, "the Ray cluster")
            probe_results = _run_gpu_tasks(partial(query_local_gpus, 1), worker_count)
            self._gpus = merge_gpu_resources(probe_results)
        return self._gpus._replace(gpu_count=min(worker_count, gpu_count))

    def _list_gpu_nodes(self) -> list[Node]:
        """List the nodes that have GPUs, and count only those with a core for their actor."""
        nodes = self.list_nodes()
        if not count_gpus_per_worker("cuda"):  # Every node can run the emulator.
            emulator_count = math.ceil((self.config.workers or 1) / len(nodes))
            nodes = [node._replace(gpu_count=emulator_count) for node in nodes]
        gpu_nodes = [
            node._replace(gpu_count=min(node.gpu_count, node.core_count))
            for node in nodes
            if node.gpu_count
        ]
        if not gpu_nodes:
            # Losing the last GPU during a run is no InputError, so that a scheduler retries.
            error_class = InputError if self._gpus is None else DistmcmcError
            raise error_class(
                "The Ray cluster has no GPUs: start a node with --num-gpus, or use --device cpu."
            )
        return gpu_nodes

    @override
    def call_on_gpu[Result](self, function: Callable[[], Result]) -> Result:
        """Use a Ray task, since the driver may run on a head node without a GPU."""
        return _run_gpu_tasks(function, task_count=1)[0]

    @override
    def verify_storage_access(self, lease: Lease) -> None:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        probes = {}
        for node in list_live_nodes():
            strategy = NodeAffinitySchedulingStrategy(node.node_id, soft=False)
            task = ray.remote(_probe_storage).options(num_cpus=0, scheduling_strategy=strategy)
            probes[task.remote(lease.storage, lease.id, node.node_id)] = node.ip_address
        for probe, ip_address in probes.items():
            try:
                node_version = ray.get(probe, timeout=_PROBE_TIMEOUT_S)
            except ray.exceptions.RayTaskError as error:
                cause = str(error.cause).strip().splitlines()[-1][:_MAX_CAUSE_LENGTH]
                raise InputError(
                    f"The node {ip_address} cannot use the store ({cause}): install distmcmc "
                    "there, and grant it access to the store."
                ) from error
            except ray.exceptions.RayError as error:  # No InputError, so that a scheduler retries.
                raise DistmcmcError(
                    f"The node {ip_address} did not respond ({type(error).__name__}): check it, "
                    "and repeat the command."
                ) from error
            if node_version is None:
                raise InputError(
                    f"The node {ip_address} cannot access {lease.storage.address}: put the store "
                    "on a shared file system, or on s3://."
                )
            if node_version != version("distmcmc"):
                raise InputError(
                    f"The node {ip_address} has distmcmc {node_version}: install "
                    f"{version('distmcmc')} there."
                )

    @override
    def count_tasks(self) -> int:
        return sum(node.max_task_count for node in self.list_nodes())

    @override
    def configure_dask(self) -> AbstractContextManager[None]:
        return set_dask_defaults(scheduler=_RayTaskPool(self.count_tasks()))

    @override
    def plan_workers(self, grid: Grid, chain_count: int) -> list[WorkerGroup]:
        config = self.config
        if gpus := self.query_gpus():
            nodes = self._list_gpu_nodes()
            cores_per_gpu = min(node.core_count // node.gpu_count for node in nodes)
            thread_count = config.threads and min(config.threads, cores_per_gpu)
            return plan_gpus(grid, chain_count, gpus, cores_per_gpu, thread_count, self.tile_shape)
        core_counts = [node.core_count for node in self.list_nodes()]
        return plan_cluster(
            grid, chain_count, core_counts, config.workers, config.threads, self.tile_shape
        )

    @override
    def start_workers(
        self, run: Run, groups: list[WorkerGroup]
    ) -> AbstractContextManager[WorkerPool]:
        return start_actors(
            run, groups, self.config.device, cpus_per_actor=groups[0][0].thread_count
        )


def _probe_storage(storage: Storage, lease_id: str, node_id: str) -> str | None:
    """Test a write, and return this node's distmcmc version.

    Return None if the node cannot read the driver's lease, so that the address refers to another
    directory there.
    """
    record = read_lease_record(storage)
    if record is None or record.lease_id != lease_id:
        return None
    probe_key = f"{WORK_KEY}/probe-{node_id}"
    storage.write(probe_key, b"")
    storage.remove(probe_key)
    return version("distmcmc")


def _run_gpu_tasks[Result](function: Callable[[], Result], task_count: int) -> list[Result]:
    """Call `function` in `task_count` Ray tasks, each on its own GPU, once that many are free."""
    import ray
    from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

    gpus_per_task = count_gpus_per_worker("cuda")
    environment = get_device_environment("cuda")

    def call_function() -> Result:
        os.environ.update(environment)
        return _run_dask_task(function)

    # Each task's process exits after its call, which releases the device memory.
    task = ray.remote(max_calls=1, num_cpus=1, num_gpus=gpus_per_task)(call_function)
    try:
        with reserve_resources(task_count, 1, gpus_per_task) as group:
            strategies = map(partial(PlacementGroupSchedulingStrategy, group), range(task_count))
            calls = [task.options(scheduling_strategy=strategy).remote() for strategy in strategies]
            results: list[Result] = ray.get(calls)
            return results
    except ray.exceptions.RayTaskError as error:
        raise error.cause from error
    except (ray.exceptions.RayError, WorkerLostError) as error:
        raise DistmcmcError(
            f"A task on a GPU node failed ({type(error).__name__}): check the nodes, and repeat "
            "the command or continue with `distmcmc resume`."
        ) from error


def _run_dask_task[Result](function: Callable[..., Result], *arguments: object) -> Result:
    """Compute any nested Dask graph synchronously, within the memory budget of one task."""
    with dask.config.set(scheduler="synchronous"):
        return function(*arguments)


class _RayTaskPool(concurrent.futures.Executor):
    """A Dask scheduler backend that submits each task to Ray.

    Tasks request no CPU: the actors reserve all of them, and are idle while tasks run.
    """

    def __init__(self, max_task_count: int) -> None:
        import ray

        self._max_workers = max_task_count  # Dask reads this attribute.
        self._task = ray.remote(_run_dask_task).options(num_cpus=0, scheduling_strategy="SPREAD")

    @override
    def submit[Result](
        self, function: Callable[..., Result], /, *arguments: object, **_: object
    ) -> concurrent.futures.Future[Result]:
        future: concurrent.futures.Future[Result] = self._task.remote(function, *arguments).future()
        return future
