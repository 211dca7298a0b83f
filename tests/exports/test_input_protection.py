"""No output replaces a run's input or another program's sidecar, even with --overwrite."""

from unittest.mock import Mock

import nibabel
import numpy as np
import pytest
import tifffile
from astropy.io import fits

import distmcmc
from distmcmc import cli
from distmcmc.errors import InputError
from distmcmc.formats import input_protection
from tests.formats.dicom.builders import draw_counts

COUNTS = draw_counts(12, 14)
WRITERS = {
    "scan.nii.gz": lambda path: nibabel.Nifti1Image(COUNTS.T, np.eye(4)).to_filename(path),
    "scan.tif": lambda path: tifffile.imwrite(path, COUNTS),
    "scan.fits": lambda path: fits.writeto(path, COUNTS),
}


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def assert_export_is_rejected(result, path, message):
    original_files = read_files(path.parent)
    with pytest.raises(InputError, match=message):
        distmcmc.export(result, path, overwrite=True)
    assert read_files(path.parent) == original_files


@pytest.mark.parametrize("name", WRITERS)
def test_scan_is_recognized_by_its_values(run_short_sample, tmp_path, name):
    path = tmp_path / name
    WRITERS[name](path)
    result = run_short_sample(
        distmcmc.read(path), mask=np.arange(COUNTS.size).reshape(COUNTS.shape) > 3
    )
    assert_export_is_rejected(result, path, "is an input of this run")


def test_selected_and_transposed_scan_is_recognized_by_its_values(run_short_sample, tmp_path):
    path = tmp_path / "scan.fits"
    fits.writeto(path, draw_counts(14, 12, 2))
    result = run_short_sample(distmcmc.read(path, axes="xyd", select="detector=1"))
    assert_export_is_rejected(result, path, "is an input of this run")


def test_mask_file_is_recognized_by_its_digest(run_short_sample, tmp_path):
    path = tmp_path / "mask.tif"
    tifffile.imwrite(path, np.ones(COUNTS.shape, np.uint8))
    assert_export_is_rejected(run_short_sample(COUNTS, mask=path), path, "is an input of this run")


def test_earlier_export_is_kept_if_it_is_the_input(get_completed_run, run_short_sample, tmp_path):
    path = tmp_path / "first.zarr"
    distmcmc.export(get_completed_run("plane").result, path)
    result = run_short_sample(path, noise="approximate", noise_scale=1)
    assert_export_is_rejected(result, path, "is an input of this run")


def test_foreign_sidecar_is_neither_replaced_nor_created(get_completed_run, tmp_path):
    result = get_completed_run("plane").result
    nibabel.Nifti1Image(draw_counts(5, 5), np.eye(4)).to_filename(tmp_path / "scan.nii.gz")
    assert_export_is_rejected(result, tmp_path / "scan.nii", "would also describe")
    (tmp_path / "scan.json").write_text('{"Units": "Bq/mL"}')
    assert_export_is_rejected(result, tmp_path / "scan.nii", "not the sidecar of an export")


def test_other_files_are_replaced(get_completed_run, tmp_path):
    result = get_completed_run("plane").result
    tifffile.imwrite(tmp_path / "other.tif", draw_counts(*result["maps/mean"].shape, mean=3))
    (tmp_path / "corrupt.fits").write_text("not an image")
    for name in "other.tif", "corrupt.fits":
        distmcmc.export(result, tmp_path / name, overwrite=True)
        np.testing.assert_array_equal(distmcmc.read(tmp_path / name), result["maps/mean"])


def test_region_table_does_not_replace_a_csv_scan(run_short_sample, tmp_path, capsys):
    scan_path = tmp_path / "scan.csv"
    np.savetxt(scan_path, COUNTS, "%d", ",")
    np.save(tmp_path / "labels.npy", np.ones(COUNTS.shape))
    run_short_sample(scan_path, output=tmp_path / "result.zarr")
    arguments = [tmp_path / "result.zarr", tmp_path / "labels.npy", "--csv", scan_path]
    assert cli.main(["regions", *map(str, arguments), "--overwrite"]) == 2
    assert "is an input of this run" in capsys.readouterr().err
    np.testing.assert_array_equal(distmcmc.read(scan_path), COUNTS)


def test_scan_is_recognized_by_the_values_of_its_crop(run_short_sample, tmp_path):
    path = tmp_path / "scan.nii"
    nibabel.Nifti1Image(COUNTS.T, np.diag([2, 3, 1, 1])).to_filename(path)
    result = run_short_sample(distmcmc.read(path).isel(y=slice(2, 11), x=slice(12, 1, -1)))
    assert_export_is_rejected(result, path, "is an input of this run")


def test_values_are_checksummed_once_without_a_mask(run_short_sample, tmp_path, monkeypatch):
    result = run_short_sample(COUNTS)
    tifffile.imwrite(tmp_path / "other.tif", COUNTS + 1)
    spy = Mock(wraps=input_protection.compute_value_statistics)
    monkeypatch.setattr(input_protection, "compute_value_statistics", spy)
    input_protection.reject_run_input(tmp_path / "other.tif", result)
    assert spy.call_count == 1
