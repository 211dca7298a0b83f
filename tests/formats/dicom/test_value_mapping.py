"""Value mappings of DICOM files: rescale, modality LUT, real-world mappings and private factors."""

import numpy as np
import pydicom
import pytest
from numpy.testing import assert_allclose
from pydicom import uid

from distmcmc.errors import InputError
from distmcmc.formats import read
from tests.formats.dicom.builders import (
    build_enhanced_pet_dataset,
    build_item,
    build_nm_dataset,
    build_value_mapping,
    save_dataset,
    save_pet_series,
)

STORED_VALUES = np.arange(48).reshape(3, 4, 4)
SLOPES = np.array([2.0, 4.0, 0.5])
MAPPING_KEYWORD = "RealWorldValueMappingSequence"


@pytest.mark.parametrize("rescale_slope", [1, 7])
def test_each_frame_has_its_own_real_world_mapping(tmp_path, rescale_slope, loading_mode):
    rescale = build_item(RescaleSlope=rescale_slope, RescaleIntercept=0, RescaleType="US")
    shared_groups = {
        "PixelValueTransformationSequence": [rescale],
        MAPPING_KEYWORD: [build_value_mapping(slope=99.0)],
    }
    frame_groups = [
        {MAPPING_KEYWORD: [build_value_mapping(slope=slope, intercept=3.0)]} for slope in SLOPES
    ]
    scan = read(
        save_dataset(
            build_enhanced_pet_dataset(STORED_VALUES, frame_groups, shared_groups),
            tmp_path / "a.dcm",
        )
    )
    assert_allclose(scan, STORED_VALUES * SLOPES[:, None, None] + 3)
    assert scan.attrs["units"] == "Bq/ml"


def test_per_frame_mapping_of_a_file_without_plane_positions(tmp_path):
    groups = [
        build_item(**{MAPPING_KEYWORD: [build_value_mapping(slope=slope)]}) for slope in SLOPES
    ]
    dataset = build_nm_dataset(
        STORED_VALUES, "RECON TOMO", SliceVector=[3, 2, 1], PerFrameFunctionalGroupsSequence=groups
    )
    assert_allclose(
        read(save_dataset(dataset, tmp_path / "a.dcm")),
        (STORED_VALUES * SLOPES[:, None, None])[::-1],
    )


@pytest.mark.parametrize(
    ("elements", "expected", "units"),
    [
        ({"RescaleSlope": 3, "RescaleType": "BQML"}, 3 * STORED_VALUES, "Bq/ml"),
        (
            {
                MAPPING_KEYWORD: [
                    build_value_mapping(lut=np.arange(50.0) ** 2, stored_range=(0, 49))
                ]
            },
            STORED_VALUES**2,
            "Bq/ml",
        ),
        (
            {
                MAPPING_KEYWORD: [
                    build_value_mapping(slope=2.0, stored_range=(0, 19)),
                    build_value_mapping(slope=5.0, intercept=-60.0, stored_range=(20, 99)),
                ]
            },
            np.where(STORED_VALUES < 20, 2 * STORED_VALUES, 5 * STORED_VALUES - 60),
            "Bq/ml",
        ),
        (
            {
                MAPPING_KEYWORD: [
                    build_value_mapping("g/ml{SUVbw}", slope=0.01),
                    build_value_mapping(slope=2.0),
                ]
            },
            2 * STORED_VALUES,
            "Bq/ml",
        ),
        (
            {"Units": "BQML", MAPPING_KEYWORD: [build_value_mapping("g/ml{SUVbw}", slope=0.01)]},
            STORED_VALUES,
            "Bq/ml",
        ),
        (
            {
                "Units": "CNTS",
                "RescaleSlope": 3,
                MAPPING_KEYWORD: [build_value_mapping("kBq/ml", slope=0.5)],
            },
            STORED_VALUES / 2,
            "kBq/ml",
        ),
    ],
    ids=["rescale", "LUT", "piecewise", "two units", "SUV and Bq/ml", "other unit"],
)
@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
def test_values_and_unit_come_from_one_mapping(tmp_path, elements, expected, units, syntax):
    dataset = build_enhanced_pet_dataset(STORED_VALUES, [{}] * 3, **elements)
    dataset.file_meta.TransferSyntaxUID = syntax
    scan = read(save_dataset(dataset, tmp_path / "a.dcm"))
    assert_allclose(scan, expected)
    assert scan.attrs["units"] == units


def test_modality_lut(tmp_path, loading_mode):
    lut = build_item(ModalityLUTType="US")
    lut.add_new("LUTDescriptor", "US", [48, 0, 16])
    lut.add_new("LUTData", "US", (np.arange(48) ** 2).tolist())
    dataset = build_nm_dataset(STORED_VALUES, "DYNAMIC", ModalityLUTSequence=[lut])
    assert_allclose(read(save_dataset(dataset, tmp_path / "a.dcm")), STORED_VALUES**2)


def test_a_value_outside_the_lut_is_rejected(tmp_path):
    mapping = build_value_mapping(lut=np.arange(40.0), stored_range=(0, 39))
    dataset = build_enhanced_pet_dataset(STORED_VALUES, [{}] * 3, {MAPPING_KEYWORD: [mapping]})
    with pytest.raises(InputError, match="stored value 40 is outside the ranges"):
        read(save_dataset(dataset, tmp_path / "a.dcm"))


@pytest.mark.parametrize(
    ("creator", "factors", "expected", "units"),
    [
        ("Philips PET Private Group", {0x09: "12.5", 0x00: "0.001"}, 2500, "Bq/ml"),
        ("Philips PET Private Group", {0x09: "0", 0x00: "0.001"}, 0.2, "SUV"),
        (None, {0x09: "12.5"}, 2500, "Bq/ml"),
        ("Another vendor", {0x09: "12.5"}, 200, "counts"),
    ],
)
@pytest.mark.parametrize("syntax", [uid.ImplicitVRLittleEndian, uid.ExplicitVRLittleEndian])
def test_philips_factors_apply_after_the_rescale(
    tmp_path, creator, factors, expected, units, syntax
):
    save_pet_series(tmp_path, [{}] * 2, Units="CNTS", RescaleSlope=2, Manufacturer="Philips")
    for path in tmp_path.iterdir():
        dataset = pydicom.dcmread(path)
        if creator:
            dataset.add_new((0x7053, 0x0010), "LO", creator)
        for offset, factor in factors.items():
            dataset.add_new((0x7053, 0x1000 + offset), "DS", factor)
        dataset.file_meta.TransferSyntaxUID = syntax
        save_dataset(dataset, path)
    scan = read(tmp_path)
    assert_allclose(scan, expected)
    assert scan.attrs["units"] == units


def test_a_pet_slice_with_a_slope_of_zero_is_empty(tmp_path):
    save_pet_series(tmp_path, [{"RescaleSlope": 0}, {"RescaleSlope": 2}])
    assert read(tmp_path).max(["y", "x"]).values.tolist() == [0, 200]


def test_slices_in_different_units_are_rejected(tmp_path):
    with pytest.raises(InputError, match=r"differ in their unit \(Bq/ml, SUV\)"):
        read(save_pet_series(tmp_path, [{}, {"Units": "GML"}]))
