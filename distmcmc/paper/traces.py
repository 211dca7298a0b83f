"""Figure 2: traces and marginal densities of the hyperparameters."""

from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from distmcmc.errors import InputError
from distmcmc.paper.canvas import create_panels, format_title
from distmcmc.paper.runs import Results, load_results
from distmcmc.storage.accessors import get_metadata

_SYMBOLS = {"tau_l": r"$\tau_l$", "tau_g": r"$\tau_g$", "rho": r"$\rho$"}


class _Trace(NamedTuple):
    title: str
    symbol: str
    draws: NDArray[np.floating]  # Shape (chain, draw).


def plot_traces(results: Results) -> Figure:
    """Plot figure 2: the trace and the marginal density of each sampled hyperparameter.

    Each chain is plotted separately, which reveals chains in different modes.

    Parameters
    ----------
    results
        Results or their store paths, by title; or a single one.

    Returns
    -------
    matplotlib.figure.Figure
        One column per result and sampled hyperparameter, with the traces above the histograms.
    """
    traces = [
        _Trace(format_title(title, result), symbol, result.posterior[name].values)
        for title, result in load_results(results).items()
        for name, symbol in _SYMBOLS.items()
        if name in get_metadata(result).diagnostics
    ]
    if not traces:
        raise InputError(
            "No hyperparameter was sampled, so there is no trace: do not fix all of "
            f"{', '.join(_SYMBOLS)}."
        )
    figure, axes_grid = create_panels(2, len(traces), row_height=2.0)
    for (trace_axes, density_axes), trace in zip(axes_grid.T, traces, strict=True):
        trace_axes.plot(trace.draws.T, linewidth=0.4, alpha=0.8)
        trace_axes.set(title=trace.title, xlabel="draw", ylabel=trace.symbol)
        bin_edges = np.histogram_bin_edges(trace.draws, 30)
        for chain_draws in trace.draws:
            density_axes.stairs(*np.histogram(chain_draws, bin_edges, density=True))
        density_axes.set(xlabel=trace.symbol, ylabel="density")
    return figure
