"""A missing or malformed data element causes an `InputError` that names it, never a traceback."""

import copy

import numpy as np
import pytest
from pydicom import DataElement

from distmcmc.errors import InputError
from distmcmc.formats import read
from tests.formats.dicom.builders import (
    AXIAL_ORIENTATION,
    build_energy_window,
    build_enhanced_pet_dataset,
    build_item,
    build_nm_dataset,
    build_phase,
    build_tracer_elements,
    build_value_mapping,
    draw_counts,
    save_dataset,
)

pytestmark = pytest.mark.filterwarnings("ignore:::pydicom")


def build_dynamic_nm():
    detector = build_item(ImagePositionPatient=[0, 0, 0], ImageOrientationPatient=AXIAL_ORIENTATION)
    return build_nm_dataset(
        draw_counts(2, 4, 4),
        "DYNAMIC",
        TimeSliceVector=[1, 2],
        PhaseInformationSequence=[build_phase(2, 1000)],
        DetectorInformationSequence=[detector],
        EnergyWindowInformationSequence=[build_energy_window(126, 154)],
        SeriesTime="100000",
        AcquisitionTime="100005",
        CorrectedImage=["DECY"],
        DecayFactor=2,
        **build_tracer_elements(RadiopharmaceuticalStartTime="090000"),
    )


def build_enhanced_pet():
    shared_groups = {"RealWorldValueMappingSequence": [build_value_mapping(slope=2.0)]}
    return build_enhanced_pet_dataset(
        draw_counts(2, 4, 4), [{}] * 2, shared_groups, Units="BQML", DecayCorrection="START"
    )


def replace_element(dataset, keyword, vr, value):
    """Replace each element `keyword`, at any nesting depth. A `vr` of None deletes it."""

    def replace_if_matching(item, element):
        if element.keyword != keyword:
            return
        if vr is None:
            del item[element.tag]
        else:
            item[element.tag] = DataElement(element.tag, vr, value)

    dataset.walk(replace_if_matching)


@pytest.mark.parametrize(
    ("build_dataset", "keyword", "vr", "value", "cause"),
    [
        (build_dynamic_nm, "Rows", None, None, "Rows is missing, but must be one integer"),
        (build_dynamic_nm, "Columns", "US", [4, 4], r"Columns is \[4, 4\], but must be one"),
        (build_dynamic_nm, "BitsAllocated", "US", None, "BitsAllocated is missing"),
        (build_dynamic_nm, "DecayFactor", "LO", "x", "DecayFactor is 'x', but must be a number"),
        (build_dynamic_nm, "TimeSliceVector", "LO", "x", "TimeSliceVector is 'x'"),
        (build_dynamic_nm, "PhaseInformationSequence", "LO", "x", "must be a sequence"),
        (build_enhanced_pet, "Units", "CS", ["BQML", "GML"], "Units is .* must be one string"),
        (build_enhanced_pet, "ImagePositionPatient", None, None, "Patient is missing, but must"),
        (build_enhanced_pet, "ImageOrientationPatient", None, None, "no common ImageOrientation"),
    ],
)
def test_error_names_the_invalid_element(tmp_path, build_dataset, keyword, vr, value, cause):
    dataset = build_dataset()
    replace_element(dataset, keyword, vr, value)
    with pytest.raises(InputError, match=cause):
        read(save_dataset(dataset, tmp_path / "scan.dcm"))


@pytest.mark.parametrize("build_dataset", [build_dynamic_nm, build_enhanced_pet])
@pytest.mark.parametrize(
    ("vr", "value"),
    [
        (None, None),
        ("LO", None),
        ("LO", ["a", "b"]),
        ("US", 0),
        ("LO", "4"),
        ("SQ", [build_item(Rows=1)]),
    ],
    ids=["absent", "empty", "strings", "zero", "numeral", "sequence"],
)
def test_any_invalid_element_is_ignored_or_rejected(tmp_path, build_dataset, vr, value):
    valid_dataset = build_dataset()
    keywords = {element.keyword for element in valid_dataset.iterall()}
    # pydicom cannot write a file in which these are invalid.
    for keyword in sorted(keywords - {"SOPClassUID", "SOPInstanceUID", "PixelData"}):
        dataset = copy.deepcopy(valid_dataset)
        replace_element(dataset, keyword, vr, value)
        try:
            scan = read(save_dataset(dataset, tmp_path / "scan.dcm"))
        except InputError as error:
            assert len(str(error).splitlines()) == 1, keyword
        else:
            assert np.isfinite(scan).all(), keyword
