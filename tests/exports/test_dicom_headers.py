"""The headers of DICOM exports describe the exported values, also of a cropped result."""

import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose

import distmcmc
from distmcmc.errors import InputError
from distmcmc.formats import load_scan
from distmcmc.formats.export_image import ExportImage
from distmcmc.formats.patient_geometry import compute_lps_affine
from tests.exports import dicom_sources, scans
from tests.exports.dicom_sources import build_dicom_source
from tests.exports.dicom_validation import list_dciodvfy_errors, list_instance_paths
from tests.formats.dicom.builders import (
    build_enhanced_pet_dataset,
    build_item,
    build_tracer_elements,
    build_value_mapping,
    draw_counts,
    save_dataset,
    save_pet_series,
)

PET_ELEMENTS = scans.create_study_elements() | build_tracer_elements(
    600, RadiopharmaceuticalStartTime="090000"
)
PET_ELEMENTS |= {"CountsSource": "EMISSION", "ActualFrameDuration": 60_000}
PET_ELEMENTS["RadiopharmaceuticalInformationSequence"][0].RadionuclideCodeSequence = []
DECAY_ATTRIBUTES = ("decay_corrected", "decay_reference_s", "injection_start_s", "half_life_s")


def build_gated_pet(directory):
    slices = [
        {"z": 4 * z, "value": 50 + 20 * gate + z, "TriggerTime": 250 * gate}
        for gate, z in np.ndindex(3, 4)
    ]
    elements = PET_ELEMENTS | {"SeriesType": ["GATED", "IMAGE"], "DecayCorrection": "START"}
    return save_pet_series(directory / "pet", slices, **elements)


def build_philips_beds(directory):
    """Write two uncorrected beds in CNTS, on either side of midnight, without dates."""
    slices = [{"AcquisitionTime": "235900"}] * 2 + [{"AcquisitionTime": "000900", "value": 50}] * 2
    elements = PET_ELEMENTS | {"SeriesDate": "", "AcquisitionDate": "", "SeriesTime": "235800"}
    elements |= {"Units": "CNTS", "DecayCorrection": "NONE", "DecayFactor": 1}
    series = save_pet_series(directory / "pet", slices, **elements)
    for path in series.iterdir():
        dataset = pydicom.dcmread(path)
        block = dataset.private_block(0x7053, "Philips PET Private Group", create=True)
        block.add_new(0x09, "DS", "2.5")
        save_dataset(dataset, path)
    return series


def build_enhanced_pet(directory, reference_time="100000", units="Bq/ml"):
    """Write two frames of three slices, each with its own mapping, and a dose in MBq."""
    frame_groups = []
    for time_index, slice_index in np.ndindex(2, 3):
        start = f"20240102100{time_index}05"
        content = build_item(FrameAcquisitionDateTime=start, FrameAcquisitionDuration=60_000)
        groups = {
            "PlanePositionSequence": [build_item(ImagePositionPatient=[1, 2, 4 * slice_index])],
            "FrameContentSequence": [content],
            "RealWorldValueMappingSequence": [build_value_mapping(units, slope=1.0 + slice_index)],
        }
        frame_groups.append(groups)
    elements = scans.create_study_elements() | build_tracer_elements(
        600,
        RadiopharmaceuticalStartDateTime="20240102090000",
        RadionuclideTotalDose=350,
    )
    elements |= {"DecayCorrected": "YES", "DecayCorrectionDateTime": f"20240102{reference_time}"}
    values = draw_counts(6, *scans.PLANE_SHAPE)
    dataset = build_enhanced_pet_dataset(values, frame_groups, CountsSource="EMISSION", **elements)
    return save_dataset(dataset, directory / "enhanced.dcm")


SOURCE_BUILDERS = {
    "static planar": lambda path: build_dicom_source(path, frames="static", volume=False),
    "dynamic planar": lambda path: build_dicom_source(path, frames="dynamic", volume=False),
    "gated planar": lambda path: build_dicom_source(path, frames="gated", volume=False),
    "static volume": lambda path: build_dicom_source(path, frames="static", volume=True),
    "dynamic volume": lambda path: build_dicom_source(path, frames="dynamic", volume=True),
    "gated volume": lambda path: build_dicom_source(path, frames="gated", volume=True),
    "gated PET": build_gated_pet,
    "Philips beds": build_philips_beds,
    "enhanced PET": build_enhanced_pet,
}


@pytest.fixture
def sample_scan(run_short_sample):
    def run_sample(scan, is_counts=False, **options):
        noise = {} if is_counts else {"noise": "approximate", "noise_scale": 1}
        if {"time", "gate"} & set(load_scan(scan, select=options.get("select")).dims):
            options["time_link"] = "off"
        return run_short_sample(scan, chains=1, warmup=2, draws=2, keep=1, **noise | options)

    return run_sample


@pytest.fixture(scope="module")
def results_by_case():
    return {}


@pytest.fixture
def get_result(sample_scan, results_by_case, tmp_path_factory):
    """Return a case's result and source. Each case is sampled once."""

    def get_cached_result(case):
        if case not in results_by_case:
            source = SOURCE_BUILDERS[case](tmp_path_factory.mktemp("source"))
            result = sample_scan(source, is_counts="planar" in case)
            results_by_case[case] = (result, source)
        return results_by_case[case]

    return get_cached_result


def list_positions(scan):
    """Return the LPS position of each voxel, with shape (3, *spatial shape)."""
    affine = compute_lps_affine(scan)
    indices = np.indices(scan.shape[1 - affine.shape[1] :])
    return np.tensordot(affine, np.concatenate([indices, np.ones_like(indices[:1])]), 1)


def assert_round_trip(result, source, path):
    """Export the mean, and compare what is read back with it. Return the read scan."""
    distmcmc.export(result, path, source=source)
    expected = ExportImage.from_result(result, "mean").scan
    scan = distmcmc.read(path)
    values = expected.fillna(0).values
    if scan.attrs.get("image_type") == "DYNAMIC" and expected.attrs["units"] == "counts/s":
        values = values * expected.frame_duration.values[:, None, None]
    else:
        assert scan.attrs.get("units", "input units") == expected.attrs["units"]
    assert scan.dims == expected.dims
    assert_allclose(scan, values, rtol=0, atol=1e-5 * values.max())
    assert_allclose(list_positions(scan), list_positions(expected), atol=1e-3)
    if "time" in scan.dims:
        assert_allclose(scan.time, expected.time)
        assert_allclose(scan.frame_duration, expected.frame_duration)
    for name in DECAY_ATTRIBUTES:
        assert scan.attrs.get(name) == expected.attrs.get(name), name
    return scan


@pytest.mark.parametrize("case", SOURCE_BUILDERS)
def test_export_reads_back_and_is_valid(get_result, tmp_path, case):
    result, source = get_result(case)
    path = tmp_path / "a.dcm"
    scan = assert_round_trip(result, source, path)
    for name in "start_s", "duration_s":
        assert scan.attrs.get(name) == result.attrs["scan"].get(name)
    datasets = [pydicom.dcmread(file) for file in list_instance_paths(path)]
    pydicom_values = [dataset.pixel_array * float(dataset.RescaleSlope) for dataset in datasets]
    assert_allclose(np.ravel(pydicom_values), scan.values.ravel())
    gdcm_values = [
        sitk.GetArrayFromImage(sitk.ReadImage(file)) for file in list_instance_paths(path)
    ]
    assert_allclose(np.ravel(gdcm_values), scan.values.ravel(), rtol=1e-6)
    assert not any(element.is_private for element in datasets[0].iterall())
    has_no_date = case == "Philips beds"
    assert all(
        has_no_date and "SeriesDate" in line
        for line in list_dciodvfy_errors(list_instance_paths(path)[-1])
    )


@pytest.mark.parametrize(
    ("case", "indexers"),
    [
        ("static planar", {"y": slice(2, 9), "x": slice(None, 1, -2)}),
        ("dynamic planar", {"time": slice(1, 3), "x": slice(3, 9)}),
        ("gated planar", {"gate": slice(1, 3), "y": slice(3, 9)}),
        ("gated planar", {"gate": 2}),
        ("static volume", {"z": slice(1, 4), "y": slice(2, 9), "x": slice(1, 14, 2)}),
        ("static volume", {"y": slice(None, None, -1), "x": slice(9, 2, -1)}),
        ("static volume", {"z": 3}),
        ("dynamic volume", {"time": [0, 2], "z": slice(2, 5)}),
        ("gated volume", {"gate": slice(0, 4, 2), "z": slice(4, 0, -1), "y": slice(2, 9)}),
        ("gated volume", {"z": 2}),
        ("Philips beds", {"z": slice(1, 3)}),
        ("gated PET", {"gate": slice(1, 3), "z": slice(1, 3)}),
        ("enhanced PET", {"time": slice(1, 2), "x": slice(3, 9)}),
    ],
)
def test_cropped_result(get_result, tmp_path, case, indexers):
    result, source = get_result(case)
    assert_round_trip(result.isel(indexers), source, tmp_path / "a.dcm")


@pytest.mark.parametrize("case", ["dynamic planar", "dynamic volume"])
def test_one_frame_of_a_result_keeps_its_timing(get_result, tmp_path, case):
    result, source = get_result(case)
    scan = assert_round_trip(result.isel(time=2), source, tmp_path / "a.dcm")
    assert scan.attrs["start_s"] == dicom_sources.FRAME_STARTS_S[2]
    assert scan.attrs["duration_s"] == dicom_sources.FRAME_DURATIONS_S[2]


@pytest.mark.parametrize(
    ("case", "indexers", "options"),
    [
        ("dynamic volume", {"time": slice(1, 3), "z": slice(1, 5), "x": slice(2, 14)}, {}),
        ("dynamic volume", {"time": slice(1, 3), "y": slice(1, 12)}, {"select": "time=1"}),
        ("dynamic planar", {"x": slice(2, 14)}, {"frame_duration": 20, "half_life": "F-18"}),
    ],
)
def test_run_on_a_cropped_scan(sample_scan, tmp_path, case, indexers, options):
    source = SOURCE_BUILDERS[case](tmp_path)
    scan = distmcmc.read(source).isel(indexers)
    result = sample_scan(scan, is_counts="planar" in case, **options)
    assert_round_trip(result, source, tmp_path / "a.dcm")


def test_cropped_result_with_a_noise_scale_for_each_frame(get_result, tmp_path):
    result, source = get_result("dynamic volume")
    result = result.copy(deep=True)
    scales = np.array([1.0, 2.0, 4.0])
    result.attrs["noise_scale"] = scales.tolist()
    result["observed_data/counts"] = result["observed_data/counts"] / scales[:, None, None, None]
    assert_round_trip(result.isel(time=slice(1, 3)), source, tmp_path / "a.dcm")


def test_gated_information_describes_the_cropped_gates(get_result, tmp_path):
    result, source = get_result("gated planar")
    slots = [build_item(TimeSlotTime=1000 * number) for number in range(1, 5)]
    data = scans.add_private_name(build_item(FrameTime=200, TimeSlotInformationSequence=slots))
    dataset = pydicom.dcmread(source)
    dataset.GatedInformationSequence = [build_item(DataInformationSequence=[data])]
    path = tmp_path / "a.dcm"
    distmcmc.export(
        result.isel(gate=[1, 3]), path, source=save_dataset(dataset, tmp_path / "source.dcm")
    )
    exported_item = pydicom.dcmread(path).GatedInformationSequence[0].DataInformationSequence[0]
    assert exported_item.FrameTime == 200
    assert [slot.TimeSlotTime for slot in exported_item.TimeSlotInformationSequence] == [2000, 4000]
    assert scans.SENSITIVE_NAME.encode() not in path.read_bytes()
    assert list_dciodvfy_errors(path) == set()


def test_nm_volumes_in_one_file_become_one_file_each(sample_scan, tmp_path):
    time_numbers, slice_numbers = np.indices((2, 3)).reshape(2, -1) + 1
    source = scans.write_nm_file(
        tmp_path / "source.dcm",
        draw_counts(6, *scans.PLANE_SHAPE),
        "RECON TOMO",
        TimeSliceVector=time_numbers.tolist(),
        SliceVector=slice_numbers.tolist(),
        SpacingBetweenSlices=4,
        ActualFrameDuration=20_000,
    )
    result = sample_scan(source)
    assert_round_trip(result, source, tmp_path / "a.dcm")
    assert len(list_instance_paths(tmp_path / "a.dcm")) == 2
    slice_scan = assert_round_trip(result.isel(z=1), source, tmp_path / "b.dcm")
    assert "decay_corrected" not in slice_scan.attrs


def test_source_with_negative_voxels(sample_scan, tmp_path):
    source = scans.write_nm_volume(tmp_path, RescaleSlope=1, RescaleIntercept=-14)
    result = sample_scan(source)
    assert_round_trip(result, source, tmp_path / "a.dcm")
    other_source = scans.write_nm_volume(
        tmp_path, "other.dcm", RescaleSlope=1, RescaleIntercept=-16
    )
    with pytest.raises(InputError, match="pixels differ from the run's"):
        distmcmc.export(result, tmp_path / "b.dcm", source=other_source)


def test_decay_correction_by_the_run_is_recorded(get_result, tmp_path):
    result, source = get_result("Philips beds")
    distmcmc.export(result, tmp_path / "a.dcm", source=source)
    datasets = [pydicom.dcmread(file) for file in list_instance_paths(tmp_path / "a.dcm")]
    for dataset, start_s in zip(datasets, [60, 60, 660, 660], strict=True):
        assert dataset.DecayCorrection == "START"
        assert dataset.CorrectedImage == "DECY"
        assert dataset.Units == "BQML"
        mean_activity = np.mean(0.5 ** (np.linspace(start_s, start_s + 60, 1001) / 600))
        assert dataset.DecayFactor == pytest.approx(1 / mean_activity, rel=1e-5)
        assert 0.5 ** (dataset.FrameReferenceTime / 600_000) == pytest.approx(mean_activity, 1e-5)
    assert [dataset.AcquisitionTime for dataset in datasets[1:3]] == ["235900", "000900"]


@pytest.mark.parametrize("case", ["dynamic planar", "dynamic volume"])
def test_expected_counts_are_not_marked_as_corrected(get_result, tmp_path, case):
    result, source = get_result(case)
    for variable, is_corrected in ("mean", True), ("expected_counts", False):
        path = tmp_path / f"{variable}.dcm"
        distmcmc.export(result, path, source=source, variable=variable)
        dataset = pydicom.dcmread(list_instance_paths(path)[0])
        assert ("DECY" in dataset.CorrectedImage) == is_corrected
        assert dataset.DecayCorrection == ("START" if is_corrected else "NONE")


def test_a_store_without_a_decay_reference_uses_that_of_the_source(get_result, tmp_path):
    result, source = get_result("static volume")
    result = result.copy()
    relative_times = ("decay_reference_s", "injection_start_s", "start_s")
    attributes = result.attrs["scan"].items()
    result.attrs["scan"] = {name: value for name, value in attributes if name not in relative_times}
    distmcmc.export(result, tmp_path / "a.dcm", source=source)
    assert distmcmc.read(tmp_path / "a.dcm").attrs["decay_reference_s"] == -3600


@pytest.mark.parametrize(("reference_time", "reference_s"), [("093000", -1800), ("100100", 60)])
def test_enhanced_reference_becomes_the_series_time(
    sample_scan, tmp_path, reference_time, reference_s
):
    source = build_enhanced_pet(tmp_path, reference_time, units="kBq/ml")
    result = sample_scan(source)
    notes = distmcmc.export(result, tmp_path / "a.dcm", source=source).notes
    assert f"{reference_s:+} s from the source's time zero" in notes[-1]
    dataset = pydicom.dcmread(list_instance_paths(tmp_path / "a.dcm")[0])
    assert dataset.DecayCorrection == "START"
    assert dataset.SeriesTime == reference_time
    assert dataset.RadiopharmaceuticalInformationSequence[0].RadionuclideTotalDose == 350e6
    scan = distmcmc.read(tmp_path / "a.dcm")
    assert scan.attrs["units"] == "kBq/ml"
    assert_allclose(scan.time - scan.attrs["decay_reference_s"], np.array([5, 65]) - reference_s)
    assert scan.attrs["injection_start_s"] - scan.attrs["decay_reference_s"] == -3600 - reference_s
