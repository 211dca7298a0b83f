"""A private Ray on this machine: bound to loopback, token-authenticated, without telemetry."""

import secrets
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import override

from distmcmc.errors import InputError
from distmcmc.executors.actors import start_actors
from distmcmc.executors.base import LocalExecutor
from distmcmc.executors.gpus import (
    GpuResources,
    count_gpus_per_worker,
    release_cached_memory,
    validate_worker_count,
)
from distmcmc.executors.planning import WorkerGroup, plan_actors, plan_gpus
from distmcmc.executors.ray_internals import (
    list_raylet_pids,
    override_environment,
    start_loopback_ray,
)
from distmcmc.executors.ray_session import (
    RAY_PRIVACY_SETTINGS,
    create_ray_directory,
    is_connected,
    list_cluster_nodes,
)
from distmcmc.executors.resources import detect_local_node
from distmcmc.executors.worker import WorkerPool
from distmcmc.storage.run import Run
from distmcmc.tiling.blocks import Grid

_PRIVATE_RAY_SETTINGS = RAY_PRIVACY_SETTINGS | {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On Linux too, this binds all listeners to loopback.
    "RAY_worker_niceness": "0",  # Actors wait for each other, so none may be starved.
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
}
_OBJECT_STORE_BYTES = 2**28  # It holds little but halo messages.
_CUDA_CONTEXT_BYTES = 600e6  # An allowance for the device memory that each process takes.


class PrivateRayExecutor(LocalExecutor):
    """The executor for `workers` without `cluster`. Ray runs only while the workers do."""

    has_actors = True

    @override
    def query_gpus(self) -> GpuResources | None:
        """Deduct the actors' CUDA contexts: the measurement includes only that of this process."""
        gpus = super().query_gpus()
        context_bytes = _CUDA_CONTEXT_BYTES * count_gpus_per_worker(self.config.device)
        return gpus._replace(free_bytes=max(gpus.free_bytes - context_bytes, 0)) if gpus else None

    @override
    def plan_workers(self, grid: Grid, chain_count: int) -> list[WorkerGroup]:
        core_count = detect_local_node().core_count
        worker_count = self.config.workers or 1
        if gpus := self.query_gpus():
            cores_per_gpu = core_count // worker_count
            return plan_gpus(
                grid, chain_count, gpus, cores_per_gpu, self.config.threads, self.tile_shape
            )
        return plan_actors(
            grid, chain_count, core_count, worker_count, self.config.threads, self.tile_shape
        )

    @override
    @contextmanager
    def start_workers(self, run: Run, groups: list[WorkerGroup]) -> Iterator[WorkerPool]:
        """Start a new Ray with the actors, so that a restart also replaces a failed daemon."""
        actor_count = sum(map(len, groups))
        gpu_count = actor_count * count_gpus_per_worker(self.config.device)
        if gpu_count:
            release_cached_memory()
        with start_private_ray(actor_count, gpu_count):
            nodes = list_cluster_nodes()  # They may be those of a Ray that the caller has started.
            validate_worker_count(gpu_count, sum(node.gpu_count for node in nodes), "Ray")
            cpu_count = sum(node.core_count for node in nodes)
            if cpu_count < actor_count:
                raise InputError(
                    f"Ray has {cpu_count} CPUs for {actor_count} workers: lower --workers."
                )
            with start_actors(run, groups, self.config.device, cpus_per_actor=1) as pool:
                yield pool


@contextmanager
def start_private_ray(cpu_count: int, gpu_count: int = 0) -> Iterator[None]:
    """Start Ray and stop it on exit, unless this process is already connected to one."""
    if is_connected():
        yield
        return
    with override_environment(_PRIVATE_RAY_SETTINGS), create_ray_directory() as directory:
        import ray

        with ExitStack() as reaper_stack:  # The reaper must outlive Ray's shutdown.
            try:
                start_loopback_ray(cpu_count, gpu_count, _OBJECT_STORE_BYTES, directory)
                reaper_stack.enter_context(_start_reaper(Path(directory).parent))
                yield
            finally:
                ray.shutdown(wait_for_processes=True)


def _start_reaper(directory: Path) -> subprocess.Popen[bytes]:
    """Start the process that removes Ray's workers and `directory` when its stdin closes."""
    script_path = Path(__file__).with_name("reaper.py")
    command = [sys.executable, "-P", str(script_path), str(directory)]
    command += map(str, list_raylet_pids())
    return subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
