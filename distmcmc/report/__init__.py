"""Plots of a result, a notebook widget, and the HTML report.

Each plotting function returns a Matplotlib figure, which a notebook displays without pyplot. The
figure's title warns if the result has not converged, fits poorly or is approximate.
"""

from distmcmc.report.image_plots import plot_frames, plot_regions, plot_result, plot_slices
from distmcmc.report.kinetics_plots import plot_kinetics
from distmcmc.report.line_plots import plot_curves, plot_profiles, plot_residuals, plot_traces
from distmcmc.report.page import write_report
from distmcmc.report.widgets import slider

__all__ = [
    "plot_curves",
    "plot_frames",
    "plot_kinetics",
    "plot_profiles",
    "plot_regions",
    "plot_residuals",
    "plot_result",
    "plot_slices",
    "plot_traces",
    "slider",
    "write_report",
]
