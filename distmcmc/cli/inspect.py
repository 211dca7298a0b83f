"""Print a scan's axes, spacing and timing, and whether its values are counts."""

import argparse
import json
from itertools import groupby
from typing import TYPE_CHECKING

from distmcmc.cli.arguments import SCAN_HELP, add_data_options

if TYPE_CHECKING:
    from distmcmc.formats.summary import ScanSummary

_DECAY_LABELS = {True: "corrected", False: "not corrected", None: None}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("input", metavar="INPUT", help=SCAN_HELP)
    add_data_options(parser.add_argument, "axes", "select")
    parser.add_argument("--json", action="store_true", help="Print JSON, with null for unknowns.")


def run_command(arguments: argparse.Namespace) -> None:
    """Print the summary of the scan as text or JSON."""
    from distmcmc.formats import read
    from distmcmc.formats.summary import summarise_scan

    summary = summarise_scan(read(arguments.input, axes=arguments.axes, select=arguments.select))
    if arguments.json:
        print(json.dumps(summary, indent=2))
        return
    for label, text in _format_rows(summary):
        if text:
            print(f"{label:<16}{text}")


def _format_rows(summary: ScanSummary) -> list[tuple[str, str | None]]:
    """Return (label, text) pairs. The text of a row that does not apply is empty or None."""
    format_names = [summary["format"], summary["modality"], summary["image_type"]]
    position_mm = summary["first_voxel_lps_mm"]
    position_text = ", ".join(f"{coordinate:g}" for coordinate in position_mm or [])
    dispersion = summary["dispersion"]
    total = summary["total"]
    return [
        ("Format", " ".join(filter(None, format_names))),
        ("Axes", ", ".join(f"{dim} {size}" for dim, size in summary["sizes"].items())),
        ("Spacing", _format_spacing(summary)),
        ("First voxel", position_text and f"{position_text} mm (LPS)"),
        ("Timing", _format_timing(summary["frame_start_s"], summary["frame_duration_s"])),
        ("Energy windows", _format_energy_windows(summary["energy_windows_kev"] or [])),
        ("Units", summary["units"] or "unknown"),
        ("Total", f"{total:,}" if isinstance(total, int) else f"{total:,.9g}"),
        ("Maximum", f"{summary['max']:g}"),
        ("Corrections", ", ".join(summary["corrections"] or []) or "none stated"),
        ("Decay", _DECAY_LABELS[summary["decay_corrected"]]),
        ("Corrected to", _format_seconds(summary["decay_reference_s"])),
        ("Injection", _format_seconds(summary["injection_start_s"])),
        ("Half-life", _format_seconds(summary["half_life_s"] or None)),
        ("Noise", None if dispersion is None else f"{dispersion:.3g} times the Poisson variance"),
        ("Counts", "yes" if summary["is_counts"] else f"no. {summary['why_not_counts']}"),
        *(("Note", note) for note in summary["notes"]),
    ]


def _format_seconds(seconds: float | None) -> str | None:
    return None if seconds is None else f"{seconds:g} s"


def _format_spacing(summary: ScanSummary) -> str:
    """Return the pixel size along each axis, in mm or else in arcseconds."""
    unit = "mm" if summary["spacing_mm"] else "arcsec"
    spacing = summary["spacing_mm"] or summary["spacing_arcsec"] or {}
    axis_texts = [
        f"{dim} {step:g} {unit}" if step else f"{dim} unknown" for dim, step in spacing.items()
    ]
    return ", ".join(axis_texts) or "unknown"


def _format_timing(starts_s: list[float] | None, durations_s: list[float] | None) -> str:
    """Return the run-length encoded frame durations, and the range of the start times."""
    parts = [
        f"{len(list(frames))} x {duration_s:g} s"
        for duration_s, frames in groupby(durations_s or [])
    ]
    if starts_s and len(starts_s) > 1:
        parts.append(f"starting from {starts_s[0]:g} to {starts_s[-1]:g} s")
    elif starts_s and starts_s[0]:
        parts.append(f"starting at {starts_s[0]:g} s")
    return ", ".join(parts) or "unknown"


def _format_energy_windows(windows_kev: list[list[list[float]]]) -> str:
    """Return the index and the [lower, upper] energy ranges of each window."""
    return ", ".join(
        f"{index}: " + " and ".join(f"{lower:.4g} to {upper:.4g} keV" for lower, upper in ranges)
        for index, ranges in enumerate(windows_kev)
        if ranges
    )
