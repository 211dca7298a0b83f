"""Validate DICOM files with dciodvfy."""

import shutil
import subprocess

import pytest


def list_instance_paths(path):
    """Return the files of a series, whose `path` is one file or a directory."""
    return sorted(path.iterdir()) if path.is_dir() else [path]


def list_dciodvfy_errors(path):
    """Return the distinct error lines for the series at `path`. Skip the test without dciodvfy."""
    if not shutil.which("dciodvfy"):
        pytest.skip("dciodvfy, from dicom3tools, is not installed")
    lines = set()
    for instance_path in list_instance_paths(path):
        process = subprocess.run(["dciodvfy", instance_path], capture_output=True)
        lines.update(process.stderr.decode("latin-1").splitlines())
    assert lines & {"NMImage", "PETImage", "SCImage"}  # The IOD was recognized.
    return {line for line in lines if "Error" in line}
