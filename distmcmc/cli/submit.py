"""Submit a run to Slurm, to Ray's job server or to Kubernetes."""

import argparse
import shlex
from dataclasses import dataclass

from distmcmc.cli import resume, run
from distmcmc.cli.toml_config import add_configurable_options, parse_arguments
from distmcmc.config.option import ConfigSection, Option
from distmcmc.config.parsers import FlagParser
from distmcmc.launch.targets import TARGET_CONFIGS


@dataclass(frozen=True, kw_only=True)
class _CommandOptions(ConfigSection):
    """The options of `submit` that all targets have."""

    dry_run: Option[bool] = Option(
        False, FlagParser(), "Validate and print the job without submitting it."
    )
    remote_files: Option[bool] = Option(
        False, FlagParser(), "Do not validate the files, which only the cluster can access."
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declare one subcommand per target."""
    subparsers = parser.add_subparsers(required=True, dest="target", metavar="TARGET")
    for target, config_class in TARGET_CONFIGS.items():
        description = f"Submit {config_class.JOB_DESCRIPTION}."
        subparser = subparsers.add_parser(
            target,
            help=description,
            description=description,
            usage="%(prog)s [options] -- RUN_ARGUMENTS",
        )
        subparser.add_argument(
            "run_argv",
            nargs="+",
            metavar="RUN_ARGUMENTS",
            help="The arguments of `run`, or `resume STORE` and its arguments.",
        )
        options = _CommandOptions.get_options() | config_class.get_options()
        add_configurable_options(subparser, options, table=target)


def _parse_run_arguments(argv: list[str], config_path: str | None) -> argparse.Namespace:
    """Parse the arguments after `--`. Their attribute names are keywords of `submit`."""
    parser = argparse.ArgumentParser(prog="distmcmc submit TARGET --", usage=argparse.SUPPRESS)
    if argv[0] == "resume":  # The store has the run's settings, so those of the file do not apply.
        resume.add_arguments(parser)
        arguments = parser.parse_args(argv[1:])
        arguments.resume = vars(arguments).pop("store")
        return arguments
    run.add_arguments(parser)
    config_argv = [f"--config={config_path}"] if config_path else []
    run_argv = argv[1:] if argv[0] == "run" else argv
    return parse_arguments(parser, config_argv + run_argv)


def run_command(arguments: argparse.Namespace) -> None:
    """Call `submit`, and print the job description or the commands that monitor the job."""
    from distmcmc import submit

    keywords = vars(arguments)
    run_arguments = _parse_run_arguments(keywords.pop("run_argv"), keywords.pop("config", None))
    submission = submit(**keywords, **vars(run_arguments))
    if arguments.dry_run:
        print(submission.text, end="")
    else:
        print(f"Submitted {submission.id}. To monitor it:")
        print(f"  {submission.follow}\n  distmcmc status {shlex.quote(submission.store)}")
