import shutil
from pathlib import Path

import pytest

from tests.storage.stores import COUNTS, raise_keyboard_interrupt, run_sample


@pytest.fixture(scope="session")
def original_store(tmp_path_factory):
    """Create a complete store, which no test may modify."""
    store = tmp_path_factory.mktemp("original") / "result.zarr"
    run_sample(COUNTS, store)
    return store


@pytest.fixture
def store(original_store, tmp_path):
    """Copy `original_store` for one test."""
    return Path(shutil.copytree(original_store, tmp_path / "result.zarr"))


@pytest.fixture
def interrupted_store(tmp_path, monkeypatch):
    """Create a store whose run was interrupted between its last checkpoint and the merge."""
    store = tmp_path / "interrupted.zarr"
    with pytest.raises(KeyboardInterrupt), monkeypatch.context() as patch:
        patch.setattr("distmcmc.pipeline.execution.merge_result", raise_keyboard_interrupt)
        run_sample(COUNTS, store)
    return store
