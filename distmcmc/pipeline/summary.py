"""The text summary of a result."""

import numpy as np
import pandas as pd
import xarray as xr

from distmcmc.pipeline.result import resolve_result
from distmcmc.storage.accessors import get_metadata, get_variable
from distmcmc.storage.location import ResultOrStore
from distmcmc.storage.metadata import RunMetadata

_SCALAR_NAMES = ("tau_l", "tau_g", "rho", "total")
_COLUMN_WIDTHS = {"mean": 14, "2.5%": 12, "97.5%": 12, "R-hat": 7, "ESS": 7}


def summary(result: ResultOrStore) -> str:
    """Summarize a result as text.

    Parameters
    ----------
    result
        A result that has draws, or the path or s3:// URL of its store.

    Returns
    -------
    str
        The data, model and execution settings; a table of the hyperparameters and the total
        activity, with posterior means, 95% intervals, R-hat and ESS; and the messages of the
        goodness-of-fit and convergence checks.
    """
    result = resolve_result(result)
    metadata = get_metadata(result)
    lines = [f"{label:<9}{text}" for label, text in _describe_run(result, metadata)]
    lines += ["", *_format_scalar_table(result, metadata), ""]
    lines += [metadata.get_fit().diagnostic_message, metadata.diagnostic_message]
    return "\n".join(lines)


def _describe_run(result: xr.DataTree, metadata: RunMetadata) -> list[tuple[str, str]]:
    """Return the label and the text of each line above the table."""
    fit = metadata.get_fit()
    image_sizes = ", ".join(f"{dim} {size}" for dim, size in result["maps/mean"].sizes.items())
    count_unit = "equivalent counts" if metadata.is_approximate else "counts"
    observed_text = f"{fit.observed_total:,.0f} {count_unit}"
    rows = [
        ("Image", f"{image_sizes}; in {metadata.units}"),
        ("Data", f"{observed_text}, and the fit expects {fit.expected_total:,.0f}"),
        ("Blur", metadata.blur),
        ("Model", _describe_model(metadata)),
        ("Chains", _describe_chains(result, metadata)),
        ("Machine", _describe_layout(metadata)),
    ]
    if metadata.time_link is not None:
        weight = metadata.time_link
        weight_text = f"temporal edge weight {weight:g}" if weight else "no temporal edges"
        rows.append(("Frames", f"{weight_text}; {_describe_decay(metadata)}"))
    elif metadata.half_life_s:  # The bed positions of a static scan were acquired in sequence.
        rows.append(("Decay", _describe_decay(metadata)))
    return rows + [("Note", note) for note in metadata.notes]


def _describe_model(metadata: RunMetadata) -> str:
    text = f"{metadata.settings.model}, with the {metadata.settings.sampler} sampler"
    sigma_px = max(metadata.smoothing_sigma_px, default=0)
    return f"{text}; smoothing sigma (grain) {sigma_px:g} px" if sigma_px else text


def _describe_chains(result: xr.DataTree, metadata: RunMetadata) -> str:
    sizes = result["posterior"].sizes
    return (
        f"{sizes['chain']}, each of {metadata.warmup_sweeps:,} sweeps of warm-up and "
        f"{sizes['draw']:,} draws, in {metadata.duration_s:.1f} s"
    )


def _describe_layout(metadata: RunMetadata) -> str:
    layout = metadata.get_layout()
    tiles = f"tiles: {layout.tile_count} of {' x '.join(map(str, layout.tile_shape))}"
    device = "" if layout.device == "cpu" else f"device: {layout.device} ({layout.gpu_name}); "
    if not layout.actor_count:
        return f"this process; {device}threads: {layout.thread_count}; {tiles}"
    return (
        f"Ray actors: {layout.actor_count} ({layout.actors_per_chain} per chain); {device}"
        f"threads per actor: {layout.thread_count}; {tiles}; halo data sent: "
        f"{metadata.halo_bytes_sent / 1e6:,.1f} MB"
    )


def _describe_decay(metadata: RunMetadata) -> str:
    if not metadata.half_life_s:
        return "no decay applied"
    return f"activity at time 0, for a half-life of {metadata.half_life_s:g} s"


def _format_scalar_table(result: xr.DataTree, metadata: RunMetadata) -> list[str]:
    """Return the lines of the table. Fixed hyperparameters have no R-hat and ESS."""
    rows = {}
    for name in _SCALAR_NAMES:
        if name not in result["posterior"]:
            continue
        trace = get_variable(result, f"posterior/{name}").values
        number_format = ",.0f" if trace.mean() >= 1e4 else "#.5g"
        statistics = (trace.mean(), *np.quantile(trace, [0.025, 0.975]))
        diagnostics = metadata.diagnostics.get(name)
        diagnostic_cells = ["", ""]
        if diagnostics and diagnostics.r_hat and diagnostics.ess:
            diagnostic_cells = [f"{diagnostics.r_hat:.3f}", f"{diagnostics.ess:.0f}"]
        rows[name] = [format(value, number_format) for value in statistics] + diagnostic_cells
    table = pd.DataFrame.from_dict(rows, orient="index", columns=list(_COLUMN_WIDTHS))
    return [line.rstrip() for line in table.to_string(col_space=_COLUMN_WIDTHS).splitlines()]
