"""OME-XML, inside a TIFF file or in a companion file: spacing, position, timing and annotation."""

import json
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np

from distmcmc.errors import InputError
from distmcmc.formats.annotation import Annotation, validate_annotation
from distmcmc.model.scan import MM_PER_UNIT, SECONDS_PER_UNIT, AxisCalibration, ScanLabels

ANNOTATION_NAMESPACE = "distmcmc"


def find_first_tiff(companion_path: Path) -> Path:
    """Return the TIFF file that contains the first plane of a companion file's first image."""
    element = ElementTree.parse(companion_path).find(".//{*}TiffData/{*}UUID[@FileName]")
    if element is None:
        raise InputError(f"{companion_path.name} names no TIFF file: pass the image's own file.")
    return _find_referenced_file(companion_path, element.attrib["FileName"])


def find_companion(tiff_path: Path, xml: str) -> Path | None:
    """Return the file that contains the metadata of a TIFF file that has only pixels."""
    element = ElementTree.fromstring(xml).find("{*}BinaryOnly[@MetadataFile]")
    if element is None:
        return None
    return _find_referenced_file(tiff_path, element.attrib["MetadataFile"])


def parse_calibration(xml: str, frame_count: int) -> ScanLabels:
    """Return the spacing, stage position and timing of the first image."""
    pixels = ElementTree.fromstring(xml).find(".//{*}Pixels")
    if pixels is None:
        raise InputError("The OME-XML has no Pixels element: export the file again.")
    spacing_mm = {
        dim: _parse_quantity(pixels, f"PhysicalSize{dim.upper()}", MM_PER_UNIT, "µm")
        for dim in "zyx"
    }
    planes = _index_planes(pixels, "T")
    starts = _parse_plane_times(planes, "DeltaT", frame_count)
    interval_s = _parse_quantity(pixels, "TimeIncrement", SECONDS_PER_UNIT, "s")
    if starts is None and interval_s:
        starts = np.arange(frame_count) * interval_s
    positions_mm = {
        dim: _parse_quantity(planes.get(0), f"Position{dim.upper()}", MM_PER_UNIT, "")
        for dim in "zyx"
    }
    stage_origin = {dim: position for dim, position in positions_mm.items() if position is not None}
    calibration: AxisCalibration = {"z_step_mm": spacing_mm["z"], "frame_interval_s": interval_s}
    if frame_count <= 1:  # `--axes` may rename the slices to frames.
        slices = _index_planes(pixels, "Z")
        slice_count = int(pixels.get("SizeZ", 1))
        slice_starts = _parse_plane_times(slices, "DeltaT", slice_count)
        if slice_count > 1 and slice_starts is not None and (np.diff(slice_starts) > 0).all():
            calibration["starts"] = slice_starts
            calibration["durations"] = _parse_plane_times(slices, "ExposureTime", slice_count)
    return {
        "spacing": spacing_mm,
        "starts": starts,
        "durations": _parse_plane_times(planes, "ExposureTime", frame_count),
        "stage_origin": stage_origin or None,
        "axis_calibration": calibration,
    }


def parse_annotation(xml: str) -> Annotation:
    """Return the annotation of a distmcmc export, or {} for another file."""
    query = f".//{{*}}MapAnnotation[@Namespace='{ANNOTATION_NAMESPACE}']//{{*}}M[@K]"
    entries = ElementTree.fromstring(xml).iterfind(query)
    return validate_annotation(
        {entry.attrib["K"]: json.loads(entry.text or "null") for entry in entries}
    )


def _find_referenced_file(referrer: Path, name: str) -> Path:
    path = referrer.parent / name
    if not path.is_file():
        raise InputError(f"{referrer.name} refers to {name}, which is missing: copy both files.")
    return path


def _index_planes(pixels: Element, axis: str) -> dict[int, Element]:
    """Map each index along `axis` ("T" or "Z") to its plane at index 0 of the other axes."""
    return {
        int(plane.get(f"The{axis}", 0)): plane
        for plane in pixels.iterfind("{*}Plane")
        if all(plane.get(f"The{other}", "0") == "0" for other in "TZC" if other != axis)
    }


def _parse_plane_times(
    planes: dict[int, Element], name: str, plane_count: int
) -> np.ndarray | None:
    """Return the attribute `name` of each plane in s, or None unless all planes have it."""
    times_s = [
        _parse_quantity(planes.get(index), name, SECONDS_PER_UNIT, "s")
        for index in range(plane_count)
    ]
    return np.array(times_s) if times_s and None not in times_s else None


def _parse_quantity(
    element: Element | None, name: str, factors: dict[str, float], default_unit: str
) -> float | None:
    """Return the attribute `name` times the factor of its unit; None if either is unknown."""
    if element is None or name not in element.attrib:
        return None
    factor = factors.get(element.get(f"{name}Unit", default_unit))
    return factor and float(element.attrib[name]) * factor
