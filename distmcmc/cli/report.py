"""Write a result's figures, diagnostics and provenance as one self-contained HTML page."""

import argparse

from distmcmc.cli.arguments import STORE_HELP
from distmcmc.cli.regions import LABELS_HELP, add_query_arguments, get_query_keywords
from distmcmc.errors import InputError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("store", metavar="STORE", help=STORE_HELP)
    parser.add_argument(
        "-o", "--output", metavar="FILE.html", required=True, help="The HTML file to create."
    )
    parser.add_argument("--regions", metavar="LABELS", help=LABELS_HELP)
    parser.add_argument("--overwrite", action="store_true", help="Replace an existing report.")
    add_query_arguments(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Call `write_report`, and print the fit and convergence diagnostics."""
    from distmcmc import measure_regions, open_result, write_report
    from distmcmc.storage.accessors import get_metadata

    result = open_result(arguments.store)
    query_keywords = get_query_keywords(arguments)
    measurement = None
    if arguments.regions is not None:
        measurement = measure_regions(result, arguments.regions, **query_keywords)
    elif query_keywords:
        raise InputError("The region options need regions: add --regions LABELS.")
    write_report(result, arguments.output, regions=measurement, overwrite=arguments.overwrite)
    metadata = get_metadata(result)
    print(metadata.get_fit().diagnostic_message, metadata.diagnostic_message, sep="\n")
    print(f"Wrote {arguments.output}")
