"""Resume an interrupted run, or extend a complete one."""

import argparse

from distmcmc.cli.arguments import STORE_HELP, add_options
from distmcmc.config.run import ResumeOptions


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("store", metavar="STORE", help=STORE_HELP)
    add_options(parser, ResumeOptions.get_options())


def run_command(arguments: argparse.Namespace) -> None:
    """Call `resume`, and print the summary of the result."""
    from distmcmc import resume, summary

    print(summary(resume(**vars(arguments))))
    print(f"Wrote {arguments.store}")
