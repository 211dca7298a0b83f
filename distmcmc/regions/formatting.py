"""Format regional tables and their notes as text, for the terminal and the HTML report."""

import numpy as np
import pandas as pd

from distmcmc.regions.draws import RegionalDraws
from distmcmc.sampling.diagnostics.convergence import MAX_R_HAT, MIN_ESS, is_converged
from distmcmc.storage.accessors import (
    format_warnings,
    get_frame_dims,
    get_quality_flags,
)
from distmcmc.storage.metadata import RunMetadata

_SUM_COLUMNS = ["sum", "sum_lower", "sum_upper", "raw_sum", "mean", "raw_mean"]
_NET_COLUMNS = ["net", "net_lower", "net_upper", "raw_net"]
_COLUMN_HEADERS = {"r_hat": "R-hat", "ess": "ESS", "start_s": "start, s"}
_FORMAT_SPECS = {
    "r_hat": ".3f",
    "ess": ".0f",
    "frame": ".0f",
    "start_s": "g",
    "threshold": "g",
    "pixels": ",.0f",
}


def format_measurement(
    draws: RegionalDraws, region_table: pd.DataFrame, quantity_table: pd.DataFrame
) -> str:
    """Format the result's warning labels, the tables, the notes and the diagnostic messages."""
    tables = format_tables(draws, region_table, quantity_table)
    return format_report(draws.metadata, list(tables.values()), list_notes(draws, region_table))


def format_report(metadata: RunMetadata, tables: list[pd.DataFrame], notes: list[str]) -> str:
    """Put the result's warning labels before `tables` and `notes`, and its messages after them."""
    notes = [*notes, *metadata.notes]
    paragraphs = [
        format_warnings(get_quality_flags(metadata)),
        *(table.to_string(index=False) for table in tables),
        "\n".join([*notes, metadata.get_fit().diagnostic_message, metadata.diagnostic_message]),
    ]
    return "\n\n".join(filter(None, paragraphs))


def format_tables(
    draws: RegionalDraws, region_table: pd.DataFrame, quantity_table: pd.DataFrame
) -> dict[str, pd.DataFrame]:
    """Return the main columns of each non-empty table as strings, keyed by the table's title."""
    key_columns = ["region", "frame", "start_s"] if get_frame_dims(draws.sums) else ["region"]
    probability_columns = [name for name in region_table if name.startswith("p_")]
    columns = [*key_columns, *_SUM_COLUMNS, *_NET_COLUMNS, *probability_columns]
    tables = {"Regions": region_table.filter([*columns, "r_hat", "ess", "pixels"])}
    if len(quantity_table):
        hidden_columns = [*get_quality_flags(draws.metadata), "duration_s"]
        tables["Quantities"] = quantity_table.drop(columns=hidden_columns, errors="ignore")
    return {title: format_table(table) for title, table in tables.items()}


def format_table(table: pd.DataFrame) -> pd.DataFrame:
    """Convert the headers and the cells of `table` to text."""
    quantity_names = table.get("quantity", [None] * len(table))
    formatted_columns = {}
    for column in table:
        header = _COLUMN_HEADERS.get(column, column.replace("_", " "))
        formatted_columns[header] = [
            _format_cell(column, value, quantity_name)
            for value, quantity_name in zip(table[column], quantity_names, strict=True)
        ]
    return pd.DataFrame(formatted_columns)


def _format_cell(column: str, value: float | str, quantity_name: str | None) -> str:
    if isinstance(value, str):
        return value
    if pd.isna(value):
        return "-"
    if quantity_name == "half_time" and np.isinf(value):
        return "not reached"
    if column.startswith("p_"):
        return format(value, ".3f")
    default_spec = ",.0f" if abs(value) >= 1000 else ".4g"
    return format(value, _FORMAT_SPECS.get(column, default_spec))


def list_notes(draws: RegionalDraws, region_table: pd.DataFrame) -> list[str]:
    """List the definitions of the tabulated values, followed by warnings about their validity."""
    query = draws.questions
    draw_count = draws.sums.sizes["chain"] * draws.sums.sizes["draw"]
    psf_text = f", for a PSF whose width has an sd of {100 * draws.fwhm_sd:g}%" * bool(
        draws.fwhm_sd
    )
    notes = [
        f"Sums and means are in {draws.metadata.units}, with 95% intervals from {draw_count:,} "
        f"calibrated draws{psf_text}. Raw values are computed from the input."
    ]
    if query.backgrounds:
        pairs = "; ".join(
            f"{name} minus {background}" for name, background in query.backgrounds.items()
        )
        notes.append(
            f"Net values, ratios and times use area-normalised background subtraction: {pairs}."
        )
    if query.window is not None:
        start, end = query.window
        notes.append(f"The split function is integrated from {start:g} to {end:g} s.")
    if query.peak_after is not None:
        notes.append(f"Peaks before {query.peak_after:g} are ignored.")
    notes += [
        f"p {name} above is the probability that the {name} exceeds {threshold:g}."
        for name, threshold in query.above.items()
        if name in region_table
    ]
    notes += draws.regions.notes
    notes += [
        f"Region {name} is incomplete: {count.outside:,} of its {count.total:,} pixels "
        f"({count.outside / count.total:.0%}) lie outside the scan, and are excluded from its sum."
        for name, count in draws.regions.off_scan.items()
    ]
    return notes + _list_warnings(region_table)


def _list_warnings(table: pd.DataFrame) -> list[str]:
    """List warnings about missing pixels, outlines and non-convergence."""
    warnings = []
    for name, rows in table.groupby("region", sort=False):
        dropped_count = rows.dropped_pixels.max()
        if dropped_count:
            warnings.append(
                f"Region {name} excludes up to {dropped_count:,} pixels that contribute to no "
                "measurement."
            )
        unmeasured_count = (rows.pixels - rows.raw_pixels).max()
        if unmeasured_count > 0:
            warnings.append(
                f"Region {name} has up to {unmeasured_count:,.0f} pixels without measured counts: "
                "they are inferred in its sum, and excluded from its raw sum."
            )
    flagged_names = list(table.region[table.too_tight].unique())
    if flagged_names:
        warnings.append(
            "The interval is dominated by where the edge lies relative to the outline, which the "
            f"scan does not resolve: {', '.join(flagged_names)}."
        )
    unconverged_count = int((~is_converged(table.r_hat, table.ess) & (table.pixels > 0)).sum())
    if unconverged_count:
        warnings.append(
            f"{unconverged_count:,} of {len(table):,} sums fail the criterion of R-hat at most "
            f"{MAX_R_HAT} and ESS at least {MIN_ESS} in the retained draws: rerun with a higher "
            "--keep or --draws."
        )
    return warnings
