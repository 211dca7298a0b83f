"""The row order of an image relative to a scan, where no shared geometry determines it.

Viewers show the first row of a DICOM, Interfile, TIFF, PNG or OME-Zarr image at the top, and that
of a FITS or unoriented NIfTI image at the bottom. A plain array has no such convention.
"""

import numpy as np
import xarray as xr

from distmcmc.config.data import RowOrder
from distmcmc.formats.grid_geometry import get_file_indices
from distmcmc.formats.patient_geometry import compute_lps_affine, compute_lps_steps

TOP_DOWN = "top-down"
BOTTOM_UP = "bottom-up"
UNSPECIFIED = "unspecified"

_ROW_DIRECTIONS = {
    **dict.fromkeys(["dicom", "interfile", "tiff", "png", "ome-zarr"], TOP_DOWN),
    **dict.fromkeys(["fits", "nifti"], BOTTOM_UP),
}
# Converters between these formats keep the row order, whichever way viewers show the rows.
_ORDER_PRESERVING_PAIRS = (
    {"nifti", "tiff"},
    {"nifti", "ome-zarr"},
    {"nifti", "fits"},
    {"fits", "ome-zarr"},
)
_SCREEN_DOWN_LPS = np.array([0.0, 1.0, -1.0])  # Posterior in axial views, inferior in the others.


def get_row_direction(scan: xr.DataArray) -> str:
    """Return the direction in which viewers show the rows of `scan`, as it is sliced."""
    direction: str | None = scan.attrs.get("row_direction")
    if direction is None:
        steps = compute_lps_steps(scan)
        if scan.attrs.get("format") == "nifti" and steps and "y" in steps:
            return TOP_DOWN if steps["y"] @ _SCREEN_DOWN_LPS > 0 else BOTTOM_UP
        direction = _ROW_DIRECTIONS.get(scan.attrs.get("format", ""), UNSPECIFIED)
    if direction != UNSPECIFIED and get_file_indices(scan, "y").stride < 0:
        return BOTTOM_UP if direction == TOP_DOWN else TOP_DOWN
    return direction


def infer_row_order(
    image: xr.DataArray, scan: xr.DataArray, stated_order: RowOrder | None
) -> RowOrder | None:
    """Return the order of the image's rows relative to the scan's, or None if it is ambiguous.

    `stated_order` (`--row-order`) applies only between two formats that each have a convention.
    """
    directions = {get_row_direction(image), get_row_direction(scan)}
    formats = {image.attrs.get("format"), scan.attrs.get("format")}
    if UNSPECIFIED in directions:
        return "same"
    if len(formats) == 1:
        return "same" if len(directions) == 1 or formats == {"nifti"} else stated_order
    if stated_order is not None:
        return stated_order
    if formats in _ORDER_PRESERVING_PAIRS:
        return "same"
    if formats == {"dicom", "nifti"} and image.attrs["format"] == "nifti":
        return _infer_nifti_row_order(image, scan)
    return "same" if len(directions) == 1 else None


def has_placeholder_geometry(image: xr.DataArray) -> bool:
    """Return whether `image` has ITK's geometry for an unoriented file: LPS axes, from 0.

    ITK writes it for a DICOM image, and also for dcm2niix's copy, whose rows are reversed.
    """
    affine = compute_lps_affine(image)
    if affine is None or affine[:, -1].any():
        return False
    directions = image.attrs["patient_geometry"]["directions"]
    return bool(directions["x"] == [1, 0, 0] and directions["y"] == [0, 1, 0])


def _infer_nifti_row_order(image: xr.DataArray, scan: xr.DataArray) -> RowOrder | None:
    """Infer the row order of a NIfTI `image` relative to a DICOM `scan`.

    dcm2niix reverses the rows of an unpositioned DICOM plane, and keeps its columns.
    """
    steps = compute_lps_steps(image)
    has_same_columns = not steps or steps["x"][0] > 0
    if not has_same_columns or has_placeholder_geometry(image):
        return None
    if get_row_direction(image) == get_row_direction(scan):
        return "same"
    return "reversed" if compute_lps_affine(scan) is None and "z" not in scan.dims else None
