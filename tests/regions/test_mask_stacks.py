"""Regions from DICOM segmentations and mask stacks, and regions that extend beyond the scan."""

import warnings

import highdicom
import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from numpy.testing import assert_array_equal
from pydicom.sr.codedict import codes

import distmcmc
from distmcmc.errors import InputError, ResultWarning
from distmcmc.formats import read, read_on_grid
from distmcmc.regions import Box, Ellipse, define_regions
from tests.exports import scans
from tests.formats.dicom.builders import build_pet_slice, draw_counts, save_dataset

SHAPE = (8, 12, 14)
VALUES = draw_counts(*SHAPE)
AFFINE = np.diag([-3.0, -2.0, 4.0, 1.0])
MASKS = np.zeros((2, *SHAPE), np.uint8)
MASKS[0, [1, 6], 2:5, 3:9] = 1  # A segmentation omits the empty slices in between.
MASKS[1, 5:7, 4:8, 6:11] = 1


@pytest.fixture(scope="module")
def series_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("pet")
    required_keywords = [
        "PatientBirthDate",
        "PatientSex",
        "AccessionNumber",
        "StudyID",
        "StudyTime",
        "StudyDate",
    ]
    elements = (
        dict.fromkeys(required_keywords, "") | scans.create_study_elements() | {"SliceThickness": 4}
    )
    for index, plane in enumerate(VALUES):
        dataset = build_pet_slice(plane, (0, 0, 4 * index), **elements)
        save_dataset(dataset, directory / f"{index}.dcm")
    return directory


@pytest.fixture(scope="module")
def result(series_directory):
    options = {"noise": "approximate", "noise_scale": 1, "fwhm": "2px", "grain": "off"}
    options |= {"chains": 1, "warmup": 10, "draws": 4, "threads": 1, "progress": False}
    with warnings.catch_warnings(action="ignore", category=ResultWarning):
        return distmcmc.sample(series_directory, **options)


def create_segmentation(series_directory, pixels, segmentation_type, labels=("liver", "lesion")):
    descriptions = [
        highdicom.seg.SegmentDescription(
            number, label, codes.SCT.Tissue, codes.SCT.Tissue, "MANUAL"
        )
        for number, label in enumerate(labels, 1)
    ]
    with warnings.catch_warnings(action="ignore"):
        return highdicom.seg.Segmentation(
            source_images=[pydicom.dcmread(path) for path in sorted(series_directory.iterdir())],
            pixel_array=pixels,
            segmentation_type=segmentation_type,
            segment_descriptions=descriptions,
            series_instance_uid="1.2.4",
            series_number=2,
            sop_instance_uid="1.2.5",
            instance_number=1,
            manufacturer="test",
            manufacturer_model_name="test",
            software_versions="1",
            device_serial_number="1",
        )


def get_masks(regions):
    return regions.membership[:, regions.cell_labels]


@pytest.mark.parametrize("segmentation_type", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_each_segment_is_a_region(result, series_directory, tmp_path, segmentation_type):
    masks = MASKS.copy()
    if segmentation_type == "LABELMAP":
        masks[0] &= 1 - masks[1]
    pixels = np.moveaxis(masks, 0, -1)
    if segmentation_type == "FRACTIONAL":
        pixels = 0.2 + 0.6 * pixels
    path = tmp_path / "seg.dcm"
    create_segmentation(series_directory, pixels, segmentation_type).save_as(path)
    regions = define_regions(result, path)
    assert regions.names == ("liver", "lesion")
    assert_array_equal(get_masks(regions), masks)
    assert_array_equal(get_masks(define_regions(result, path, {2: "only"})), masks[1:])
    assert_array_equal(read_on_grid(path, read(series_directory), "mask"), masks.any(0))


def test_gap_is_kept_without_a_stated_slice_spacing(result, series_directory, tmp_path):
    segmentation = create_segmentation(series_directory, MASKS[0], "BINARY", ["liver"])
    segmentation.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].pop(0x00180088, None)
    segmentation.save_as(tmp_path / "seg.dcm")
    assert_array_equal(get_masks(define_regions(result, tmp_path / "seg.dcm")), MASKS[:1])


def test_overlapping_segments_as_labels_and_repeated_names(result, series_directory, tmp_path):
    path = tmp_path / "seg.dcm"
    pixels = np.moveaxis(MASKS, 0, -1)
    create_segmentation(series_directory, pixels, "BINARY", ["node", "node"]).save_as(path)
    assert define_regions(result, path).names == ("node 1", "node 2")
    labels = read_on_grid(path, read(series_directory), "labels").values
    combinations = MASKS[0] + 2 * MASKS[1]
    assert_array_equal(labels[combinations < 3], combinations[combinations < 3])
    assert labels[combinations == 3].min() > 2
    with pytest.raises(InputError, match="segmentation, not a scan"):
        read(path)


def test_public_segmentations_equal_their_nrrd_masks(test_data_directory):
    directory = test_data_directory / "scans/regions/dcmqi_seg"
    sparse_mask = read_on_grid(
        directory / "sparse-labelmap-noppv.dcm", read(directory / "24x38x3/image"), "mask"
    )
    assert sparse_mask.sum(("y", "x")).values.tolist() == [315, 0, 315]
    union_mask = read_on_grid(
        directory / "partial_overlaps.dcm", read(directory / "ct-3slice"), "mask"
    )
    images = [sitk.ReadImage(path) for path in directory.glob("partial_overlaps-*.nrrd")]
    assert_array_equal(
        union_mask, np.any([sitk.GetArrayFromImage(image) for image in images], axis=0)
    )


@pytest.mark.parametrize("name", ["masks.nii", "masks.npy"])
def test_each_volume_of_a_stack_is_a_region(result, tmp_path, name):
    nibabel.Nifti1Image(MASKS.T * 255, AFFINE).to_filename(tmp_path / "masks.nii")
    np.save(tmp_path / "masks.npy", MASKS)
    table = distmcmc.measure_regions(result, tmp_path / name, names=["a", "b"]).table
    assert table.region.tolist() == ["a", "b"]
    assert table.raw_sum.tolist() == [VALUES[mask > 0].sum() for mask in MASKS]


def test_stack_of_label_images_is_rejected(result):
    with pytest.raises(InputError, match="frame 0 has several labels"):
        define_regions(result, MASKS + MASKS[::-1] * 2)


def test_mask_of_one_slice_is_positioned_in_the_volume(result, tmp_path):
    nibabel.Nifti1Image(MASKS[1].T, AFFINE).slicer[:, :, 5:6].to_filename(tmp_path / "mask.nii")
    expected = MASKS[1] * (np.arange(SHAPE[0]) == 5)[:, None, None]
    assert_array_equal(define_regions(result, tmp_path / "mask.nii").cell_labels, expected)


@pytest.mark.parametrize("as_mapping", [False, True])
def test_off_scan_fraction_of_an_image_is_reported(result, tmp_path, as_mapping):
    labels = np.ones((8, 2, 3), np.uint8)
    affine = nibabel.affines.from_matvec(AFFINE[:3, :3], [0, 0, 24])
    nibabel.Nifti1Image(labels.T, affine).to_filename(tmp_path / "labels.nii")
    source = {"1": tmp_path / "labels.nii"} if as_mapping else tmp_path / "labels.nii"
    measurement = distmcmc.measure_regions(result, source)
    assert measurement.table.raw_sum.item() == VALUES[6:, :2, :3].sum()
    assert measurement.table.off_scan_fraction.item() == 0.75
    assert "36 of its 48 pixels (75%) lie outside the scan" in str(measurement)


@pytest.mark.parametrize(
    ("shape", "expected_fraction"),
    [
        (Box([0, -3, 2], [1, 4, 5]), 3 / 8),
        (Box([0, 0, 36], [0, 0, 45], unit="mm"), 2 / 4),
        (Ellipse([0, 5, 5], 1), 1 / 7),
        (Ellipse([3, 5, 5], [np.inf, 2, 2]), 0),
        (Box(0, [7, 11, 1399]), 0.99),
    ],
)
def test_off_scan_fraction_of_a_shape_is_reported(result, shape, expected_fraction):
    table = distmcmc.measure_regions(result, {"a": shape}).table
    assert table.off_scan_fraction.item() == pytest.approx(expected_fraction, abs=0.002)


def test_directory_of_one_segmentation_is_read_by_segment(result, series_directory, tmp_path):
    pixels = np.moveaxis(MASKS, 0, -1)
    create_segmentation(series_directory, pixels, "BINARY").save_as(tmp_path / "1-1.dcm")
    assert_array_equal(get_masks(define_regions(result, tmp_path)), MASKS)


def test_selected_frame_does_not_select_from_a_stack_of_masks(run_short_sample, tmp_path):
    nibabel.Nifti1Image(draw_counts(3, *SHAPE).T, AFFINE).to_filename(tmp_path / "scan.nii")
    nibabel.Nifti1Image(MASKS.T, AFFINE).to_filename(tmp_path / "masks.nii")
    result = run_short_sample(tmp_path / "scan.nii", select="time=1")
    assert_array_equal(get_masks(define_regions(result, tmp_path / "masks.nii")), MASKS)
