"""`sample` and `resume`, whose keywords and their descriptions come from `distmcmc.config`."""

from dataclasses import dataclass

import xarray as xr

from distmcmc.config import RunConfig
from distmcmc.config.data import ImageSource
from distmcmc.config.run import ResumeOptions, RunOptions, reject_unknown_keywords
from distmcmc.config.signature import declare_parameters
from distmcmc.pipeline.run import resume_run, start_run
from distmcmc.storage.location import ResultOrStore


@dataclass(frozen=True)
class _SampleParameters(RunOptions):
    """The signature of `sample`."""

    scan: ImageSource
    output: ResultOrStore | None = None


@dataclass(frozen=True)
class _ResumeParameters(ResumeOptions):
    """The signature of `resume`."""

    store: ResultOrStore


@declare_parameters(_SampleParameters)
def sample(
    scan: ImageSource, output: ResultOrStore | None = None, **options: object
) -> xr.DataTree:
    """Sample the posterior distribution of the activity, given a scan of photon counts.

    Set exactly one of `fwhm`, `psf` and `matrix`.

    Parameters
    ----------
    scan : path or array
        A path or s3:// URL, a DataArray from `read`, or a NumPy, Dask or Zarr array. Its axes are
        (y, x) or (z, y, x), optionally preceded by a time or gate axis.
    output : path or xarray.DataTree, optional
        The Zarr store to create: a path, an s3:// URL, or an earlier result to use the store of.
        The default is a temporary store that is deleted when Python exits.

    Returns
    -------
    xarray.DataTree
        The result, as `open_result` returns it.

    Raises
    ------
    InputError
        If an input or an option is invalid, or the run does not fit in memory or on disk.
    """
    return start_run(scan, output, RunConfig.from_options(options))


@declare_parameters(_ResumeParameters)
def resume(store: ResultOrStore, **options: object) -> xr.DataTree:
    """Resume a run from its latest checkpoint, or extend a complete run.

    The draws are identical to those of an uninterrupted run. The execution options may differ
    from those that the run was started with, but on another `device` the draws differ in rounding.

    Parameters
    ----------
    store : path or xarray.DataTree
        The output of `sample`: its path or s3:// URL, or the result. The store contains all inputs,
        so the original files are not needed.

    Returns
    -------
    xarray.DataTree
        The result, as `open_result` returns it.
    """
    reject_unknown_keywords(options, ResumeOptions.get_options())
    config = RunConfig.from_options(options)
    return resume_run(store, config.sampler.draws, config.execution)
