"""Image plots of a result: maps, orthogonal slices, frames and region outlines."""

import sys
from typing import NamedTuple

import numpy as np
import xarray as xr
from matplotlib.colors import Normalize
from matplotlib.lines import Line2D
from numpy.typing import NDArray

from distmcmc.errors import InputError
from distmcmc.parsing.values import validate_integer, validate_number
from distmcmc.pipeline.result import resolve_result
from distmcmc.regions import Measurement
from distmcmc.regions.definition import RegionSource
from distmcmc.report.arguments import ImageOrResult, load_measurement, load_truth
from distmcmc.report.canvas import (
    MAX_LEGEND_ENTRIES,
    NotebookFigure,
    add_colorbar,
    compute_panel_aspect,
    create_activity_norm,
    create_figure,
    draw_image,
    escape_mathtext,
)
from distmcmc.report.indexing import drop_dims, format_position, select_plane, select_point
from distmcmc.storage.accessors import (
    compute_measured_activity,
    get_frame_dims,
    get_metadata,
    get_variable,
)
from distmcmc.storage.location import ResultOrStore


class _Panel(NamedTuple):
    title: str
    image: xr.DataArray
    colormap: str
    norm: Normalize
    colorbar_label: str


def plot_result(
    result: ResultOrStore,
    truth: ImageOrResult | None = None,
    *,
    top: float | None = None,
    **plane: int,
) -> NotebookFigure:
    """Plot the input, the posterior mean, the posterior standard deviation and θ in one plane.

    The truth, the input and the mean have a common colour scale. Missing pixels are grey.

    Parameters
    ----------
    result
        A result from `sample` or `open_result`, or the path of its store.
    truth
        The true image of a simulation, as an array or a file, with the shape and unit of the maps.
    top
        The upper limit of the common colour scale, in the result's unit. The default is the 99.9th
        percentile of the plane's positive means.
    **plane
        0-based indices along `time`, `gate` or `z`, such as ``z=12``. The default plane contains
        the highest posterior mean of the frame with the most counts.

    Returns
    -------
    matplotlib.figure.Figure
        One row of panels. The input is omitted for a system matrix.
    """
    result = resolve_result(result)
    images = {} if truth is None else {"Truth": load_truth(truth, result)}
    images |= _get_input_and_mean(result)
    vmax = None if top is None else validate_number(top, "top")
    plane = select_plane(result, plane)
    maps = result["maps"].dataset
    units = get_metadata(result).units
    norm = create_activity_norm(maps["mean"].isel(plane), vmax=vmax)
    panels = [_Panel(title, image, "magma", norm, units) for title, image in images.items()]
    panels += [
        _Panel("Standard deviation", maps["sd"], "viridis", Normalize(0), units),
        _Panel("θ (Laplace weight)", maps["theta"], "cividis", Normalize(0, 1), ""),
    ]
    figure = create_figure(result, 2.8 * len(panels), 2.4 * compute_panel_aspect(result) + 1.7)
    for axes, panel in zip(figure.subplots(1, len(panels)), panels, strict=True):
        artist = draw_image(axes, result, panel.image.isel(plane), panel.colormap, panel.norm)
        add_colorbar(artist, axes, panel.colorbar_label)
        axes.set_title(panel.title)
    figure.supxlabel(format_position(result, plane), fontsize=9)
    return figure


def plot_slices(result: ResultOrStore, **point: int) -> NotebookFigure:
    """Plot the three orthogonal slices through one voxel of a volume.

    Parameters
    ----------
    result
        A result with a z axis, from `sample` or `open_result`, or the path of its store.
    **point
        0-based indices along `time`, `gate`, `z`, `y` or `x`. The default is the voxel with the
        highest posterior mean in the frame with the most counts.

    Returns
    -------
    matplotlib.figure.Figure
        One column per slice, with the input above the posterior mean, on a common colour scale.
    """
    result = resolve_result(result)
    if "z" not in get_variable(result, "maps/mean").dims:
        raise InputError("The result has no z axis: orthogonal slices require a volume.")
    point = select_point(result, point)
    planes = [drop_dims(point, dims) for dims in ("yx", "zx", "zy")]
    panel_aspect = max(compute_panel_aspect(result, dims) for dims in ("yx", "zx"))
    return _plot_planes(result, planes, 3.4, panel_aspect)


def plot_frames(result: ResultOrStore, most: int = 6, **plane: int) -> NotebookFigure:
    """Plot evenly spaced frames of a dynamic or gated study.

    Parameters
    ----------
    result
        A result with frames, from `sample` or `open_result`, or the path of its store.
    most
        The maximum number of frames.
    **plane
        For a volume, the 0-based index `z`. The default slice contains the highest posterior mean
        of the frame with the most counts.

    Returns
    -------
    matplotlib.figure.Figure
        One column per frame, with the input above the posterior mean, on a common colour scale.
    """
    result = resolve_result(result)
    max_frame_count = validate_integer(most, "most", 1, sys.maxsize)
    frame_dims = get_frame_dims(get_variable(result, "maps/mean"))
    if not frame_dims:
        raise InputError("The result has no frames: use plot_result.")
    plane = select_plane(result, plane)
    frame_count = result["maps"].sizes[frame_dims[0]]
    frame_indices = np.linspace(0, frame_count - 1, min(max_frame_count, frame_count)).round()
    planes = [plane | {frame_dims[0]: int(index)} for index in frame_indices]
    panel_width = 1.8 if len(planes) > 4 else 2.5
    return _plot_planes(result, planes, panel_width, compute_panel_aspect(result))


def plot_regions(
    measurement: Measurement | ResultOrStore, regions: RegionSource | None = None, **plane: int
) -> NotebookFigure:
    """Plot the outlines of regions on the posterior mean.

    Parameters
    ----------
    measurement
        The return value of `measure_regions`, or a result or store in which to measure `regions`.
    regions
        Regions in any form that `measure_regions` accepts. Required with a result or store, and
        not allowed with a `Measurement`.
    **plane
        0-based indices along `time`, `gate` or `z`. The defaults are the frame with the most
        counts, and the slice with the most region pixels.

    Returns
    -------
    matplotlib.figure.Figure
        One panel, with a legend if there are at most ten regions.
    """
    measurement = load_measurement(measurement, regions)
    result = measurement.result
    mean = get_variable(result, "maps/mean")
    label_dims = mean.dims[-measurement.regions.cell_labels.ndim :]
    cell_labels = xr.DataArray(measurement.regions.cell_labels, dims=label_dims)
    if "z" in label_dims:
        pixels_per_slice = (cell_labels > 0).sum([dim for dim in label_dims if dim != "z"])
        plane = {"z": int(pixels_per_slice.values.argmax())} | plane
    plane = select_plane(result, plane)
    image = mean.isel(plane).compute()
    plane_labels = cell_labels.isel(plane, missing_dims="ignore").values
    figure = create_figure(result, 6.5, min(3.8 * compute_panel_aspect(result), 7) + 1)
    axes = figure.subplots()
    artist = draw_image(axes, result, image, "gray", create_activity_norm(image))
    add_colorbar(artist, axes, get_metadata(result).units, "left")
    axes.set_title(format_position(result, plane), fontsize=9)
    for index, contains_cell in enumerate(measurement.regions.membership):
        y, x = _compute_outline(contains_cell[plane_labels])
        axes.plot(x, y, f"C{index}", scalex=False, scaley=False)
    names = [escape_mathtext(name) for name in measurement.regions.names]
    if len(names) <= MAX_LEGEND_ENTRIES:
        handles = [Line2D([], [], color=f"C{index}") for index in range(len(names))]
        figure.legend(handles, names, loc="outside right center")
    return figure


def _compute_outline(mask: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Return the pixel edges around a 2D `mask` as (y, x) rows, with NaN between the segments."""
    segments = []
    for axis in 0, 1:
        starts = np.argwhere(np.diff(mask, axis=axis, prepend=False, append=False)) - 0.5
        segments.append(starts[:, None] + [[0, 0], [axis, 1 - axis], [np.nan, np.nan]])
    return np.concatenate(segments).reshape(-1, 2).T


def _get_input_and_mean(result: xr.DataTree) -> dict[str, xr.DataArray]:
    """Return the lazy images by panel title. The data of a system matrix are omitted."""
    measured_activity = compute_measured_activity(result)
    images = {} if measured_activity is None else {"Input": measured_activity}
    return images | {"Posterior mean": get_variable(result, "maps/mean")}


def _plot_planes(
    result: xr.DataTree, planes: list[dict[str, int]], panel_width: float, panel_aspect: float
) -> NotebookFigure:
    """Plot one column per plane, with the input above the mean. `panel_width` is in inches."""
    images = _get_input_and_mean(result)
    mean = get_variable(result, "maps/mean")
    norm = create_activity_norm(*(mean.isel(plane) for plane in planes))
    row_height = panel_width * panel_aspect + 0.4
    figure = create_figure(result, panel_width * len(planes) + 1, row_height * len(images) + 0.5)
    axes_grid = figure.subplots(len(images), len(planes), squeeze=False)
    for axes_row, (title, image) in zip(axes_grid, images.items(), strict=True):
        for axes, plane in zip(axes_row, planes, strict=True):
            artist = draw_image(axes, result, image.isel(plane), "magma", norm)
            axes.set_title(f"{title}\n{format_position(result, plane)}", fontsize=9)
    add_colorbar(artist, axes_grid, get_metadata(result).units, "right")
    return figure
