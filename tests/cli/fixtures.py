"""Fixtures for tests that call the command line. Import them in a `conftest.py`."""

import os

import numpy as np
import pytest

from distmcmc.cli import main


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """Change to an isolated directory that contains scan.npy and an empty `bin`.

    PATH and the environment are replaced, so that no real scheduler or S3 endpoint is reachable.
    """
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    for name in [name for name in os.environ if name.startswith(("RAY_", "AWS_", "SLURM_"))]:
        monkeypatch.delenv(name)
    (tmp_path / "bin").mkdir()
    np.save("scan.npy", np.random.default_rng(0).poisson(9, (16, 16)))
    return tmp_path


@pytest.fixture
def run_cli(capsys):
    """Return a function that runs a command, asserts that it succeeds, and returns its stdout."""

    def run_command(*arguments):
        assert main([*map(str, arguments)]) == 0, capsys.readouterr().err
        return capsys.readouterr().out

    return run_command


@pytest.fixture
def run_failing_cli(capsys):
    """Return a function that asserts that a command fails, and returns its one-line error."""

    def run_command(*arguments):
        assert main([*map(str, arguments)]) != 0
        (error_line,) = capsys.readouterr().err.splitlines()
        return error_line

    return run_command
