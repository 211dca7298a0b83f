"""`measure_regions`, and its return type: regional draws with their tables and text output."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import pandas as pd

from distmcmc.config.data import DataConfig, RowOrder
from distmcmc.pipeline.result import resolve_result
from distmcmc.regions.definition import RegionNames, RegionSource, define_regions
from distmcmc.regions.draws import RegionalDraws
from distmcmc.regions.formatting import format_measurement
from distmcmc.regions.input_statistics import compute_input_statistics
from distmcmc.regions.query import build_query
from distmcmc.regions.tables import build_quantity_table, build_region_table
from distmcmc.storage.accessors import get_metadata
from distmcmc.storage.location import ResultOrStore


def measure_regions(
    result: ResultOrStore,
    regions: RegionSource,
    *,
    names: RegionNames | None = None,
    row_order: RowOrder | None = None,
    background: str | Mapping[str, str] | None = None,
    ratios: Sequence[Sequence[str]] = (),
    split: Sequence[str] | None = None,
    window: Sequence[float] | None = None,
    peak_after: float | None = None,
    above: Mapping[str, float] | None = None,
    fwhm_sd: float | str | None = None,
    progress: bool = True,
) -> Measurement:
    """Measure regions of a result, with calibrated intervals.

    The arguments are validated immediately. The draws are read once, on first use.

    Parameters
    ----------
    result
        A result from `sample` or `open_result`, or the path of its store.
    regions
        A label image or a stack of masks, as a file or an array; a DICOM segmentation; a JSON file
        of shapes; or a mapping from names to masks, `Ellipse` and `Box` objects. Masks and shapes
        may overlap.
    names
        For a label image: the names of labels 1, 2, ..., or a mapping from the labels to select to
        their names. The default is the attribute `names` of a DataArray, or else the label values.
    row_order
        "same" or "reversed": the row order of a region file relative to the scan, where their
        formats leave it ambiguous.
    background
        The name of the region whose mean is subtracted from every pixel of all other regions, or a
        mapping from region names to the names of their background regions.
    ratios
        Pairs of region names (A, B), for the ratio of A's mean to B's in each frame.
    split
        The names of two regions (L, R), for the split function L / (L + R). Requires `window`.
    window
        The start and end in s of the integration window of `split`.
    peak_after
        Exclude earlier frames, such as those of a bolus, from the search for each curve's peak.
        In s, or in frames if the timing is unknown.
    above
        Thresholds whose exceedance probability is computed, for any of "sum", "mean", "net",
        "ratio", "split", "time_to_peak" and "half_time", each in the unit of its quantity.
    fwhm_sd
        The standard deviation of the PSF's width, such as "5%", or 0 for an exact PSF. The default
        is the run's. It has no effect with a system matrix.
    progress
        Whether to show a progress bar while the draws are computed.

    Returns
    -------
    Measurement
        Calibrated draws of each region's sum, with summary tables.

    Raises
    ------
    InputError
        If a region is empty or cannot be matched to the scan, or an argument is invalid.
    """
    result = resolve_result(result)
    defined_regions = define_regions(result, regions, names, row_order=row_order)
    query = build_query(
        result,
        defined_regions,
        background=background,
        ratios=ratios,
        split=split,
        window=window,
        peak_after=peak_after,
        above=above or {},
    )
    if fwhm_sd is None:
        fwhm_sd = get_metadata(result).settings.fwhm_sd
    fwhm_sd = DataConfig(fwhm_sd=fwhm_sd).fwhm_sd if "psf" in result["constant_data"] else 0.0
    input_statistics = compute_input_statistics(result, defined_regions)
    return Measurement(result, defined_regions, query, input_statistics, fwhm_sd, progress)


class Measurement(RegionalDraws):
    """Calibrated draws of regional quantities, as returned by `measure_regions`.

    `sums`, `means` and `curves` are DataArrays with the dimensions (chain, draw, region[, frame]),
    where the frame dimension is named `time` or `gate`. They carry the result's quality flags
    `converged`, `fit_passed` and `approximate` as scalar coordinates. `table` and `quantities`
    summarise them, and `str` formats the main columns with explanatory notes.

    Attributes
    ----------
    result : xarray.DataTree
        The result that was measured.
    regions : Regions
        The regions on the result's grid.
    questions : RegionQuery
        The validated arguments: `backgrounds` (a mapping from region names to the names of their
        background regions), `quantities`, `above`, `window` and `peak_after`.
    inputs : xarray.Dataset
        Statistics that need no draws, with the dimensions (region[, frame]): `pixels`,
        `dropped_pixels`, `map_sum`, `raw_sum`, `raw_counts` and `raw_pixels` as in `table`, and
        `boundary_gradient_sum`, the decrease of the posterior mean across the region's boundary,
        summed along the boundary.
    fwhm_sd : float
        The standard deviation of the PSF's width that the draws include, as a fraction of it.
    """

    @cached_property
    def table(self) -> pd.DataFrame:
        """Estimates, 95% intervals, raw values and diagnostics: one row per region and frame."""
        return build_region_table(self)

    @cached_property
    def quantities(self) -> pd.DataFrame:
        """Medians and 95% intervals of the ratios, split function, peak times and half-times."""
        return build_quantity_table(self)

    def __str__(self) -> str:
        return format_measurement(self, self.table, self.quantities)
