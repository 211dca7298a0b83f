"""The fitted curves of a kinetic model, and their residuals."""

from distmcmc.kinetics import KineticFit
from distmcmc.regions.summaries import summarise_values
from distmcmc.report.canvas import (
    MAX_LEGEND_ENTRIES,
    NotebookFigure,
    create_figure,
    escape_mathtext,
)


def plot_kinetics(fit: KineticFit) -> NotebookFigure:
    """Plot the curves of the first ten regions with their fits, and the residuals below them.

    Parameters
    ----------
    fit
        The return value of `fit_kinetics`.

    Returns
    -------
    matplotlib.figure.Figure
        Dots with bars are medians with 95% intervals, and lines the fit within its window.
    """
    curves = fit.curves.isel(region=slice(MAX_LEGEND_ENTRIES))
    window = curves.isel(time=curves.is_fitted.values)
    tissue = summarise_values(curves.tissue)
    fitted = summarise_values(window.fitted)
    residuals = summarise_values(window.tissue - window.fitted)
    figure = create_figure(fit.measurement.result, 9, 5.5)
    curve_axes, residual_axes = figure.subplots(2, sharex=True, height_ratios=[2, 1])
    names = curves.region.values.tolist()
    handles = []
    for name in names:
        colour = f"C{fit.measurement.regions.get_index(name)}"
        for axes, summary in (curve_axes, tissue), (residual_axes, residuals):
            row = summary.sel(region=name)
            axes.vlines(row.time / 60, row.lower, row.upper, colour, alpha=0.4)
            axes.plot(row.time / 60, row["median"], ".", color=colour)
        handles += curve_axes.plot(window.time / 60, fitted["median"].sel(region=name), colour)
    residual_axes.axhline(0, color="0.5", linewidth=0.8)
    quantity = "sum" if fit.model == "rutland" else "mean"
    curve_axes.set_ylabel(escape_mathtext(f"{quantity}, {fit.measurement.metadata.units}"))
    residual_axes.set(xlabel="time, min", ylabel="residual")
    figure.legend(handles, map(escape_mathtext, names), loc="outside right center")
    return figure
