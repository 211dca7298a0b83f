"""Measure regions and their time-activity curves in a result, with credible intervals."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from distmcmc.cli.arguments import STORE_HELP, add_data_options, parse_number_argument
from distmcmc.errors import InputError
from distmcmc.parsing.values import split_csv_option

LABELS_HELP = "A label image, a stack of masks, a DICOM segmentation, or a JSON file of shapes."


def _parse_region_names(text: str) -> list[str] | dict[str, str]:
    """Parse "left,right" as a list, and "1=left,2=right" as a mapping from labels to names."""
    items = split_csv_option(text)
    pairs = [item.partition("=") for item in items]
    if all(label.isdecimal() and separator for label, separator, _ in pairs):
        return {label: name for label, _, name in pairs}
    return items


def _parse_time_window(text: str) -> list[float]:
    """Parse "60,120" or "60,120s" as times in seconds."""
    return [parse_number_argument(item) for item in split_csv_option(text.removesuffix("s"))]


def _parse_threshold(text: str) -> tuple[str, float]:
    """Parse "QUANTITY=VALUE"."""
    quantity, separator, value = text.partition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"{text!r} is not QUANTITY=VALUE, such as split=0.45.")
    return quantity.replace("-", "_"), parse_number_argument(value)


def add_region_arguments(parser: argparse.ArgumentParser) -> Callable[..., argparse.Action]:
    """Declare the options that define regional draws. Return their group's `add_argument`."""
    add_argument = parser.add_argument_group("regions").add_argument
    add_argument(
        "--names",
        type=_parse_region_names,
        help="Names of the labels 1, 2, ..., or of selected labels, such as 1=left,2=right.",
    )
    add_data_options(add_argument, "row_order")
    add_argument(
        "--fwhm-sd",
        metavar="PERCENT",
        help="Standard deviation of the PSF's width, such as 5%%, or 0. The default is the run's.",
    )
    add_argument(
        "--background",
        nargs="+",
        metavar="NAME",
        help="Region to subtract from all others, or pairs such as left,left_bg right,right_bg.",
    )
    return add_argument


def add_query_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the options that select what `measure_regions` computes."""
    add_argument = add_region_arguments(parser)
    add_argument(
        "--ratio",
        type=split_csv_option,
        action="append",
        metavar="A,B",
        help="Compute the ratio of the means of two regions. May be repeated.",
    )
    add_argument(
        "--split",
        type=split_csv_option,
        metavar="L,R",
        help="Compute the split function L / (L + R).",
    )
    add_argument(
        "--window",
        type=_parse_time_window,
        metavar="START,END",
        help="Integration window of the split function in seconds.",
    )
    add_argument(
        "--peak-after",
        type=parse_number_argument,
        metavar="SECONDS",
        help="Ignore peaks before this time.",
    )
    add_argument(
        "--above",
        type=_parse_threshold,
        action="append",
        metavar="QUANTITY=VALUE",
        help="Compute the probability of exceeding a threshold, such as split=0.45 or "
        "half_time=600. May be repeated.",
    )


def get_query_keywords(arguments: argparse.Namespace) -> dict[str, Any]:
    """Return the options of `add_query_arguments` that are set, as `measure_regions` keywords."""
    values = vars(arguments)
    plain_names = ("names", "row_order", "fwhm_sd", "split", "window", "peak_after")
    keywords = {
        **{name: values.get(name) for name in plain_names},
        "ratios": values.get("ratio"),
        "above": values.get("above") and dict(arguments.above),
        "background": arguments.background and _parse_background(arguments.background),
    }
    return {name: value for name, value in keywords.items() if value is not None}


def _parse_background(entries: list[str]) -> str | dict[str, str]:
    """Return one background region, or a mapping from each region to its background region."""
    if len(entries) == 1 and "," not in entries[0]:
        return entries[0]
    pairs = [split_csv_option(entry) for entry in entries]
    if any(len(pair) != 2 for pair in pairs):
        raise InputError("--background takes one region, or pairs such as left,left_bg.")
    return dict(pairs)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("store", metavar="STORE", help=STORE_HELP)
    parser.add_argument("labels", metavar="LABELS", help=LABELS_HELP)
    parser.add_argument("--csv", metavar="FILE", help="Write one row per region and frame as CSV.")
    parser.add_argument(
        "--quantities-csv",
        metavar="FILE",
        help="Write the ratios, the split function and the curves' times as CSV.",
    )
    parser.add_argument("--overwrite", action="store_true", help="Replace existing CSV files.")
    add_query_arguments(parser)


def run_command(arguments: argparse.Namespace) -> None:
    """Call `measure_regions`, print the measurement, and write the requested CSV files."""
    from distmcmc.formats.input_protection import reject_run_input
    from distmcmc.regions import measure_regions, write_csv
    from distmcmc.regions.output import validate_output_file

    csv_paths = [path for path in (arguments.csv, arguments.quantities_csv) if path is not None]
    reserved_paths = [arguments.labels]
    for path in csv_paths:
        reserved_paths.append(validate_output_file(path, arguments.overwrite, reserved_paths))
    query_keywords = get_query_keywords(arguments)
    measurement = measure_regions(arguments.store, arguments.labels, **query_keywords)
    for path in csv_paths:
        reject_run_input(Path(path).expanduser(), measurement.result)
    if arguments.quantities_csv is not None and not measurement.questions.quantities:
        raise InputError("--quantities-csv has no quantity to write: add a --ratio, or omit it.")
    if arguments.csv is not None:
        write_csv(measurement.table, arguments.csv, overwrite=arguments.overwrite)
    if arguments.quantities_csv is not None:
        write_csv(measurement.quantities, arguments.quantities_csv, overwrite=arguments.overwrite)
    print(measurement)
    for path in csv_paths:
        print(f"Wrote {path}")
