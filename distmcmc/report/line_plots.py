"""Line plots and histograms of a result: profiles, time-activity curves, traces and residuals."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from numpy.typing import NDArray

from distmcmc.model.scan import get_spatial_dims
from distmcmc.pipeline.result import resolve_result
from distmcmc.regions import Measurement
from distmcmc.regions.curves import get_frame_times
from distmcmc.regions.definition import RegionSource
from distmcmc.report.arguments import load_measurement
from distmcmc.report.canvas import (
    MAX_LEGEND_ENTRIES,
    NotebookFigure,
    add_colorbar,
    compute_panel_aspect,
    create_figure,
    draw_image,
    escape_mathtext,
)
from distmcmc.report.indexing import drop_dims, format_position, select_plane, select_point
from distmcmc.storage.accessors import compute_measured_activity, get_metadata, get_variable
from distmcmc.storage.location import ResultOrStore


def plot_profiles(result: ResultOrStore, **point: int) -> NotebookFigure:
    """Plot line profiles of the posterior mean, its pixelwise 95% interval and the input.

    Parameters
    ----------
    result
        A result from `sample` or `open_result`, or the path of its store.
    **point
        0-based indices along `time`, `gate`, `z`, `y` or `x` of the pixel that the profiles
        intersect. The default is the pixel with the highest posterior mean in the frame with the
        most counts.

    Returns
    -------
    matplotlib.figure.Figure
        One panel per spatial axis. Positions are in mm, or in pixels if the spacing is unknown.
    """
    result = resolve_result(result)
    point = select_point(result, point)
    measured_activity = compute_measured_activity(result)
    dims = get_spatial_dims(get_variable(result, "maps/mean"))[::-1]
    figure = create_figure(result, 11, 3.2)
    for axes, dim in zip(figure.subplots(1, len(dims), sharey=True), dims, strict=True):
        fixed_indices = drop_dims(point, [dim])
        profile = result["maps"].dataset[["mean", "lower", "upper"]].isel(fixed_indices).compute()
        positions = profile[dim].values
        axes.fill_between(
            positions, profile["lower"], profile["upper"], alpha=0.3, label="pixelwise 95% interval"
        )
        axes.plot(positions, profile["mean"], label="posterior mean")
        if measured_activity is not None:
            input_profile = measured_activity.isel(fixed_indices)
            axes.plot(positions, input_profile, "k.", markersize=3, label="input")
        axes.set_xlabel(f"{dim}, {'mm' if dim in profile.coords else 'pixels'}")
        axes.set_title(format_position(result, fixed_indices), fontsize=9)
    figure.axes[0].set_ylabel(escape_mathtext(get_metadata(result).units))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure


def plot_curves(
    measurement: Measurement | ResultOrStore, regions: RegionSource | None = None
) -> NotebookFigure:
    """Plot the time-activity curves of the first ten regions, after any background subtraction.

    Parameters
    ----------
    measurement
        The return value of `measure_regions`, or a result or store in which to measure `regions`.
        The result must have frames.
    regions
        Regions in any form that `measure_regions` accepts. Required with a result or store, and
        not allowed with a `Measurement`.

    Returns
    -------
    matplotlib.figure.Figure
        One panel, with posterior means as lines, framewise 95% intervals as bands, the input as
        dots, and the integration window of the split function in grey.
    """
    measurement = load_measurement(measurement, regions)
    query = measurement.questions
    times, time_unit = get_frame_times(measurement.curves)
    is_single_frame = len(times) == 1  # Its band and line have no width, so they need outlines.
    column = "net" if query.backgrounds else "sum"
    names = measurement.curves.region.values.tolist()[:MAX_LEGEND_ENTRIES]
    figure = create_figure(measurement.result, 9, 4)
    axes = figure.subplots()
    handles = []
    for name in names:
        rows = measurement.table[measurement.table.region == name]
        colour = f"C{measurement.regions.get_index(name)}"
        lower = rows[f"{column}_lower"]
        upper = rows[f"{column}_upper"]
        axes.fill_between(times, lower, upper, color=colour, alpha=0.3, linewidth=is_single_frame)
        axes.plot(times, rows[f"raw_{column}"], ".", color=colour, markersize=4)
        handles += axes.plot(
            times, rows[column], color=colour, marker="_" if is_single_frame else ""
        )
    if query.window is not None:
        axes.axvspan(query.window[0], query.window[1], color="0.92", zorder=0)
    axes.set_xlabel("time, s" if time_unit == "s" else "frame")
    quantity_label = "sum minus background" if query.backgrounds else "sum"
    axes.set_ylabel(escape_mathtext(f"{quantity_label}, {measurement.metadata.units}"))
    figure.legend(handles, map(escape_mathtext, names), loc="outside right center")
    return figure


def plot_traces(result: ResultOrStore) -> NotebookFigure:
    """Plot the trace of each sampled scalar, with its R-hat and effective sample size.

    Parameters
    ----------
    result
        A result from `sample` or `open_result`, or the path of its store.

    Returns
    -------
    matplotlib.figure.Figure
        One panel per scalar, with one line per chain. The lines of converged chains overlap.
    """
    result = resolve_result(result)
    diagnostics = get_metadata(result).diagnostics
    figure = create_figure(result, 11, 1.3 * len(diagnostics) + 0.8)
    axes_column = figure.subplots(len(diagnostics), sharex=True, squeeze=False)[:, 0]
    for axes, (name, scalar) in zip(axes_column, diagnostics.items(), strict=True):
        axes.plot(result["posterior"].dataset[name].values.T, linewidth=0.5, alpha=0.8)
        axes.set_ylabel(name)
        if scalar.r_hat and scalar.ess:
            title = f"R-hat {scalar.r_hat:.3f}, ESS {scalar.ess:.0f}"
            axes.set_title(title, fontsize=9, loc="right")
    axes.set_xlabel("draw")
    return figure


def plot_residuals(result: ResultOrStore, **plane: int) -> NotebookFigure:
    """Plot the Pearson residuals ``(counts - expected) / sqrt(expected)`` of one plane.

    The residuals of a good fit have no spatial structure.

    Parameters
    ----------
    result
        A result from `sample` or `open_result`, or the path of its store.
    **plane
        0-based indices along `time`, `gate` or `z`. The default plane contains the highest
        posterior mean of the frame with the most counts. Ignored for a system matrix, whose
        residuals are all shown.

    Returns
    -------
    matplotlib.figure.Figure
        The residual image, and its histogram with the standard normal density.
    """
    result = resolve_result(result)
    residuals = get_variable(result, "maps/residual")
    figure = create_figure(result, 9, min(3 * compute_panel_aspect(result), 6) + 0.8)
    image_axes, histogram_axes = figure.subplots(1, 2)
    norm = Normalize(-4, 4)
    if "x" in residuals.dims:
        plane = select_plane(result, plane)
        residuals = residuals.isel(plane).compute()
        artist = draw_image(image_axes, result, residuals, "RdBu_r", norm)
        image_axes.set_title(format_position(result, plane), fontsize=9)
    else:  # The data of a system matrix are not on the image grid.
        rows = residuals.values.reshape(-1, residuals.shape[-1])
        artist = image_axes.imshow(rows, "RdBu_r", norm, aspect="auto")
    add_colorbar(artist, image_axes, "(counts - expected) / √expected", "right")
    _draw_histogram(histogram_axes, residuals.values)
    return figure


def _draw_histogram(axes: Axes, residuals: NDArray[np.floating]) -> None:
    values = residuals[np.isfinite(residuals)]
    bin_edges = np.linspace(-5, 5, 51)
    bin_width = bin_edges[1] - bin_edges[0]
    axes.hist(values.clip(-5, 5), bin_edges.tolist(), color="0.6")
    expected_counts = len(values) * bin_width * np.exp(-(bin_edges**2) / 2) / np.sqrt(2 * np.pi)
    axes.plot(bin_edges, expected_counts, label="standard normal")
    axes.set(xlabel="residual, clipped to ±5", ylabel="pixels")
    axes.legend(fontsize=8)
