"""Summarise regional draws as DataFrames. docs/regions.md defines the columns."""

import numpy as np
import pandas as pd
import xarray as xr

from distmcmc.regions.draws import RegionalDraws
from distmcmc.regions.query import Quantity
from distmcmc.regions.summaries import compute_diagnostics, probability_above, summarise_values
from distmcmc.storage.accessors import get_frame_dims, get_quality_flags

type _Columns = dict[str, xr.DataArray | float | str]

_TIMING_COLUMNS = {"time": "start_s", "frame_duration": "duration_s"}  # By coordinate name.


def build_region_table(draws: RegionalDraws) -> pd.DataFrame:
    """Build `Measurement.table`, with one row per region and frame."""
    inputs = draws.inputs
    sum_summary = summarise_values(draws.sums)
    mean_summary = sum_summary[["mean", "sd", "lower", "upper"]] / inputs.pixels
    columns = _build_total_columns(draws, "sum", sum_summary)
    columns |= _build_total_columns(draws, "mean", mean_summary)
    diagnostics: _Columns = dict(compute_diagnostics(draws.posterior_totals.sum))
    if draws.questions.backgrounds:
        net_summary = summarise_values(draws.curves).reindex(region=inputs.region)
        columns |= _build_total_columns(draws, "net", net_summary)
        for name, values in compute_diagnostics(draws.posterior_totals.net).items():
            diagnostics[f"net_{name}"] = values.reindex(region=inputs.region)
    columns |= diagnostics
    columns |= {name: inputs[name] for name in ("raw_counts", "raw_pixels")}
    columns |= {name: inputs[name].astype(int) for name in ("pixels", "dropped_pixels")}
    columns["too_tight"] = draws.is_dominated_by_outline
    table = build_data_frame(columns, inputs.pixels)
    if "frame" not in table:
        table.insert(1, "frame", 0)
    off_scan_fractions = {
        name: count.outside / count.total for name, count in draws.regions.off_scan.items()
    }
    return table.assign(
        units=draws.metadata.units,
        **get_quality_flags(draws.metadata),
        off_scan_fraction=[off_scan_fractions.get(name, 0.0) for name in table.region],
        map_sum=inputs.map_sum.where(inputs.pixels > 0).values.ravel(),
    )


def _build_total_columns(draws: RegionalDraws, name: str, summary: xr.Dataset) -> _Columns:
    """Build the columns of the field `name` of `RegionTotals`: "sum", "mean" or "net"."""
    all_regions = draws.inputs.region  # Regions without a background have no net value.
    columns: _Columns = {name: summary["mean"]}
    columns |= {f"{name}_{statistic}": summary[statistic] for statistic in ("sd", "lower", "upper")}
    columns[f"raw_{name}"] = getattr(draws.raw_totals, name).reindex(region=all_regions)
    threshold = draws.questions.above.get(name)
    if threshold is not None:
        probability = probability_above(getattr(draws.calibrated_totals, name), threshold)
        columns[f"{name}_threshold"] = threshold
        columns[f"p_{name}_above"] = probability.reindex(region=all_regions)
    return columns


def build_quantity_table(draws: RegionalDraws) -> pd.DataFrame:
    """Build `Measurement.quantities`, with one row per quantity, and per frame for ratios."""
    tables = [_build_quantity_rows(draws, quantity) for quantity in draws.questions.quantities]
    if not tables:
        return pd.DataFrame()
    table = pd.concat(tables, ignore_index=True)
    if "frame" in table:  # Only ratios have a frame, so the column needs a nullable type.
        table["frame"] = table["frame"].astype("Int64")
    return table.assign(**get_quality_flags(draws.metadata))


def _build_quantity_rows(draws: RegionalDraws, quantity: Quantity) -> pd.DataFrame:
    quantity_draws = quantity.compute(draws.calibrated_totals)
    summary = summarise_values(quantity_draws)
    columns: _Columns = {name: summary[name] for name in ("median", "lower", "upper")}
    columns |= {"raw": quantity.compute(draws.raw_totals), "units": quantity.units}
    columns |= compute_diagnostics(quantity.compute(draws.posterior_totals))
    if quantity.name == "half_time":
        columns["p_not_reached"] = probability_above(quantity_draws, float(np.finfo(float).max))
    threshold = draws.questions.above.get(quantity.name)
    if threshold is not None:
        columns |= {"threshold": threshold, "p_above": probability_above(quantity_draws, threshold)}
    rows = build_data_frame(columns, summary["median"])
    rows.insert(0, "region", quantity.region)
    rows.insert(0, "quantity", quantity.name)
    return rows


def build_data_frame(columns: _Columns, template: xr.DataArray) -> pd.DataFrame:
    """Broadcast `columns` to the shape of `template`, and flatten them to one row per element.

    The region, frame index and frame timing of `template`, where present, are the first columns.
    """
    key_columns: _Columns = {"region": template.region} if "region" in template.dims else {}
    for dim in get_frame_dims(template):
        key_columns["frame"] = xr.DataArray(np.arange(template.sizes[dim]), dims=dim)
    for coordinate, column in _TIMING_COLUMNS.items():
        if coordinate in template.coords:
            key_columns[column] = template[coordinate]
    return pd.DataFrame(
        {
            name: xr.DataArray(values).variable.set_dims(dict(template.sizes)).values.ravel()
            for name, values in (key_columns | columns).items()
        }
    )
