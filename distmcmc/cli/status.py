"""Show the progress of a run."""

import argparse
import json
from dataclasses import asdict

from distmcmc.cli.arguments import STORE_HELP


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare the command's arguments."""
    parser.add_argument("store", metavar="STORE", help=STORE_HELP)
    parser.add_argument("--json", action="store_true", help="Print JSON.")


def run_command(arguments: argparse.Namespace) -> None:
    """Print the status of the run as text or JSON."""
    from distmcmc import status

    run_status = status(arguments.store)
    print(json.dumps(asdict(run_status)) if arguments.json else run_status)
