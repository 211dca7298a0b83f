"""Flatten the functional groups of an enhanced multi-frame image into one header for each frame."""

from pydicom import Dataset
from pydicom.dataelem import DataElement, RawDataElement
from pydicom.tag import BaseTag, Tag

from distmcmc.errors import InputError
from distmcmc.formats.dicom.elements import get_first_item, get_items

FLATTENED_GROUPS = (
    "UnassignedSharedConvertedAttributesSequence",
    "UnassignedPerFrameConvertedAttributesSequence",
    "PlanePositionSequence",
    "PlaneOrientationSequence",
    "PixelMeasuresSequence",
    "PixelValueTransformationSequence",
    "FrameContentSequence",
    "CardiacSynchronizationSequence",
    "RespiratorySynchronizationSequence",
    "PETFrameCorrectionFactorsSequence",
    "SegmentIdentificationSequence",
)
_FLATTENED_KEYWORD_BY_TAG = {Tag(keyword): keyword for keyword in FLATTENED_GROUPS}
_VALUE_MAPPING_TAG = Tag("RealWorldValueMappingSequence")
_PIXEL_DATA_GROUP = 0x7FE0

type _Elements = dict[BaseTag, DataElement | RawDataElement]


def list_frame_headers(dataset: Dataset, frame_count: int) -> list[Dataset]:
    """Return a header for each frame, with its elements at the top level as in a classic image.

    Per-frame groups override shared groups, which override the elements of `dataset`. Frames
    without per-frame groups have the same header object.
    """
    per_frame_groups = get_items(dataset, "PerFrameFunctionalGroupsSequence")
    shared_groups = get_first_item(dataset, "SharedFunctionalGroupsSequence")
    if not per_frame_groups and not shared_groups:
        return [dataset] * frame_count
    tags = [tag for tag in dataset.keys() if tag.group != _PIXEL_DATA_GROUP]  # noqa: SIM118
    shared_elements: _Elements = {tag: dataset.get_item(tag) for tag in tags}
    shared_elements |= _flatten_groups(shared_groups)
    if not per_frame_groups:
        return [_create_header(dataset, shared_elements)] * frame_count
    if len(per_frame_groups) != frame_count:
        raise InputError(
            f"The file has {frame_count} frames but its PerFrameFunctionalGroupsSequence has "
            f"{len(per_frame_groups)} items: export it again."
        )
    return [
        _create_header(dataset, shared_elements | _flatten_groups(groups))
        for groups in per_frame_groups
    ]


def _flatten_groups(groups: Dataset) -> _Elements:
    """Return the elements of each of `FLATTENED_GROUPS`, and the real-world value mappings."""
    elements: _Elements = {}
    group_tags = groups.keys()
    for tag, keyword in _FLATTENED_KEYWORD_BY_TAG.items():
        if tag in group_tags:
            elements.update(get_first_item(groups, keyword).items())
    if _VALUE_MAPPING_TAG in group_tags and groups[_VALUE_MAPPING_TAG].value:
        elements[_VALUE_MAPPING_TAG] = groups[_VALUE_MAPPING_TAG]
    return elements


def _create_header(dataset: Dataset, elements: _Elements) -> Dataset:
    """Create a dataset of `elements`, with the encoding of `dataset` to parse the raw ones."""
    header = Dataset(elements)
    header.file_meta = dataset.file_meta
    is_implicit_vr, is_little_endian = dataset.original_encoding
    header.set_original_encoding(is_implicit_vr, is_little_endian, dataset.original_character_set)
    return header
