"""Validate a job before it waits in a queue. Nothing is written."""

import math

from distmcmc.errors import InputError
from distmcmc.launch.job import Job
from distmcmc.model.width import convert_fwhm_to_sigma_px
from distmcmc.parsing.values import split_csv_option
from distmcmc.pipeline.preflight import check_submitted_resume, check_submitted_run


def check_options(job: Job) -> None:
    """Validate a new run's forward operator, as far as that is possible without reading a file."""
    if job.scan is None:
        return
    data = job.config.data
    if sum(operator is not None for operator in (data.fwhm, data.psf, data.matrix)) != 1:
        raise InputError("A run needs one forward operator: set one of --fwhm, --psf and --matrix.")
    if data.fwhm is not None:
        # The scan is unknown: assume as many axes as widths, and pixels larger than any width.
        axis_count = max(len(split_csv_option(data.fwhm)), 2)
        convert_fwhm_to_sigma_px(data.fwhm, dict.fromkeys("zyx"[-axis_count:], math.inf))


def check_files(job: Job) -> None:
    """Read the job's inputs and its store, and raise the errors that the run would start with."""
    if job.scan is None:
        check_submitted_resume(job.store, job.config.sampler.draws, job.config.execution)
    else:
        check_submitted_run(job.scan, job.store, job.config)
