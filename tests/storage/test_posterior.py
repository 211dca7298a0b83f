"""A result holds its fitted posterior, and the records keep the format of earlier releases."""

import json
import shutil
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest

from distmcmc.errors import DamagedStoreError, InputError
from distmcmc.storage import posterior as posterior_module
from distmcmc.storage.backends import open_storage
from distmcmc.storage.layout import MODEL_SPEC_KEY, POSTERIOR_KEY
from distmcmc.storage.posterior import (
    load_model_spec,
    load_posterior,
    save_model_spec,
    save_posterior,
)
from tests.storage import stores

pytestmark = pytest.mark.filterwarnings("ignore::distmcmc.errors.ResultWarning")

DATA_DIRECTORY = Path(__file__).parents[1] / "data"


@pytest.fixture(scope="module")
def original_store(tmp_path_factory):
    """Create a store whose posterior has frames, smoothing, boundaries and known labels."""
    store = tmp_path_factory.mktemp("posterior") / "result.zarr"
    counts = np.stack([stores.COUNTS, stores.COUNTS // 2])
    regions = (counts > 20).astype(int)
    options = {"axes": "tyx", "frame_duration": [2, 5], "time_link": 1.5, "grain": 0.8}
    stores.run_sample(counts, store, boundaries=regions, labels=2 * regions, **options)
    return store


def describe_posterior(store):
    """Return the values that define the density, in a form that NumPy can compare."""
    posterior, grid = load_posterior(open_storage(store))
    values = {field.name: getattr(posterior, field.name) for field in fields(posterior)}
    values["edges"] = posterior.compute_edge_weights(grid.image_box)
    values["forward"] = [
        posterior.forward.counts,
        posterior.forward.exposure_unit,
        posterior.latent_forward.compute_sensitivity(grid.image_box),
    ]
    return values | {"grid": grid}


@pytest.mark.parametrize("is_extended", [False, True])
def test_the_posterior_loads_after_work_is_deleted(is_extended, store, original_store):
    if is_extended:
        stores.extend_run(store)
    shutil.rmtree(store / "work")
    np.testing.assert_equal(describe_posterior(store), describe_posterior(original_store))


def test_the_manifest_holds_a_verified_copy_of_the_record(store):
    manifest_path = store / "checksums/prior.json"
    record = json.loads((store / POSTERIOR_KEY).read_bytes())
    assert json.loads(manifest_path.read_bytes())["posterior"] == record
    stores.edit_json(manifest_path, lambda manifest: manifest["posterior"].update(cells=1.0))
    with pytest.raises(DamagedStoreError, match=r"prior\.json does not match its checksum"):
        load_posterior(open_storage(store))


def test_an_older_store_needs_its_work_directory(store, original_store):
    stores.remove_manifests(store)
    np.testing.assert_equal(describe_posterior(store), describe_posterior(original_store))
    stores.edit_json(store / POSTERIOR_KEY, lambda record: record.pop("grid"))
    with pytest.raises(DamagedStoreError, match=r"^work/adapted\.json .* invalid \(grid: "):
        load_posterior(open_storage(store))
    shutil.rmtree(store / "work")
    with pytest.raises(InputError, match="does not hold its fitted posterior"):
        load_posterior(open_storage(store))


def test_large_arrays_stay_in_the_store(original_store, monkeypatch):
    expected = load_posterior(open_storage(original_store)).posterior
    monkeypatch.setattr(posterior_module, "_MAX_IN_MEMORY_PIXELS", 0)
    counts = load_posterior(open_storage(original_store)).posterior.forward.counts
    assert not isinstance(counts, np.ndarray)
    np.testing.assert_array_equal(counts[...], expected.forward.counts)


def test_records_of_an_earlier_release_are_rewritten_byte_for_byte(tmp_path):
    shutil.unpack_archive(DATA_DIRECTORY / "interrupted-v1.zip", tmp_path / "source")
    source = open_storage(tmp_path / "source")
    target = open_storage(tmp_path / "target")
    save_model_spec(target, *load_model_spec(source))
    save_posterior(target, *load_posterior(source))
    for key in MODEL_SPEC_KEY, POSTERIOR_KEY:
        assert target.read(key) == source.read(key)
