"""Parts common to derived NM and PET images: identifiers, descriptions and 16-bit pixel data."""

import struct
from collections.abc import Iterable
from datetime import datetime
from importlib.metadata import version
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, FileMetaDataset, dcmwrite, uid
from pydicom.valuerep import format_number_as_ds

from distmcmc.errors import InputError
from distmcmc.formats.dicom.elements import read_number
from distmcmc.formats.dicom.image_properties import NO_UNITS, UNITS_BY_CODE
from distmcmc.formats.dicom.value_mapping import PixelValues
from distmcmc.formats.dicom.writer.allowlist import STUDY_ALLOWLIST, copy_elements
from distmcmc.formats.dicom.writer.source import SourceSeries
from distmcmc.formats.export_image import ExportImage, convert_to_ascii
from distmcmc.model.scan import get_spacing_mm

MAX_STORED_VALUE = 2**16 - 1
MAX_PIXEL_DATA_BYTES = 2**32 - 2
SERIES_NUMBER_OFFSET = 1000  # Added to the source's SeriesNumber.
UCUM_CODE_BY_UNITS = {
    "counts": "{counts}",
    "counts/s": "{counts}/s",
    "Bq/ml": "Bq/ml",
    "percent": "%",
    "SUV": "g/ml{SUVbw}",
}
QUANTIZATION_NOTE = (
    "Values are 16-bit integers times the rescale slope; pixels without an estimate are 0."
)


def create_dataset(**values_by_keyword: object) -> Dataset:
    """Create a dataset or sequence item from DICOM keywords and their values."""
    dataset = Dataset()
    for keyword, value in values_by_keyword.items():
        setattr(dataset, keyword, value)
    return dataset


def format_decimal_string(value: float) -> str:
    """Format `value` as a Decimal String (DS), which has at most 16 characters."""
    return format_number_as_ds(float(f"{value:.14g}") + 0.0)


def format_decimal_strings(values: Iterable[float]) -> list[str]:
    """Format each of `values` as a Decimal String (DS)."""
    return [format_decimal_string(value) for value in values]


def format_pixel_spacing(source: SourceSeries) -> list[str] | None:
    """Return the value of PixelSpacing, or None if the spacing is unknown."""
    spacing_mm = get_spacing_mm(source.scan)
    y_mm = spacing_mm["y"]
    x_mm = spacing_mm["x"]
    return format_decimal_strings([y_mm, x_mm]) if y_mm and x_mm else None


def create_series_header(
    image: ExportImage, source: SourceSeries, allowlist: str, notes: list[str]
) -> Dataset:
    """Create the elements common to all instances of a new series.

    The elements of `allowlist` and `STUDY_ALLOWLIST` are copied from `source`.
    """
    source_header = source.first_header
    if source_header.get("FrameOfReferenceUID"):
        allowlist += " FrameOfReferenceUID PositionReferenceIndicator!"
    series = copy_elements(source_header, f"{STUDY_ALLOWLIST} {allowlist}")
    if "Laterality" not in series and not source_header.get("BodyPartExamined"):
        series.Laterality = None  # It is required if the body part may be a paired structure.
    source_series_number = int(read_number(source_header, "SeriesNumber") or 0)
    description = convert_to_ascii(image.format_description(notes))
    creation_time = datetime.now()
    series.update(
        create_dataset(
            SeriesInstanceUID=uid.generate_uid(None),
            SeriesNumber=source_series_number % 2**30 + SERIES_NUMBER_OFFSET,
            SeriesDescription=convert_to_ascii(image.title)[:64],
            DerivationDescription=description[:1024],
            ImageComments=description[:10240],
            Manufacturer="distmcmc",
            SoftwareVersions=version("distmcmc"),
            ReferringPhysicianName=None,
            ContentDate=f"{creation_time:%Y%m%d}",
            ContentTime=f"{creation_time:%H%M%S}",
            SamplesPerPixel=1,
            PhotometricInterpretation="MONOCHROME2",
            Rows=image.scan.sizes["y"],
            Columns=image.scan.sizes["x"],
            BitsAllocated=16,
            BitsStored=16,
            HighBit=15,
            PixelRepresentation=0,
            RescaleIntercept="0",
            Units=_get_units_code(image, source),
        )
    )
    return series


def _get_units_code(image: ExportImage, source: SourceSeries) -> str:
    """Return the value of Units for the map."""
    source_code = source.first_header.get("Units")
    if image.units and source_code and "units" not in source.scan.attrs:
        # The map is in the source's unit, which is not in `UNITS_BY_CODE`.
        return "CNTS" if image.units == "counts" else str(source_code)
    return next((code for code, units in UNITS_BY_CODE.items() if units == image.units), "NONE")


def create_value_mapping(image: ExportImage, source: SourceSeries, slope: str) -> Dataset:
    """Create the item of RealWorldValueMappingSequence that maps stored values to `image`."""
    if image.units is None:
        unit_code = "1"
    elif image.units in UCUM_CODE_BY_UNITS:
        unit_code = UCUM_CODE_BY_UNITS[image.units]
    elif (
        image.units == source.scan.attrs.get("units") and image.units not in UNITS_BY_CODE.values()
    ):
        unit_code = image.units  # The UCUM code of the source's own mapping.
    else:
        unit_code = "[arb'U]"
    unit_item = create_dataset(
        CodingSchemeDesignator="UCUM", CodeMeaning=convert_to_ascii(image.units or NO_UNITS)[:64]
    )
    setattr(unit_item, "CodeValue" if len(unit_code) <= 16 else "LongCodeValue", unit_code)
    mapping = create_dataset(
        LUTExplanation=convert_to_ascii(image.long_name)[:64],
        LUTLabel=convert_to_ascii(image.name)[:16],
        MeasurementUnitsCodeSequence=[unit_item],
        RealWorldValueIntercept=0.0,
        RealWorldValueSlope=float(slope),
    )
    mapping.add_new("RealWorldValueFirstValueMapped", "US", 0)
    mapping.add_new("RealWorldValueLastValueMapped", "US", MAX_STORED_VALUE)
    return mapping


def set_source_references(dataset: Dataset, source_datasets: Iterable[Dataset]) -> None:
    """Set SourceImageSequence to reference those of `source_datasets` that have SOP UIDs."""
    class_by_instance = {
        source.get("SOPInstanceUID"): source.get("SOPClassUID") for source in source_datasets
    }
    references = [
        create_dataset(ReferencedSOPClassUID=class_uid, ReferencedSOPInstanceUID=instance_uid)
        for instance_uid, class_uid in class_by_instance.items()
        if instance_uid and class_uid
    ]
    if references:
        dataset.SourceImageSequence = references


def find_finite_max(values: PixelValues) -> float:
    """Return the largest finite value, or 0 if no finite value is positive."""
    max_value = float(np.fmax.reduce(values, axis=None, initial=0))
    if np.isfinite(max_value):
        return max_value
    return float(values[np.isfinite(values)].max(initial=0))


def compute_rescale_slope(max_value: float) -> str:
    """Return the RescaleSlope that maps `max_value` to 16 bits, with a margin for its rounding."""
    slope = max(max_value / (MAX_STORED_VALUE - 1), 1e-30) if max_value else 1
    return f"{slope:.8g}"


def quantize_values(values: PixelValues, slope: float) -> NDArray[np.uint16]:
    """Convert non-negative `values` to stored values. NaN becomes 0, and infinity saturates."""
    scaled_values: NDArray[np.float32] = np.multiply(values, 1 / slope, dtype=np.float32)
    np.fmax(scaled_values, 0, out=scaled_values)
    np.minimum(scaled_values, MAX_STORED_VALUE, out=scaled_values)
    np.rint(scaled_values, out=scaled_values)
    return scaled_values.astype("<u2")


def write_instance(dataset: Dataset, path: Path, slabs: Iterable[NDArray[np.uint16]]) -> None:
    """Write `dataset` with a new SOPInstanceUID. PixelData is last, so `slabs` are streamed."""
    byte_count = 2 * dataset.Rows * dataset.Columns * int(dataset.get("NumberOfFrames", 1))
    if byte_count > MAX_PIXEL_DATA_BYTES:
        raise InputError(
            f"The pixel data have {byte_count:,} bytes, which exceeds the 4 GiB limit of a DICOM "
            "file: export to NIfTI."
        )
    dataset.SOPInstanceUID = uid.generate_uid(None)
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    with path.open("wb") as file:
        dcmwrite(file, dataset, enforce_file_format=True)
        file.write(struct.pack("<HH2s2xI", 0x7FE0, 0x0010, b"OW", byte_count))
        for slab in slabs:
            file.write(slab.data)
