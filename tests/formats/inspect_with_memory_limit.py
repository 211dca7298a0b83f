"""Run `distmcmc inspect` on each argument under a memory limit, and write outcomes.json."""

import json
import os
import resource
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

import psutil

from distmcmc.cli import main

AVAILABLE_BYTES = 2**28
PRELOADED_MODULES = (
    "dicom.reader",
    "fits.reader",
    "interfile.reader",
    "nifti.reader",
    "ome_zarr.reader",
    "png",
    "summary",
    "tiff.reader",
)


def limit_memory():
    """Allow `AVAILABLE_BYTES` beyond the libraries' reservations, which depend on the CPU count."""
    for module in PRELOADED_MODULES:
        import_module(f"distmcmc.formats.{module}")
    limit_bytes = psutil.Process().memory_info().data + AVAILABLE_BYTES
    resource.setrlimit(resource.RLIMIT_DATA, (limit_bytes, limit_bytes))
    try:
        bytearray(2 * AVAILABLE_BYTES)
    except MemoryError:
        return
    sys.exit("The memory limit is not enforced.")


def inspect_file(name):
    """Return the exit status, the CPU time, and the standard error of Python and of C code."""
    with tempfile.TemporaryFile("w+") as stderr:
        original_descriptor = os.dup(2)
        start_s = time.process_time()
        os.dup2(stderr.fileno(), 2)
        try:
            status = main(["inspect", name, "--axes", "yx" if name.endswith(".png") else "tyx"])
        finally:
            os.dup2(original_descriptor, 2)
            os.close(original_descriptor)
        stderr.seek(0)
        return {"status": status, "cpu_s": time.process_time() - start_s, "stderr": stderr.read()}


if __name__ == "__main__":
    limit_memory()
    outcomes = {name: inspect_file(name) for name in sys.argv[1:]}
    Path("outcomes.json").write_text(json.dumps(outcomes))
