"""Matplotlib helpers common to the paper's figures."""

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import Colormap
from matplotlib.figure import Figure
from numpy.typing import NDArray

from distmcmc.errors import InputError
from distmcmc.storage.accessors import get_metadata


def create_panels(
    row_count: int,
    column_count: int,
    row_height: float,
    *,
    sharex: bool = False,
    sharey: bool = False,
) -> tuple[Figure, NDArray[np.object_]]:
    """Create a figure and its axes of shape (row, column). `row_height` is in inches."""
    size = (3.6 * column_count, row_height * row_count)
    figure = Figure(figsize=size, dpi=80, layout="constrained")
    axes_grid = figure.subplots(
        row_count, column_count, squeeze=False, sharex=sharex, sharey=sharey
    )
    return figure, axes_grid


def draw_image(
    axes: Axes,
    image: xr.DataArray,
    title: str,
    cmap: str | Colormap = "magma",
    vmin: float = 0,
    vmax: float | None = None,
) -> None:
    """Draw a 2D image with a title and a colour bar, and without ticks."""
    require_2d(image)
    artist = axes.imshow(image.values, cmap, vmin=vmin, vmax=vmax)
    axes.set(title=title, xticks=[], yticks=[])
    axes.figure.colorbar(artist, ax=axes, shrink=0.75)


def format_title(title: str, result: xr.DataTree) -> str:
    """Append a warning to `title` if `result` has not converged or fits poorly."""
    metadata = get_metadata(result)
    if not metadata.is_converged:
        return f"{title} (NOT CONVERGED)"
    return title if metadata.get_fit().has_passed else f"{title} (poor fit)"


def require_2d(image: xr.DataArray) -> None:
    """Raise an `InputError` unless `image` has exactly two axes."""
    if image.ndim != 2:
        raise InputError(
            f"The image has the axes {image.dims}: the paper's figures require a 2D image (y, x)."
        )
