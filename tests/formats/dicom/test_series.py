"""Read slice series, volume series and enhanced images."""

from typing import NamedTuple

import numpy as np
import pytest

from distmcmc.errors import InputError
from distmcmc.formats import read
from distmcmc.formats.patient_geometry import compute_lps_affine
from distmcmc.model.scan import get_spacing_mm
from tests.formats.dicom.builders import (
    AXIAL_ORIENTATION,
    TILTED_ORIENTATION,
    build_item,
    build_nm_dataset,
    build_nm_volume,
    build_pet_slice,
    draw_counts,
    save_dataset,
    save_pet_series,
)


class SliceSeries(NamedTuple):
    """The real-world values of a series, and the file name of each (time, z) index."""

    values: np.ndarray
    file_names: np.ndarray


def get_default_timing(time_index):
    return {"AcquisitionTime": f"1200{10 * time_index:02}", "SeriesTime": "120000"}


def write_series(directory, frame_count=3, get_timing=get_default_timing):
    """Write slices 3 mm apart with distinct slopes, and shuffled file names and InstanceNumbers."""
    stored_values = draw_counts(frame_count, 4, 5, 6)
    slopes = np.arange(1, 4 * frame_count + 1).reshape(frame_count, 4) / 4
    instance_numbers = np.random.default_rng(2).permutation(slopes.size).reshape(slopes.shape)
    file_names = instance_numbers.astype(str)
    for time_index, slice_index in np.ndindex(slopes.shape):
        dataset = build_pet_slice(
            stored_values[time_index, slice_index],
            np.array([1, 2, 3]) + 3 * slice_index * np.array([0, -0.6, 0.8]),
            ImageOrientationPatient=TILTED_ORIENTATION,
            RescaleSlope=slopes[time_index, slice_index],
            InstanceNumber=int(instance_numbers[time_index, slice_index]),
            ActualFrameDuration=10_060,
            **get_timing(time_index),
        )
        save_dataset(dataset, directory / file_names[time_index, slice_index])
    (directory / "notes.txt").write_text("not an image")
    return SliceSeries(stored_values * slopes[..., None, None], file_names)


def test_series_is_ordered_by_time_and_position_with_each_slope(tmp_path, loading_mode):
    expected = write_series(tmp_path).values
    scan = read(tmp_path)
    np.testing.assert_allclose(scan, expected)
    assert scan.time.values.tolist() == [0, 10, 20]
    assert scan.attrs["units"] == "Bq/ml"
    np.testing.assert_allclose(compute_lps_affine(scan)[:, [0, 3]].T, [[0, -1.8, 2.4], [1, 2, 3]])


@pytest.mark.parametrize(
    ("get_timing", "dim", "expected_coordinate"),
    [
        (lambda time_index: {"FrameReferenceTime": 5030 + 10_060 * time_index}, "time", [0, 10.06]),
        (
            lambda time_index: {"TriggerTime": 100 * time_index, "SeriesType": ["GATED", "IMAGE"]},
            "gate",
            [0, 1],
        ),
        (
            lambda time_index: {
                "AcquisitionDate": f"2020010{1 + time_index}",
                "AcquisitionTime": ["235955", "000005"][time_index],
            },
            "time",
            [0, 10],
        ),
    ],
    ids=["reference time", "gated", "over midnight"],
)
def test_frames_are_ordered_by_alternative_timing_elements(
    tmp_path, get_timing, dim, expected_coordinate
):
    expected = write_series(tmp_path, 2, get_timing).values
    scan = read(tmp_path)
    np.testing.assert_allclose(scan, expected)
    np.testing.assert_allclose(scan[dim], expected_coordinate)


@pytest.mark.parametrize(
    ("frame_count", "cause"), [(1, "from 3 to 6 mm apart"), (2, "from 1 to 2 im")]
)
def test_missing_slice_is_rejected(tmp_path, frame_count, cause):
    file_names = write_series(tmp_path, frame_count).file_names
    (tmp_path / file_names[0, 1]).unlink()
    with pytest.raises(InputError, match=cause):
        read(tmp_path)


def test_slice_steps_whose_error_accumulates_are_rejected(tmp_path):
    locations_mm = np.cumsum([0] + [3] * 10 + [3.27] * 10)
    save_pet_series(tmp_path, [{"z": location_mm} for location_mm in locations_mm])
    with pytest.raises(InputError, match=r"from 3 to 3\.27 mm apart.*by 1\.35 mm.*resample"):
        read(tmp_path)


def test_rounded_slice_positions_are_accepted(tmp_path):
    locations_mm = 3.27 * np.arange(20)
    save_pet_series(tmp_path, [{"z": round(location_mm, 1)} for location_mm in locations_mm])
    np.testing.assert_allclose(read(tmp_path).z, locations_mm, atol=0.05)


def test_a_slice_that_moves_between_frames_is_rejected(tmp_path):
    for time_index, slice_index in np.ndindex(2, 2):
        position = [6 * time_index, 0, 4 * slice_index]
        dataset = build_pet_slice(draw_counts(4, 4), position, AcquisitionTime=f"120{time_index}00")
        save_dataset(dataset, tmp_path / f"{time_index}{slice_index}.dcm")
    with pytest.raises(InputError, match="moves by 6 mm between frames"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("end_offset", "cause"),
    [
        (200, "{name} contains no DICOM image .* it is truncated"),
        (400, "{name} contains no DICOM image .* it is truncated"),
        (-10, r"pixel data is less than expected \(50 vs 60 bytes\)"),
    ],
    ids=["in the file meta information", "in the header", "in the pixel data"],
)
def test_truncated_last_slice_is_not_skipped(tmp_path, end_offset, cause):
    last_path = tmp_path / write_series(tmp_path, 1).file_names[0, -1]
    last_path.write_bytes(last_path.read_bytes()[:end_offset])
    with pytest.raises(InputError, match=cause.format(name=last_path.name)):
        read(tmp_path)


def test_two_series_in_a_directory_are_rejected(tmp_path):
    write_series(tmp_path, 1)
    save_dataset(
        build_pet_slice(draw_counts(5, 6), [0, 0, 0], SeriesInstanceUID="1.2.4"),
        tmp_path / "ct.dcm",
    )
    with pytest.raises(InputError, match=r"2 series.*ct\.dcm"):
        read(tmp_path)


def test_planar_views_in_a_directory_are_not_read_as_time_frames(tmp_path):
    for view in range(2):
        save_dataset(
            build_nm_dataset(draw_counts(4, 4), AcquisitionTime=f"12{view}000"),
            tmp_path / f"{view}.dcm",
        )
    with pytest.raises(InputError, match="specify one of the files"):
        read(tmp_path)


def test_volumes_in_a_directory_are_time_frames(tmp_path, loading_mode):
    stored_values = draw_counts(3, 4, 5)
    for name, slope, time in [("a", 2, "120003.0"), ("b", 7, "120000.0")]:
        dataset = build_nm_volume(
            stored_values, RescaleSlope=slope, AcquisitionTime=time, ActualFrameDuration=3040
        )
        save_dataset(dataset, tmp_path / name)
    scan = read(tmp_path)
    np.testing.assert_array_equal(scan, [7 * stored_values, 2 * stored_values])
    assert scan.time.values.tolist() == [0, 3]


def test_enhanced_pet(tmp_path):
    stored_values = draw_counts(3, 4, 5)
    dataset = build_nm_dataset(stored_values, Modality="PT", PixelSpacing=None)
    dataset.SharedFunctionalGroupsSequence = [
        build_item(
            PlaneOrientationSequence=[build_item(ImageOrientationPatient=AXIAL_ORIENTATION)],
            PixelMeasuresSequence=[build_item(PixelSpacing=[4, 4])],
        )
    ]
    dataset.PerFrameFunctionalGroupsSequence = [
        build_item(
            PlanePositionSequence=[build_item(ImagePositionPatient=[0, 0, -2 * z])],
            PixelValueTransformationSequence=[build_item(RescaleSlope=z + 1, RescaleIntercept=0)],
        )
        for z in range(3)
    ]
    scan = read(save_dataset(dataset, tmp_path / "scan.dcm"))
    np.testing.assert_array_equal(scan, (stored_values * np.array([1, 2, 3])[:, None, None])[::-1])
    assert get_spacing_mm(scan) == {"z": 2, "y": 4, "x": 4}
