"""Invocation of a scheduler's command-line programs."""

import os
import subprocess
from collections.abc import Collection

from distmcmc.errors import DistmcmcError


def run_program(*command: str, stdin_text: str = "", unset_variables: Collection[str] = ()) -> str:
    """Run `command` with `stdin_text` on stdin, and return its stdout.

    RAY_AUTH_TOKEN is removed from the environment, because sbatch would store it with the job.
    """
    excluded_names = {"RAY_AUTH_TOKEN", *unset_variables}
    environment = {name: value for name, value in os.environ.items() if name not in excluded_names}
    try:
        process = subprocess.run(
            command, input=stdin_text.encode(), capture_output=True, env=environment, check=False
        )
    except FileNotFoundError as error:
        raise DistmcmcError(
            f"{command[0]} was not found: submit from a machine that has it, or use --dry-run."
        ) from error
    if process.returncode:
        cause = " ".join(process.stderr.decode(errors="replace").split())[-400:]
        raise DistmcmcError(f"{command[0]} failed ({cause}): check the options and your access.")
    return process.stdout.decode(errors="replace").strip()
