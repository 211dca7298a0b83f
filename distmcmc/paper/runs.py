"""Sample simulated scans in memory, and compute the errors of their posterior means."""

import tempfile
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import xarray as xr

from distmcmc.api import sample
from distmcmc.config import SamplerConfig
from distmcmc.errors import InputError, ResultWarning
from distmcmc.pipeline.result import resolve_result
from distmcmc.report.arguments import ImageOrResult, load_image
from distmcmc.simulation import simulate
from distmcmc.storage.accessors import get_metadata, get_variable
from distmcmc.storage.location import ResultOrStore

type Results = Mapping[str, ResultOrStore] | ResultOrStore

#: The argument `model` of `sample` for each of the paper's three priors.
PRIORS = {"Gaussian": "paper-gaussian", "Laplace": "paper-laplace", "mixture": "paper"}


def fit(scene: xr.Dataset, model: str, **options: Any) -> xr.DataTree:
    """Sample the posterior of a simulated scan with its true PSF, and load the result into memory.

    Warnings about a poor fit or non-convergence are suppressed, because the experiments cause
    both. The result's attributes and the titles of the plots still report them.

    Parameters
    ----------
    scene
        A scene from `distmcmc.simulate`.
    model
        The name of the model, such as a value of `PRIORS`.
    **options
        Other keyword arguments of `distmcmc.sample`. `progress` defaults to False.

    Returns
    -------
    xarray.DataTree
        The result, as `distmcmc.sample` returns it. Its temporary store has been deleted.
    """
    options = {"fwhm": scene.fwhm, "progress": False} | options
    with (
        tempfile.TemporaryDirectory(prefix="distmcmc-") as directory,
        warnings.catch_warnings(action="ignore", category=ResultWarning),
    ):
        return sample(scene.counts, Path(directory) / "result.zarr", model=model, **options).load()


def load_results(results: Results) -> dict[str, xr.DataTree]:
    """Open each result, by title. A single result or path gets the title "result"."""
    if isinstance(results, xr.DataTree) or not isinstance(results, Mapping):
        return {"result": resolve_result(results)}
    if not results:
        raise InputError("results is empty: pass at least one result.")
    return {title: resolve_result(result) for title, result in results.items()}


def region_errors(image: ImageOrResult, scene: xr.Dataset) -> xr.DataArray:
    """Compute the mean squared error ``mean((image - scene.truth) ** 2)`` in each region.

    Parameters
    ----------
    image
        An estimate with the shape of the scene, as an array or a file, or a result or store whose
        posterior mean is used. NaN pixels are excluded.
    scene
        A scene from `distmcmc.simulate`.

    Returns
    -------
    xarray.DataArray
        The errors in squared counts per pixel, along the dimension `region`: "all" for the whole
        image, followed by the scene's regions by name.
    """
    squared_errors = (load_image(image).astype(float) - scene.truth) ** 2
    masks = [scene.regions == label for label in range(1, len(scene.regions.names) + 1)]
    errors = [float(squared_errors.where(mask).mean()) for mask in [True, *masks]]
    return xr.DataArray(errors, {"region": ["all", *scene.regions.names]}, name="mse")


def score_result(result: xr.DataTree, scene: xr.Dataset) -> xr.Dataset:
    """Return the posterior mean's `mse` by region, and whether the run `converged`."""
    errors = region_errors(get_variable(result, "maps/mean"), scene)
    return xr.Dataset({"mse": errors, "converged": get_metadata(result).is_converged})


def stack_datasets[Label](datasets: Mapping[Label, xr.Dataset], dim: str) -> xr.Dataset:
    """Concatenate `datasets` along the new dimension `dim`, whose coordinate holds their keys."""
    if not datasets:
        raise InputError(f"No {dim} was specified: pass at least one.")
    stacked_dataset = xr.concat(list(datasets.values()), dim, data_vars="all")
    return stacked_dataset.assign_coords({dim: list(datasets)})


def repeat_noise(name: str, seeds: Iterable[int], **options: object) -> xr.Dataset:
    """Fit the paper's three priors to independent noise realisations of one phantom.

    Parameters
    ----------
    name
        The name of a phantom of `distmcmc.simulate`, which is used with its defaults.
    seeds
        The seed of each noise realisation.
    **options
        Keyword arguments of `distmcmc.sample`.

    Returns
    -------
    xarray.Dataset
        `mse` (seed, prior, region) as in `region_errors`, and `converged` (seed, prior).
    """

    def score_priors(scene: xr.Dataset) -> xr.Dataset:
        scores = {
            prior: score_result(fit(scene, model, **options), scene)
            for prior, model in PRIORS.items()
        }
        return stack_datasets(scores, "prior")

    seeds = [SamplerConfig(seed=seed).seed for seed in seeds]
    return stack_datasets({seed: score_priors(simulate(name, seed=seed)) for seed in seeds}, "seed")
