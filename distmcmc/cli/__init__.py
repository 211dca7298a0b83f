"""The command-line interface: a thin layer over the Python API, with one module per command.

A command module has `add_arguments(parser)` and `run_command(arguments)`, and the first line of its
docstring is its help text. It imports numerical libraries only inside `run_command`.
"""

import argparse
import io
import re
import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from importlib import import_module
from types import ModuleType
from typing import override

from distmcmc.cli.toml_config import parse_arguments
from distmcmc.errors import DistmcmcError, InputError, ResultWarning, RunInterrupt
from distmcmc.launch.targets import TARGET_CONFIGS

COMMANDS = (
    "demo",
    "inspect",
    "fit-psf",
    "run",
    "resume",
    "status",
    "submit",
    "batch",
    "regions",
    "kinetics",
    "compare",
    "report",
    "export",
    "simulate",
)

_COLOUR_CODE = re.compile(r"\x1b\[[\d;]*m")
_LONG_OPTION_IN_HELP = re.compile(r"^  (?:-\w, )?(--[\w-]+)", re.MULTILINE)


class _VersionAction(argparse.Action):
    """Print the version. Unlike action="version", import `importlib.metadata` only when used."""

    @override
    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"distmcmc {version('distmcmc')}")
        parser.exit()


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of the `distmcmc` command, with one subparser per command."""
    parser = argparse.ArgumentParser(
        prog="distmcmc", description="Bayesian deblurring and denoising of photon-count scans."
    )
    parser.add_argument(
        "--version",
        action=_VersionAction,
        nargs=0,
        default=argparse.SUPPRESS,
        help="Show the version and exit.",
    )
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in COMMANDS:
        module = _import_command(command)
        description = str(module.__doc__).splitlines()[0]
        subparser = subparsers.add_parser(command, help=description, description=description)
        module.add_arguments(subparser)
        subparser.set_defaults(command=module.run_command)
    return parser


def list_long_options() -> dict[str, list[str]]:
    """Return the long options that `--help` lists, by command, such as "run" or "submit slurm".

    The key "" has the options of `distmcmc` itself.
    """
    long_options = {}
    parser = build_parser()
    for command in ["", *COMMANDS, *(f"submit {target}" for target in TARGET_CONFIGS)]:
        with redirect_stdout(io.StringIO()) as help_stream, suppress(SystemExit):
            parser.parse_args([*command.split(), "--help"])
        help_text = _COLOUR_CODE.sub("", help_stream.getvalue())
        long_options[command] = _LONG_OPTION_IN_HELP.findall(help_text)
    return long_options


def _import_command(command: str) -> ModuleType:
    return import_module(f"distmcmc.cli.{command.replace('-', '_')}")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, which defaults to `sys.argv[1:]`, and return its exit code.

    The code is 0 on success, 2 for invalid input, 1 for any other failure, and 128 plus the signal
    number after a signal.
    """
    try:
        arguments = parse_arguments(build_parser(), argv)
        run_command = vars(arguments).pop("command")
        # Each command prints the convergence and fit diagnostics itself.
        with warnings.catch_warnings(action="ignore", category=ResultWarning):
            run_command(arguments)
    except (DistmcmcError, OSError) as error:
        print(f"distmcmc: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except MemoryError:
        print("distmcmc: Out of memory: use fewer --chains, or a larger machine.", file=sys.stderr)
        return 1
    except RunInterrupt as interrupt:
        print(f"distmcmc: {interrupt}", file=sys.stderr)
        return 128 + interrupt.signal_number
    except KeyboardInterrupt:
        print("distmcmc: Interrupted.", file=sys.stderr)
        return 130
    return 0
