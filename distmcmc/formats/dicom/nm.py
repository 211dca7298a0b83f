"""Sort the frames of a multi-frame NM image into axes, by its indexing vectors."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.datadict import keyword_for_tag

from distmcmc.errors import InputError
from distmcmc.formats.dicom.attributes import read_scan_attributes
from distmcmc.formats.dicom.elements import (
    get_items,
    get_numbered_item,
    read_integer,
    read_integers,
    read_number,
    read_seconds,
    read_vector,
)
from distmcmc.formats.dicom.image_plane import read_pixel_spacing, read_plane_directions
from distmcmc.formats.dicom.image_properties import is_reconstructed, read_image_type
from distmcmc.formats.dicom.layout import AxisSizes, FrameLayout, create_static_timing
from distmcmc.formats.dicom.pixels import list_frames, read_frame_count
from distmcmc.formats.dicom.timeline import read_duration, read_timeline
from distmcmc.formats.patient_geometry import make_geometry
from distmcmc.model.scan import PatientGeometry, ScanLabels

# The indexing vectors that together define each axis, slowest first.
VECTOR_KEYWORDS_BY_DIM = {
    "detector": ("DetectorVector",),
    "window": ("EnergyWindowVector", "RRIntervalVector"),
    "gate": ("TimeSlotVector",),
    "angle": ("RotationVector", "AngularViewVector"),
    "time": ("PhaseVector", "TimeSliceVector"),
    "z": ("SliceVector",),
}
# The frame axis of an image without indexing vectors.
DIM_BY_IMAGE_TYPE = {"DYNAMIC": "time", "GATED": "gate", "TOMO": "angle", "RECON TOMO": "z"}
# A raw image that starts within this delay after SeriesTime defines time zero.
MAX_SETUP_DELAY_S = 30.0

type IndexingVectors = dict[str, NDArray[np.int64]]  # By keyword; each has shape (frames,).


class FrameOrder(NamedTuple):
    """The stored index of each frame in C order over `sizes`, the axes before y and x."""

    stored_indices: NDArray[np.intp]
    sizes: AxisSizes


class DynamicTiming(NamedTuple):
    """The start and the duration of each time frame."""

    starts_s: list[float]
    durations_s: list[float]


def build_nm_layout(dataset: Dataset) -> FrameLayout:
    """Build the layout of one file whose frames have no individual positions."""
    frame_count = read_frame_count(dataset)
    stored_frames = list_frames(dataset, frame_count)
    vectors = _read_indexing_vectors(dataset, frame_count)
    stored_indices, sizes = _sort_frames(vectors, frame_count)
    if not sizes and read_image_type(dataset) == "DYNAMIC":
        sizes = {"time": 1}
    elif None in sizes and (dim := _infer_frame_dim(dataset)):
        sizes = {dim: frame_count}

    time_zero, (start_s,) = read_timeline([dataset])
    if time_zero and start_s and _is_acquisition_time_zero(dataset, start_s, "time" in sizes):
        time_zero = time_zero.shift(start_s)
        start_s = 0.0
    timing: ScanLabels = {}
    starts_s: Sequence[float | None] = [None] * frame_count
    durations_s: Sequence[float | None] = [None] * frame_count
    if "time" not in sizes:
        timing = create_static_timing(start_s, read_duration(dataset))
        starts_s = [start_s] * frame_count
        durations_s = [timing["duration_s"]] * frame_count
    elif dynamic_timing := _read_dynamic_timing(dataset, vectors, sizes["time"]):
        time_starts_s = [offset_s + (start_s or 0.0) for offset_s in dynamic_timing.starts_s]
        timing = {
            "starts": np.array(time_starts_s),
            "durations": np.array(dynamic_timing.durations_s),
        }
        if len(time_starts_s) == sizes["time"]:  # `make_scan` rejects any other length.
            starts_s = _broadcast_along_time(time_starts_s, sizes)
            durations_s = _broadcast_along_time(dynamic_timing.durations_s, sizes)

    frames = [
        stored_frames[index]._replace(start_s=frame_start_s, duration_s=duration_s)
        for index, frame_start_s, duration_s in zip(
            stored_indices, starts_s, durations_s, strict=True
        )
    ]
    metadata = read_scan_attributes(frames, time_zero)
    metadata |= _read_spatial_metadata(dataset, vectors, is_volume="z" in sizes)
    metadata["energy_windows_kev"] = _read_energy_windows(dataset, vectors)
    return FrameLayout(frames, sizes, metadata | timing, time_zero)


def _is_acquisition_time_zero(dataset: Dataset, delay_s: float, is_dynamic: bool) -> bool:
    """Return whether time zero is the acquisition's start, `delay_s` after SeriesTime.

    A camera may open a series while the patient is positioned. In a dynamic study, that delay
    would shift every time to peak. With DecayCorrection, SeriesTime is a reference and is kept.
    """
    if dataset.get("DecayCorrection") or is_reconstructed(dataset):
        return False
    return is_dynamic or delay_s <= MAX_SETUP_DELAY_S


def _broadcast_along_time(values: list[float], sizes: AxisSizes) -> list[float]:
    """Broadcast one value for each time index to one for each frame, in C order over `sizes`."""
    shape = [size if dim == "time" else 1 for dim, size in sizes.items()]
    frame_values = np.broadcast_to(np.reshape(values, shape), tuple(sizes.values()))
    return [float(value) for value in frame_values.flat]


def _read_indexing_vectors(dataset: Dataset, frame_count: int) -> IndexingVectors:
    """Read the vectors that FrameIncrementPointer references, or all vectors if it is absent."""
    pointer_tags = read_integers(dataset, "FrameIncrementPointer").tolist()
    referenced_keywords = {keyword_for_tag(tag) for tag in pointer_tags}
    vectors = {}
    for keywords in VECTOR_KEYWORDS_BY_DIM.values():
        for keyword in keywords:
            if referenced_keywords and keyword not in referenced_keywords:
                continue
            values = read_integers(dataset, keyword)
            if not values.size:
                continue
            if values.size not in (1, frame_count):
                raise InputError(
                    f"The file has {frame_count} frames but its {keyword} has {values.size} "
                    "values: export it again."
                )
            vectors[keyword] = np.broadcast_to(values, frame_count)
    return vectors


def _sort_frames(vectors: IndexingVectors, frame_count: int) -> FrameOrder:
    """Sort the frames lexicographically. If no vector varies, they form one unnamed axis."""
    sort_keys = {}
    for dim, keywords in VECTOR_KEYWORDS_BY_DIM.items():
        sort_key = np.zeros(frame_count, np.int64)
        for keyword in keywords:
            sort_key = (sort_key << 16) + vectors.get(keyword, 0)  # Vectors have 16-bit values.
        if sort_key.min() < sort_key.max() or (dim == "time" and "TimeSliceVector" in vectors):
            sort_keys[dim] = sort_key
    if not sort_keys:
        return FrameOrder(np.arange(frame_count), {None: frame_count} if frame_count > 1 else {})
    stored_indices = np.lexsort(list(sort_keys.values())[::-1])
    *outer_dims, fastest_dim = sort_keys
    sizes: AxisSizes = {dim: len(np.unique(sort_keys[dim])) for dim in outer_dims}
    # The fastest index may restart or continue: some cameras number the views across detectors.
    sizes[fastest_dim], remainder = divmod(frame_count, math.prod(sizes.values()))
    sorted_keys = [sort_key[stored_indices] for sort_key in sort_keys.values()]
    if remainder or not _is_complete_grid(sorted_keys, list(sizes.values())):
        raise InputError(
            f"The file's {frame_count} frames do not form a complete grid over "
            f"{', '.join(sort_keys)}: export each detector and energy window as a separate file."
        )
    return FrameOrder(stored_indices, sizes)


def _is_complete_grid(sorted_keys: list[NDArray[np.int64]], shape: list[int]) -> bool:
    """Return whether each outer key varies only along its own axis, and the last key increases."""
    *outer_keys, fastest_key = (sort_key.reshape(shape) for sort_key in sorted_keys)
    for axis, sort_key in enumerate(outer_keys):
        if np.ptp(np.moveaxis(sort_key, axis, 0).reshape(shape[axis], -1), axis=1).any():
            return False
    return bool((np.diff(fastest_key) > 0).all())


def _infer_frame_dim(dataset: Dataset) -> str | None:
    if "FrameTime" in dataset:
        return "time"
    return DIM_BY_IMAGE_TYPE.get(read_image_type(dataset) or "")


def _read_dynamic_timing(
    dataset: Dataset, vectors: IndexingVectors, time_count: int
) -> DynamicTiming | None:
    """Return the timing of `time_count` frames from the acquisition's start, or None if unknown.

    Each item of PhaseInformationSequence has a frame duration, a delay and an inter-frame pause.
    """
    phases = get_items(dataset, "PhaseInformationSequence")
    if not phases:
        duration_s = read_seconds(dataset, "ActualFrameDuration")
        interval_s = read_seconds(dataset, "FrameTime") or duration_s
        if interval_s is None or len(set(vectors.get("PhaseVector", []))) > 1:
            return None
        return DynamicTiming(
            starts_s=[index * interval_s for index in range(time_count)],
            durations_s=[duration_s or interval_s] * time_count,
        )
    timing = DynamicTiming(starts_s=[], durations_s=[])
    elapsed_s = 0.0
    for phase, length in zip(phases, _count_phase_frames(phases, vectors, time_count), strict=True):
        duration_s = read_seconds(phase, "ActualFrameDuration")
        if duration_s is None:
            return None
        pause_s = read_seconds(phase, "PauseBetweenFrames") or 0.0
        elapsed_s += read_seconds(phase, "PhaseDelay") or 0.0
        timing.starts_s.extend(
            elapsed_s + index * (duration_s + pause_s) for index in range(length)
        )
        timing.durations_s.extend([duration_s] * length)
        elapsed_s += length * duration_s + max(length - 1, 0) * pause_s
    return timing


def _count_phase_frames(
    phases: list[Dataset], vectors: IndexingVectors, time_count: int
) -> list[int]:
    """Count the time frames in each phase.

    PhaseVector takes precedence, because in an aborted study NumberOfFramesInPhase still has the
    planned number.
    """
    if "PhaseVector" in vectors:
        phase_numbers = vectors["PhaseVector"]
        return [
            int((phase_numbers == number).sum()) * time_count // phase_numbers.size
            for number in range(1, len(phases) + 1)
        ]
    return [
        read_integer(phase, "NumberOfFramesInPhase", default=0) or time_count for phase in phases
    ]


def _read_energy_windows(
    dataset: Dataset, vectors: IndexingVectors
) -> list[list[list[float]]] | None:
    """Return the [lower, upper] ranges in keV for each index of the window axis, or None."""
    rr_interval_count = np.unique(vectors.get("RRIntervalVector", 1)).size
    window_numbers = np.unique(vectors.get("EnergyWindowVector", 1)).repeat(rr_interval_count)
    windows = []
    for window_number in window_numbers:
        window = get_numbered_item(dataset, "EnergyWindowInformationSequence", window_number)
        ranges_kev = []
        for range_item in get_items(window, "EnergyWindowRangeSequence"):
            lower_kev = read_number(range_item, "EnergyWindowLowerLimit")
            upper_kev = read_number(range_item, "EnergyWindowUpperLimit")
            if lower_kev is not None and upper_kev is not None:
                ranges_kev.append([lower_kev, upper_kev])
        windows.append(ranges_kev)
    return windows if any(windows) else None


def _read_spatial_metadata(
    dataset: Dataset, vectors: IndexingVectors, *, is_volume: bool
) -> ScanLabels:
    """Read the spacing, and the patient geometry of each detector.

    SliceThickness is not used, because it does not determine the spacing between slices.
    """
    slice_step_mm = read_number(dataset, "SpacingBetweenSlices") if is_volume else None
    geometries = []
    for detector_number in np.unique(vectors.get("DetectorVector", 1)):
        detector = get_numbered_item(dataset, "DetectorInformationSequence", detector_number)
        geometries.append(
            _read_geometry(detector, slice_step_mm) or _read_geometry(dataset, slice_step_mm)
        )
    spacing = read_pixel_spacing(dataset) | {"z": abs(slice_step_mm) if slice_step_mm else None}
    if len(geometries) > 1:
        return {"spacing": spacing, "detector_geometries": geometries}
    return {"spacing": spacing, "patient_geometry": geometries[0]}


def _read_geometry(item: Dataset, slice_step_mm: float | None) -> PatientGeometry | None:
    directions = read_plane_directions(item)
    if directions is None:
        return None
    normal = directions.pop("z")
    if slice_step_mm:  # A negative spacing stacks the slices in the direction opposite the normal.
        directions = {"z": np.sign(slice_step_mm) * normal} | directions
    return make_geometry(read_vector(item, "ImagePositionPatient", 3), directions)
