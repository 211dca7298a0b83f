"""The cores and memory available to this process, within the limits of Slurm and cgroups."""

import os
from pathlib import Path
from typing import NamedTuple

import psutil
from dask.system import cpu_count

_MAX_TASK_BYTES = 2**29  # The peak memory of one Dask task of the initialization or the merge.
_CGROUP_ROOT = Path("/sys/fs/cgroup")


class Node(NamedTuple):
    """The resources of one machine."""

    core_count: int
    memory_bytes: float
    gpu_count: int = 0  # Known only for the nodes of a Ray cluster.

    @property
    def max_task_count(self) -> int:
        """The number of concurrent Dask tasks that fit the cores and half of the memory."""
        return max(min(self.core_count, int(self.memory_bytes / 2 / _MAX_TASK_BYTES)), 1)


def detect_local_node() -> Node:
    """Return the lowest of the hardware, Slurm and cgroup limits that apply to this process."""
    core_count = min(
        [cpu_count(), *_read_slurm_limit("CPUS_PER_TASK"), *_read_slurm_limit("CPUS_ON_NODE")]
    )
    slurm_limits_mib = [
        *_read_slurm_limit("MEM_PER_NODE"),
        *(core_count * limit for limit in _read_slurm_limit("MEM_PER_CPU")),
    ]
    memory_limits = [
        psutil.virtual_memory().total,
        *(2**20 * limit for limit in slurm_limits_mib),
        *_read_cgroup_memory_limits(),
    ]
    return Node(core_count, min(memory_limits))


def _read_slurm_limit(name: str) -> list[int]:
    """Return the value of SLURM_`name` in a list, which is empty if there is no such limit."""
    value = os.environ.get(f"SLURM_{name}", "")
    return [int(value)] if value.isdecimal() and int(value) else []


def _read_cgroup_memory_limits() -> list[int]:
    """Return the limits in bytes of this process's cgroup and its ancestors, for v1 and v2."""
    limit_paths = []
    for membership_path in Path("/proc/self").glob("cgroup"):
        for line in membership_path.read_text().splitlines():
            cgroup = Path(line.split(":", 2)[2].lstrip("/"))
            for ancestor in cgroup, *cgroup.parents:
                limit_paths.append(_CGROUP_ROOT / ancestor / "memory.max")
                limit_paths.append(_CGROUP_ROOT / "memory" / ancestor / "memory.limit_in_bytes")
    limits = (path.read_text().strip() for path in limit_paths if path.is_file())
    return [int(limit) for limit in limits if limit.isdecimal()]
