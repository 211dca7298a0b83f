"""The GPUs of a run. `sampling.cuda` is imported lazily, because a CPU run does not need it."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from distmcmc.errors import DistmcmcError, InputError
from distmcmc.executors.resources import detect_local_node
from distmcmc.sampling.sampler import DeviceName, WorkerAssignment
from distmcmc.tiling.blocks import Grid


class GpuResources(NamedTuple):
    """The GPUs that a run may use, one for each worker. The last three fields are of one GPU."""

    gpu_count: int
    name: str
    free_bytes: float
    multiprocessor_count: int

    def estimate_worker_bytes(self, grid: Grid, assignment: WorkerAssignment) -> int:
        """Estimate the device memory of the worker with `assignment`."""
        from distmcmc.sampling.cuda.memory import estimate_device_bytes

        tile_owners = zip(assignment.tiles, assignment.tile_owners, strict=True)
        tiles = [tile for tile, owner in tile_owners if owner == assignment.rank]
        chain_count = len(assignment.chain_ids)
        return estimate_device_bytes(grid, tiles, chain_count, self.multiprocessor_count)

    def estimate_max_bytes(self, grid: Grid, groups: Sequence[Sequence[WorkerAssignment]]) -> int:
        """Estimate the device memory of the largest worker of a plan."""
        return max(
            self.estimate_worker_bytes(grid, assignment) for group in groups for assignment in group
        )


def count_gpus_per_worker(device: DeviceName) -> int:
    """Return the number of Ray GPU resources that a worker reserves. The emulator needs none."""
    if device == "cpu":
        return 0
    from distmcmc.sampling.cuda.devices import is_emulated

    return 0 if is_emulated() else 1


def get_device_environment(device: DeviceName) -> dict[str, str]:
    """Return the variables with which another process selects the emulator if this one does."""
    if device == "cpu":
        return {}
    from distmcmc.sampling.cuda.devices import EMULATOR_VARIABLE, is_emulated

    return {EMULATOR_VARIABLE: str(int(is_emulated()))}


def query_local_gpus(worker_count: int) -> GpuResources:
    """Describe the first `worker_count` visible GPUs, or raise `InputError` if any is unusable."""
    from distmcmc.sampling.cuda import devices

    if devices.is_emulated():
        free_bytes = detect_local_node().memory_bytes / worker_count
        multiprocessor_count = devices.EmulatedDevice.multiprocessor_count
        return GpuResources(worker_count, "emulator", free_bytes, multiprocessor_count)
    validate_worker_count(worker_count, devices.count_gpus(), "this machine")
    gpus = map(devices.query_gpu, range(worker_count))
    return merge_gpu_resources(
        [GpuResources(1, gpu.name, gpu.free_bytes, gpu.multiprocessor_count) for gpu in gpus]
    )


def merge_gpu_resources(resources: Sequence[GpuResources]) -> GpuResources:
    """Describe several GPUs by the one with the least free memory, as any worker may run on it."""
    smallest = min(resources, key=lambda gpus: gpus.free_bytes)
    return smallest._replace(gpu_count=sum(gpus.gpu_count for gpus in resources))


def validate_worker_count(worker_count: int, gpu_count: int, owner: str) -> None:
    """Reject more workers than the `gpu_count` GPUs of `owner`, such as "this machine"."""
    if worker_count > gpu_count:
        raise InputError(
            f"--workers is {worker_count}, but the GPU count of {owner} is {gpu_count}: with "
            "--device cuda each worker needs its own GPU, so lower --workers."
        )


def release_cached_memory() -> None:
    """Return the device memory that CuPy retains in this process, so that actors can use it."""
    if cupy := sys.modules.get("cupy"):
        cupy.get_default_memory_pool().free_all_blocks()


@contextmanager
def wrap_device_memory_errors() -> Iterator[None]:
    """Convert CuPy's allocation failure, which can occur although the estimate has passed."""
    try:
        yield
    except MemoryError as error:
        if not type(error).__module__.startswith("cupy"):
            raise
        raise DistmcmcError(
            "The GPU is out of memory: stop other programs on it, and continue with `distmcmc "
            "resume`, with more GPUs (--workers or --cluster) or with --device cpu."
        ) from error
