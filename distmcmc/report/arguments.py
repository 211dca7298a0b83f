"""Load the arguments of the plotting functions, each of which may be an object or a path."""

import os

import xarray as xr

from distmcmc.config.data import ImageSource
from distmcmc.errors import InputError
from distmcmc.formats.axes import has_unnamed_axes, name_axes
from distmcmc.formats.sources import open_source
from distmcmc.pipeline.result import resolve_result
from distmcmc.regions import Measurement, measure_regions
from distmcmc.regions.definition import RegionSource
from distmcmc.storage.accessors import get_variable
from distmcmc.storage.backends import open_storage
from distmcmc.storage.location import ResultOrStore

type ImageOrResult = ImageSource | xr.DataTree


def load_image(source: ImageOrResult) -> xr.DataArray:
    """Load an image from an array or a file, or the posterior mean from a result or its store."""
    if isinstance(source, xr.DataArray):
        return source
    if isinstance(source, xr.DataTree) or (
        isinstance(source, str | os.PathLike) and open_storage(source).read_attributes()
    ):
        return get_variable(resolve_result(source), "maps/mean")
    image = open_source(source)
    return name_axes(image, None) if image.ndim == 2 else image


def load_truth(source: ImageOrResult, result: xr.DataTree) -> xr.DataArray:
    """Load a true image, with the dimensions and coordinates of the maps of `result`."""
    mean = get_variable(result, "maps/mean")
    truth = load_image(source)
    if not has_unnamed_axes(truth) and set(truth.dims) == set(mean.dims):
        truth = truth.transpose(*mean.dims)
    if truth.shape != mean.shape:
        raise InputError(
            f"truth has shape {truth.shape} and the result {mean.shape}: "
            "pass the true image of this scan."
        )
    return xr.DataArray(truth.data, mean.coords, mean.dims)


def load_measurement(
    source: Measurement | ResultOrStore, regions: RegionSource | None
) -> Measurement:
    """Return `source` if it is a `Measurement`, and otherwise measure `regions` in that result."""
    if isinstance(source, Measurement) and regions is None:
        return source
    if isinstance(source, Measurement) or regions is None:
        raise InputError(
            "Pass either a Measurement from `measure_regions`, or a result together with `regions`."
        )
    return measure_regions(source, regions)
