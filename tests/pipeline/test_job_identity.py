"""A job name resumes only the same run, and a store records the digests of its input files."""

import hashlib
import shutil
from pathlib import Path

import numpy as np
import pytest
from astropy.io import fits
from scipy import sparse

import distmcmc
from distmcmc.pipeline.ingest import hash_input_files
from tests.storage import stores
from tests.storage.stores import COUNTS, read_files, run_sample

pytestmark = pytest.mark.filterwarnings("ignore::distmcmc.errors.ResultWarning")

MASK = np.ones(COUNTS.shape)
MASK[0, 0] = 0


@pytest.fixture(scope="module")
def original_store(tmp_path_factory):
    store = tmp_path_factory.mktemp("job") / "result.zarr"
    run_sample(COUNTS, store, job="first")
    return store


@pytest.fixture(params=["current", "0.3.0"])
def store(request, original_store, tmp_path):
    store = Path(shutil.copytree(original_store, tmp_path / "result.zarr"))
    if request.param == "0.3.0":
        stores.remove_manifests(store)
    return store


def test_same_run_is_resumed_with_other_execution_options(store, tmp_path):
    files_before = read_files(store)
    np.save(tmp_path / "scan.npy", COUNTS)
    run_sample(tmp_path / "scan.npy", store, job="first", threads=2, tile=16, overwrite=True)
    assert read_files(store) == files_before


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"scan": COUNTS[::-1]}, "differs in the scan's counts:"),
        ({"scan": "missing.npy"}, "missing.npy does not exist"),
        ({"seed": 5, "draws": 6}, r"differs in --draws \(6, not 4\); --seed \(5, not 0\):"),
        ({"fwhm": "3px", "grain": None}, r"--grain \(automatic, not 0.0\); the PSF"),
        ({"background": 0.5, "model": "paper"}, r"differs in the prior \(.*\); --background:"),
        ({"sensitivity": MASK + 1, "spacing": 3}, r"the exposure \(.*\); the scan's geometry"),
    ],
)
def test_different_run_is_rejected_with_its_differences(change, message, store):
    files_before = read_files(store)
    with pytest.raises(distmcmc.InputError, match=message):
        run_sample(**{"scan": COUNTS, "output": store, "job": "first"} | change)
    assert read_files(store) == files_before


def test_different_run_replaces_the_store_with_overwrite(store):
    result = run_sample(COUNTS + 1, store, job="first", overwrite=True)
    np.testing.assert_array_equal(result["observed_data/counts"], COUNTS + 1)


def test_input_file_digests_are_recorded(tmp_path):
    paths = [tmp_path / "scan.npy", tmp_path / "mask.fits", tmp_path / "sensitivity.npy"]
    np.save(paths[0], COUNTS)
    mask_hdu = fits.ImageHDU(np.ones(COUNTS.shape), name="MASK")
    fits.HDUList([fits.PrimaryHDU(), mask_hdu]).writeto(paths[1])
    np.save(paths[2], MASK)
    digests = [hashlib.sha256(path.read_bytes()).hexdigest() for path in paths]
    result = run_sample(paths[0], None, sensitivity=paths[2], background=0.5)
    assert result.attrs["input_file_sha256"] == [digests[0], digests[2]]
    assert hash_input_files([f"{paths[1]}[MASK]", tmp_path, COUNTS]) == [digests[1]]


@pytest.mark.parametrize("key", ["maps/sd/c/0/0", "work/moments/c/0/0/0/0/0"])
def test_damaged_store_of_the_same_job_is_replaced_with_overwrite(key, store, original_store):
    (store / key).unlink()
    run_sample(COUNTS, store, job="first", overwrite=True)
    assert (store / key).read_bytes() == (original_store / key).read_bytes()


def test_different_image_shape_for_the_same_matrix_is_rejected():
    options = {"matrix": sparse.eye(COUNTS.size), "fwhm": None, "spacing": None, "job": np.int64(7)}
    result = run_sample(COUNTS, None, shape=(12, 24), **options)
    with pytest.raises(distmcmc.InputError, match="name 7, which differs in the scan's geometry"):
        run_sample(COUNTS, result, shape=(24, 12), **options)


def test_metadata_default_of_release_0_3_0_is_not_a_difference(tmp_path):
    store = tmp_path / "result.zarr"
    run_sample(COUNTS, store, job="first")
    stores.remove_manifests(store)
    stores.edit_json(
        store / "zarr.json", lambda root: root["attributes"]["scan"].update(decay_corrected=False)
    )
    assert run_sample(COUNTS, store, job="first").attrs["scan"]["decay_corrected"] is False
