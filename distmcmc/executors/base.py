"""The interface between the pipeline and a runtime, and the parts that all runtimes share."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import ClassVar, Protocol, override

import dask

from distmcmc.config.execution import ExecutionConfig
from distmcmc.executors.gpus import GpuResources, query_local_gpus
from distmcmc.executors.planning import WorkerGroup
from distmcmc.executors.resources import Node, detect_local_node
from distmcmc.executors.worker import WorkerPool
from distmcmc.storage.lease import Lease
from distmcmc.storage.metadata import WorkerLayout
from distmcmc.storage.run import Run
from distmcmc.tiling.blocks import Grid
from distmcmc.tiling.boxes import Shape


class Executor(Protocol):
    """A runtime for a run's workers and Dask tasks. The choice has no effect on the draws."""

    config: ExecutionConfig
    #: Whether workers are Ray actors, rather than threads of this process.
    has_actors: ClassVar[bool]
    #: Whether Dask tasks run in Ray worker processes, rather than in this process.
    has_remote_tasks: ClassVar[bool]

    def connect(self) -> AbstractContextManager[None]:
        """Connect to the runtime. The other methods must be called inside this context."""

    def list_nodes(self) -> list[Node]:
        """Return the resources of each machine that can run workers."""

    def query_gpus(self) -> GpuResources | None:
        """Return the GPUs for the workers, or None for the device "cpu".

        Raise `InputError` if they are missing or unusable. Their free memory is that of the first
        call, before the run has allocated any.
        """

    def call_on_gpu[Result](self, function: Callable[[], Result]) -> Result:
        """Call a picklable `function` in a process that has a GPU, while no worker is running."""

    def verify_storage_access(self, lease: Lease) -> None:
        """Raise unless every node has this release, and can read and write the leased store."""

    def count_tasks(self) -> int:
        """Return the maximum number of concurrent Dask tasks."""

    def configure_dask(self) -> AbstractContextManager[None]:
        """Run Dask tasks on this runtime, unless the user has set a client or scheduler."""

    def plan_workers(self, grid: Grid, chain_count: int) -> list[WorkerGroup]:
        """Assign the chains and tiles to workers on the nodes that are alive now."""

    def start_workers(
        self, run: Run, groups: list[WorkerGroup]
    ) -> AbstractContextManager[WorkerPool]:
        """Start a worker for each assignment, and stop all of them on exit."""

    def describe_layout(self, groups: list[WorkerGroup]) -> WorkerLayout:
        """Summarize a plan for the store's metadata."""
        assignment = groups[0][0]
        gpus = self.query_gpus()
        return WorkerLayout(
            tile_shape=assignment.tiles[0].shape,
            tile_count=len(assignment.tiles),
            actor_count=sum(map(len, groups)) if self.has_actors else 0,
            actors_per_chain=len(groups[0]) if self.has_actors else 0,
            thread_count=assignment.thread_count * (1 if self.has_actors else len(groups)),
            device=self.config.device,
            gpu_name=gpus.name if gpus else None,
        )


class LocalExecutor(Executor):
    """The base of the executors that use only this machine, and run Dask tasks on threads."""

    has_remote_tasks = False

    def __init__(self, config: ExecutionConfig, tile_shape: Shape | None = None) -> None:
        self.config = config
        self.tile_shape = tile_shape
        self._gpus: GpuResources | None = None

    @override
    def connect(self) -> AbstractContextManager[None]:
        return nullcontext()

    @override
    def list_nodes(self) -> list[Node]:
        return [detect_local_node()]

    @override
    def query_gpus(self) -> GpuResources | None:
        if self.config.device == "cuda" and self._gpus is None:
            self._gpus = query_local_gpus(self.config.workers or 1)
        return self._gpus

    @override
    def call_on_gpu[Result](self, function: Callable[[], Result]) -> Result:
        return function()

    @override
    def verify_storage_access(self, lease: Lease) -> None:
        """Do nothing: acquiring the lease has shown that this machine can write."""

    @override
    def count_tasks(self) -> int:
        node = detect_local_node()
        if self.config.threads:
            node = node._replace(core_count=self.config.threads * (self.config.workers or 1))
        return node.max_task_count

    @override
    def configure_dask(self) -> AbstractContextManager[None]:
        return set_dask_defaults(num_workers=self.count_tasks())


@contextmanager
def set_dask_defaults(**settings: object) -> Iterator[None]:
    """Apply Dask `settings`, unless the user has set a client or scheduler."""
    has_user_scheduler = dask.base.get_scheduler() is not None
    with dask.config.set({} if has_user_scheduler else settings):
        yield
