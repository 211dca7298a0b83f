"""Figures 1 and 3: phantoms, counts and posterior means."""

from collections.abc import Mapping

import numpy as np
import xarray as xr
from matplotlib import colormaps
from matplotlib.figure import Figure

from distmcmc.paper.canvas import create_panels, draw_image, format_title
from distmcmc.paper.runs import Results, load_results
from distmcmc.report.arguments import ImageOrResult, load_truth


def plot_scenes(scenes: Mapping[str, xr.Dataset]) -> Figure:
    """Plot figure 1: the truth, the regions and the counts of simulated scans.

    Parameters
    ----------
    scenes
        2D scenes from `distmcmc.simulate`, by title.

    Returns
    -------
    matplotlib.figure.Figure
        One row of three panels per scene.
    """
    figure, axes_grid = create_panels(len(scenes), 3, row_height=1.8)
    for axes_row, (title, scene) in zip(axes_grid, scenes.items(), strict=True):
        region_count = len(scene.regions.names)
        colormap = colormaps["turbo"].resampled(region_count)
        labels = scene.regions.where(scene.regions > 0)
        draw_image(axes_row[0], scene.truth, f"{title}: truth")
        draw_image(axes_row[1], labels, "regions", colormap, vmin=0.5, vmax=region_count + 0.5)
        draw_image(axes_row[2], scene.counts, "counts")
    return figure


def plot_means(results: Results, truth: ImageOrResult) -> Figure:
    """Plot figure 3: posterior means and their errors, on common colour scales.

    Parameters
    ----------
    results
        Results of one 2D scan or their store paths, by title; or a single one.
    truth
        The true image with the shape (y, x), as an array or a file.

    Returns
    -------
    matplotlib.figure.Figure
        One column per result, with the mean above the error ``mean - truth`` and its RMSE.
    """
    result_by_title = load_results(results)
    true_image = load_truth(truth, next(iter(result_by_title.values())))
    errors = {title: result.maps["mean"] - true_image for title, result in result_by_title.items()}
    max_error = max(float(abs(error).max()) for error in errors.values())
    max_activity = 1.2 * float(true_image.max())
    figure, axes_grid = create_panels(2, len(result_by_title), row_height=1.8)
    for (mean_axes, error_axes), title in zip(axes_grid.T, result_by_title, strict=True):
        result = result_by_title[title]
        rmse = float(np.sqrt((errors[title] ** 2).mean()))
        error_title = f"error: RMSE {rmse:.1f}"
        draw_image(mean_axes, result.maps["mean"], format_title(title, result), vmax=max_activity)
        draw_image(error_axes, errors[title], error_title, "RdBu_r", -max_error, max_error)
    return figure
