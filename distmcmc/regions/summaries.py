"""Posterior summaries and convergence diagnostics of any quantity's draws."""

from collections.abc import Callable

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from distmcmc.errors import InputError
from distmcmc.parsing.values import validate_number
from distmcmc.sampling.diagnostics.draws import compute_quantiles, compute_r_hat_and_ess
from distmcmc.tiling.tasks import map_chunks

DRAW_DIMS = ("chain", "draw")

_STATISTICS = ["mean", "sd", "lower", "median", "upper"]
_DIAGNOSTICS = ["r_hat", "ess"]
_BATCH_VALUE_COUNT = 2**17  # A batch fits in the CPU cache.


def summarise(draws: xr.DataArray) -> xr.Dataset:
    """Compute posterior summaries and convergence diagnostics over all chains and draws.

    Infinity, as in a half-time that is not reached, is ordered above every finite value. If a
    quantity is NaN in any draw, all its statistics are NaN.

    Parameters
    ----------
    draws
        Draws with the dimensions `chain` and `draw`, and any others. A lazy array is computed.

    Returns
    -------
    xarray.Dataset
        Variables over the other dimensions of `draws`. `mean`, `sd`, `median` and the bounds
        `lower` and `upper` of the equal-tailed 95% interval have the unit of `draws`; the
        p-quantile of n draws is interpolated at rank p (n + 1). `r_hat` is the rank-normalised
        split R-hat and `ess` the bulk effective sample size (Vehtari et al., 2021). Both are NaN
        for a constant quantity, and for chains of fewer than 8 draws.

    Raises
    ------
    InputError
        If `draws` lacks the dimension `chain` or `draw`.
    """
    _require_draw_dims(draws)
    draws = draws.compute()
    return summarise_values(draws).assign(compute_diagnostics(draws))


def summarise_values(draws: xr.DataArray) -> xr.Dataset:
    """Compute the variables of `summarise` other than `r_hat` and `ess`."""
    return _reduce_draws(draws, _compute_statistics, _STATISTICS)


def compute_diagnostics(draws: xr.DataArray) -> dict[str, xr.DataArray]:
    """Compute `r_hat` and `ess`, as in `summarise`."""
    diagnostics = _reduce_draws(draws, _compute_diagnostics, _DIAGNOSTICS)
    return {name: diagnostics[name] for name in _DIAGNOSTICS}


def _reduce_draws(
    draws: xr.DataArray, function: Callable[[np.ndarray], np.ndarray], names: list[str]
) -> xr.Dataset:
    """Apply a `function` from (chain, draw, quantity) to (name, quantity), in batches."""
    values = draws.transpose(*DRAW_DIMS, ...).values.astype(float)
    values = values.reshape(*values.shape[:2], -1)
    batches = np.array_split(values, 1 + values.size // _BATCH_VALUE_COUNT, axis=2)
    statistics = np.concatenate(map_chunks(function, batches, scheduler="threads"), axis=1)
    statistics = np.where(np.isnan(values).any((0, 1)), np.nan, statistics)
    template = draws.isel(chain=0, draw=0, drop=True)
    return (
        xr.DataArray(
            statistics.reshape(-1, *template.shape), template.coords, ("statistic", *template.dims)
        )
        .assign_coords(statistic=names)
        .to_dataset("statistic")
    )


def _compute_statistics(values: NDArray[np.float64]) -> NDArray[np.float64]:
    pooled_draws = values.reshape(values.shape[0] * values.shape[1], -1)
    with np.errstate(invalid="ignore"):  # Infinite draws produce inf - inf.
        quantiles = np.array(compute_quantiles(pooled_draws, (0.025, 0.5, 0.975)))
        moments = [pooled_draws.mean(0), pooled_draws.std(0)]
    return np.array([*moments, *np.where(np.isnan(quantiles), np.inf, quantiles)])


def _compute_diagnostics(values: NDArray[np.float64]) -> NDArray[np.float64]:
    return compute_r_hat_and_ess(np.nan_to_num(values, posinf=1e300))


def probability_above(draws: xr.DataArray, threshold: float) -> xr.DataArray:
    """Estimate the posterior probability that a quantity exceeds a threshold.

    Parameters
    ----------
    draws
        Draws with the dimensions `chain` and `draw`, and any others.
    threshold
        The threshold in the unit of `draws`, or an array that broadcasts against them.

    Returns
    -------
    xarray.DataArray
        The fraction of the draws that are strictly greater than `threshold`, over the other
        dimensions of `draws`. NaN for a quantity that is NaN in any draw.

    Raises
    ------
    InputError
        If `draws` lacks the dimension `chain` or `draw`.
    """
    if np.ndim(threshold) == 0:
        threshold = validate_number(threshold, "threshold")
    _require_draw_dims(draws)
    return (draws > threshold).where(draws.notnull()).mean(DRAW_DIMS, skipna=False)


def _require_draw_dims(draws: object) -> None:
    dims = getattr(draws, "dims", ())
    if not set(DRAW_DIMS) <= set(dims):
        raise InputError(
            f"draws has the dimensions {tuple(dims)}: pass a DataArray with the dimensions chain "
            "and draw."
        )
