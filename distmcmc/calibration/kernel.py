"""Conversion of the image of a point source into a convolution kernel on a scan's grid."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xarray as xr

from distmcmc.calibration.inputs import ensure_scan
from distmcmc.calibration.offset import remove_flat_offset
from distmcmc.calibration.resampling import compute_centroid, resample_axis
from distmcmc.config.data import ImageSource
from distmcmc.errors import InputError
from distmcmc.formats.axes import Spacing, has_unnamed_axes, name_axes, set_spacing
from distmcmc.formats.read_errors import wrap_read_errors
from distmcmc.formats.sources import open_source
from distmcmc.model.scan import describe_grid, get_spacing_arcsec, get_spacing_mm, get_spatial_dims
from distmcmc.parsing.values import parse_spacing

Origin = str | Sequence[float] | None

MAX_PIXELS = 2**24
# Of the peak. A more negative value is not noise from a background subtraction.
MAX_NEGATIVE_FRACTION = 0.1
SPACING_TOLERANCE = 5e-3  # Relative, because headers round the pixel size.
MIN_REPORTED_CENTROID_OFFSET_PX = 0.05


@dataclass(frozen=True, eq=False)
class Kernel:
    """A measured PSF on a scan's grid, for `counts = values conv activity`.

    Attributes
    ----------
    values
        Non-negative, with the scan's spatial axes, odd axis lengths, the origin at the centre and a
        sum of 1.
    description
        A summary of the origin, of any offset that was removed, and of any resampling.
    """

    values: np.ndarray
    description: str


class _KernelOrigin(NamedTuple):
    position: np.ndarray  # A fractional index along each axis.
    description: str


class _ZoomFactors(NamedTuple):
    zoom_by_dim: dict[str, float]  # The PSF's pixel size over the scan's.
    notes: list[str]


def read_kernel(
    source: ImageSource, scan: ImageSource, *, origin: Origin = None, spacing: Spacing = None
) -> Kernel:
    """Read the image of a point source as a PSF for `scan`.

    Parameters
    ----------
    source
        A path or an array, with the scan's spatial axes.
    scan
        A path, an array, or a result of `distmcmc.read`. Only its grid is used.
    origin
        The position of the point in `source`: "centre", "centroid", "peak", or indices from 0 such
        as (22, 23.5) or "22,23.5". The default is the centre if all axis lengths are odd, and
        either the peak is there or no length exceeds 3. Otherwise it is the centroid.
    spacing
        The pixel size of `source` in mm, if its header has none or a wrong one.

    Returns
    -------
    Kernel
        The PSF, without a flat offset or negative values, resampled to the scan's pixel size.

    Raises
    ------
    InputError
        If `source` has other axes than `scan`, non-finite values or no positive peak, or if
        `origin` or `spacing` is invalid.
    """
    scan = ensure_scan(scan)
    dims = get_spatial_dims(scan)
    image = set_spacing(_open_psf_image(source, scan), parse_spacing(spacing, "--psf-spacing"))
    measured_values = _load_values(image)
    values, offset_level = remove_flat_offset(measured_values)
    if values.sum() <= 0:
        raise InputError(
            f"The PSF has no source above its flat offset of {offset_level:.4g}: "
            "use the image of a brighter point source."
        )
    notes = []
    if offset_level:
        fraction = offset_level * measured_values.size / measured_values.sum()
        notes.append(
            f"flat offset of {offset_level:.4g} removed ({fraction:.0%} of the image's sum)"
        )
    elif values.min() < 0:
        notes.append("negative noise removed")
    values = _remove_negative_values(values / values.max())

    position, origin_description = _locate_origin(values, origin)
    centroid_offset = np.linalg.norm(compute_centroid(values) - position)
    if centroid_offset >= MIN_REPORTED_CENTROID_OFFSET_PX:
        notes.insert(0, f"centroid {centroid_offset:.2f} px from it")
    zoom_by_dim, zoom_notes = _compute_zoom_factors(image, scan, spacing is not None)
    for axis, dim in enumerate(dims):
        values = resample_axis(values, axis, position[axis], zoom_by_dim[dim], scan.sizes[dim] - 1)
    values = _trim_zero_border(values)

    coordinates = (f"{dim} {round(index, 2):g}" for dim, index in zip(dims, position, strict=True))
    description = [
        f"measured, {_format_shape(image.shape)} px",
        f"origin at {', '.join(coordinates)} ({origin_description})",
        *notes,
        *zoom_notes,
        f"used as {_format_shape(values.shape)} px",
    ]
    return Kernel(values / values.sum(), "; ".join(description))


def _format_shape(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))


def _open_psf_image(source: ImageSource, scan: xr.DataArray) -> xr.DataArray:
    """Open `source` lazily, with the spatial axes of `scan` in the same order."""
    dims = get_spatial_dims(scan)
    image = open_source(source, role="psf")
    if has_unnamed_axes(image):
        while image.ndim > len(dims) and image.shape[0] == 1:
            image = image[0]
        if image.ndim == len(dims):
            image = name_axes(image, ",".join(dims))
        elif image.ndim == 2:
            image = name_axes(image, "yx")
    image = image.squeeze([dim for dim in image.dims if dim not in dims and image.sizes[dim] == 1])
    if "z" not in image.dims and scan.sizes.get("z") == 1:
        image = image.expand_dims("z")
    if set(image.dims) != set(dims):
        hint = " (one slice deep, to blur within slices only)" if image.ndim < len(dims) else ""
        raise InputError(
            f"The PSF ({describe_grid(image)}) does not have the scan's spatial axes: "
            f"use one image with the axes {', '.join(dims)}{hint}."
        )
    return image.transpose(*dims)


def _load_values(image: xr.DataArray) -> np.ndarray:
    """Load the pixels of `image` as float64, and validate them as a PSF."""
    if not 0 < image.size <= MAX_PIXELS:
        raise InputError(
            f"The PSF has {image.size:,} pixels: use a crop of 1 to {MAX_PIXELS:,} around it."
        )
    with wrap_read_errors("the PSF's pixels"):
        values = np.asarray(image, float)
    if invalid_count := np.count_nonzero(~np.isfinite(values)):
        raise InputError(
            f"The PSF is NaN or infinite in {invalid_count:,} of its pixels: set them to 0."
        )
    if values.sum() <= 0:
        raise InputError(
            f"The PSF's sum is {values.sum():.4g}, which is not positive: use the image of a point "
            "source."
        )
    if (relative_minimum := values.min() / values.max()) < -MAX_NEGATIVE_FRACTION:
        raise InputError(
            f"The PSF's minimum is {relative_minimum:.0%} of its peak: use an image of a point "
            "source without sharpening, or subtract less background."
        )
    return values


def _remove_negative_values(values: np.ndarray) -> np.ndarray:
    """Zero the negative values, and an equal mass of the smallest positive ones.

    Clipping alone would leave a positive offset.
    """
    sorted_values = np.sort(values, axis=None)
    threshold = sorted_values[np.argmax(sorted_values.cumsum() > 0)]
    return np.where(values >= threshold, values, 0.0)


def _locate_origin(values: np.ndarray, origin: Origin) -> _KernelOrigin:
    """Resolve the `origin` argument of `read_kernel` to a position in `values`."""
    shape = np.array(values.shape)
    centre = (shape - 1) // 2
    if origin is None:
        is_centred = (shape % 2).all() and (shape.max() <= 3 or values[*centre] == values.max())
        origin = "centre" if is_centred else "centroid"
    position_by_name = {
        "centre": centre.astype(float),
        "centroid": compute_centroid(values),
        "peak": compute_centroid(values == values.max()),
    }
    if isinstance(origin, str):
        name = origin.strip().lower().replace("center", "centre")
        if name in position_by_name:
            return _KernelOrigin(position_by_name[name], f"its {name}")
    try:
        position = np.array(origin.split(",") if isinstance(origin, str) else origin, float)
    except TypeError, ValueError:
        position = np.empty(0)
    if position.shape != shape.shape or not ((position >= 0) & (position <= shape - 1)).all():
        raise InputError(
            f"The PSF's origin {origin!r} is invalid: specify centre, centroid, peak, or "
            f"{len(shape)} indices from 0 within its {_format_shape(values.shape)} pixels, with a "
            "point for decimals."
        )
    return _KernelOrigin(position, "as specified")


def _compute_zoom_factors(
    image: xr.DataArray, scan: xr.DataArray, is_spacing_explicit: bool
) -> _ZoomFactors:
    """Compare the pixel sizes of the PSF `image` and of `scan`, in mm or in arcsec."""
    zoom_by_dim = dict.fromkeys(get_spatial_dims(scan), 1.0)
    notes = []
    for unit, get_spacing in (("mm", get_spacing_mm), ("arcsec", get_spacing_arcsec)):
        for dim, psf_spacing in get_spacing(image).items():
            scan_spacing = get_spacing(scan)[dim]
            if not psf_spacing:
                continue
            if scan_spacing and abs(psf_spacing / scan_spacing - 1) > SPACING_TOLERANCE:
                zoom_by_dim[dim] = psf_spacing / scan_spacing
                notes.append(f"{dim} resampled from {psf_spacing:.4g} to {scan_spacing:.4g} {unit}")
            elif not scan_spacing and image.sizes[dim] > 1:
                if is_spacing_explicit:
                    raise InputError(
                        f"The PSF has a pixel size, but the scan has none in {unit} along {dim}: "
                        "specify the scan's with --spacing."
                    )
                notes.append(
                    f"its {psf_spacing:.4g} {unit} along {dim} taken as one pixel of the scan"
                )
    return _ZoomFactors(zoom_by_dim, notes)


def _trim_zero_border(values: np.ndarray) -> np.ndarray:
    """Remove the border that is 0 up to rounding, symmetrically about the centre."""
    if not values.any():
        raise InputError(
            "Every non-zero pixel of the PSF is further from its origin than the scan is wide: "
            "check --psf-origin and the pixel sizes."
        )
    values = np.where(values > 1e-12 * values.max(), values, 0.0)
    centre = np.array(values.shape) // 2
    radius = np.abs(np.argwhere(values) - centre).max(axis=0)
    return values[tuple(map(slice, centre - radius, centre + radius + 1, strict=True))]
