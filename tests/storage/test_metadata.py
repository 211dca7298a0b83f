"""`RunMetadata` reads and writes the root attributes without changing them."""

import json
import traceback
import zipfile
from pathlib import Path

import pytest

import distmcmc
from distmcmc.errors import DamagedStoreError, InputError
from distmcmc.storage.accessors import get_metadata
from distmcmc.storage.backends import open_storage
from distmcmc.storage.metadata import MANIFEST_ATTRIBUTE, RunMetadata
from distmcmc.storage.reader import open_reader
from distmcmc.storage.run import create_root, edit_metadata
from tests.storage import stores

pytestmark = pytest.mark.filterwarnings("ignore::distmcmc.errors.ResultWarning")

DATA_DIRECTORY = Path(__file__).parents[1] / "data"


def read_archived_attributes(archive_name):
    with zipfile.ZipFile(DATA_DIRECTORY / archive_name) as archive:
        return json.loads(archive.read("zarr.json"))["attributes"]


def assert_same_json(actual, expected):
    """Compare serialized values, since 0 == 0.0 in Python."""
    assert json.dumps(actual, sort_keys=True) == json.dumps(expected, sort_keys=True)


@pytest.mark.parametrize("archive_name", ["result-v1.zip", "interrupted-v1.zip"])
def test_round_trip_of_an_older_store_adds_no_defaults(archive_name):
    attributes = read_archived_attributes(archive_name)
    metadata = RunMetadata.from_attributes(attributes)
    assert "warmup" not in attributes
    assert metadata.warmup_sweeps == attributes["settings"]["warmup"]
    assert metadata.request is None
    assert_same_json(metadata.to_attributes(), attributes)


def test_every_attribute_of_an_extended_result_is_declared(store):
    result = stores.extend_run(store)
    metadata = get_metadata(result)
    assert not metadata.model_extra
    assert metadata.schedule_history.draw_count == 4
    assert metadata.get_fit().has_passed == result.attrs["fit"]["passed"]
    assert_same_json(metadata.to_attributes(), result.attrs)


def test_an_update_uses_the_stored_keys_and_keeps_unknown_ones(tmp_path):
    attributes = read_archived_attributes("interrupted-v1.zip") | {"future_key": [1, None]}
    attributes["settings"]["future_option"] = "on"
    attributes["layout"]["future_count"] = 2
    storage = open_storage(tmp_path)
    create_root(storage, RunMetadata.from_attributes(attributes))
    assert storage.read_attributes() is None  # The root is not committed yet.
    with edit_metadata(storage) as metadata:
        metadata.halo_bytes_sent = 7
        metadata.settings.draws = 80
    attributes["strip_bytes"] = 7
    attributes["settings"]["draws"] = 80
    assert_same_json(storage.read_attributes(), attributes)


def test_an_invalid_assignment_is_rejected():
    metadata = RunMetadata.from_attributes(read_archived_attributes("result-v1.zip"))
    with pytest.raises(ValueError, match="status"):
        metadata.status = "paused"


def test_manifest_checksums_are_not_part_of_the_metadata(original_store):
    reader = open_reader(open_storage(original_store))
    assert MANIFEST_ATTRIBUTE in reader.attributes
    assert MANIFEST_ATTRIBUTE not in reader.get_metadata().to_attributes()


def test_invalid_attributes_raise_a_one_line_error(store):
    result = distmcmc.open_result(store)
    del result.attrs["units"]
    with pytest.raises(InputError, match=r"^The root attributes are invalid \(units: .*\.$"):
        get_metadata(result)

    stores.remove_manifests(store)
    stores.edit_json(store / "zarr.json", lambda root: root["attributes"].update(settings=1))
    with pytest.raises(DamagedStoreError, match=r"^zarr.json in .* has an invalid type"):
        open_reader(open_storage(store)).get_metadata()


def test_a_traceback_does_not_print_the_invalid_value():
    attributes = read_archived_attributes("result-v1.zip") | {"notes": "Jane Doe"}
    with pytest.raises(InputError, match="notes") as error:
        RunMetadata.from_attributes(attributes)
    assert "Jane Doe" not in "".join(traceback.format_exception(error.value))
