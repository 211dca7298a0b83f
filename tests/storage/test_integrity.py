"""A damaged store yields the same output as an intact one, or an error naming the variable."""

import gc
import os
import pickle
import re
import shutil
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr

import distmcmc
from distmcmc.cli import main
from distmcmc.errors import DamagedStoreError, StoreChangedError
from distmcmc.storage.backends import LocalStorage
from tests.storage import stores
from tests.storage.stores import COUNTS, edit_json, extend_run, read_files, run_sample

pytestmark = pytest.mark.filterwarnings("ignore::distmcmc.errors.ResultWarning")

TWO_CHUNK_COUNTS = np.random.default_rng(1).poisson(9, (64, 512))  # Two chunks, of 64 x 256 pixels.
TWO_CHUNK_COUNTS[:, 256:] = 0


@pytest.fixture(scope="module")
def two_chunk_store(tmp_path_factory):
    store = tmp_path_factory.mktemp("two-chunks") / "result.zarr"
    run_sample(TWO_CHUNK_COUNTS, store)
    return store


def run_commands(store, directory):
    """Yield each command's exit code and output. A failed command must change no file."""
    labels_path = directory / "labels.npy"
    np.save(labels_path, (COUNTS > 20).astype(int))
    commands = {
        "table.csv": ["regions", store, labels_path, "--csv", directory / "table.csv"],
        "mean.fits": ["export", store, directory / "mean.fits"],
        "page.html": ["report", store, "-o", directory / "page.html"],
        "result.zarr/maps/mean/c/0/0": ["resume", store, "--draws=8", "--threads=1", "--quiet"],
    }
    for output, arguments in commands.items():
        files_before = read_files(directory)
        exit_code = main(list(map(str, arguments)))
        if exit_code:
            assert read_files(directory) == files_before
        yield exit_code, None if exit_code else (directory / output).read_bytes()


@pytest.fixture(scope="module")
def undamaged_outputs(original_store, tmp_path_factory):
    directory = tmp_path_factory.mktemp("undamaged")
    store = shutil.copytree(original_store, directory / "result.zarr")
    exit_codes, outputs = zip(*run_commands(store, directory), strict=True)
    assert exit_codes == (0, 0, 0, 0)
    return outputs


@pytest.mark.parametrize(
    ("seed", "pattern", "damage"),
    [
        (0, r"maps/mean/c/.*", stores.delete_file),
        (1, r"images/activity/c/.*", stores.truncate_file),
        (2, r"observed_data/counts/c/.*", stores.flip_bit),
        (3, r"\w+/[xy]/c/0", stores.delete_file),
        (4, r"posterior/\w+/c/.*", stores.flip_bit),
        (5, r"zarr.json", stores.alter_json_number),
        (6, r"zarr.json", stores.truncate_file),
        (7, r"zarr.json", stores.delete_file),
        (8, r"checksums/(inputs|result).json", stores.delete_file),
        (9, r"checksums/(inputs|result).json", stores.flip_bit),
        (10, r"constant_data/\w+/zarr.json|work/(given|adapted).json", stores.alter_json_number),
        (11, r"work/(moments|checkpoints)/.*", stores.delete_file),
    ],
)
def test_commands_produce_the_undamaged_output_or_name_the_variable(
    seed, pattern, damage, store, undamaged_outputs, capsys
):
    rng = np.random.default_rng(seed)
    key = rng.choice(sorted(key for key in read_files(store) if re.fullmatch(pattern, key)))
    damage(store / key, rng)
    variable = re.sub(r"/c/.*|/zarr.json", "", key)
    failure_count = 0
    outcomes = run_commands(store, store.parent)
    for (exit_code, output), expected in zip(outcomes, undamaged_outputs, strict=True):
        message = capsys.readouterr().err
        if exit_code:
            failure_count += 1
            assert re.fullmatch(rf"distmcmc: {variable} in .* is damaged: .*\n", message)
        else:
            assert output == expected
    assert failure_count


@pytest.mark.parametrize(
    ("key", "damage"),
    [
        ("work/moments/c/0/1/0/0/0", stores.swap_chunk),
        ("work/checkpoints/6/commit.npz", stores.flip_bit),
        ("work/adapted.json", stores.alter_json_number),
        ("checksums/state.json", stores.truncate_file),
    ],
)
def test_a_failed_extension_leaves_the_result_unchanged(key, damage, store, original_store):
    damage(store / key, np.random.default_rng(0))
    files_before = read_files(store)
    with pytest.raises(DamagedStoreError, match=f"{key} does not match its checksum"):
        extend_run(store)
    assert read_files(store) == files_before
    stores.assert_same_values(distmcmc.open_result(store), xr.open_datatree(original_store))


def test_altered_root_metadata_name_the_entry(store):
    def alter_entries(document):
        document["attributes"]["units"] = "Bq/ml"
        document["consolidated_metadata"]["metadata"]["maps/sd"]["shape"][0] -= 1

    edit_json(store / "zarr.json", alter_entries)
    with pytest.raises(DamagedStoreError, match="attribute units, the metadata of maps/sd"):
        distmcmc.open_result(store)
    assert run_sample(COUNTS, store, overwrite=True).attrs["units"] == "counts"


def test_removing_manifest_checksums_does_not_disable_verification(store):
    edit_json(store / "zarr.json", lambda root: root["attributes"].pop("manifest_checksums"))
    with pytest.raises(DamagedStoreError, match="manifest_checksums was altered"):
        distmcmc.open_result(store)


def test_an_added_attribute_or_file_and_a_deleted_work_directory_are_not_damage(
    store, original_store
):
    zarr.open_group(store).attrs["comment"] = "reviewed"
    (store / "maps/.DS_Store").touch()
    shutil.rmtree(store / "work")
    stores.assert_same_values(distmcmc.open_result(store), xr.open_datatree(original_store))


def test_only_the_needed_chunks_are_read(two_chunk_store, tmp_path, monkeypatch):
    store = Path(shutil.copytree(two_chunk_store, tmp_path / "result.zarr"))
    assert not (store / "observed_data/counts/c/0/1").exists()  # It equals the fill value.
    keys = []
    read_file = LocalStorage.read

    def record_read(storage, key):
        keys.append(key)
        return read_file(storage, key)

    monkeypatch.setattr(LocalStorage, "read", record_read)
    labels = np.zeros(TWO_CHUNK_COUNTS.shape, int)
    labels[10:20, 10:20] = 1
    distmcmc.measure_regions(store, labels).table  # noqa: B018
    image_keys = {key for key in keys if re.match(r"(maps|images)/\w+/c/\d+/", key)}
    assert image_keys == {
        "images/activity/c/0/0/0/0",
        "maps/mean/c/0/0",
        "maps/expected_counts/c/0/0",
    }
    assert not [key for key in keys if key.startswith(("work/moments", "work/checkpoints"))]

    stores.swap_chunk(store / "maps/mean/c/0/1", np.random.default_rng(0))
    result = distmcmc.open_result(store)
    assert np.isfinite(result["maps/mean"][:, :256]).all()
    np.testing.assert_array_equal(result["observed_data/counts"], TWO_CHUNK_COUNTS)
    with pytest.raises(DamagedStoreError, match="maps/mean/c/0/1 does not match"):
        distmcmc.sample(result["maps/mean"], fwhm="2px", noise="approximate", noise_scale=1)


@pytest.mark.parametrize("node", ["observed_data/counts", "observed_data"])
def test_an_array_of_a_store_is_verified_when_read_as_a_scan(store, node):
    np.testing.assert_array_equal(distmcmc.read(store / node), COUNTS)
    (store / "observed_data/counts/c/0/0").unlink()
    with pytest.raises(DamagedStoreError, match="observed_data/counts/c/0/0 is missing"):
        distmcmc.read(store / node).compute()


def test_the_command_line_reports_damage_in_one_line(two_chunk_store, tmp_path):
    store = Path(shutil.copytree(two_chunk_store, tmp_path / "result.zarr"))
    shutil.rmtree(store / "maps/mean/c")
    command = [sys.executable, "-m", "distmcmc", "export", store, tmp_path / "mean.nii"]
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 1
    assert re.fullmatch(r"distmcmc: maps/mean in .* is damaged: .*\n", process.stderr)


@pytest.mark.parametrize("has_manifests", [True, False])
def test_an_open_result_reports_that_its_store_has_changed(has_manifests, store):
    if not has_manifests:
        stores.remove_manifests(store)
    result = distmcmc.open_result(store)
    assert distmcmc.resume(result, draws=8, progress=False)["posterior"].sizes["draw"] == 8
    with pytest.raises(StoreChangedError, match=r"maps/mean: .* was extended, overwritten"):
        result["maps/mean"].compute()
    assert "8 draws" in distmcmc.summary(store)


def test_every_file_is_flushed_before_the_store_is_complete(tmp_path, monkeypatch):
    store = tmp_path / "result.zarr"
    flushed_inodes = set()

    def record_fsync(descriptor):
        if (LocalStorage(str(store)).read_attributes() or {}).get("status") != "complete":
            flushed_inodes.add(os.fstat(descriptor).st_ino)

    monkeypatch.setattr(os, "fsync", record_fsync)
    run_sample(COUNTS, store)
    paths = [store, *store.rglob("*")]
    assert [path for path in paths if path.stat().st_ino not in flushed_inodes] == []


def test_plain_zarr_and_xarray_emit_no_warning(original_store):
    with warnings.catch_warnings(action="error"):
        members = dict(zarr.open_group(original_store, use_consolidated=False).members(None))
        trees = [xr.open_datatree(original_store, consolidated=value) for value in (None, False)]
    assert "maps/mean" in members
    assert set(trees[0].children) == set(trees[1].children)
    assert not trees[0].data_vars
    assert trees[0].attrs["settings"]["draws"] == 4
    assert trees[0].attrs["converged"] is False


def test_the_merged_copy_of_a_partial_result_is_removed(interrupted_store, tmp_path, monkeypatch):
    store = interrupted_store
    temporary_directory = tmp_path / "temporary"
    temporary_directory.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))

    with distmcmc.open_result(store) as result:
        assert len(list(temporary_directory.iterdir())) == 1
    assert not list(temporary_directory.iterdir())
    with pytest.raises(StoreChangedError, match="removed after this result was opened"):
        result["maps/mean"].compute()

    mean = distmcmc.open_result(store)["maps/mean"]
    gc.collect()
    assert np.isfinite(mean).all()
    del mean
    gc.collect()
    assert not list(temporary_directory.iterdir())

    code = "import distmcmc, sys; result = distmcmc.open_result(sys.argv[1])"
    environment = os.environ | {"TMPDIR": str(temporary_directory)}
    subprocess.run([sys.executable, "-W", "ignore", "-c", code, store], env=environment, check=True)
    assert not list(temporary_directory.iterdir())


def test_a_tree_without_a_store_cannot_be_resumed():
    with pytest.raises(distmcmc.InputError, match="DataTree refers to no store"):
        distmcmc.resume(xr.DataTree())


def test_a_copy_written_by_xarray_is_checked_without_manifests(original_store, tmp_path):
    copy = tmp_path / "copy.zarr"
    with warnings.catch_warnings(action="ignore", category=zarr.errors.ZarrUserWarning):
        xr.open_datatree(original_store).to_zarr(copy)
    stores.assert_same_values(distmcmc.open_result(copy), xr.open_datatree(original_store))
    (copy / "maps/mean/c/0/0").unlink()
    with pytest.raises(DamagedStoreError, match="maps/mean/c/0/0 is missing"):
        distmcmc.open_result(copy)["maps/mean"].compute()


def test_the_tasks_of_one_process_read_a_manifest_once(store):
    serialized = pickle.dumps(distmcmc.open_result(store)["maps/mean"])
    expected = pickle.loads(serialized).values
    (store / "checksums/result.json").unlink()
    np.testing.assert_array_equal(pickle.loads(serialized), expected)
