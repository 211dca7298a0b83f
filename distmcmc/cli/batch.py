"""Run a directory or list of studies with shared settings, and print a summary table."""

import argparse
from dataclasses import dataclass

from distmcmc.cli.toml_config import add_configurable_options
from distmcmc.config.option import ConfigSection, Option
from distmcmc.config.parsers import FlagParser, PathParser
from distmcmc.config.run import BATCH_OPTIONS
from distmcmc.errors import DistmcmcError, InputError


@dataclass(frozen=True, kw_only=True)
class _CommandOptions(ConfigSection):
    """The options of `batch` that do not configure a single run."""

    list_path: Option[str | None] = Option(
        None,
        PathParser(),
        "Text file with one study per line, instead of INPUT.",
        flags=("--list",),
    )
    output: Option[str | None] = Option(
        None,
        PathParser(),
        "Directory for the results.",
        metavar="DIRECTORY",
        flags=("-o", "--output"),
        is_required=True,
    )
    report: Option[bool] = Option(False, FlagParser(), "Write an HTML report next to each result.")
    csv: Option[str | None] = Option(
        None, PathParser(), "Write the summary table, which contains the input paths, as CSV."
    )
    overwrite: Option[bool] = Option(
        False, FlagParser(), "Replace incomplete or damaged results, and an existing CSV file."
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument(
        "studies", nargs="*", metavar="INPUT", help="One directory of studies, or several studies."
    )
    add_configurable_options(parser, _CommandOptions.get_options() | BATCH_OPTIONS)


def run_command(arguments: argparse.Namespace) -> None:
    """Call `run_batch`, print its table, and raise `DistmcmcError` if any study failed."""
    from distmcmc.batch import format_batch_table, read_study_list, run_batch
    from distmcmc.formats.sources import split_extension
    from distmcmc.regions.output import validate_output_file, write_csv

    keywords = vars(arguments)
    inputs = keywords.pop("studies")
    list_path = keywords.pop("list_path")
    csv_path = keywords.pop("csv")
    if bool(inputs) == bool(list_path):
        raise InputError("Pass either INPUT (a directory or several studies) or --list FILE.")
    studies = read_study_list(list_path) if list_path else inputs
    if csv_path:
        sources = [list_path, *studies, *keywords.values()]
        input_paths = [split_extension(source)[0] for source in sources if isinstance(source, str)]
        validate_output_file(csv_path, arguments.overwrite, input_paths)
    # A single INPUT may be a directory of studies. An entry of a list is always one study.
    table = run_batch(inputs[0] if len(inputs) == 1 else studies, **keywords)
    print(format_batch_table(table))
    if csv_path:
        write_csv(table, csv_path, overwrite=arguments.overwrite)
    if failure_count := (table.status == "failed").sum():
        raise DistmcmcError(f"{failure_count} of {len(table)} studies failed: see the table.")
