"""Read a DICOM Segmentation with highdicom, as one binary mask for each segment."""

import math
from functools import partial
from pathlib import Path
from typing import NamedTuple

import highdicom
import numpy as np
import xarray as xr
from numpy.typing import NDArray
from pydicom import Dataset

from distmcmc.errors import InputError
from distmcmc.formats.dicom.elements import (
    get_items,
    read_integer,
    read_number,
    read_required_vector,
    suppress_pydicom_warnings,
)
from distmcmc.formats.dicom.functional_groups import list_frame_headers
from distmcmc.formats.dicom.image_plane import read_pixel_spacing
from distmcmc.formats.dicom.value_mapping import PixelValues
from distmcmc.formats.lazy import Region, load_by_region
from distmcmc.formats.patient_geometry import make_geometry
from distmcmc.model.scan import SEGMENT_DIM, ScanLabels, make_scan

_POSITION_TOLERANCE_MM = 0.05


class _SliceGrid(NamedTuple):
    """The slice index of each frame, and the spacing and patient geometry of the volume."""

    slice_indices: list[int]
    metadata: ScanLabels


class _Segment(NamedTuple):
    """The inclusive range of stored values that belong to a segment, and its non-empty frames."""

    min_value: float
    max_value: float
    frames_by_slice_index: dict[int, PixelValues]


def read_segmentation(path: Path) -> xr.DataArray:
    """Return masks with the axes segment, z (if the frames have positions), y and x.

    The coordinate `segment` has the segment numbers, and `segment_name` their labels. Segments
    without pixels and a label map's background are omitted.
    """
    with suppress_pydicom_warnings():
        # `segread` would reject a file that lacks codes which describe the segments' anatomy.
        image = highdicom.imread(path)
        frame_count = read_integer(image, "NumberOfFrames", default=1)
        frames = [image.get_stored_frame(index + 1) for index in range(frame_count)]
        if not frames:
            raise InputError(f"{path.name} has NumberOfFrames={frame_count}: export it again.")
        headers = list_frame_headers(image, frame_count)
        grid = _read_slice_grid(headers)
        segments_by_number = _collect_segments(image, headers, frames, grid.slice_indices)
        labels_by_number = {
            read_integer(item, "SegmentNumber"): str(item.get("SegmentLabel") or "").strip()
            for item in get_items(image, "SegmentSequence")
        }
    segment_numbers = sorted(segments_by_number)
    if not segment_numbers or not labels_by_number:
        raise InputError(f"{path.name} has no segment with pixels: check the segmentation.")
    segments = [segments_by_number[number] for number in segment_numbers]
    shape = (len(segments), max(grid.slice_indices) + 1, *frames[0].shape)
    masks = load_by_region(partial(_read_masks, segments), shape, bool)
    metadata: ScanLabels = {"format": "dicom", **grid.metadata}
    scan = make_scan(masks, [SEGMENT_DIM, "z", "y", "x"], **metadata)
    if "patient_geometry" not in scan.attrs:
        scan = scan.squeeze("z", drop=True)
    labels = [labels_by_number.get(number, "") for number in segment_numbers]
    return scan.assign_coords({SEGMENT_DIM: segment_numbers, "segment_name": (SEGMENT_DIM, labels)})


def _read_slice_grid(headers: list[Dataset]) -> _SliceGrid:
    """Fit a regular grid of slices to the frame positions. Frames without any are one slice."""
    spacing = read_pixel_spacing(headers[0])
    if "ImagePositionPatient" not in headers[0]:
        return _SliceGrid([0] * len(headers), {"spacing": spacing})
    positions_mm = np.array(
        [read_required_vector(header, "ImagePositionPatient", 3) for header in headers]
    )
    direction_cosines = read_required_vector(headers[0], "ImageOrientationPatient", 6)
    x_direction, y_direction = direction_cosines.reshape(2, 3)
    normal = np.cross(x_direction, y_direction)
    locations_mm = positions_mm @ normal
    origin_mm = positions_mm[locations_mm.argmin()]
    locations_mm -= locations_mm.min()
    slice_spacing_mm = _infer_slice_spacing(locations_mm, headers[0])
    slice_indices = np.rint(locations_mm / slice_spacing_mm).astype(int)
    step_mm = slice_spacing_mm * normal
    if slice_indices.any():  # Slices are sheared under a gantry tilt.
        step_mm = (positions_mm[locations_mm.argmax()] - origin_mm) / slice_indices.max()
    errors_mm = np.linalg.norm(origin_mm + slice_indices[:, None] * step_mm - positions_mm, axis=1)
    if errors_mm.max() > max(0.1 * slice_spacing_mm, _POSITION_TOLERANCE_MM):
        raise InputError(
            f"The segmentation's frames deviate by up to {errors_mm.max():.3g} mm from a regular "
            f"grid with slices {slice_spacing_mm:.4g} mm apart: resample it to the scan's grid."
        )
    geometry = make_geometry(origin_mm, {"z": step_mm, "y": y_direction, "x": x_direction})
    spacing["z"] = math.hypot(*step_mm)
    return _SliceGrid(slice_indices.tolist(), {"spacing": spacing, "patient_geometry": geometry})


def _infer_slice_spacing(locations_mm: NDArray[np.float64], header: Dataset) -> float:
    """Return SpacingBetweenSlices, or estimate it from the slice locations along the normal.

    Writers omit empty frames, so the smallest gap can be a multiple of the spacing.
    """
    if spacing_mm := abs(read_number(header, "SpacingBetweenSlices") or 0):
        return spacing_mm
    thickness_mm = abs(read_number(header, "SliceThickness") or 0)
    gaps_mm = np.diff(np.sort(locations_mm))
    gaps_mm = gaps_mm[gaps_mm > _POSITION_TOLERANCE_MM]
    if not gaps_mm.size:
        return thickness_mm or 1.0
    min_gap_mm = float(gaps_mm.min())
    if not thickness_mm:
        return min_gap_mm
    return min_gap_mm / max(math.ceil((min_gap_mm - _POSITION_TOLERANCE_MM) / thickness_mm), 1)


def _create_segment(image: Dataset, segment_number: int) -> _Segment:
    """Create a segment without frames, with the value range that SegmentationType implies."""
    if image.SegmentationType == "LABELMAP":
        return _Segment(segment_number, segment_number, {})
    if image.SegmentationType == "FRACTIONAL":
        return _Segment(read_integer(image, "MaximumFractionalValue") / 2, math.inf, {})
    return _Segment(1, math.inf, {})


def _collect_segments(
    image: Dataset, headers: list[Dataset], frames: list[PixelValues], slice_indices: list[int]
) -> dict[int, _Segment]:
    """Return the segments that have pixels, by segment number."""
    if not image.get("SegmentationType"):
        raise InputError("The segmentation has no SegmentationType: export it again.")
    segments: dict[int, _Segment] = {}
    for header, frame, slice_index in zip(headers, frames, slice_indices, strict=True):
        if image.SegmentationType == "LABELMAP":
            background = read_integer(image, "PixelPaddingValue", default=0)
            segment_numbers = set(np.unique(frame).tolist()) - {background}
        else:
            number = read_integer(header, "ReferencedSegmentNumber")
            has_pixels = frame.max() >= _create_segment(image, number).min_value
            segment_numbers = {number} if has_pixels else set()
        for number in segment_numbers:
            if number not in segments:
                segments[number] = _create_segment(image, number)
            existing_frame = segments[number].frames_by_slice_index.setdefault(slice_index, frame)
            if existing_frame is not frame and not np.array_equal(existing_frame, frame):
                raise InputError(
                    f"Segment {number} has different frames at one position: "
                    "export the segmentation of one time frame."
                )
    return segments


def _read_masks(segments: list[_Segment], region: Region) -> NDArray[np.bool_]:
    """Return `region` of the masks, whose axes are (segment, z, y, x)."""
    masks = np.zeros([axis_range.stop - axis_range.start for axis_range in region], bool)
    segment_range, z_range, y_range, x_range = region
    for mask, segment in zip(masks, segments[segment_range], strict=True):
        for slice_index, frame in segment.frames_by_slice_index.items():
            if z_range.start <= slice_index < z_range.stop:
                values = frame[y_range, x_range]
                is_inside = (values >= segment.min_value) & (values <= segment.max_value)
                mask[slice_index - z_range.start] = is_inside
    return masks
