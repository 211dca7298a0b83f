"""The options of each scheduler that `distmcmc.submit` supports."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from distmcmc.config.execution import ExecutionConfig
from distmcmc.config.option import ConfigSection, Option
from distmcmc.config.parsers import IntegerParser, PathParser, RepeatedParser, TextParser
from distmcmc.errors import InputError
from distmcmc.parsing.values import parse_byte_count

# Python and its libraries need more, so a smaller value is a number that lacks its unit.
_MIN_MEMORY_BYTES = 500e6
_MAX_COUNT = 10**6


@dataclass(frozen=True, kw_only=True)
class TargetConfig(ConfigSection):
    """Base class of the options of a scheduler."""

    JOB_DESCRIPTION: ClassVar[str]


@dataclass(frozen=True, kw_only=True)
class AllocationConfig(TargetConfig):
    """The resources that a job requests from a scheduler that allocates nodes."""

    nodes: Option[int] = Option(1, IntegerParser(1, _MAX_COUNT), "Number of nodes.")
    cpus: Option[int] = Option(4, IntegerParser(1, _MAX_COUNT), "CPUs per node.")
    gpus: Option[int | None] = Option(
        None, IntegerParser(1, _MAX_COUNT), "GPUs per node, for --device cuda. The default is 1."
    )
    memory: Option[str | float] = Option(
        "8GB", TextParser(), "Memory per node. With Slurm, none omits --mem.", metavar="SIZE"
    )
    retries: Option[int] = Option(
        10, IntegerParser(0, _MAX_COUNT), "Maximum number of restarts. Each resumes the run."
    )

    @property
    def memory_mib(self) -> int:
        """The memory per node in MiB, rounded up."""
        byte_count = parse_byte_count(self.memory)
        if byte_count is None or byte_count < _MIN_MEMORY_BYTES:
            raise InputError(f"--memory is {self.memory!r}: expected 500MB or more, such as 16GB.")
        return math.ceil(byte_count / 2**20)

    def get_gpus_per_node(self, execution: ExecutionConfig) -> int:
        """Return the GPUs to request per node, or raise `InputError` if the options conflict."""
        if execution.device == "cpu":
            if self.gpus:
                raise InputError(
                    f"--gpus is {self.gpus}, but the run uses the CPU: add --device cuda to the "
                    "run's arguments, or omit --gpus."
                )
            return 0
        gpu_count = self.gpus or 1
        if gpu_count > self.cpus:
            raise InputError(
                f"--gpus is {gpu_count}, but --cpus is {self.cpus}: each GPU needs a CPU, so raise "
                "--cpus."
            )
        if execution.workers and execution.workers > self.nodes * gpu_count:
            raise InputError(
                f"--workers is {execution.workers}, but the job's GPU count is "
                f"{self.nodes * gpu_count}: lower --workers, or raise --gpus or --nodes."
            )
        return gpu_count


@dataclass(frozen=True, kw_only=True)
class SlurmConfig(AllocationConfig):
    """The options of a Slurm batch job."""

    JOB_DESCRIPTION = "a batch job that requeues itself and resumes"

    time: Option[str | None] = Option(
        None,
        TextParser(),
        "Time limit of each attempt: 4h, or in sbatch's format. The default is the partition's.",
    )
    warning: Option[str] = Option(
        "5min",
        TextParser(),
        "Time reserved before the limit to write a checkpoint.",
        metavar="DURATION",
    )
    partition: Option[str | None] = Option(None, TextParser(), "Slurm partition.", metavar="NAME")
    account: Option[str | None] = Option(None, TextParser(), "Slurm account.", metavar="NAME")
    logs: Option[str | os.PathLike[str]] = Option(
        ".", PathParser(), "Directory for distmcmc-JOBID.log.", metavar="DIRECTORY"
    )
    sbatch: Option[Sequence[str]] = Option(
        (),
        RepeatedParser(),
        "Additional sbatch option, such as --sbatch=--qos=long. May be repeated.",
        metavar="OPTION",
    )


@dataclass(frozen=True, kw_only=True)
class RayJobsConfig(TargetConfig):
    """The options of a job on Ray's job server."""

    JOB_DESCRIPTION = "a job to a running Ray cluster, with its token in RAY_AUTH_TOKEN"

    address: Option[str | None] = Option(
        None,
        TextParser(),
        "URL of the job server, such as http://HEAD:8265. The default is RAY_API_SERVER_ADDRESS.",
        metavar="URL",
    )


@dataclass(frozen=True, kw_only=True)
class KubernetesConfig(AllocationConfig):
    """The options of a KubeRay RayJob."""

    JOB_DESCRIPTION = "a KubeRay RayJob with a dedicated cluster"

    image: Option[str | None] = Option(
        None, TextParser(), "Container image with this release of distmcmc."
    )
    namespace: Option[str | None] = Option(
        None, TextParser(), "Kubernetes namespace. The default is kubectl's.", metavar="NAME"
    )
    volume: Option[str | None] = Option(
        None,
        TextParser(),
        "Persistent volume claim to mount in every pod, and its mount point.",
        metavar="CLAIM:DIRECTORY",
    )
    env_secret: Option[str | None] = Option(
        None,
        TextParser(),
        "Secret with environment variables, such as the S3 credentials.",
        metavar="NAME",
    )
    token_secret: Option[str | None] = Option(
        None,
        TextParser(),
        "Secret with Ray's auth_token. By default KubeRay creates one.",
        metavar="NAME",
    )
    service_account: Option[str | None] = Option(
        None, TextParser(), "Service account of the pods.", metavar="NAME"
    )


TARGET_CONFIGS: dict[str, type[TargetConfig]] = {
    "slurm": SlurmConfig,
    "ray": RayJobsConfig,
    "kubernetes": KubernetesConfig,
}
