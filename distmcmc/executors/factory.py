"""The choice of an executor from the execution options."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager

from distmcmc.config.execution import ExecutionConfig
from distmcmc.executors.base import Executor
from distmcmc.executors.cluster import ClusterExecutor
from distmcmc.executors.private_ray import PrivateRayExecutor
from distmcmc.executors.threads import ThreadExecutor
from distmcmc.parsing.values import parse_tile_shape


def create_executor(config: ExecutionConfig, dims: Sequence[Hashable] = ()) -> Executor:
    """Return the executor that `config` selects, not yet connected.

    `dims` are the image's axes, for which the tile option is parsed. Without them it is ignored.
    """
    tile_shape = None
    if dims and config.tile is not None:
        tile_shape = parse_tile_shape(config.tile, [str(dim) for dim in dims])
    if config.cluster:
        return ClusterExecutor(config.cluster, config, tile_shape)
    if config.workers:
        return PrivateRayExecutor(config, tile_shape)
    return ThreadExecutor(config, tile_shape)


@contextmanager
def open_executor(config: ExecutionConfig, dims: Sequence[Hashable] = ()) -> Iterator[Executor]:
    """Yield the result of `create_executor`, connected to its runtime."""
    executor = create_executor(config, dims)
    with executor.connect():
        yield executor


def validate_device(config: ExecutionConfig) -> None:
    """Raise `InputError` if `config` selects GPUs that are missing or unusable."""
    if config.device == "cuda":
        with open_executor(config) as executor:
            executor.query_gpus()


def query_memory_limit(config: ExecutionConfig) -> float:
    """Return the bytes for the sampler's arrays: the total memory of the run's GPUs or nodes."""
    with open_executor(config) as executor:
        if gpus := executor.query_gpus():
            return gpus.gpu_count * gpus.free_bytes
        return sum(node.memory_bytes for node in executor.list_nodes())
