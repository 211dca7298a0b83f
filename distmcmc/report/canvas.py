"""Matplotlib helpers common to the plots: figures, colour scales and image panels."""

import io
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, PowerNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from distmcmc.formats.patient_geometry import compute_lps_steps
from distmcmc.model.scan import get_spacing_mm
from distmcmc.storage.accessors import (
    format_warnings,
    get_map,
    get_metadata,
    get_quality_flags,
    get_variable,
)

#: The number of colours in Matplotlib's default cycle.
MAX_LEGEND_ENTRIES = 10

# The negative and the positive direction of each axis of the LPS patient coordinate system.
_LPS_DIRECTIONS = (("right", "left"), ("anterior", "posterior"), ("inferior", "superior"))


class NotebookFigure(Figure):
    """A Matplotlib figure that notebooks display without pyplot."""

    def render_png(self) -> bytes:
        """Render the figure as the contents of a PNG file."""
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()

    def _repr_png_(self) -> bytes:
        return self.render_png()


def create_figure(result: xr.DataTree, width: float, height: float) -> NotebookFigure:
    """Create a figure of the specified size in inches, titled with the result's warning labels."""
    figure = NotebookFigure(figsize=(width, height), dpi=100, layout="constrained")
    if warning_labels := format_warnings(get_quality_flags(get_metadata(result))):
        figure.suptitle(warning_labels, color="red")
    return figure


def escape_mathtext(text: str) -> str:
    """Escape dollar signs, between which Matplotlib would parse `text` as mathtext."""
    return text.replace("$", r"\$")


def create_activity_norm(*images: xr.DataArray, vmax: float | None = None) -> Normalize:
    """Create a colour normalisation from 0 to `vmax`, with a gamma of 0.7.

    The default `vmax` is the 99.9th percentile of the positive values of `images`.
    """
    if vmax is None:
        values = np.concatenate([np.ravel(image) for image in images])
        positive_values = values[values > 0]
        vmax = float(np.quantile(positive_values, 0.999)) if positive_values.size else 1
    return PowerNorm(0.7, 0, vmax)


def compute_panel_aspect(result: xr.DataTree, dims: Sequence[str] = "yx") -> float:
    """Return the height-to-width ratio of a panel that shows `dims`, clipped to [0.4, 3.5]."""
    mean = get_variable(result, "maps/mean")
    shape_ratio = mean.sizes[dims[0]] / mean.sizes[dims[1]]
    return float(np.clip(shape_ratio * _compute_pixel_aspect(mean, dims), 0.4, 3.5))


def _compute_pixel_aspect(image: xr.DataArray, dims: Sequence[Hashable]) -> float:
    height_mm, width_mm = (get_spacing_mm(image)[str(dim)] for dim in dims)
    return height_mm / width_mm if height_mm and width_mm else 1


def draw_image(
    axes: Axes, result: xr.DataTree, image: xr.DataArray, colormap: str, norm: Normalize
) -> AxesImage:
    """Draw a 2D `image` with its physical aspect ratio, ticks in pixels, and grey for NaN.

    If the result has a patient geometry, the axes are labelled with their anatomical directions,
    and a vertical axis along the patient is oriented with superior at the top.
    """
    grid = get_map(result)
    aspect = _compute_pixel_aspect(grid, image.dims)
    artist = axes.imshow(image.values, colormap, norm, aspect=aspect)
    axes.set_facecolor("0.6")
    axes.tick_params(labelsize=7, length=2)
    lps_steps = compute_lps_steps(grid) or {}
    for dim, axis in zip(map(str, image.dims), (axes.yaxis, axes.xaxis), strict=True):
        label = dim
        if dim in lps_steps:
            lps_axis = int(np.abs(lps_steps[dim]).argmax())
            direction = _LPS_DIRECTIONS[lps_axis][int(lps_steps[dim][lps_axis] > 0)]
            label = f"{dim}, increasing towards {direction}"
            if direction == "superior" and axis is axes.yaxis:
                axes.invert_yaxis()
        axis.set_label_text(label, fontsize=8)
    return artist


def add_colorbar(
    artist: AxesImage, axes: Axes | Iterable[Axes], label: str, location: str = "bottom"
) -> None:
    """Add a colour bar for `artist`, taking its space from `axes`."""
    colorbar = artist.axes.figure.colorbar(artist, ax=axes, location=location, pad=0.02, shrink=0.9)
    colorbar.set_label(escape_mathtext(label), fontsize=9)
    colorbar.ax.tick_params(labelsize=8)
    colorbar.ax.locator_params(nbins=4)
