import numpy as np
import pytest

from tests.clusters.hosts import Host
from tests.clusters.reference_run import COUNTS, SPECIAL_CHARACTER_NAME


@pytest.fixture
def first_host(tmp_path):
    host = Host("first", tmp_path)
    yield host
    host.power_off()


@pytest.fixture
def second_host(first_host, tmp_path):
    """Start a second host, connected to the first by a veth pair."""
    host = Host("second", tmp_path)
    first_host.connect_to(host)
    yield host
    host.power_off()


@pytest.fixture
def scan(tmp_path):
    (directory := tmp_path / SPECIAL_CHARACTER_NAME).mkdir()
    np.save(directory / "Jane Doe.npy", COUNTS)
    return directory / "Jane Doe.npy"


@pytest.fixture
def store(scan):
    return scan.with_name("result.zarr")
