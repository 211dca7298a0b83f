"""Layouts of multi-file series and of enhanced multi-frame images.

Frames are ordered by position and time, never by file name or InstanceNumber.
"""

import math

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from distmcmc.errors import InputError
from distmcmc.formats.dicom.attributes import read_scan_attributes
from distmcmc.formats.dicom.elements import get_first_item, get_values, read_required_vector
from distmcmc.formats.dicom.image_plane import Directions, read_pixel_spacing, read_plane_directions
from distmcmc.formats.dicom.image_properties import RAW_IMAGE_TYPES, read_image_type
from distmcmc.formats.dicom.layout import FrameLayout
from distmcmc.formats.dicom.nm import build_nm_layout
from distmcmc.formats.dicom.pixels import Frame, list_frames, read_frame_count
from distmcmc.formats.dicom.series_timing import (
    AcquisitionTime,
    Slice,
    Stack,
    assign_slice_starts,
    create_slice_time_coordinates,
    read_acquisition_time,
    read_series_type,
    resolve_series_timing,
)
from distmcmc.formats.dicom.timeline import read_timeline
from distmcmc.formats.patient_geometry import make_geometry
from distmcmc.model.scan import MAX_POSITION_ERROR

POSITION_TOLERANCE_MM = 0.02  # Slices that are this close have the same position.
PLANE_TOLERANCE = 1e-3  # For direction cosines, and for the pixel spacing in mm.


def has_slice_positions(dataset: Dataset) -> bool:
    """Return whether each frame of `dataset` is a slice with its own ImagePositionPatient."""
    if dataset.get("PerFrameFunctionalGroupsSequence"):
        return any(
            "PlanePositionSequence" in get_first_item(dataset, keyword)
            for keyword in ("PerFrameFunctionalGroupsSequence", "SharedFunctionalGroupsSequence")
        )
    is_planar = read_image_type(dataset) in RAW_IMAGE_TYPES and dataset.get("Modality") != "PT"
    has_plane = bool(dataset.get("ImagePositionPatient") and dataset.get("ImageOrientationPatient"))
    return read_frame_count(dataset) == 1 and has_plane and not is_planar


def build_slice_series_layout(datasets: list[Dataset]) -> FrameLayout:
    """Build the layout of `datasets`, all of which satisfy `has_slice_positions`."""
    stored_frames = []
    for dataset in datasets:
        # `has_slice_positions` has checked that a classic image has one frame.
        is_enhanced = "PerFrameFunctionalGroupsSequence" in dataset
        stored_frames += list_frames(dataset, read_frame_count(dataset) if is_enhanced else 1)
    time_zero, starts_s = read_timeline([frame.header for frame in stored_frames])
    slices = list(map(_create_slice, stored_frames, starts_s, strict=True))
    directions = _read_common_directions(slices)
    stacks = _group_into_stacks(slices, directions["z"])
    positions_mm = [[image_slice.position_mm for image_slice in stack] for stack in stacks]
    slice_step_mm = _compute_slice_step(np.array(positions_mm))
    timing = resolve_series_timing(stacks)
    frames = [
        frame
        for stack, start_s in zip(stacks, timing.stack_starts_s, strict=True)
        for frame in assign_slice_starts(stack, start_s)
    ]

    metadata = read_scan_attributes(frames, time_zero)
    notes = [*(metadata["notes"] or []), *timing.notes]
    first_slice = stacks[0][0]
    spacing = read_pixel_spacing(first_slice.frame.header)
    sizes = dict(timing.sizes)
    extra_coords = {}
    if slice_step_mm is not None:
        sizes["z"] = len(stacks[0])
        spacing["z"] = math.hypot(*slice_step_mm)
        directions["z"] = slice_step_mm
        if not metadata["not_counts"]:
            metadata["not_counts"] = "it is a stack of slices"
            metadata["detector_field"] = None
        if not metadata["decay_corrected"]:
            extra_coords = create_slice_time_coordinates(frames, sizes)
    if extra_coords and metadata["decay_corrected"] is False:
        start_range_s = np.ptp(extra_coords["slice_start"].values, axis=-1).max()
        notes.append(
            f"The slices start up to {start_range_s:g} s apart and are not corrected for decay. "
            "A run corrects each to time zero."
        )
    metadata["notes"] = notes
    metadata["spacing"] = spacing
    metadata["patient_geometry"] = make_geometry(first_slice.position_mm, directions)
    return FrameLayout(frames, sizes, metadata | timing.metadata, time_zero, extra_coords)


def build_volume_series_layout(datasets: list[Dataset]) -> FrameLayout:
    """Build the layout of a dynamic study that has one multi-frame NM file for each time frame."""
    time_zero, starts_s = read_timeline(datasets)
    times = list(map(read_acquisition_time, datasets, starts_s, strict=True))
    dataset_indices = sorted(range(len(datasets)), key=times.__getitem__)
    layouts = [build_nm_layout(datasets[index]) for index in dataset_indices]
    first_layout = layouts[0]
    is_volume = "z" in first_layout.sizes and "time" not in first_layout.sizes
    if not is_volume or not all(_is_compatible(first_layout, layout) for layout in layouts):
        raise InputError(
            f"The directory contains {len(datasets)} images that are not time frames of one "
            "volume: specify one of the files."
        )
    # The first frame of each volume represents it, because only its timing is used.
    stacks = [
        [Slice(layout.frames[0]._replace(start_s=starts_s[index]), np.zeros(3), times[index])]
        for layout, index in zip(layouts, dataset_indices, strict=True)
    ]
    timing = resolve_series_timing(stacks)
    frames = [
        frame._replace(start_s=start_s)
        for layout, start_s in zip(layouts, timing.stack_starts_s, strict=True)
        for frame in layout.frames
    ]
    metadata = first_layout.metadata | read_scan_attributes(frames, time_zero)
    metadata["notes"] = [*(metadata["notes"] or []), *timing.notes]
    metadata["start_s"] = None
    metadata["duration_s"] = None
    sizes = timing.sizes | first_layout.sizes
    return FrameLayout(frames, sizes, metadata | timing.metadata, time_zero)


def _is_compatible(layout: FrameLayout, other: FrameLayout) -> bool:
    """Return whether two volumes have the same grid, energy windows and units."""
    return layout.sizes == other.sizes and all(
        layout.metadata.get(key) == other.metadata.get(key)
        for key in ("spacing", "patient_geometry", "energy_windows_kev", "units")
    )


def _create_slice(frame: Frame, start_s: float | None) -> Slice:
    time = read_acquisition_time(frame.header, start_s)
    return Slice(
        frame=frame._replace(start_s=start_s, duration_s=time.duration_s or None),
        position_mm=read_required_vector(frame.header, "ImagePositionPatient", 3),
        time=time,
    )


def _read_common_directions(slices: list[Slice]) -> Directions:
    """Return the plane directions, after checking that all slices have the same in-plane grid."""
    plane_parameters = [
        get_values(image_slice.frame.header, "ImageOrientationPatient")
        + get_values(image_slice.frame.header, "PixelSpacing")
        for image_slice in slices
    ]
    directions = read_plane_directions(slices[0].frame.header)
    try:
        max_difference = np.ptp(np.array(plane_parameters, float), axis=0).max(initial=0)
    except TypeError, ValueError:  # Some slices have missing or non-numeric values.
        max_difference = math.inf
    if directions is None or max_difference > PLANE_TOLERANCE:
        raise InputError(
            "The slices have no common ImageOrientationPatient and PixelSpacing: "
            "keep one volume in the directory."
        )
    return directions


def _group_into_stacks(slices: list[Slice], normal: NDArray[np.float64]) -> list[Stack]:
    """Return one stack for each time frame or gate, in chronological order."""
    locations_mm = np.array([image_slice.position_mm for image_slice in slices]) @ normal
    sorted_indices = np.argsort(locations_mm)
    is_new_location = np.diff(locations_mm[sorted_indices]) > POSITION_TOLERANCE_MM
    indices_by_location = np.split(sorted_indices, np.flatnonzero(is_new_location) + 1)
    image_counts = {len(indices) for indices in indices_by_location}
    if len(image_counts) > 1:
        raise InputError(
            f"Slice positions have from {min(image_counts)} to {max(image_counts)} images each: "
            "files are missing or duplicated; copy the series again."
        )
    is_gated = read_series_type(slices[0].frame) == "GATED"

    def get_sort_key(image_slice: Slice) -> tuple[float, AcquisitionTime]:
        return image_slice.time.trigger_delay_s if is_gated else 0.0, image_slice.time

    slices_by_location = [
        sorted((slices[index] for index in indices), key=get_sort_key)
        for indices in indices_by_location
    ]
    return [list(stack) for stack in zip(*slices_by_location, strict=True)]


def _compute_slice_step(positions_mm: NDArray[np.float64]) -> NDArray[np.float64] | None:
    """Return the step in LPS mm of the regular grid through `positions_mm` (stacks, slices, 3).

    Return None for a single slice.
    """
    first_stack = positions_mm[0]
    if len(first_stack) < 2:
        return None
    regular_positions_mm = np.linspace(first_stack[0], first_stack[-1], len(first_stack))
    step_mm: NDArray[np.float64] = (first_stack[-1] - first_stack[0]) / (len(first_stack) - 1)
    tolerance_mm = max(MAX_POSITION_ERROR * math.hypot(*step_mm), POSITION_TOLERANCE_MM)
    errors_mm = np.linalg.norm(positions_mm - regular_positions_mm, axis=-1)
    if errors_mm[0].max() > tolerance_mm:
        gaps_mm = np.linalg.norm(np.diff(first_stack, axis=0), axis=1)
        raise InputError(
            f"The slices are from {gaps_mm.min():.4g} to {gaps_mm.max():.4g} mm apart, and deviate "
            f"from a regular grid by {errors_mm[0].max():.3g} mm: copy the series again if files "
            "are missing; otherwise resample it, or specify a directory of evenly spaced slices."
        )
    if errors_mm.max() > tolerance_mm:
        raise InputError(
            f"A slice moves by {errors_mm.max():.3g} mm between frames: "
            "resample the frames to one grid, or specify a directory with one frame."
        )
    return step_mm
