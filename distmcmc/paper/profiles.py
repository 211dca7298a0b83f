"""Figures 4, 5, 9 and 10, and table A2: means and 95% intervals along a row or a column."""

from collections.abc import Mapping, Sequence

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from distmcmc.errors import InputError
from distmcmc.paper.canvas import create_panels, format_title, require_2d
from distmcmc.paper.runs import Results, load_results, stack_datasets
from distmcmc.parsing.values import convert_to_builtin
from distmcmc.report.arguments import ImageOrResult, load_truth
from distmcmc.storage.accessors import get_metadata

PROFILE_ROW = 20
PROFILE_COLUMN = 36
TABLE_COLUMNS = range(37, 43)


def interval_table(
    results: Results,
    truth: ImageOrResult,
    row: int = PROFILE_ROW,
    columns: Sequence[int] = TABLE_COLUMNS,
) -> xr.Dataset:
    """Compute table A2: the posterior means and 95% intervals of some pixels of one row.

    Parameters
    ----------
    results
        Results of one 2D scan or their store paths, by title; or a single one.
    truth
        The true image with the shape (y, x), as an array or a file.
    row, columns
        The 1-based indices of the pixels. The defaults are the paper's.

    Returns
    -------
    xarray.Dataset
        `mean`, `lower`, `upper` and `width` (result, column) and `truth` (column), in counts per
        pixel, and `converged` (result).
    """
    maps = _stack_maps(load_results(results), truth)
    table = _select_pixels(maps, row=row, column=list(columns)).drop_vars("row")
    return table.assign(width=table["upper"] - table["lower"])


def plot_profiles(
    results: Results, truth: ImageOrResult, row: int = PROFILE_ROW, column: int = PROFILE_COLUMN
) -> Figure:
    """Plot figures 4, 5, 9 and 10: profiles of the posterior mean, its 95% interval and the truth.

    Parameters
    ----------
    results
        Results of one 2D scan or their store paths, by title; or a single one.
    truth
        The true image with the shape (y, x), as an array or a file.
    row, column
        The 1-based indices of the two profiles. The defaults are the paper's.

    Returns
    -------
    matplotlib.figure.Figure
        Two panels per result: the profile along `row` above the profile along `column`.
    """
    result_by_title = load_results(results)
    maps = _stack_maps(result_by_title, truth)
    figure, axes_grid = create_panels(2, len(result_by_title), row_height=2.3, sharey=True)
    fixed_indices = {"row": row, "column": column}
    for axes_row, (fixed_dim, index) in zip(axes_grid, fixed_indices.items(), strict=True):
        for axes, (title, result) in zip(axes_row, result_by_title.items(), strict=True):
            _draw_profile(axes, _select_pixels(maps.sel(result=title), **{fixed_dim: index}))
            axes.set_title(f"{format_title(title, result)}, {fixed_dim} {int(index)}")
        axes_row[0].set_ylabel("counts per pixel")
    axes_grid[1, 0].legend()
    return figure


def _draw_profile(axes: Axes, profile: xr.Dataset) -> None:
    [dim] = profile["mean"].dims
    positions = profile[dim]
    axes.fill_between(positions, profile.lower, profile.upper, step="mid", alpha=0.35, label="95%")
    axes.step(positions, profile.truth, "r", where="mid", linewidth=0.8, label="truth")
    axes.plot(positions, profile["mean"], ".", markersize=4, label="mean")
    axes.set_xlabel(str(dim))


def _stack_maps(results: Mapping[str, xr.DataTree], truth: ImageOrResult) -> xr.Dataset:
    """Stack the maps along (result, row, column), with 1-based row and column coordinates."""
    true_image = load_truth(truth, next(iter(results.values())))
    require_2d(true_image)
    row_count, column_count = true_image.shape
    maps_by_title = {}
    for title, result in results.items():
        intervals = result.maps.dataset[["mean", "lower", "upper"]]
        maps_by_title[title] = intervals.assign(converged=get_metadata(result).is_converged)
    return (
        stack_datasets(maps_by_title, "result")
        .assign(truth=true_image)
        .rename(y="row", x="column")
        .assign_coords(row=range(1, row_count + 1), column=range(1, column_count + 1))
    )


def _select_pixels(maps: xr.Dataset, **indexers: int | list[int]) -> xr.Dataset:
    try:
        return maps.sel({dim: convert_to_builtin(labels) for dim, labels in indexers.items()})
    except KeyError:
        raise InputError(
            f"{indexers} is outside the image: specify rows from 1 to {maps.sizes['row']}, "
            f"and columns from 1 to {maps.sizes['column']}."
        ) from None
