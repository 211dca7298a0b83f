"""Estimates of a run's memory, disk space and duration, and the rejection of oversized runs."""

import math
from bisect import bisect_right
from collections.abc import Callable
from typing import NamedTuple

from dask.utils import format_time

from distmcmc.config import DEFAULT_KEEP_COUNT, SamplerConfig
from distmcmc.errors import InputError
from distmcmc.executors.base import Executor
from distmcmc.pipeline.driver import TYPICAL_DRAW_COUNT
from distmcmc.pipeline.memory_model import ProcessLayout, estimate_memory
from distmcmc.sampling.memory import compute_state_bytes
from distmcmc.sampling.sampler import DeviceName
from distmcmc.sampling.schedule import Schedule
from distmcmc.sampling.warmup import FIRST_ROUND_SWEEPS
from distmcmc.storage.intermediate import estimate_disk_bytes
from distmcmc.tiling.blocks import Grid
from distmcmc.tiling.boxes import Shape

# Below this size of the sampler's arrays, reading the pixels is as fast as joining a cluster.
_EARLY_CHECK_BYTES = 1e9
# The cost of a sweep per pixel on a recent x86 core: for each axis, and for each tap of the PSF.
_AXIS_COST_NS = 15
_TAP_COST_NS = 0.5


class ResourceEstimate(NamedTuple):
    """The expected cost of a run.

    Attributes
    ----------
    memory_bytes
        The peak host memory of all processes together.
    duration_s
        The time on CPUs. It is None on GPUs, whose speeds differ too widely for one model.
    device_bytes
        The device memory of the largest worker, or 0 without GPUs.
    """

    memory_bytes: float
    disk_bytes: float
    duration_s: float | None
    device_bytes: float = 0

    def __str__(self) -> str:
        if self.duration_s is None:
            return (
                f"Expecting {_format_bytes(self.memory_bytes)} of host memory, "
                f"{_format_bytes(self.device_bytes)} on each GPU, and up to "
                f"{_format_bytes(self.disk_bytes)} on disk."
            )
        return (
            f"Expecting {_format_bytes(self.memory_bytes)} of memory, up to "
            f"{_format_bytes(self.disk_bytes)} on disk, and roughly {format_time(self.duration_s)}."
        )


def _format_bytes(byte_count: float) -> str:
    return f"{byte_count / 1e9:,.1f} GB" if byte_count >= 999.5e6 else f"{byte_count / 1e6:.3g} MB"


def choose_retained_draw_count(grid: Grid, config: SamplerConfig, free_bytes: float) -> int:
    """Return `config.keep`, or the largest count up to `DEFAULT_KEEP_COUNT` within the budget.

    The default budget is half of `free_bytes`. Raise `InputError` if the count exceeds the free
    space or an explicit budget.
    """

    def estimate_bytes(keep_count: int) -> int:
        return estimate_disk_bytes(grid, config.chains, Schedule(config.draws, keep_count))

    limit_bytes = min(config.disk_budget or free_bytes, free_bytes)
    target_bytes = limit_bytes if config.disk_budget else free_bytes / 2
    max_count = bisect_right(range(1, DEFAULT_KEEP_COUNT + 1), target_bytes, key=estimate_bytes)
    min_count = 1 if config.disk_budget else DEFAULT_KEEP_COUNT // 10
    keep_count = config.keep or max(max_count, min_count)
    if (required_bytes := estimate_bytes(keep_count)) > limit_bytes:
        raise InputError(
            f"The run may need {_format_bytes(required_bytes)} on disk, but the limit is "
            f"{_format_bytes(limit_bytes)}: lower --keep or --chains, set --draws, raise "
            "--disk-budget, or choose another output."
        )
    return keep_count


def validate_scan_size(
    shape: Shape,
    config: SamplerConfig,
    free_bytes: float,
    query_memory_limit: Callable[[], float],
    device: DeviceName = "cpu",
) -> None:
    """Reject a run that cannot fit in any layout, from the image's `shape` alone."""
    state_bytes = compute_state_bytes(math.prod(shape), len(shape), config.chains)
    if state_bytes > _EARLY_CHECK_BYTES and state_bytes > (limit_bytes := query_memory_limit()):
        required = f"at least {_format_bytes(state_bytes)}"
        build_error = _build_memory_error if device == "cpu" else _build_device_memory_error
        raise build_error(required, _format_bytes(limit_bytes))
    choose_retained_draw_count(Grid.from_single_chunk(shape), config, free_bytes)


def _build_memory_error(required: str, limit: str) -> InputError:
    return InputError(
        f"The run needs {required} of memory, but the limit is {limit}: lower --chains, --keep or "
        "--threads, or use more or larger machines with --cluster or `distmcmc submit`."
    )


def _build_device_memory_error(required: str, limit: str) -> InputError:
    return InputError(
        f"The run needs {required} of GPU memory, but only {limit} is free: lower --chains, use "
        "more GPUs with --workers or --cluster, or use --device cpu."
    )


def validate_device_memory(grid: Grid, executor: Executor, chain_count: int) -> int:
    """Return the device memory of the largest worker, or raise `InputError` if it does not fit."""
    if (gpus := executor.query_gpus()) is None:
        return 0
    device_bytes = gpus.estimate_max_bytes(grid, executor.plan_workers(grid, chain_count))
    if device_bytes > gpus.free_bytes:
        required = _format_bytes(device_bytes) + (" per worker" if gpus.gpu_count > 1 else "")
        raise _build_device_memory_error(required, _format_bytes(gpus.free_bytes))
    return device_bytes


def estimate_resources(
    grid: Grid,
    executor: Executor,
    schedule: Schedule,
    *,
    chain_count: int,
    warmup_sweep_count: int | None,
    matrix_entry_count: int = 0,
) -> ResourceEstimate:
    """Estimate a run's cost on `executor`, and raise `InputError` if it exceeds the memory."""
    device_bytes = validate_device_memory(grid, executor, chain_count)
    groups = executor.plan_workers(grid, chain_count)
    assignments = [assignment for group in groups for assignment in group]
    layout = ProcessLayout(
        assignments,
        task_count=executor.count_tasks(),
        has_actors=executor.has_actors,
        has_remote_tasks=executor.has_remote_tasks,
        has_gpus=executor.config.device == "cuda",
    )
    memory = estimate_memory(grid, chain_count, schedule, layout, matrix_entry_count)
    nodes = executor.list_nodes()
    total_limit_bytes = sum(node.memory_bytes for node in nodes)
    node_limit_bytes = max(node.memory_bytes for node in nodes)
    if memory.total_bytes > total_limit_bytes:
        required = _format_bytes(memory.total_bytes)
        raise _build_memory_error(required, _format_bytes(total_limit_bytes))
    if memory.max_process_bytes > node_limit_bytes:
        required = _format_bytes(memory.max_process_bytes)
        raise _build_memory_error(required, f"{_format_bytes(node_limit_bytes)} on one node")

    disk_bytes = estimate_disk_bytes(grid, chain_count, schedule)
    if layout.has_gpus:
        return ResourceEstimate(memory.total_bytes, disk_bytes, None, device_bytes)
    thread_count = sum(assignment.thread_count for assignment in assignments)
    core_count = min(thread_count, sum(node.core_count for node in nodes))
    if warmup_sweep_count is None:
        warmup_sweep_count = 2 * FIRST_ROUND_SWEEPS
    sweep_count = warmup_sweep_count + (schedule.draw_count or TYPICAL_DRAW_COUNT)
    duration_s = sweep_count * chain_count * _estimate_sweep_duration_s(grid) / core_count
    return ResourceEstimate(memory.total_bytes, disk_bytes, duration_s)


def _estimate_sweep_duration_s(grid: Grid) -> float:
    """Estimate the time of one sweep of one chain on one core."""
    # Each block's convolution also covers a margin of the PSF's radius.
    margin_factor = math.prod(
        1 + 2 * radius / length for radius, length in zip(grid.radius, grid.block, strict=True)
    )
    tap_count = sum(2 * radius + 1 for radius in grid.radius)
    pixel_cost_ns = _AXIS_COST_NS * len(grid.shape) + _TAP_COST_NS * margin_factor * tap_count
    return 1e-9 * pixel_cost_ns * grid.image_box.size
