from tests.cli.fixtures import run_cli, run_failing_cli, working_directory

__all__ = ["run_cli", "run_failing_cli", "working_directory"]
