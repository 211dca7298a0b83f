"""Local runs on restricted platforms, and the privacy of temporary files."""

import os
import runpy
import signal
import stat
import tempfile
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core.caching import InTreeCacheLocator

from distmcmc.kernels import jit

COUNTS = np.random.default_rng(0).poisson(5, (12, 20))


def add_one(value):
    return value + 1


@pytest.fixture
def temporary_cache_root(tmp_path, monkeypatch):
    """Make the home directory and the installation unwritable, also for root."""
    (tmp_path / "file").touch()
    for name in "HOME", "XDG_CACHE_HOME":
        monkeypatch.setenv(name, str(tmp_path / "file" / "home"))
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    monkeypatch.setattr(InTreeCacheLocator, "from_function", lambda *_: None)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path / f"distmcmc-kernels-{os.getuid()}"


def test_kernels_are_cached_privately_without_a_writable_home(temporary_cache_root):
    compile_kernel = runpy.run_path(jit.__file__)["jit_kernel"]
    assert compile_kernel(add_one)(1) == 2
    assert len(list(temporary_cache_root.rglob("*.nbc"))) == 1
    assert stat.S_IMODE(temporary_cache_root.stat().st_mode) == 0o700


def test_a_cache_that_others_can_write_is_not_used(temporary_cache_root):
    temporary_cache_root.mkdir()
    temporary_cache_root.chmod(0o777)
    compile_kernel = runpy.run_path(jit.__file__)["jit_kernel"]
    assert compile_kernel(add_one)(1) == 2
    assert not list(temporary_cache_root.iterdir())


def test_a_run_needs_no_sigusr1(run_short_sample, monkeypatch):
    from distmcmc.pipeline import signals

    monkeypatch.delattr(signal, "SIGUSR1")
    runpy.run_path(signals.__file__)  # The module must also be importable.
    assert run_short_sample(COUNTS).attrs["status"] == "complete"


def test_ray_files_are_accessible_only_to_their_owner(ray_cluster):
    from ray._private.worker import global_worker

    session_directory = Path(global_worker.node.get_session_dir_path())
    top_directory = Path("/tmp", session_directory.relative_to("/tmp").parts[0])
    assert stat.S_IMODE(top_directory.stat().st_mode) == 0o700
