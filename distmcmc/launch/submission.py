"""`submit`: validate a run, render it for a scheduler, and submit it."""

import os
from dataclasses import dataclass, field
from types import ModuleType

from distmcmc.errors import InputError
from distmcmc.launch import kubernetes, ray_jobs, slurm
from distmcmc.launch.checks import check_files, check_options
from distmcmc.launch.job import create_job
from distmcmc.launch.targets import TARGET_CONFIGS
from distmcmc.storage.location import ResultOrStore, get_store_address

# Each module has `render_job(target_config, job)` and `submit_job(target_config, job, text)`.
_SCHEDULERS: dict[str, ModuleType] = {"slurm": slurm, "ray": ray_jobs, "kubernetes": kubernetes}


@dataclass(frozen=True)
class Submission:
    """A submitted job, or the job that a dry run would have submitted.

    Attributes
    ----------
    store : str
        The path or URL of the output store, for `status` and `open_result`.
    text : str
        The Slurm batch script, the Ray job request or the Kubernetes manifest.
    id : str or None
        The scheduler's identifier of the job. None in a dry run.
    follow : str or None
        A shell command that monitors the job. None in a dry run.
    """

    store: str
    text: str = field(repr=False)
    id: str | None = None
    follow: str | None = None


def submit(
    target: str,
    scan: str | os.PathLike[str] | None = None,
    output: str | os.PathLike[str] | None = None,
    *,
    resume: ResultOrStore | None = None,
    dry_run: bool = False,
    remote_files: bool = False,
    **keywords: object,
) -> Submission:
    """Submit a run to a scheduler, and return without waiting for it.

    Parameters
    ----------
    target : {"slurm", "ray", "kubernetes"}
        The scheduler: Slurm, Ray's job server, or Kubernetes with KubeRay.
    scan, output : path, optional
        The input and the output store of a new run, as paths or s3:// URLs that the cluster can
        access. Nothing is uploaded.
    resume : path or xarray.DataTree, optional
        The store or result of a run to resume, instead of `scan` and `output`.
    dry_run : bool, default False
        Whether to validate and render the job without submitting it.
    remote_files : bool, default False
        Whether only the cluster can access the files. They are then not validated here.
    **keywords
        The keywords of `sample` or `resume`, with paths instead of arrays, and those of the target:

        - slurm: nodes, cpus, gpus, memory, retries, time, warning, partition, account, logs, sbatch
        - ray: address
        - kubernetes: nodes, cpus, gpus, memory, retries, image, namespace, volume, env_secret,
          token_secret, service_account

        `distmcmc submit TARGET --help` describes them.

    Returns
    -------
    Submission
        The job's store, its rendered text, its identifier and a command that monitors it.

    Examples
    --------
    >>> job = submit("slurm", "scan.dcm", "result.zarr", fwhm="7.5mm", time="4h")  # doctest: +SKIP
    >>> distmcmc.status(job.store)  # doctest: +SKIP
    """
    if target not in TARGET_CONFIGS:
        raise InputError(f"target is {target!r}: expected one of {', '.join(TARGET_CONFIGS)}.")
    keywords = {name: value for name, value in keywords.items() if value is not None}
    target_config = TARGET_CONFIGS[target].from_options(keywords)
    target_options = target_config.get_options()
    run_keywords = {name: value for name, value in keywords.items() if name not in target_options}
    if resume is None and scan is not None and output is not None:
        job = create_job(scan, output, run_keywords)
    elif resume is not None and scan is None and output is None:
        job = create_job(None, get_store_address(resume), run_keywords)
    else:
        raise InputError("Pass either scan and output, or resume=STORE.")
    check_options(job)
    text = _SCHEDULERS[target].render_job(target_config, job)
    if not remote_files:
        check_files(job)
    if dry_run:
        return Submission(job.store, text)
    job_id, monitor_command = _SCHEDULERS[target].submit_job(target_config, job, text)
    return Submission(job.store, text, job_id, monitor_command)
