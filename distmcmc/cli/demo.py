"""Deblur a simulated scan, with each chain split across two Ray actors, and write a report."""

import argparse


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument(
        "-o",
        "--output",
        metavar="STORE",
        default="demo.zarr",
        help="The Zarr store to create. (default: %(default)s)",
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="Replace an existing result, figure and report."
    )


def run_command(arguments: argparse.Namespace) -> None:
    """Simulate and sample a scan, and write a figure and a report next to the store."""
    from distmcmc import measure_regions, plot_result, sample, simulate, summary, write_report
    from distmcmc.regions.output import validate_output_file

    stem = arguments.output.rstrip("/").removesuffix(".zarr")
    figure_path = validate_output_file(f"{stem}.png", arguments.overwrite)
    report_path = validate_output_file(f"{stem}.html", arguments.overwrite)
    scene = simulate("organs", shape=(128, 128), peak=100, sigma=1.3)
    result = sample(
        scene.counts,
        arguments.output,
        fwhm=scene.fwhm,
        workers=2,
        tile=(64, 128),
        overwrite=arguments.overwrite,
    )
    plot_result(result, truth=scene.truth).savefig(figure_path)
    measurement = measure_regions(result, scene.regions)
    write_report(
        result, report_path, regions=measurement, truth=scene.truth, overwrite=arguments.overwrite
    )
    print(summary(result))
    print(f"Wrote {arguments.output} and {stem}.png. Open {stem}.html in a browser for the report.")
