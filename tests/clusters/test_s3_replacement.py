"""Overwriting, extending and verifying a store on a local S3 server."""

import sys
from pathlib import Path

import pytest

from tests.clusters.test_s3 import STORE, host  # noqa: F401

pytestmark = pytest.mark.cluster


def replace_and_damage_store(address):
    """Run inside the test host, which alone reaches the server."""
    import numpy as np

    import distmcmc
    from distmcmc.errors import DamagedStoreError, StoreChangedError
    from distmcmc.storage import replacement
    from distmcmc.storage.backends import open_storage
    from tests.storage import stores

    first_result = stores.run_sample(stores.COUNTS, address)
    counts = first_result["observed_data/counts"]
    second_result = stores.run_sample(counts, address, spacing=None, seed=1, overwrite=True)
    np.testing.assert_array_equal(second_result["observed_data/counts"], stores.COUNTS)
    with pytest.raises(StoreChangedError, match="overwritten"):
        first_result["maps/mean"].compute()

    second_result.load()
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("distmcmc.pipeline.merge._write_fit_maps", stores.raise_keyboard_interrupt)
        stores.extend_run(address)
    stores.assert_same_values(distmcmc.open_result(address), second_result)

    expected = stores.extend_run(stores.run_sample(stores.COUNTS, None, seed=1))
    list_keys = replacement.list_keys

    def interrupt_at_images(storage, prefix):
        return (
            stores.raise_keyboard_interrupt() if prefix == "images" else list_keys(storage, prefix)
        )

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(replacement, "list_keys", interrupt_at_images)
        stores.extend_run(address)
    stores.assert_same_values(distmcmc.open_result(address), expected)
    stores.assert_same_values(distmcmc.resume(address), expected)
    assert "pending" not in open_storage(address).list_names("work")

    open_storage(address).remove("maps/mean/c/0/0")
    with pytest.raises(DamagedStoreError, match="maps/mean/c/0/0 is missing"):
        distmcmc.open_result(address)["maps/mean"].compute()


def test_a_result_stays_readable_until_its_replacement_is_complete(host):  # noqa: F811
    code = (
        "import sys; sys.path.insert(0, sys.argv[1])\n"
        "from tests.clusters.test_s3_replacement import replace_and_damage_store\n"
        "replace_and_damage_store(sys.argv[2])"
    )
    process = host.run_command(
        sys.executable, "-c", code, Path(__file__).parents[2], STORE, check=False
    )
    assert process.returncode == 0, process.stderr
