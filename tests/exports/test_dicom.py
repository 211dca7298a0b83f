"""DICOM exports, validated by dciodvfy and read back by GDCM through SimpleITK."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
import xarray as xr
from numpy.testing import assert_allclose

import distmcmc
from distmcmc.errors import InputError
from distmcmc.formats.dicom.writer.derived import find_finite_max, quantize_values
from distmcmc.formats.patient_geometry import compute_lps_affine, compute_lps_steps
from distmcmc.model.scan import get_spacing_mm
from tests.exports import scans
from tests.exports.conftest import CASES
from tests.exports.dicom_validation import list_dciodvfy_errors, list_instance_paths
from tests.formats.dicom.builders import build_nm_dataset, draw_counts, save_dataset

DICOM_CASES = [name for name in CASES if name.startswith(("nm", "pet"))]


class CompletedExport(NamedTuple):
    result: xr.DataTree
    source: Path
    path: Path


@pytest.fixture
def export_case(get_completed_run, tmp_path):
    def export_result(case, **options):
        result, source, _ = get_completed_run(case)
        distmcmc.export(result, tmp_path / "a.dcm", source=source, **options)
        return CompletedExport(result, source, tmp_path / "a.dcm")

    return export_result


def assert_same_scan(result, source, path):
    """Assert that the export has the map's values, and the source's geometry and timing."""
    source_scan = distmcmc.read(source, select=result.attrs["scan"].get("selected"))
    scan = distmcmc.read(path)
    expected = result["maps/mean"].fillna(0)
    if scan.attrs.get("image_type") == "DYNAMIC":
        expected = expected * source_scan.frame_duration.values[:, None, None]
    assert scan.dims == source_scan.dims
    assert_allclose(scan, expected, rtol=0, atol=1e-5 * float(expected.max()))
    for name in {"time", "frame_duration"} & set(source_scan.coords):
        assert_allclose(scan[name], source_scan[name])
    assert get_spacing_mm(scan) == pytest.approx(get_spacing_mm(source_scan))
    assert scan.attrs.get("duration_s") == source_scan.attrs.get("duration_s")
    assert scan.attrs.get("units") == source_scan.attrs.get("units")
    if compute_lps_affine(source_scan) is not None:
        assert_allclose(compute_lps_affine(scan), compute_lps_affine(source_scan), atol=1e-6)
    for dim, step in (compute_lps_steps(source_scan) or {}).items():
        assert_allclose(compute_lps_steps(scan)[dim], step, atol=1e-6)
    assert_derived_series(result, source, path)


def assert_derived_series(result, source, path):
    """Assert that the export is a new series in the source's study, with the quality flags."""
    source_datasets = list(map(pydicom.dcmread, list_instance_paths(source)))
    datasets = list(map(pydicom.dcmread, list_instance_paths(path)))
    source_uids = {dataset.SOPInstanceUID for dataset in source_datasets}
    new_uids = {dataset.SOPInstanceUID for dataset in datasets} - source_uids
    assert len(new_uids) == len(source_datasets)
    assert len({dataset.SeriesInstanceUID for dataset in source_datasets + datasets}) == 2
    for dataset in datasets:
        assert dataset.ImageType[0] == "DERIVED"
        assert "NOT CONVERGED" in dataset.SeriesDescription
        assert ("APPROXIMATE" in dataset.DerivationDescription) == result.attrs["approximate"]
        for keyword in "StudyInstanceUID", "FrameOfReferenceUID", "PatientName", "PatientID":
            assert dataset.get(keyword) == source_datasets[0].get(keyword)


@pytest.mark.parametrize("case", DICOM_CASES)
def test_export_is_a_new_series_without_private_data(export_case, case):
    result, source, path = export_case(case)
    assert_same_scan(result, source, path)
    for instance_path in list_instance_paths(path):
        assert scans.SENSITIVE_NAME.encode() not in instance_path.read_bytes()
        assert not any(element.is_private for element in pydicom.dcmread(instance_path).iterall())


@pytest.mark.parametrize("case", DICOM_CASES)
def test_dciodvfy_reports_no_new_error(export_case, case):
    export = export_case(case)
    # The NM IOD does not permit ActualFrameDuration in a volume, but these sources have it.
    inherited_errors = {
        line
        for line in list_dciodvfy_errors(export.source)
        if "ActualFrameDuration" in line and "unsatisfied" in line
    }
    assert list_dciodvfy_errors(export.path) <= inherited_errors


@pytest.mark.parametrize("case", ["nm static", "nm body", "nm volume", "nm slice", "pet"])
def test_gdcm_reads_the_values_at_their_patient_positions(export_case, case):
    result, _, path = export_case(case)
    file_names = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(path) if path.is_dir() else path
    image = sitk.ReadImage(file_names, sitk.sitkFloat32)
    expected = result["maps/mean"].values.reshape(-1, *scans.PLANE_SHAPE)
    if case == "pet":
        expected = expected[::-1]
    for z, y, x in (0, 0, 0), (len(expected) - 1, 5, 13):
        position_mm = scans.compute_voxel_position(x, y, 2 if case == "nm slice" else z)
        index = image.TransformPhysicalPointToContinuousIndex(position_mm.tolist())
        assert_allclose(index, np.rint(index), atol=1e-3)
        assert image[list(map(round, index))] == pytest.approx(expected[z, y, x], rel=1e-3)


def test_dynamic_frames_contain_counts_in_the_source_phases(get_completed_run, tmp_path):
    result, source, _ = get_completed_run("nm dynamic")
    export_output = distmcmc.export(result, tmp_path / "a.dcm", source=source)
    assert "counts in each frame" in export_output.notes[-1]
    source_dataset = pydicom.dcmread(source)
    dataset = pydicom.dcmread(tmp_path / "a.dcm")
    assert dataset.PhaseInformationSequence == source_dataset.PhaseInformationSequence
    totals = sitk.GetArrayFromImage(sitk.ReadImage(tmp_path / "a.dcm")).sum((1, 2))
    assert_allclose(totals, source_dataset.pixel_array.sum((1, 2)), rtol=0.1)


def test_the_selected_window_is_described(export_case):
    assert distmcmc.read(export_case("nm body").path).attrs["energy_windows_kev"] == [[[126, 154]]]


def test_a_reverted_correction_is_removed_from_corrected_image(export_case):
    assert pydicom.dcmread(export_case("nm static").path).CorrectedImage == "UNIF"


def test_a_map_without_a_unit_is_not_in_bq(export_case):
    result, _, path = export_case("pet", variable="theta")
    assert pydicom.dcmread(list_instance_paths(path)[0]).Units == "NONE"
    assert_allclose(distmcmc.read(path), result["maps/theta"], atol=1e-5)


def test_non_finite_values():
    values = np.array([np.nan, 0.5, 3, np.inf], np.float32)
    assert find_finite_max(values) == 3
    assert find_finite_max(values[:1]) == 0
    assert quantize_values(values, 0.25).tolist() == [0, 2, 12, 65535]


def test_axes_spacing_and_mask_of_the_run_are_applied(run_short_sample, tmp_path):
    values = draw_counts(2, 24, 30)
    mask = np.ones((24, 30))
    mask[12:, 16:] = 0
    source = save_dataset(
        build_nm_dataset(values, PixelSpacing=None, **scans.create_study_elements()),
        tmp_path / "source.dcm",
    )
    result = run_short_sample(source, axes="dyx", select="detector=1", spacing=(2, 3), mask=mask)
    distmcmc.export(result, tmp_path / "a.dcm", source=source)
    image = sitk.ReadImage(tmp_path / "a.dcm")
    mean = result["maps/mean"]
    assert image.GetSpacing()[:2] == (3, 2)
    assert mean.isnull().any()
    assert_allclose(sitk.GetArrayFromImage(image)[0], mean.fillna(0), atol=1e-3)


def flip_first_pixel_bit(dataset):
    dataset.PixelData = bytes([dataset.PixelData[0] ^ 1]) + dataset.PixelData[1:]


@pytest.mark.parametrize(
    ("modify_dataset", "message"),
    [
        (flip_first_pixel_bit, "1 of the source's pixels differ"),
        (lambda dataset: dataset.update({"PixelSpacing": [2, 2]}), "not on the result's grid"),
        (lambda dataset: dataset.update({"Modality": "CT"}), "neither NM nor PET"),
        (lambda dataset: dataset.pop("StudyInstanceUID"), "no StudyInstanceUID"),
    ],
)
@pytest.mark.parametrize("case", ["nm dynamic", "nm volume"])
def test_a_modified_source_is_rejected(get_completed_run, case, modify_dataset, message, tmp_path):
    result, source, _ = get_completed_run(case)
    dataset = pydicom.dcmread(source)
    modify_dataset(dataset)
    with pytest.raises(InputError, match=message):
        distmcmc.export(
            result, tmp_path / "a.dcm", source=save_dataset(dataset, tmp_path / "other.dcm")
        )
    assert [path.name for path in tmp_path.iterdir()] == ["other.dcm"]


def test_a_missing_or_unrelated_source_is_rejected(get_completed_run, tmp_path):
    (tmp_path / "text.dcm").write_text("no DICOM")
    message_by_source = {
        None: "pass the run's DICOM file or directory as --source",
        get_completed_run("pet").source: "not on the result's grid",
        tmp_path / "missing": "Cannot read .*missing as DICOM .*No such file",
        tmp_path / "text.dcm": "text.dcm contains no DICOM image",
    }
    for source, message in message_by_source.items():
        with pytest.raises(InputError, match=message):
            distmcmc.export(
                get_completed_run("nm static").result, tmp_path / "a.dcm", source=source
            )


@pytest.mark.filterwarnings("ignore:::pydicom")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("dynamic/countrate_64.dcm", {}),
        ("planar/wholebody_two_heads.dcm", {"select": "detector=1"}),
        ("planar/bone_wholebody.dcm", {}),
        ("spect/jaszczak_recon.dcm", {"noise": "approximate", "noise_scale": 10.0}),
        ("pet/nema_siemens", {"noise": "approximate", "noise_scale": 100.0}),
        ("spect/dynamic_bqml", {"noise": "approximate", "select": "z=32"}),
    ],
)
def test_public_scans(test_data_directory, run_short_sample, name, options, tmp_path):
    source = test_data_directory / "scans" / name
    result = run_short_sample(
        source, chains=1, warmup=1, draws=2, keep=1, whole_frame=True, **options
    )
    distmcmc.export(result, tmp_path / "a.dcm", source=source)
    if "bqml" not in name:
        assert_same_scan(result, source, tmp_path / "a.dcm")
    if "jaszczak" in name:
        distmcmc.export(result, tmp_path / "a.nii")
        for image in map(sitk.ReadImage, [tmp_path / "a.nii", tmp_path / "a.dcm"]):
            locations_mm = [image.TransformIndexToPhysicalPoint((0, 0, z))[2] for z in range(45)]
            assert_allclose(locations_mm, -165.2 - 4.13 * np.arange(45), atol=0.01)
    assert list_dciodvfy_errors(tmp_path / "a.dcm") <= list_dciodvfy_errors(source)
