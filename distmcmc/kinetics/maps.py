"""Voxelwise Patlak and Logan maps, fitted in each retained draw, one chunk at a time."""

import numpy as np
import xarray as xr

from distmcmc.kinetics.models import PARAMETER_UNITS, KineticModel, fit_graphical_model
from distmcmc.regions.summaries import DRAW_DIMS
from distmcmc.sampling.diagnostics.draws import compute_quantiles
from distmcmc.storage.accessors import get_variable

_MAX_CHUNK_BYTES = 2**25
_DESCRIPTIONS = {"mean": "median", "lower": "2.5% quantile", "upper": "97.5% quantile"}


def compute_parameter_maps(
    result: xr.DataTree, model: KineticModel, frame_factors: np.ndarray, weights: np.ndarray
) -> xr.DataTree:
    """Return `result` with only the maps of the model's first parameter, computed into memory."""
    images = get_variable(result, "images/activity").chunk()
    name, units = next(iter(PARAMETER_UNITS[model.name].items()))

    def label_input(values: np.ndarray) -> xr.DataArray:
        return xr.DataArray(values, dims=(*DRAW_DIMS, "time")[-values.ndim :])

    def fit_chunk(tissue: np.ndarray, means: np.ndarray, integrals: np.ndarray) -> np.ndarray:
        tissue = tissue * frame_factors
        fit = fit_graphical_model(model.name, tissue, means, integrals, weights, model.frames)
        return fit.parameters[name]

    def summarise_chunk(draws: np.ndarray) -> np.ndarray:
        pooled_draws = np.moveaxis(draws.reshape(*draws.shape[:-2], -1), -1, 0)
        return np.stack(compute_quantiles(pooled_draws, (0.5, 0.025, 0.975)), -1)

    draws = xr.apply_ufunc(
        fit_chunk,
        _join_chunks(images, "time"),
        label_input(model.input_means),
        label_input(model.input_integrals),
        input_core_dims=[["time"]] * 3,
        dask="parallelized",
        output_dtypes=[float],
    )
    statistics = xr.apply_ufunc(
        summarise_chunk,
        _join_chunks(draws, *DRAW_DIMS),
        input_core_dims=[list(DRAW_DIMS)],
        output_core_dims=[["statistic"]],
        dask="parallelized",
        output_dtypes=[float],
        dask_gufunc_kwargs={"output_sizes": {"statistic": len(_DESCRIPTIONS)}},
    ).compute()
    maps = {
        key: statistics.isel(statistic=index)
        .astype(np.float32)
        .drop_attrs(deep=False)
        .assign_attrs(long_name=f"{model.name} {name}, {text}", units=units or "1")
        for index, (key, text) in enumerate(_DESCRIPTIONS.items())
    }
    root = xr.Dataset(attrs=result.attrs | {"units": units or "1"})
    inputs = {group: result[group].to_dataset() for group in ("observed_data", "constant_data")}
    return xr.DataTree.from_dict({"/": root, "maps": xr.Dataset(maps), **inputs})


def _join_chunks(array: xr.DataArray, *dims: str) -> xr.DataArray:
    """Make each of `dims` one chunk, and split the other dimensions to bound a chunk's size."""
    chunks = {axis: -1 if dim in dims else "auto" for axis, dim in enumerate(array.dims)}
    return array.copy(data=array.data.rechunk(chunks, block_size_limit=_MAX_CHUNK_BYTES))
