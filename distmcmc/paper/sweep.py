"""Figures 6 and 7: the mean squared error of each region as a function of a fixed τ."""

import math
from collections.abc import Sequence

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from distmcmc.model.prior import MODELS
from distmcmc.paper.canvas import create_panels
from distmcmc.paper.runs import PRIORS, fit, score_result, stack_datasets
from distmcmc.parsing.values import convert_to_builtin


def sweep_tau(scene: xr.Dataset, taus: Sequence[float], **options: object) -> xr.Dataset:
    """Fit the paper's Gaussian and Laplace priors with the scale τ fixed at each of some values.

    Parameters
    ----------
    scene
        A scene from `distmcmc.simulate`.
    taus
        The values of τ, in counts per pixel.
    **options
        Keyword arguments of `distmcmc.sample`.

    Returns
    -------
    xarray.Dataset
        `mse` (prior, tau, region) as in `region_errors`, and `converged` (prior, tau), with `tau`
        in ascending order.
    """
    sorted_taus = sorted(convert_to_builtin(list(taus)))

    def score_taus(model: str) -> xr.Dataset:
        [tau_name] = MODELS[model].hyperparameters
        scores = {
            tau: score_result(fit(scene, model, **options | {tau_name: tau}), scene)
            for tau in sorted_taus
        }
        return stack_datasets(scores, "tau")

    scores_by_prior = {prior: score_taus(PRIORS[prior]) for prior in ("Gaussian", "Laplace")}
    return stack_datasets(scores_by_prior, "prior")


def plot_sweep(sweep: xr.Dataset) -> Figure:
    """Plot figures 6 and 7: the mean squared error against τ, on logarithmic axes.

    Parameters
    ----------
    sweep
        The return value of `sweep_tau`.

    Returns
    -------
    matplotlib.figure.Figure
        One panel per region, with one line per prior. Crosses mark runs that did not converge.
    """
    region_names = sweep.region.values
    row_count = math.ceil(len(region_names) / 3)
    figure, axes_grid = create_panels(row_count, 3, row_height=2.0, sharex=True)
    for label, (axes, name) in enumerate(zip(axes_grid.flat, region_names, strict=False)):
        _draw_error_curves(axes, sweep.sel(region=name))
        axes.set_title(f"{label}: {name}" if label else "whole image")
    for axes in axes_grid.flat[len(region_names) :]:
        axes.set_axis_off()
    axes_grid[0, 0].legend()
    figure.supxlabel("τ" if sweep.converged.all() else "τ (×: NOT CONVERGED)")
    figure.supylabel("mean squared error")
    return figure


def _draw_error_curves(axes: Axes, sweep: xr.Dataset) -> None:
    for prior in sweep.prior.values:
        curve = sweep.sel(prior=prior)
        axes.loglog(curve.tau, curve.mse, ".-", label=prior)
        axes.plot(curve.tau, curve.mse.where(~curve.converged), "kx", markersize=5)
