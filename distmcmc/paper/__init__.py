"""The experiments of Zhang, Aykroyd and Tsoumpas (2024), for any simulated 2D scan.

A *scene* is a dataset from `distmcmc.simulate`. *Results* are a mapping from titles to results of
`distmcmc.sample` or their store paths; a single result or path gets the title "result". Rows and
columns are numbered from 1, as in the paper.
"""

from distmcmc.paper.clustering import kmeans_labels, plot_labels
from distmcmc.paper.images import plot_means, plot_scenes
from distmcmc.paper.profiles import interval_table, plot_profiles
from distmcmc.paper.runs import PRIORS, fit, region_errors, repeat_noise
from distmcmc.paper.sweep import plot_sweep, sweep_tau
from distmcmc.paper.traces import plot_traces

__all__ = [
    "PRIORS",
    "fit",
    "interval_table",
    "kmeans_labels",
    "plot_labels",
    "plot_means",
    "plot_profiles",
    "plot_scenes",
    "plot_sweep",
    "plot_traces",
    "region_errors",
    "repeat_noise",
    "sweep_tau",
]
