"""The JSON annotation in which an export records metadata that its format has no fields for."""

from typing import TypedDict

import numpy as np
import xarray as xr

from distmcmc.formats.grid_geometry import get_file_indices, get_stage_position
from distmcmc.formats.patient_geometry import compute_lps_affine, compute_lps_steps, make_geometry
from distmcmc.formats.read_errors import validate_metadata
from distmcmc.formats.row_order import get_row_direction
from distmcmc.model.scan import (
    DIMS,
    WcsCards,
    get_spacing_arcsec,
    get_spacing_mm,
    get_spatial_dims,
    make_scan,
    parse_unit_attributes,
)

_COPIED_ATTRIBUTES = (
    "modality",
    "start_s",
    "duration_s",
    "decay_corrected",
    "decay_reference_s",
    "injection_start_s",
    "half_life_s",
)
_COORDINATES_BY_KEY = {"frame_start_s": "time", "frame_duration_s": "frame_duration"}


# The steps along two or three spatial axes, followed by the origin.
type _AffineRow = tuple[float, float, float] | tuple[float, float, float, float]


class StageAxis(TypedDict):
    """The JSON form of `grid_geometry.AxisPosition`."""

    first: float
    step: float
    units: str


class Annotation(TypedDict, total=False):
    """The schema of an annotation. Keys that are also in `ScanAttributes` have the same meaning."""

    modality: str | None
    start_s: float | None
    duration_s: float | None
    decay_corrected: bool | None
    decay_reference_s: float | None
    injection_start_s: float | None
    half_life_s: float | None
    units: str | None
    sizes: list[tuple[str, int]] | None
    spacing_mm: dict[str, float | None] | None
    row_direction: str | None
    wcs: WcsCards | None
    spacing_arcsec: dict[str, float | None] | None
    frame_start_s: list[float] | None
    frame_duration_s: list[float] | None
    directions_lps: dict[str, tuple[float, float, float]] | None
    affine_lps_mm: tuple[_AffineRow, _AffineRow, _AffineRow] | None
    stage: dict[str, StageAxis] | None


def create_annotation(scan: xr.DataArray) -> dict[str, object]:
    """Describe the axes, geometry, timing and decay state of `scan`, omitting what is unknown."""
    annotation: dict[str, object] = {
        name: scan.attrs.get(name) for name in (*_COPIED_ATTRIBUTES, "units")
    }
    annotation["sizes"] = [[dim, size] for dim, size in scan.sizes.items()]
    annotation["spacing_mm"] = get_spacing_mm(scan)
    annotation["row_direction"] = get_row_direction(scan)
    annotation["wcs"] = get_wcs_cards(scan)
    if annotation["wcs"] and all(get_spacing_arcsec(scan).values()):
        annotation["spacing_arcsec"] = get_spacing_arcsec(scan)
    for name, coordinate in _COORDINATES_BY_KEY.items():
        if "time" in scan.dims and coordinate in scan.coords:
            annotation[name] = scan[coordinate].values.tolist()
    if (steps := compute_lps_steps(scan)) and (geometry := make_geometry(None, steps)):
        annotation["directions_lps"] = geometry["directions"]
    if (affine := compute_lps_affine(scan)) is not None:
        annotation["affine_lps_mm"] = affine.tolist()
    if "stage_origin" in scan.attrs:
        annotation["stage"] = {
            dim: position._asdict()
            for dim in get_spatial_dims(scan)
            if (position := get_stage_position(scan, dim)) is not None
        }
    return {name: value for name, value in annotation.items() if value is not None}


def validate_annotation(parsed_json: object) -> Annotation:
    """Validate a file's annotation. Return {} if `parsed_json` is None or empty."""
    if not parsed_json:
        return {}
    return validate_metadata(parsed_json, Annotation, "distmcmc annotation")


def apply_annotation(scan: xr.DataArray, annotation: Annotation) -> xr.DataArray:
    """Label the values of `scan` by `annotation`, unless a later edit changed their shape."""
    sizes = dict(annotation.get("sizes") or [])
    if not sizes or not set(sizes) <= set(DIMS):
        return scan
    if [size for size in sizes.values() if size > 1] != [size for size in scan.shape if size > 1]:
        return scan
    attributes = {name: annotation.get(name) for name in (*_COPIED_ATTRIBUTES, "row_direction")}
    attributes |= {name: scan.attrs.get(name) for name in ("format", "lossy", "not_counts")}
    if directions := annotation.get("directions_lps"):
        affine = annotation.get("affine_lps_mm")
        origin = None if affine is None else np.array(affine)[:, -1]
        attributes["patient_geometry"] = make_geometry(origin, directions)
    attributes |= parse_unit_attributes(annotation.get("units"))
    stage = {dim: axis for dim, axis in (annotation.get("stage") or {}).items() if axis["step"] > 0}
    return make_scan(
        scan.data.reshape(tuple(sizes.values())),
        list(sizes),
        spacing=annotation.get("spacing_mm"),
        arcsec_spacing=annotation.get("spacing_arcsec"),
        pixel_spacing={dim: axis["step"] for dim, axis in stage.items() if axis["units"] != "mm"},
        starts=annotation.get("frame_start_s"),
        durations=annotation.get("frame_duration_s"),
        stage_origin={dim: axis["first"] for dim, axis in stage.items()} or None,
        wcs=annotation.get("wcs"),
        **attributes,
    )


def get_wcs_cards(scan: xr.DataArray) -> WcsCards | None:
    """Return the input's FITS keywords, shifted by any crop. None after a flip or a stride."""
    cards = dict(scan.attrs.get("wcs", {}))
    if not cards:
        return None
    for axis, dim in enumerate("xy", 1):
        file_indices = get_file_indices(scan, dim)
        if file_indices.stride != 1:
            return None
        cards[f"CRPIX{axis}"] = cards.get(f"CRPIX{axis}", 0.0) - file_indices.first
    return cards
