"""A scan's metadata and value statistics as JSON values, for `distmcmc inspect`."""

from typing import TypedDict

import xarray as xr

from distmcmc.formats.counts import compute_value_statistics, get_counts_error
from distmcmc.formats.patient_geometry import compute_lps_affine, compute_lps_steps
from distmcmc.model.scan import LEADING_DIMS, get_spacing_arcsec, get_spacing_mm


class _GeometrySummary(TypedDict):
    spacing_mm: dict[str, float | None] | None
    spacing_arcsec: dict[str, float | None] | None
    first_voxel_lps_mm: list[float] | None
    step_lps_mm: dict[str, list[float]] | None


class _TimingSummary(TypedDict):
    frame_start_s: list[float] | None
    frame_duration_s: list[float] | None


class ScanSummary(_GeometrySummary, _TimingSummary):
    """The output of `distmcmc inspect --json`. None denotes an unknown value.

    The keys from `format` to `selected` are copied from the scan's attributes.
    """

    sizes: dict[str, int]
    format: str | None
    modality: str | None
    image_type: str | None
    units: str | None
    corrections: list[str] | None
    decay_corrected: bool | None
    decay_reference_s: float | None
    injection_start_s: float | None
    undone_factor: float | None
    half_life_s: float | None
    energy_windows_kev: list[list[list[float]]] | None
    selected: dict[str, int] | None
    total: float
    max: float
    dispersion: float | None  # The median ratio of the noise variance to the Poisson variance.
    is_counts: bool
    why_not_counts: str | None
    notes: list[str]


def summarise_scan(scan: xr.DataArray) -> ScanSummary:
    """Read all values of `scan` once, and summarise them with its metadata."""
    statistics = compute_value_statistics(scan)
    counts_error = get_counts_error(scan, statistics)
    notes = list(scan.attrs.get("notes", []))
    if not counts_error and "units" not in scan.attrs:
        notes.append("No unit is stated: the integer values are assumed to be counts.")
    if not counts_error and statistics.noise_warning:
        notes.append(f"The scan may not contain counts: {statistics.noise_warning}.")
    leading_dims = [dim for dim in LEADING_DIMS if dim in scan.dims]
    notes += [f"Select one {dim} with --select {dim}=N." for dim in leading_dims]
    return {
        "sizes": {str(dim): int(size) for dim, size in scan.sizes.items()},
        **_summarise_geometry(scan),
        **_summarise_timing(scan),
        "format": scan.attrs.get("format"),
        "modality": scan.attrs.get("modality"),
        "image_type": scan.attrs.get("image_type"),
        "units": scan.attrs.get("units"),
        "corrections": scan.attrs.get("corrections"),
        "decay_corrected": scan.attrs.get("decay_corrected"),
        "decay_reference_s": scan.attrs.get("decay_reference_s"),
        "injection_start_s": scan.attrs.get("injection_start_s"),
        "undone_factor": scan.attrs.get("undone_factor"),
        "half_life_s": scan.attrs.get("half_life_s"),
        "energy_windows_kev": scan.attrs.get("energy_windows_kev"),
        "selected": scan.attrs.get("selected"),
        "total": statistics.total if statistics.fractional_count else int(statistics.total),
        "max": statistics.max_value,
        "dispersion": statistics.dispersion.median if statistics.dispersion else None,
        "is_counts": counts_error is None,
        "why_not_counts": counts_error,
        "notes": notes,
    }


def _summarise_geometry(scan: xr.DataArray) -> _GeometrySummary:
    spacing_mm = get_spacing_mm(scan)
    spacing_arcsec = get_spacing_arcsec(scan)
    steps = compute_lps_steps(scan)
    affine = compute_lps_affine(scan)
    return {
        "spacing_mm": spacing_mm if any(spacing_mm.values()) else None,
        "spacing_arcsec": spacing_arcsec if any(spacing_arcsec.values()) else None,
        "first_voxel_lps_mm": None if affine is None else affine[:, -1].tolist(),
        "step_lps_mm": {dim: (step + 0.0).tolist() for dim, step in steps.items()}
        if steps
        else None,
    }


def _summarise_timing(scan: xr.DataArray) -> _TimingSummary:
    duration_s = scan.attrs.get("duration_s")
    if "time" not in scan.dims and (duration_s or "start_s" in scan.attrs):
        # The slices of a reconstruction may have different start times.
        start_s = scan.attrs.get("start_s", None if "z" in scan.dims else 0.0)
        return {
            "frame_start_s": None if start_s is None else [start_s],
            "frame_duration_s": [duration_s] if duration_s else None,
        }
    return {
        "frame_start_s": _list_coordinate(scan, "time"),
        "frame_duration_s": _list_coordinate(scan, "frame_duration"),
    }


def _list_coordinate(scan: xr.DataArray, name: str) -> list[float] | None:
    return scan[name].values.tolist() if name in scan.coords else None
