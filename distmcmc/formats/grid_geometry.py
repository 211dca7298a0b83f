"""The map from pixel indices to world coordinates, in one type for every format.

An image states its position in one of three reference frames:

- patient: `attrs["patient_geometry"]`, from DICOM and NIfTI (see `patient_geometry.py`);
- FITS world coordinates: `attrs["wcs"]`;
- stage: `attrs["stage_origin"]` plus each axis's coordinate, from OME-Zarr, OME-TIFF and ImageJ.

Each is relative to the coordinates of the array, so it remains valid when the array is sliced.
"""

import warnings
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import xarray as xr

from distmcmc.formats.patient_geometry import compute_lps_affine
from distmcmc.formats.read_errors import wrap_read_errors
from distmcmc.model.scan import WcsCards, get_spatial_dims

if TYPE_CHECKING:
    from astropy.wcs import WCS

# IRAF's physical coordinates of a FITS image without LTV and LTM, which are its pixel numbers.
_DEFAULT_PHYSICAL_CARDS = {"CRPIX1": 0.0, "CRPIX2": 0.0, "CDELT1": 1.0, "CDELT2": 1.0}


@dataclass(frozen=True)
class GridGeometry:
    """The position of a pixel grid in a reference frame.

    `affine` has shape (world axes, len(dims) + 1), and maps indices along `dims`, followed by 1,
    to world coordinates. With `wcs`, it maps them to the FITS file's (y, x) pixel indices, which
    `wcs` maps to the world.
    """

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    affine: np.ndarray
    wcs: WCS | None = None

    @property
    def step_lengths(self) -> np.ndarray:
        """The distance between pixel centres along each of `dims`, in the units of `affine`."""
        lengths: np.ndarray = np.linalg.norm(self.affine[:, :-1], axis=0)
        return lengths

    def map_indices(
        self, indices: np.ndarray, target: GridGeometry, max_distance: float = np.inf
    ) -> np.ndarray:
        """Map `indices` of shape (len(dims), point count) to fractional indices of `target`.

        A point is NaN if it is further than `max_distance` from the plane of a 2D `target`.
        """
        points = self.affine[:, :-1] @ indices + self.affine[:, -1:]
        if self.wcs is not None:
            from astropy.wcs.utils import pixel_to_pixel

            points = np.array(pixel_to_pixel(self.wcs, target.wcs, *points[::-1]))[::-1]
        offsets = points - target.affine[:, -1:]
        target_indices: np.ndarray = np.linalg.pinv(target.affine[:, :-1]) @ offsets
        if len(target.dims) < len(offsets):
            distances = np.linalg.norm(target.affine[:, :-1] @ target_indices - offsets, axis=0)
            target_indices[:, distances > max_distance] = np.nan
        return target_indices

    def contains(self, indices: np.ndarray, tolerance: float = 0.0) -> np.ndarray:
        """Return whether each point of `indices` is within `tolerance` pixels of the grid."""
        shape = np.array(self.shape)[:, None]
        is_inside = np.abs(indices - (shape - 1) / 2) <= shape / 2 + tolerance
        return np.asarray(is_inside.all(axis=0))


class GeometryPair(NamedTuple):
    """The geometries of an image and of a scan, in one reference frame."""

    image: GridGeometry
    scan: GridGeometry


class AxisPosition(NamedTuple):
    """The stage position of an axis's first pixel, and the signed step to the next."""

    first: float
    step: float
    units: str  # "mm", or "pixel" for a file that states no unit.


class FileIndices(NamedTuple):
    """The index in the file of an axis's first pixel, and the signed stride to the next."""

    first: int
    stride: int


def find_shared_geometry(image: xr.DataArray, scan: xr.DataArray) -> GeometryPair | None:
    """Return both geometries in a reference frame that both state, or None if there is none."""
    return (
        _pair_patient_geometries(image, scan)
        or _pair_wcs_geometries(image, scan)
        or _pair_stage_geometries(image, scan)
    )


def get_stage_position(scan: xr.DataArray, dim: str) -> AxisPosition | None:
    """Return the position along `dim`, relative to the file's first pixel if it states no other."""
    coordinate = _find_coordinate(scan, (f"{dim}_pixel", dim))
    if coordinate is None:
        return None
    origin = scan.attrs.get("stage_origin", {}).get(dim, 0.0)
    first = origin + float(coordinate.values.flat[0])
    return AxisPosition(first, _get_signed_step(coordinate), coordinate.attrs["units"])


def get_file_indices(scan: xr.DataArray, dim: str) -> FileIndices:
    """Infer from the coordinate of `dim` how the axis was sliced after it was read."""
    coordinate = _find_coordinate(scan, (f"{dim}_arcsec", f"{dim}_pixel", dim))
    if coordinate is None or "step" not in coordinate.attrs:
        return FileIndices(first=0, stride=1)
    file_step = coordinate.attrs["step"]
    first_index = round(float(coordinate.values.flat[0]) / file_step)
    return FileIndices(first_index, stride=round(_get_signed_step(coordinate) / file_step))


def describe_position(scan: xr.DataArray) -> str:
    """Return the position of the first pixel for a message, or "" if it is unknown."""
    if (affine := compute_lps_affine(scan)) is not None:
        return f"from LPS {affine[:, -1].round(2).tolist()} mm"
    if cards := scan.attrs.get("wcs"):
        keywords = (f"{name}{axis}" for name in ("CTYPE", "CRVAL", "CRPIX") for axis in (1, 2))
        return " ".join(f"{keyword}={cards[keyword]}" for keyword in keywords if keyword in cards)
    positions = {dim: get_stage_position(scan, dim) for dim in scan.attrs.get("stage_origin", {})}
    terms = [
        f"{dim}={position.first:.6g} {position.units}"
        for dim, position in positions.items()
        if position is not None
    ]
    return f"from {', '.join(terms)}" if terms else ""


def _find_coordinate(scan: xr.DataArray, names: tuple[str, ...]) -> xr.DataArray | None:
    coordinates = (scan[name] for name in names if name in scan.coords)
    return next((coordinate for coordinate in coordinates if "units" in coordinate.attrs), None)


def _get_signed_step(coordinate: xr.DataArray) -> float:
    if coordinate.size < 2:
        return float(coordinate.attrs.get("step", 1.0))
    return float(coordinate.values[-1] - coordinate.values[0]) / (coordinate.size - 1)


def _create_geometry(
    scan: xr.DataArray, dims: list[str], affine: np.ndarray, wcs: WCS | None = None
) -> GridGeometry:
    return GridGeometry(tuple(dims), tuple(scan.sizes[dim] for dim in dims), affine, wcs)


def _pair_patient_geometries(image: xr.DataArray, scan: xr.DataArray) -> GeometryPair | None:
    geometries = []
    for array in image, scan:
        if (affine := compute_lps_affine(array)) is None:
            return None
        geometries.append(_create_geometry(array, get_spatial_dims(array), affine))
    return GeometryPair(*geometries)


def _pair_wcs_geometries(image: xr.DataArray, scan: xr.DataArray) -> GeometryPair | None:
    image_cards = image.attrs.get("wcs")
    scan_cards = scan.attrs.get("wcs")
    is_physical = image_cards and image_cards.keys() == _DEFAULT_PHYSICAL_CARDS.keys()
    if is_physical and not scan_cards and scan.attrs.get("format") == "fits":
        scan_cards = _DEFAULT_PHYSICAL_CARDS
    if not (image_cards and scan_cards and {"y", "x"} <= set(image.dims) & set(scan.dims)):
        return None
    image_wcs = None
    scan_wcs = None
    if image_cards != scan_cards:  # Otherwise the files' pixel indices are equal.
        image_wcs = _parse_wcs(image_cards)
        scan_wcs = _parse_wcs(scan_cards)
        is_celestial = image_wcs.has_celestial and scan_wcs.has_celestial
        if not is_celestial and list(image_wcs.wcs.ctype) != list(scan_wcs.wcs.ctype):
            return None
    return GeometryPair(
        _create_wcs_geometry(image, image_wcs), _create_wcs_geometry(scan, scan_wcs)
    )


def _create_wcs_geometry(array: xr.DataArray, wcs: WCS | None) -> GridGeometry:
    rows = get_file_indices(array, "y")
    columns = get_file_indices(array, "x")
    affine = np.array([[rows.stride, 0, rows.first], [0, columns.stride, columns.first]], float)
    return _create_geometry(array, ["y", "x"], affine, wcs)


def _parse_wcs(cards: WcsCards) -> WCS:
    from astropy.io import fits
    from astropy.utils.exceptions import AstropyWarning
    from astropy.wcs import WCS

    with (
        wrap_read_errors("the FITS world coordinates"),
        warnings.catch_warnings(action="ignore", category=AstropyWarning),
    ):
        return WCS(fits.Header({"WCSAXES": 2} | cards))


def _pair_stage_geometries(image: xr.DataArray, scan: xr.DataArray) -> GeometryPair | None:
    if not _has_common_stage_origin(image, scan):
        return None
    image_positions = {}
    scan_positions = {}
    for dim in get_spatial_dims(image):
        image_position = get_stage_position(image, dim)
        scan_position = get_stage_position(scan, dim)
        if image_position and scan_position and image_position.units == scan_position.units:
            image_positions[dim] = image_position
            scan_positions[dim] = scan_position
    if not {"y", "x"} <= image_positions.keys():
        return None
    return GeometryPair(
        _create_stage_geometry(image, image_positions), _create_stage_geometry(scan, scan_positions)
    )


def _create_stage_geometry(array: xr.DataArray, positions: dict[str, AxisPosition]) -> GridGeometry:
    steps = np.diag([position.step for position in positions.values()])
    origin = [position.first for position in positions.values()]
    is_axis = [dim in array.dims for dim in positions]  # A selected slice has no z axis.
    dims = [dim for dim in positions if dim in array.dims]
    return _create_geometry(array, dims, np.column_stack([steps[:, is_axis], origin]))


def _has_common_stage_origin(image: xr.DataArray, scan: xr.DataArray) -> bool:
    """Return whether the two arrays' stage positions have the same origin.

    Converters between formats drop the origin, so across formats both must state a non-zero one.
    A scan without an origin, as in a store of release 0.3.0, may have had any: it is at 0 only for
    a TIFF image of another shape, which cannot be matched by index. An image without an origin is
    positioned only by coordinates that were sliced or set in Python.
    """
    image_origin = image.attrs.get("stage_origin")
    scan_origin = scan.attrs.get("stage_origin")
    is_same_format = image.attrs.get("format") == scan.attrs.get("format")
    if scan_origin == {}:  # `set_spacing` has replaced the file's spacing.
        return False
    if image_origin is not None and scan_origin is None:
        is_crop = any(image.sizes.get(dim) != scan.sizes.get(dim) for dim in "yx")
        return is_same_format and is_crop and scan.attrs.get("format") == "tiff"
    if image_origin is not None:
        are_both_non_zero = any(image_origin.values()) and any((scan_origin or {}).values())
        return is_same_format or are_both_non_zero
    if scan_origin is not None or not all("x" in array.coords for array in (image, scan)):
        return False
    if "step" not in image["x"].attrs and "step" not in scan["x"].attrs:
        return True
    is_sliced = any(
        get_file_indices(image, dim) != FileIndices(first=0, stride=1)
        for dim in get_spatial_dims(image)
    )
    return is_same_format and is_sliced and "step" in scan["x"].attrs
