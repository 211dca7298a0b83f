"""Export one map as NIfTI, DICOM, OME-TIFF, FITS or OME-Zarr, or the whole result as netCDF."""

import argparse

from distmcmc.cli.arguments import STORE_HELP


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("store", metavar="STORE", help=STORE_HELP)
    parser.add_argument(
        "file",
        metavar="FILE",
        help="Output path with the suffix .nii, .nii.gz, .dcm, .tif, .fits, .zarr or .nc.",
    )
    parser.add_argument(
        "--variable",
        help="Map to export: mean (default, except for .nc), sd, lower, upper, theta, ...",
    )
    parser.add_argument("--source", help="For DICOM: the input file or directory of the run.")
    parser.add_argument("--overwrite", action="store_true", help="Replace an existing export.")


def run_command(arguments: argparse.Namespace) -> None:
    """Call `export`, and print the output paths and any notes."""
    from distmcmc import export

    export_result = export(
        arguments.store,
        arguments.file,
        variable=arguments.variable,
        source=arguments.source,
        overwrite=arguments.overwrite,
    )
    default_content = "the result" if arguments.file.lower().endswith(".nc") else "mean"
    output_paths = " and ".join(map(str, export_result.paths))
    print(f"Wrote {arguments.variable or default_content} to {output_paths}")
    for note in export_result.notes:
        print(note)
