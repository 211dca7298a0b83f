"""Fit the FWHM of the PSF to an image of point or line sources."""

import argparse
import json
from dataclasses import asdict

from distmcmc.cli.arguments import add_data_options, parse_number_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("input", metavar="INPUT", help="An image of point or line sources.")
    add_data_options(parser.add_argument, "axes", "select")
    parser.add_argument(
        "--source-width",
        type=parse_number_argument,
        default=0.0,
        metavar="DIAMETER",
        help="Diameter of the sources in mm, or in pixels if the image has no pixel size.",
    )
    parser.add_argument("--json", action="store_true", help="Print JSON.")


def run_command(arguments: argparse.Namespace) -> None:
    """Print the fitted widths, their standard errors and the matching --fwhm option."""
    from distmcmc.calibration.fit import fit_psf
    from distmcmc.formats import read

    scan = read(arguments.input, axes=arguments.axes, select=arguments.select)
    fit = fit_psf(scan, source_width=arguments.source_width)
    if arguments.json:
        print(json.dumps(asdict(fit), indent=2))
        return
    rows = [("Points" if fit.kind == "point" else "Line segments", str(fit.sources))]
    for axis, fwhm in fit.fwhm.items():
        error = fit.standard_error[axis]
        rows.append((f"FWHM {axis}", f"{fwhm:#.4g} {fit.unit}, standard error {error:.2g}"))
    rows += [("Note", note) for note in fit.notes]
    rows.append(("Use", f"--fwhm {fit.option} --fwhm-sd {fit.fwhm_sd}"))
    for label, text in rows:
        print(f"{label:<16}{text}")
