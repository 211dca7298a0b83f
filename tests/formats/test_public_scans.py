"""Compare public scans with their published reference values."""

import json
import shutil

import numpy as np
import pydicom
import pytest

from distmcmc.config.data import DataConfig
from distmcmc.errors import InputError
from distmcmc.formats import read, read_on_grid
from distmcmc.formats.patient_geometry import compute_lps_affine
from distmcmc.formats.summary import summarise_scan
from distmcmc.model.scan import get_spacing_mm
from distmcmc.pipeline.preprocessing.timing import compute_decay

MISMATCHED_SIDECAR_SCAN = "pet/bids_mismatch_pet.nii.gz"


def approximate_values(expected):
    """Apply `pytest.approx` to `expected`, or to each value of a dict. None stays None."""
    if isinstance(expected, dict):
        return {key: approximate_values(value) for key, value in expected.items()}
    return expected and pytest.approx(expected, rel=1e-5)


@pytest.fixture
def scan_directory(test_data_directory):
    return test_data_directory / "scans"


def test_every_file_matches_its_reference_values(scan_directory, subtests):
    references = json.loads((scan_directory / "facts.json").read_text())["files"]
    del references[MISMATCHED_SIDECAR_SCAN]
    for name, expected in references.items():
        with subtests.test(name):
            summary = summarise_scan(
                read(scan_directory / name, axes="tyx" if name.endswith(".tif") else None)
            )
            assert summary["sizes"] == dict(zip(expected["axes"], expected["shape"], strict=True))
            assert summary["total"] == pytest.approx(expected["sum_of_values"], rel=1e-6)
            assert summary["is_counts"] == expected["poisson_counts"]
            for key in expected.keys() & {"spacing_mm", "frame_start_s", "frame_duration_s"}:
                assert summary[key] == approximate_values(expected[key]), key
            if "first_voxel_lps_mm" in expected:
                assert summary["first_voxel_lps_mm"] == pytest.approx(
                    expected["first_voxel_lps_mm"]
                )
            if "spacing_arcsec" in expected:
                assert summary["spacing_arcsec"]["x"] == pytest.approx(expected["spacing_arcsec"])


def test_sidecar_of_another_study_is_rejected(scan_directory):
    with pytest.raises(InputError, match=r"21 frames.*45"):
        read(scan_directory / MISMATCHED_SIDECAR_SCAN)


def test_negative_slice_spacing_gives_decreasing_z(scan_directory):
    affine = compute_lps_affine(read(scan_directory / "spect/jaszczak_recon.dcm"))
    slice_indices = np.arange(45)
    np.testing.assert_allclose(
        affine[2, 0] * slice_indices + affine[2, 3], -165.2 - 4.13 * slice_indices, atol=0.01
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("series", ["pet/nema_siemens", "spect/dynamic_bqml"])
def test_order_is_independent_of_file_names_and_instance_numbers(scan_directory, tmp_path, series):
    for number, path in enumerate(sorted((scan_directory / series).iterdir(), reverse=True)):
        dataset = pydicom.dcmread(path)
        dataset.InstanceNumber = dataset.ImageIndex = number
        dataset.save_as(tmp_path / f"{number:02}")
    assert read(tmp_path).identical(read(scan_directory / series))


@pytest.mark.parametrize(
    ("name", "start_s", "reference_s", "injection_s", "half_life_s"),
    [
        ("pet/nema_siemens", None, 0, -48, 6586.2),
        ("pet/suv_dro/DRO_0_0/PT", 0, 0, -3600, 6586.2),
        ("pet/suv_dro/DRO_2_5/PT", 0, 0, -3600, 6586.2),
        ("pet/suv_dro/DRO_3_4/PT", None, None, -3600, 6586.2),
        ("spect/dynamic_bqml", None, 0, -12_628, 21_660),
        ("planar/wholebody_two_heads.dcm", 0, None, None, 6.007 * 3600),
    ],
)
def test_relative_times(scan_directory, name, start_s, reference_s, injection_s, half_life_s):
    attrs = read(scan_directory / name).attrs
    assert attrs.get("start_s") == start_s
    assert attrs.get("decay_reference_s") == reference_s
    assert attrs["decay_corrected"] == (reference_s is not None)
    assert attrs.get("injection_start_s") == injection_s
    assert attrs["half_life_s"] == half_life_s


@pytest.mark.parametrize("name", ["DRO_0_0", "DRO_2_5", "DRO_3_4"])
def test_digital_reference_objects_have_the_expected_maximum_suv(scan_directory, name):
    scan = read(scan_directory / "pet/suv_dro" / name / "PT")
    decay_factors, _ = compute_decay(scan, DataConfig(noise="approximate"))
    half_life_count = -scan.attrs["injection_start_s"] / scan.attrs["half_life_s"]
    suv = scan / decay_factors * 70_000 / (368.08e6 * 0.5**half_life_count)
    assert scan.attrs["units"] == "Bq/ml"
    np.testing.assert_allclose(suv.max(["y", "x"])[5:16], 4, rtol=1e-3)


def test_nifti_region_on_its_dicom_series(scan_directory):
    scan = read(scan_directory / "spect/dynamic_bqml")
    mask = read_on_grid(scan_directory / "spect/dynamic_bqml_roi.nii.gz", scan, "mask")
    means = scan.where(mask).mean(["z", "y", "x"])
    np.testing.assert_allclose(means, [0, 4261.77, 49128.86, 108651.52], atol=0.01)


def test_fwhm_in_mm_converts_to_sigma_in_anisotropic_voxels(scan_directory):
    spacing = get_spacing_mm(read(scan_directory / "pet/sts002_suv.nii.gz"))
    sigma = {dim: round(7 / np.sqrt(8 * np.log(2)) / step, 3) for dim, step in spacing.items()}
    assert sigma == {"z": 0.909, "y": 0.544, "x": 0.544}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("row_count", "cause"),
    [
        (None, "scan.dcm contains no DICOM image .* it is truncated"),
        (2048, r"scan\.dcm as DICOM \(Unable to decode"),
        (512, r"scan\.dcm as DICOM \(Unable to decode"),
    ],
    ids=["truncated", "more rows than encoded", "fewer rows than encoded"],
)
def test_corrupt_jpeg_is_rejected_without_stderr_output(
    scan_directory, tmp_path, row_count, cause, capfd
):
    path = tmp_path / "scan.dcm"
    shutil.copyfile(scan_directory / "planar/bone_wholebody.dcm", path)
    if row_count is None:
        path.write_bytes(path.read_bytes()[:60_000])
    else:
        dataset = pydicom.dcmread(path)
        dataset.Rows = row_count
        dataset.save_as(path)
    with pytest.raises(InputError, match=cause):
        read(path)
    assert capfd.readouterr().err == ""
