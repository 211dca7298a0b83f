"""Rendering and submission of a Slurm batch script, which starts `launch.allocation`."""

import math
import os
import re
import shlex
import sys
from pathlib import Path

from distmcmc.errors import InputError
from distmcmc.launch.job import Job, validate_unicode_text
from distmcmc.launch.programs import run_program
from distmcmc.launch.targets import SlurmConfig
from distmcmc.model.decay import parse_duration

_SIGNAL_TOLERANCE_S = 60  # Slurm may send the time-limit signal this much early.
_MAX_WARNING_S = 65535
_MEMORY_OPTION = re.compile(r"--mem(=|-per-)")  # sbatch accepts only one of these.
_GPU_OPTION = re.compile(r"--gpus[=-]|-G|--gres=(.*,)?gpu\b")
# These configure Slurm's clients. Other SLURM_ variables describe an enclosing job.
_CLIENT_VARIABLES = {
    "SLURM_CLUSTERS",
    "SLURM_CONF",
    "SLURM_CONF_SERVER",
    "SLURM_DEBUG_FLAGS",
    "SLURM_HINT",
    "SLURM_JWT",
    "SLURM_UMASK",
}


def render_job(target: SlurmConfig, job: Job) -> str:
    """Return the batch script of `job`."""
    directives = map(_format_directive, _list_sbatch_options(target, job))
    supervisor = [sys.executable, "-P", "-m", "distmcmc.launch.allocation", str(target.retries)]
    arguments = job.arguments
    execution = job.config.execution
    gpu_count = target.get_gpus_per_node(execution)
    # A job on one node starts no cluster, so by default its run would use only the first GPU.
    if target.nodes == 1 and gpu_count > 1 and execution.workers is None:
        arguments = [*arguments, f"--workers={gpu_count}"]
    command = " \\\n  ".join([shlex.join(supervisor), *map(shlex.quote, arguments)])
    return "\n".join(["#!/bin/sh", *directives, f"exec {command}\n"])


def _list_sbatch_options(target: SlurmConfig, job: Job) -> list[str]:
    limit_s, warning_s = _parse_time_options(target)
    options = {
        "job-name": job.name,
        "nodes": target.nodes,
        "ntasks-per-node": 1,
        "cpus-per-task": target.cpus,
        "gpus-per-node": _format_gpus(target, job),
        "mem": _format_memory(target),
        "time": limit_s and math.ceil(limit_s / 60),
        "partition": target.partition,
        "account": target.account,
        "output": _format_log_pattern(target),
        "open-mode": "append",
        "signal": f"B:USR1@{math.ceil(warning_s)}",
    }
    arguments = [f"--{name}={value}" for name, value in options.items() if value is not None]
    # Without --ignore-pbs, a line of a path that starts with #PBS would be parsed as an option.
    return [*arguments, "--requeue", "--no-kill", "--ignore-pbs", *_parse_extra_options(target)]


def _format_gpus(target: SlurmConfig, job: Job) -> int | None:
    """Return the value of --gpus-per-node, or None for a CPU run or if `sbatch` requests GPUs."""
    if any(map(_GPU_OPTION.match, _parse_extra_options(target))):
        return None
    return target.get_gpus_per_node(job.config.execution) or None


def _format_memory(target: SlurmConfig) -> str | None:
    """Return the value of --mem, or None if `memory` is "none" or `sbatch` requests memory."""
    if str(target.memory).strip().lower() == "none":
        return None
    if any(map(_MEMORY_OPTION.match, _parse_extra_options(target))):
        return None
    return f"{target.memory_mib}M"


def submit_job(target: SlurmConfig, job: Job, script: str) -> tuple[str, str]:
    """Submit `script` with sbatch, and return the job id and a command that monitors the job."""
    # Slurm fails a job silently if its log directory does not exist.
    _get_log_directory(target).mkdir(parents=True, exist_ok=True)
    # SBATCH_ variables override the script's directives, but not the command line.
    command = ["sbatch", "--parsable", *_list_sbatch_options(target, job)]
    output = run_program(
        *command, stdin_text=script, unset_variables=_list_enclosing_job_variables()
    )
    job_id = output.rpartition("\n")[2].partition(";")[0]
    return job_id, f"squeue --job {job_id}"


def _list_enclosing_job_variables() -> set[str]:
    """List the variables of an enclosing job, which sbatch would export to the new job."""
    names = {name for name in os.environ if name.startswith(("SLURM_", "SLURMD_", "SRUN_"))}
    return names - _CLIENT_VARIABLES


def _parse_time_options(target: SlurmConfig) -> tuple[float | None, float]:
    """Return the time limit, if any, and the lead time of the signal, in seconds."""
    warning_s = parse_duration(str(target.warning), "s")
    if not warning_s or warning_s > _MAX_WARNING_S:
        raise InputError(
            f"--warning is {target.warning!r}: expected a duration such as 5min, up to 18h."
        )
    limit_s = None if target.time is None else _parse_time_limit(str(target.time))
    if limit_s is not None and limit_s <= warning_s + _SIGNAL_TOLERANCE_S:
        raise InputError(
            f"--time {target.time} leaves no time before the warning, {target.warning} from the "
            "end: raise --time, or lower --warning."
        )
    return limit_s, warning_s


def _parse_time_limit(text: str) -> float:
    """Convert "4h", or Slurm's M, M:S, H:M:S, D-H, D-H:M or D-H:M:S, to seconds."""
    if match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", text):
        fields = [int(field) for field in match[2].split(":")]
        unit_seconds = (3600, 60, 1) if match[1] or len(fields) == 3 else (60, 1)
        return 86400 * int(match[1] or 0) + sum(
            map(int.__mul__, fields, unit_seconds, strict=False)
        )
    if limit_s := parse_duration(text):
        return limit_s
    raise InputError(f"--time is {text!r}: expected a duration such as 4h, 90min or 1-12:00:00.")


def _get_log_directory(target: SlurmConfig) -> Path:
    return Path(target.logs).expanduser().resolve()


def _format_log_pattern(target: SlurmConfig) -> str:
    if re.search(r"[\\\r\n]", directory := str(_get_log_directory(target))):
        raise InputError(
            f"Slurm cannot write a log in {directory!r}: set --logs to a directory with no "
            "backslash or line break in its path."
        )
    return str(Path(directory.replace("%", "%%"), "distmcmc-%j.log"))


def _parse_extra_options(target: SlurmConfig) -> list[str]:
    extra_options = (
        [target.sbatch] if isinstance(target.sbatch, str) else [*map(str, target.sbatch)]
    )
    for option in extra_options:
        if not re.match(r"--[\w-]+(=|$)|-\w\S*$", option):
            raise InputError(
                f"--sbatch is {option!r}: expected one option, as in --sbatch=--qos=long."
            )
    return extra_options


def _format_directive(argument: str) -> str:
    """Quote an option for #SBATCH: no expansions, but a backslash escapes even within quotes."""
    # sbatch parses "hetjob" or "packjob" anywhere in a line as the start of a heterogeneous job.
    if match := re.search(r"[\r\n]|hetjob|packjob", validate_unicode_text(argument), re.IGNORECASE):
        raise InputError(f"An #SBATCH line cannot contain {match[0]!r}: change {argument!r}.")
    name, _, value = argument.partition("=")
    if shlex.quote(argument) == argument:
        return f"#SBATCH {argument}"
    escaped = re.sub(r'([\\"])', r"\\\1", value or argument)
    return f'#SBATCH {name}="{escaped}"' if value else f'#SBATCH "{escaped}"'
