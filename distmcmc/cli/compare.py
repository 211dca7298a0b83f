"""Compare the regions of two results: differences and ratios, with credible intervals."""

import argparse
from pathlib import Path

from distmcmc.cli.arguments import parse_number_argument
from distmcmc.cli.regions import LABELS_HELP, add_region_arguments, get_query_keywords


def _parse_percentage(text: str) -> float:
    if not text.strip().endswith("%") and parse_number_argument(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a percentage, such as 20%.")
    return parse_number_argument(text.strip().removesuffix("%")) / 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    add_argument = parser.add_argument
    add_argument("first_store", metavar="STORE_A", help="The result of the first scan.")
    add_argument("second_store", metavar="STORE_B", help="The result of the second scan.")
    add_argument("labels", metavar="LABELS", help=LABELS_HELP)
    add_argument(
        "second_labels", metavar="LABELS_B", nargs="?", help="The regions of the second scan."
    )
    add_argument(
        "--threshold",
        type=_parse_percentage,
        default=0.0,
        metavar="PERCENT",
        help="Compute the probability of a change by more than this, such as 20%%. (default: 0)",
    )
    add_argument("--csv", metavar="FILE", help="Write one row per region and frame as CSV.")
    add_argument("--overwrite", action="store_true", help="Replace an existing CSV file.")
    add_region_arguments(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Call `compare_regions`, print the comparison, and write the requested CSV file."""
    from distmcmc.formats.input_protection import reject_run_input
    from distmcmc.regions import compare_regions, measure_regions, write_csv
    from distmcmc.regions.output import validate_output_file

    labels = [arguments.labels, arguments.second_labels or arguments.labels]
    keywords = get_query_keywords(arguments)
    first = measure_regions(arguments.first_store, labels[0], **keywords)
    second = measure_regions(arguments.second_store, labels[1], **keywords)
    if arguments.csv is not None:
        validate_output_file(arguments.csv, arguments.overwrite, labels)
        for measurement in first, second:
            reject_run_input(Path(arguments.csv).expanduser(), measurement.result)
    comparison = compare_regions(first, second, threshold=arguments.threshold)
    print(comparison)
    if arguments.csv is not None:
        write_csv(comparison.table, arguments.csv, overwrite=arguments.overwrite)
        print(f"Wrote {arguments.csv}")
