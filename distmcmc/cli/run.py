"""Sample the posterior of a scan into a Zarr store."""

import argparse
from dataclasses import dataclass

from distmcmc.cli.arguments import SCAN_HELP
from distmcmc.cli.toml_config import add_configurable_options
from distmcmc.config.option import ConfigSection, Option
from distmcmc.config.parsers import PathParser
from distmcmc.config.run import RunOptions


@dataclass(frozen=True, kw_only=True)
class _CommandOptions(ConfigSection):
    """The arguments of `sample` that are options only on the command line."""

    output: Option[str | None] = Option(
        None,
        PathParser(),
        "The Zarr store to create.",
        metavar="STORE",
        flags=("-o", "--output"),
        is_required=True,
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("scan", metavar="INPUT", help=SCAN_HELP)
    add_configurable_options(parser, _CommandOptions.get_options() | RunOptions.get_options())


def run_command(arguments: argparse.Namespace) -> None:
    """Call `sample`, and print the summary of the result."""
    from distmcmc import sample, summary

    print(summary(sample(**vars(arguments))))
    print(f"Wrote {arguments.output}")
