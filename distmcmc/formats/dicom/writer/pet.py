"""Write a PET series: one instance for each slice, with its own RescaleSlope."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, uid

from distmcmc.formats.dicom.elements import get_values, read_vector
from distmcmc.formats.dicom.timeline import read_trigger_delay
from distmcmc.formats.dicom.writer.allowlist import copy_elements
from distmcmc.formats.dicom.writer.derived import (
    QUANTIZATION_NOTE,
    compute_rescale_slope,
    create_series_header,
    create_value_mapping,
    find_finite_max,
    format_decimal_string,
    format_decimal_strings,
    format_pixel_spacing,
    quantize_values,
    set_source_references,
    write_instance,
)
from distmcmc.formats.dicom.writer.source import SourceSeries
from distmcmc.formats.dicom.writer.timing import (
    list_timing_notes,
    resolve_timing,
    set_frame_timing,
    set_series_timing,
)
from distmcmc.formats.export_image import ExportImage, load_planes
from distmcmc.formats.patient_geometry import compute_lps_steps

SERIES_ALLOWLIST = """
    CountsSource CollimatorType! RandomsCorrectionMethod ReconstructionDiameter
    EnergyWindowRangeSequence ImageOrientationPatient
"""
SLICE_ALLOWLIST = """
    ImagePositionPatient SliceThickness! SliceLocation AcquisitionDate! AcquisitionTime!
    ActualFrameDuration! DoseCalibrationFactor ScatterFractionFactor DeadTimeFactor
    SliceSensitivityFactor
"""
GATED_SERIES_ALLOWLIST = "BeatRejectionFlag! TriggerSourceOrType PVCRejection SkipBeats HeartRate"
GATED_SLICE_ALLOWLIST = """
    FrameTime NominalInterval LowRRValue HighRRValue IntervalsAcquired IntervalsRejected
"""


def write_pet_series(image: ExportImage, paths: Iterator[Path], source: SourceSeries) -> list[str]:
    """Write each slice of `image` to one of `paths`, and return notes on the encoding."""
    timing = resolve_timing(image, source)
    notes = [QUANTIZATION_NOTE, *list_timing_notes(timing)]
    is_gated = "gate" in image.scan.dims
    series = _create_pet_header(image, source, notes)
    set_series_timing(series, timing, source)
    crop_offset_mm = _compute_crop_offset(source)
    gate_duration_ms = _compute_gate_duration(source) if is_gated else None
    allowlist = f"{SLICE_ALLOWLIST} {GATED_SLICE_ALLOWLIST}" if is_gated else SLICE_ALLOWLIST
    slices = zip(source.frames, load_planes(image.scan.data), paths, strict=False)
    for instance_number, (frame, values, path) in enumerate(slices, 1):
        dataset = copy_elements(frame.header, allowlist)
        dataset.update(series)
        dataset.InstanceNumber = instance_number
        dataset.ImageIndex = instance_number
        set_source_references(dataset, [frame.dataset])
        position_mm = read_vector(frame.header, "ImagePositionPatient", 3)
        if position_mm is not None and crop_offset_mm.any():
            dataset.ImagePositionPatient = format_decimal_strings(position_mm + crop_offset_mm)
        dataset.FrameReferenceTime = "0"  # Type 1. `set_frame_timing` replaces it if it is known.
        set_frame_timing(dataset, timing, frame)
        if is_gated:
            # Without trigger delays, only the source's reference times order the gates.
            dataset.update(copy_elements(frame.header, "FrameReferenceTime"))
            dataset.TriggerTime = format_decimal_string(1000 * read_trigger_delay(frame.header))
            dataset.setdefault("FrameTime", gate_duration_ms)
        slope = compute_rescale_slope(find_finite_max(values))
        dataset.RescaleSlope = slope
        if series.Units == "NONE" and image.units:
            dataset.RealWorldValueMappingSequence = [create_value_mapping(image, source, slope)]
        write_instance(dataset, path, [quantize_values(values, float(slope))])
    return notes


def _create_pet_header(image: ExportImage, source: SourceSeries, notes: list[str]) -> Dataset:
    """Create the elements common to all instances of the series, except those on timing."""
    sizes = image.scan.sizes
    allowlist = (
        f"{SERIES_ALLOWLIST} {GATED_SERIES_ALLOWLIST}" if "gate" in sizes else SERIES_ALLOWLIST
    )
    series = create_series_header(image, source, allowlist, notes)
    series.SOPClassUID = uid.PositronEmissionTomographyImageStorage
    series.Modality = "PT"
    series.ImageType = ["DERIVED", "PRIMARY"]
    series.setdefault("CountsSource", "EMISSION")
    if "time" in sizes:
        series_type = "DYNAMIC"
        series.NumberOfTimeSlices = sizes["time"]
    elif "gate" in sizes:
        series_type = "GATED"
        series.NumberOfRRIntervals = 1
        series.NumberOfTimeSlots = sizes["gate"]
    elif get_values(source.first_header, "SeriesType")[:1] == ["WHOLE BODY"]:
        series_type = "WHOLE BODY"
    else:
        series_type = "STATIC"
    series.SeriesType = [series_type, "IMAGE"]
    series.NumberOfSlices = sizes.get("z", 1)
    series.PixelSpacing = format_pixel_spacing(source)
    if series.Units == source.first_header.get("Units") and "SUVType" in source.first_header:
        series.SUVType = source.first_header.SUVType
    if steps := compute_lps_steps(source.scan):  # A flip reverses a direction.
        cosines = [steps[dim] / np.linalg.norm(steps[dim]) for dim in ("x", "y")]
        series.ImageOrientationPatient = format_decimal_strings(np.concatenate(cosines).round(10))
    return series


def _compute_crop_offset(source: SourceSeries) -> NDArray[np.float64]:
    """Return the vector in LPS mm from the first pixel of a source plane to that of the map."""
    directions = source.scan.attrs.get("patient_geometry", {}).get("directions", {})
    offset_mm = np.zeros(3)
    for dim in "y", "x":
        if dim in directions and dim in source.scan.coords:
            offset_mm += source.scan[dim].values[0] * np.array(directions[dim])
    return offset_mm


def _compute_gate_duration(source: SourceSeries) -> str:
    """Return the smallest difference in ms between the gates' trigger delays, or 0."""
    steps_s = np.diff(np.unique([read_trigger_delay(frame.header) for frame in source.frames]))
    return format_decimal_string(round(1000 * min(steps_s, default=0), 3))
