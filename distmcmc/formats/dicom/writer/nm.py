"""Write multi-frame NM images of one detector and energy window, one for each dynamic volume."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import xarray as xr
from pydicom import Dataset, uid
from pydicom.tag import Tag

from distmcmc.errors import InputError
from distmcmc.formats.dicom.elements import get_numbered_item, get_values, read_number, read_seconds
from distmcmc.formats.dicom.image_properties import (
    RECONSTRUCTED_IMAGE_TYPES,
    is_reconstructed,
    read_image_type,
)
from distmcmc.formats.dicom.pixels import Frame
from distmcmc.formats.dicom.writer.allowlist import copy_elements
from distmcmc.formats.dicom.writer.derived import (
    QUANTIZATION_NOTE,
    compute_rescale_slope,
    create_dataset,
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
    set_acquisition_time,
    set_frame_timing,
    set_series_timing,
)
from distmcmc.formats.export_image import (
    ExportImage,
    compute_xyz_to_lps,
    is_sheared,
    load_slabs,
    load_small_slabs,
)
from distmcmc.formats.patient_geometry import compute_lps_affine
from distmcmc.model.scan import PixelArray, get_spacing_mm

RECONSTRUCTION_ALLOWLIST = """
    RotationInformationSequence! TypeOfDetectorMotion SliceThickness! ReconstructionDiameter
"""
GATING_ALLOWLIST = "BeatRejectionFlag PVCRejection SkipBeats HeartRate"
ALLOWLIST_BY_IMAGE_TYPE = {
    "STATIC": "",
    "DYNAMIC": "",
    "GATED": GATING_ALLOWLIST,
    "WHOLE BODY": "ScanVelocity! ScanLength! WholeBodyTechnique",
    "RECON TOMO": RECONSTRUCTION_ALLOWLIST,
    "RECON GATED TOMO": f"{RECONSTRUCTION_ALLOWLIST} {GATING_ALLOWLIST}",
}
DETECTOR_ALLOWLIST = """
    CollimatorType! FocalDistance! ZoomFactor ZoomCenter FieldOfViewShape FieldOfViewDimensions
    GantryDetectorTilt ViewCodeSequence
"""
FRAME_COUNTS_NOTE = (
    "Values are counts in each frame, not counts/s: NM viewers divide by the duration."
)


def write_nm_series(image: ExportImage, paths: Iterator[Path], source: SourceSeries) -> list[str]:
    """Write `image` to as many of `paths` as it needs, and return notes on the encoding."""
    image_type = _select_image_type(source)
    timing = resolve_timing(image, source)
    notes = [QUANTIZATION_NOTE, *list_timing_notes(timing)]
    is_count_rate = image.units == "counts/s" and source.scan.attrs.get("units") == "counts"
    if image_type == "DYNAMIC" and is_count_rate and image.frame_durations_s is not None:
        counts = image.scan.data * image.frame_durations_s[:, None, None].astype(np.float32)
        image = replace(image, scan=image.scan.copy(data=counts), units="counts")
        notes.append(FRAME_COUNTS_NOTE)
    series = _create_nm_header(image, source, image_type, notes)
    set_series_timing(series, timing, source)

    instance_values = image.scan.data if is_dynamic_volume(image) else [image.scan.data]
    frames_per_instance = len(source.frames) // len(instance_values)
    _validate_distinct_starts(source.frames[::frames_per_instance])
    for index, (values, path) in enumerate(zip(instance_values, paths, strict=False)):
        frames = source.frames[index * frames_per_instance : (index + 1) * frames_per_instance]
        dataset = copy_elements(source.first_header, "")  # Empty, with the source's encoding.
        dataset.update(series)
        if image_type in RECONSTRUCTED_IMAGE_TYPES:
            set_frame_timing(dataset, timing, min(frames, key=lambda frame: frame.start_s or 0.0))
        else:
            # Phases are relative to time zero. Raw counts get no DecayFactor, because the reader
            # would divide by it.
            start_s = 0.0 if image_type == "DYNAMIC" else frames[0].start_s
            set_acquisition_time(dataset, timing, start_s)
        dataset.InstanceNumber = index + 1
        set_source_references(dataset, (frame.dataset for frame in frames))
        _write_nm_instance(dataset, path, values, image, source)
    return notes


def is_dynamic_volume(image: ExportImage) -> bool:
    """Return whether `image` has both a time and a z axis, which one NM image cannot have."""
    return {"time", "z"} <= set(image.scan.dims)


def _validate_distinct_starts(first_frames: list[Frame]) -> None:
    """Check that a reader can order the instances that start with `first_frames`."""
    sort_keys = {
        read_number(frame.header, "FrameReferenceTime") if frame.start_s is None else frame.start_s
        for frame in first_frames
    }
    if len(sort_keys) < len(first_frames):
        raise InputError(
            "NM orders volumes by their start times, which are unknown: "
            "run with --frame-duration, or export to NIfTI."
        )


def _select_image_type(source: SourceSeries) -> str:
    """Return value 3 of ImageType. One frame, gate or projection of a raw image is STATIC."""
    dims = source.scan.dims
    if "z" in dims or ("time" not in dims and is_reconstructed(source.first_header)):
        return "RECON GATED TOMO" if "gate" in dims else "RECON TOMO"
    if "time" in dims:
        return "DYNAMIC"
    if "gate" in dims:
        return "GATED"
    return "WHOLE BODY" if read_image_type(source.first_header) == "WHOLE BODY" else "STATIC"


def _write_nm_instance(
    dataset: Dataset, path: Path, values: PixelArray, image: ExportImage, source: SourceSeries
) -> None:
    """Quantize and write `values`.

    The NM IOD has no rescale attributes. Viewers support either PET's RescaleSlope or a real-world
    value mapping, so both are written.
    """
    slope = compute_rescale_slope(max(map(find_finite_max, load_slabs(values))))
    dataset.RescaleSlope = slope
    dataset.RealWorldValueMappingSequence = [create_value_mapping(image, source, slope)]
    stored_slabs = (quantize_values(slab, float(slope)) for slab in load_small_slabs(values))
    write_instance(dataset, path, stored_slabs)


def _create_nm_header(
    image: ExportImage, source: SourceSeries, image_type: str, notes: list[str]
) -> Dataset:
    """Create the elements common to all instances of the series, except those on timing."""
    series = create_series_header(image, source, ALLOWLIST_BY_IMAGE_TYPE[image_type], notes)
    frame = source.frames[0]
    source_window = _get_frame_item(frame, "EnergyWindowInformationSequence", "EnergyWindowVector")
    window = copy_elements(source_window, "EnergyWindowRangeSequence")
    series.SOPClassUID = uid.NuclearMedicineImageStorage
    series.Modality = "NM"
    series.ImageType = ["DERIVED", "PRIMARY", image_type, "EMISSION"]
    series.CountsAccumulated = None
    # A flip invalidates the source's anatomical directions of the rows and columns.
    is_flipped = bool(_list_flipped_dims(source.scan))
    series.PatientOrientation = None if is_flipped else frame.header.get("PatientOrientation")
    series.PixelSpacing = format_pixel_spacing(source)
    series.NumberOfEnergyWindows = 1
    series.EnergyWindowInformationSequence = [window] if window else []
    series.NumberOfDetectors = 1
    series.DetectorInformationSequence = [_create_detector_item(frame, source.scan)]
    if image_type in RECONSTRUCTED_IMAGE_TYPES:
        series.NumberOfRotations = len(series.RotationInformationSequence) or 1
    elif is_reconstructed(frame.header):  # A time series of one slice has a raw image type.
        series.ReconstructionMethod = "distmcmc"
    series.update(_create_multi_frame_elements(source, image_type))
    return series


def _list_flipped_dims(scan: xr.DataArray) -> list[str]:
    return [dim for dim in ("y", "x") if scan[dim].values[-1] < scan[dim].values[0]]


def _read_vector_entry(frame: Frame, vector_keyword: str) -> int:
    """Return the value for `frame` in an indexing vector, which may have one value for all."""
    values = get_values(frame.dataset, vector_keyword) or [1]
    return int(values[min(frame.stored_index, len(values) - 1)])


def _get_frame_item(frame: Frame, sequence_keyword: str, vector_keyword: str) -> Dataset:
    """Return the sequence item that an indexing vector assigns to `frame`, or an empty dataset."""
    item_number = _read_vector_entry(frame, vector_keyword)
    return get_numbered_item(frame.dataset, sequence_keyword, item_number)


def _create_detector_item(frame: Frame, scan: xr.DataArray) -> Dataset:
    """Create the item of DetectorInformationSequence, with the geometry of the cropped `scan`."""
    source_detector = _get_frame_item(frame, "DetectorInformationSequence", "DetectorVector")
    detector = copy_elements(source_detector, DETECTOR_ALLOWLIST)
    detector.ImagePositionPatient = None
    detector.ImageOrientationPatient = None
    if geometry := scan.attrs.get("patient_geometry"):
        affine = compute_lps_affine(scan)
        if position_mm := geometry["origin"] if affine is None else affine[:, -1].tolist():
            detector.ImagePositionPatient = format_decimal_strings(position_mm)
        signs = dict.fromkeys(_list_flipped_dims(scan), -1)
        detector.ImageOrientationPatient = format_decimal_strings(
            signs.get(dim, 1) * cosine
            for dim in ("x", "y")
            for cosine in geometry["directions"][dim]
        )
    return detector


def _create_multi_frame_elements(source: SourceSeries, image_type: str) -> Dataset:
    """Create the indexing vectors of the NM Multi-frame Module, and the elements they index."""
    scan = source.scan
    gate_count = scan.sizes.get("gate", 1)
    slice_count = scan.sizes.get("z", 1)
    frame_count = scan.sizes["time"] if image_type == "DYNAMIC" else gate_count * slice_count
    gate_numbers, slice_numbers = np.indices((gate_count, slice_count)).reshape(2, -1) + 1
    elements = create_dataset(NumberOfFrames=frame_count)
    vectors: dict[str, list[int]] = {}  # In the order that FrameIncrementPointer requires.
    if image_type not in RECONSTRUCTED_IMAGE_TYPES:
        vectors["EnergyWindowVector"] = [1] * frame_count
        vectors["DetectorVector"] = [1] * frame_count
    if "gate" in scan.dims:
        vectors["RRIntervalVector"] = [1] * frame_count
        vectors["TimeSlotVector"] = gate_numbers.tolist()
        elements.NumberOfRRIntervals = 1
        elements.NumberOfTimeSlots = gate_count
        elements.GatedInformationSequence = [_create_gated_information(source)]
    if image_type in RECONSTRUCTED_IMAGE_TYPES:
        vectors["SliceVector"] = slice_numbers.tolist()
        elements.NumberOfSlices = slice_count
        elements.SpacingBetweenSlices = _format_slice_spacing(scan)
    elif image_type == "DYNAMIC":
        phases = _create_phase_items(source)
        phase_lengths = [phase.NumberOfFramesInPhase for phase in phases] or [frame_count]
        vectors["PhaseVector"] = []
        vectors["TimeSliceVector"] = []
        for phase_number, length in enumerate(phase_lengths, 1):
            vectors["PhaseVector"] += [phase_number] * length
            vectors["TimeSliceVector"] += range(1, length + 1)
        elements.NumberOfPhases = len(phase_lengths)
        elements.PhaseInformationSequence = phases
    elif image_type != "GATED" or source.frames[0].duration_s:
        elements.ActualFrameDuration = _get_frame_duration_ms(source.frames[0])
    elements.update(create_dataset(**vectors))
    elements.FrameIncrementPointer = list(map(Tag, vectors))
    return elements


def _create_gated_information(source: SourceSeries) -> Dataset:
    """Return the source's gating criteria for the R-R interval, with the exported time slots."""
    source_item = _get_frame_item(source.frames[0], "GatedInformationSequence", "RRIntervalVector")
    gating = copy_elements(source_item, "TriggerTime CardiacFramingType DataInformationSequence!")
    if len(gating.DataInformationSequence) != 1:  # Other items describe other detectors or windows.
        gating.DataInformationSequence = []
    gate_frames = source.frames[:: source.scan.sizes.get("z", 1)]
    slot_numbers = [_read_vector_entry(frame, "TimeSlotVector") for frame in gate_frames]
    for data_item in gating.DataInformationSequence:
        if data_item.TimeSlotInformationSequence:
            data_item.TimeSlotInformationSequence = [
                get_numbered_item(data_item, "TimeSlotInformationSequence", slot_number)
                for slot_number in slot_numbers
            ]
    return gating


def _format_slice_spacing(scan: xr.DataArray) -> str | None:
    """Return SpacingBetweenSlices, which is negative if z is opposite to the slice normal."""
    spacing_mm = get_spacing_mm(scan).get("z")
    if spacing_mm is None:
        return None
    xyz_to_lps = compute_xyz_to_lps(scan)
    if xyz_to_lps is None:
        return format_decimal_string(spacing_mm)
    if is_sheared(xyz_to_lps):
        raise InputError("An NM image cannot represent sheared slices: export to NIfTI.")
    return format_decimal_string(spacing_mm * np.sign(np.linalg.det(xyz_to_lps[:, :3])))


def _get_frame_duration_ms(frame: Frame) -> int:
    """Return ActualFrameDuration. The element must not be empty, so 0 means unknown."""
    rotation = _get_frame_item(frame, "RotationInformationSequence", "RotationVector")
    duration_s = frame.duration_s or read_seconds(rotation, "ActualFrameDuration")
    return round(1000 * (duration_s or 0))


def _create_phase_items(source: SourceSeries) -> list[Dataset]:
    """Create the source's phases, subdivided wherever the frame duration or the pause changes.

    Return an empty list if a start or duration is unknown.
    """
    phases: list[Dataset] = []
    times_s = np.array([(frame.start_s, frame.duration_s) for frame in source.frames], float)
    if np.isnan(times_s).any():
        return phases
    starts_ms, durations_ms = np.rint(1000 * times_s.T).astype(int)
    gaps_ms = np.maximum(starts_ms - np.r_[0, (starts_ms + durations_ms)[:-1]], 0)
    phase_key = None
    phase_length = 0
    pause_ms = 0
    for frame, duration_ms, gap_ms in zip(
        source.frames, durations_ms.tolist(), gaps_ms.tolist(), strict=True
    ):
        frame_key = (_read_vector_entry(frame, "PhaseVector"), duration_ms)
        if frame_key == phase_key and (phase_length == 1 or gap_ms == pause_ms):
            phase_length += 1
            pause_ms = gap_ms
        else:
            phase_key = frame_key
            phase_length = 1
            pause_ms = 0
            phases.append(create_dataset(ActualFrameDuration=duration_ms, PhaseDelay=gap_ms))
        phases[-1].NumberOfFramesInPhase = phase_length
        phases[-1].PauseBetweenFrames = pause_ms
    return phases
