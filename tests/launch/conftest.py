import json
import sys

import pytest

from tests.cli.fixtures import run_cli, run_failing_cli, working_directory

__all__ = ["run_cli", "run_failing_cli", "working_directory"]

STUB_TEMPLATE = """#!{python}
import json, os, sys
call = {{"arguments": sys.argv[1:], "input": sys.stdin.read(), "environment": dict(os.environ)}}
with open({record_path!r}, "w") as file:
    json.dump(call, file)
print({output!r}, file=sys.stderr if {exit_code} else sys.stdout)
sys.exit({exit_code})
"""


@pytest.fixture(autouse=True)
def isolate_environment(working_directory):
    """Run every test of this directory in `working_directory`."""


@pytest.fixture
def install_stub(working_directory):
    """Return a function that puts a stub program on PATH.

    It returns a function that loads the arguments, stdin and environment of the stub's last call.
    """

    def install_program(name, output="", exit_code=0):
        program_path = working_directory / "bin" / name
        record_path = working_directory / f"{name}.json"
        source = STUB_TEMPLATE.format(
            python=sys.executable, record_path=str(record_path), output=output, exit_code=exit_code
        )
        program_path.write_text(source)
        program_path.chmod(0o755)
        return lambda: json.loads(record_path.read_text())

    return install_program
