"""`write_report`: a self-contained HTML page without scripts or network requests."""

import base64
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import jinja2
import xarray as xr

from distmcmc.errors import InputError
from distmcmc.kinetics import KineticFit
from distmcmc.pipeline.result import resolve_result
from distmcmc.pipeline.summary import summary
from distmcmc.regions import Measurement, measure_regions
from distmcmc.regions.definition import RegionSource
from distmcmc.regions.formatting import format_tables, list_notes
from distmcmc.regions.output import validate_output_file, write_text
from distmcmc.report.arguments import ImageOrResult
from distmcmc.report.canvas import MAX_LEGEND_ENTRIES, NotebookFigure
from distmcmc.report.image_plots import plot_frames, plot_regions, plot_result, plot_slices
from distmcmc.report.indexing import select_point
from distmcmc.report.kinetics_plots import plot_kinetics
from distmcmc.report.line_plots import plot_curves, plot_profiles, plot_residuals, plot_traces
from distmcmc.storage.accessors import (
    format_warnings,
    get_frame_dims,
    get_metadata,
    get_quality_flags,
    get_variable,
)
from distmcmc.storage.location import PathLike, ResultOrStore

# Root attributes, listed under their stored keys. None contains a path or a patient identifier.
_PROVENANCE_KEYS = ("input_checksum", "input_total", "scan", "settings", "prior", "versions")


class _EmbeddedPlot(NamedTuple):
    title: str
    caption: str
    png_base64: str


def write_report(
    result: ResultOrStore,
    output: PathLike,
    *,
    regions: Measurement | RegionSource | None = None,
    kinetics: KineticFit | None = None,
    truth: ImageOrResult | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a result's plots, diagnostics, assumptions and provenance as one HTML page.

    The page is self-contained: it has no scripts, and refers to no other file or URL.

    Parameters
    ----------
    result
        A result from `sample` or `open_result`, or the path of its store.
    output
        A local file path with the suffix .html or .htm, outside any result store.
    regions
        The return value of `measure_regions` for this result, or regions in any form that it
        accepts. Their outlines, curves and tables are added to the page.
    kinetics
        The return value of `fit_kinetics`. Its plots and parameters are added, with its regions.
    truth
        The true image of a simulation, as an array or a file, to show next to the input.
    overwrite
        Whether to replace an existing file.

    Returns
    -------
    pathlib.Path
        The absolute path of the page.

    Raises
    ------
    InputError
        If `output` is invalid or exists, or `regions` were measured in another result.
    """
    path = validate_output_file(output, overwrite, [regions, truth])
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{output} is not an HTML file name: use the suffix .html.")
    result = resolve_result(result)
    if kinetics is not None:
        if regions is not None and regions is not kinetics.measurement:
            raise InputError("`kinetics` has its own regions: omit `regions`.")
        regions = kinetics.measurement
    if regions is not None and not isinstance(regions, Measurement):
        regions = measure_regions(result, regions)
    if regions is not None and regions.result.attrs != result.attrs:
        raise InputError("`regions` were measured in another result: measure them in `result`.")
    write_text(_render_page(result, regions, kinetics, truth), path)
    return path


def _render_page(
    result: xr.DataTree,
    measurement: Measurement | None,
    kinetics: KineticFit | None,
    truth: ImageOrResult | None,
) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("distmcmc.report", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    metadata = get_metadata(result)
    point = select_point(result, {})
    return environment.get_template("page.html").render(
        metadata=metadata,
        warning_labels=format_warnings(get_quality_flags(metadata)),
        summary=summary(result),
        image_plots=list(_render_image_plots(result, truth, point)),
        diagnostic_plots=list(_render_diagnostic_plots(result, point)),
        regions=_build_region_section(measurement, kinetics) if measurement else None,
        provenance={key: _format_attribute(result.attrs[key]) for key in _PROVENANCE_KEYS},
    )


def _embed_plot(title: str, figure: NotebookFigure, caption: str) -> _EmbeddedPlot:
    return _EmbeddedPlot(title, caption, base64.b64encode(figure.render_png()).decode())


def _render_image_plots(
    result: xr.DataTree, truth: ImageOrResult | None, point: dict[str, int]
) -> Iterator[_EmbeddedPlot]:
    yield _embed_plot(
        "Input and result",
        plot_result(result, truth, **point),
        "The input and the posterior mean have a common colour scale. Missing pixels are grey. "
        "Ticks are pixel indices.",
    )
    if "z" in point:
        caption = "Through the voxel with the highest posterior mean."
        yield _embed_plot("Orthogonal slices", plot_slices(result, **point), caption)
    if get_frame_dims(get_variable(result, "maps/mean")):
        caption = "Evenly spaced frames, on a common colour scale."
        yield _embed_plot("Frames", plot_frames(result, **point), caption)
    yield _embed_plot(
        "Profiles",
        plot_profiles(result, **point),
        "Through the pixel with the highest posterior mean. Pixels are correlated, so their "
        "interval bounds must not be summed.",
    )


def _render_diagnostic_plots(result: xr.DataTree, point: dict[str, int]) -> Iterator[_EmbeddedPlot]:
    yield _embed_plot(
        "Residuals",
        plot_residuals(result, **point),
        "The Pearson residuals of a good fit have no spatial structure. At low counts their "
        "distribution is skewed, not normal.",
    )
    caption = "One colour per chain. The traces of converged chains overlap."
    yield _embed_plot("Traces", plot_traces(result), caption)


def _build_region_section(measurement: Measurement, fit: KineticFit | None) -> dict[str, object]:
    """Build the template context of the section "Regions"."""
    plots = list(_render_region_plots(measurement))
    tables = format_tables(measurement, measurement.table, measurement.quantities)
    if fit is not None:
        plots.append(_embed_plot("Kinetic fit", plot_kinetics(fit), fit.describe_fit()))
        tables = {"Kinetic parameters": fit.format_table()} | tables
    return {"plots": plots, "tables": tables, "notes": list_notes(measurement, measurement.table)}


def _render_region_plots(measurement: Measurement) -> Iterator[_EmbeddedPlot]:
    caption = "Verify that each region name matches its organ."
    yield _embed_plot("Outlines", plot_regions(measurement), caption)
    if get_frame_dims(measurement.sums):
        caption = "Lines are estimates, bands framewise 95% intervals, and dots the input."
        if measurement.curves.sizes["region"] > MAX_LEGEND_ENTRIES:
            caption += f" Only the first {MAX_LEGEND_ENTRIES} regions are plotted."
        yield _embed_plot("Curves", plot_curves(measurement), caption)


def _format_attribute(attribute: object) -> str:
    """Format an attribute on one line. The None values of a dictionary are omitted."""
    if not isinstance(attribute, dict):
        return str(attribute)
    return "; ".join(
        f"{key}: {value if isinstance(value, str) else json.dumps(value)}"
        for key, value in attribute.items()
        if value is not None
    )
