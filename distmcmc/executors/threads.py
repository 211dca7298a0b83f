"""Workers on threads of the calling process. They run in parallel, as kernels release the GIL."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import override

from distmcmc.executors.base import LocalExecutor
from distmcmc.executors.planning import WorkerGroup, plan_gpus, plan_threads
from distmcmc.executors.resources import detect_local_node
from distmcmc.executors.worker import Worker, WorkerPool
from distmcmc.storage.run import Run
from distmcmc.tiling.blocks import Grid


class ThreadExecutor(LocalExecutor):
    """The default executor. Each worker holds all tiles of its chains, so it sends no messages."""

    has_actors = False

    @override
    def plan_workers(self, grid: Grid, chain_count: int) -> list[WorkerGroup]:
        core_count = detect_local_node().core_count
        thread_count = self.config.threads
        if gpus := self.query_gpus():
            return plan_gpus(grid, chain_count, gpus, core_count, thread_count, self.tile_shape)
        return plan_threads(grid, chain_count, core_count, thread_count, self.tile_shape)

    @override
    @contextmanager
    def start_workers(self, run: Run, groups: list[WorkerGroup]) -> Iterator[WorkerPool]:
        device = self.config.device
        with ThreadPoolExecutor(len(groups)) as thread_pool:
            workers = list(thread_pool.map(lambda group: Worker(run, group[0], device), groups))

            def map_workers[Result](function: Callable[[Worker], Result]) -> list[Result]:
                return list(thread_pool.map(function, workers))

            yield WorkerPool(groups, map_workers)
