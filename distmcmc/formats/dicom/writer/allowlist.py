"""Copy data elements from a source by allowlist. Unlisted elements are never exported.

An allowlist is a string of DICOM keywords, separated by whitespace. The suffix "!" marks a Type 2
attribute, which is written with an empty value if the source lacks it.
"""

from functools import cache
from typing import NamedTuple

from pydicom import DataElement, Dataset
from pydicom.datadict import dictionary_VR
from pydicom.tag import BaseTag, Tag

from distmcmc.formats.dicom.elements import get_items

# The elements that an archive needs to associate the series with its patient and study.
STUDY_ALLOWLIST = """
    SpecificCharacterSet TimezoneOffsetFromUTC PatientName! PatientID! IssuerOfPatientID
    PatientBirthDate! PatientSex! PatientSize PatientWeight StudyInstanceUID StudyDate! StudyTime!
    StudyID! AccessionNumber! StudyDescription SeriesDate SeriesTime BodyPartExamined Laterality
    PatientOrientationCodeSequence! PatientGantryRelationshipCodeSequence!
    LossyImageCompression RadiopharmaceuticalInformationSequence!
"""
CODE_ALLOWLIST = "CodeValue CodingSchemeDesignator CodingSchemeVersion CodeMeaning LongCodeValue"
ITEM_ALLOWLIST_BY_SEQUENCE = {
    "PatientOrientationCodeSequence": f"{CODE_ALLOWLIST} PatientOrientationModifierCodeSequence",
    "ViewCodeSequence": f"{CODE_ALLOWLIST} ViewModifierCodeSequence",
    "RadiopharmaceuticalInformationSequence": """
        RadionuclideCodeSequence! RadiopharmaceuticalCodeSequence Radiopharmaceutical
        RadiopharmaceuticalVolume RadiopharmaceuticalStartTime RadiopharmaceuticalStartDateTime
        RadiopharmaceuticalStopTime RadiopharmaceuticalStopDateTime RadionuclideTotalDose
        RadionuclideHalfLife RadionuclidePositronFraction RadiopharmaceuticalSpecificActivity
    """,
    "EnergyWindowRangeSequence": "EnergyWindowLowerLimit EnergyWindowUpperLimit",
    "DataInformationSequence": """
        FrameTime NominalInterval LowRRValue HighRRValue IntervalsAcquired IntervalsRejected
        TimeSlotInformationSequence!
    """,
    "TimeSlotInformationSequence": "TimeSlotTime",
    "RotationInformationSequence": """
        StartAngle AngularStep RotationDirection ScanArc ActualFrameDuration RadialPosition
        DistanceSourceToDetector NumberOfFramesInRotation TableTraverse TableHeight
    """,
}


class _AllowlistEntry(NamedTuple):
    keyword: str
    tag: BaseTag
    vr: str
    is_required: bool


def copy_elements(source: Dataset, allowlist: str) -> Dataset:
    """Return a new dataset with the elements of `source` that are in `allowlist`.

    The items of a sequence are filtered by `ITEM_ALLOWLIST_BY_SEQUENCE`. A sequence that has no
    entry there is a code sequence.
    """
    dataset = Dataset()
    # If the encodings are equal, pydicom then writes raw elements without parsing them.
    is_implicit_vr, is_little_endian = source.original_encoding
    dataset.set_original_encoding(is_implicit_vr, is_little_endian, source.original_character_set)
    for keyword, tag, vr, is_required in _parse_allowlist(allowlist):
        if tag in source and vr == "SQ":
            item_allowlist = ITEM_ALLOWLIST_BY_SEQUENCE.get(keyword, CODE_ALLOWLIST)
            items = [copy_elements(item, item_allowlist) for item in get_items(source, keyword)]
            if items or is_required:
                dataset[tag] = DataElement(tag, vr, items)
        elif tag in source:
            dataset[tag] = source.get_item(tag)
        elif is_required:
            dataset[tag] = DataElement(tag, vr, None)
    return dataset


@cache
def _parse_allowlist(allowlist: str) -> list[_AllowlistEntry]:
    is_required_by_keyword = {token.rstrip("!"): token.endswith("!") for token in allowlist.split()}
    return [
        _AllowlistEntry(keyword, Tag(keyword), dictionary_VR(keyword), is_required)
        for keyword, is_required in is_required_by_keyword.items()
    ]
