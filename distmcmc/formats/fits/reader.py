"""The FITS reader, based on astropy. Rows keep the file's order, in which y increases upwards."""

import json
import math
import re
import warnings
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr
from astropy.io import fits
from astropy.utils.exceptions import AstropyWarning

from distmcmc.errors import InputError
from distmcmc.formats.annotation import Annotation, apply_annotation, validate_annotation
from distmcmc.formats.lazy import (
    MAX_GZIP_RATIO,
    Region,
    check_file_size,
    check_shape,
    load_by_region,
)
from distmcmc.model.scan import (
    LOSSY_COMPRESSION_REASON,
    MM_PER_UNIT,
    SECONDS_PER_UNIT,
    ScanLabels,
    WcsCards,
    drop_singleton_dims,
    make_scan,
    parse_unit_attributes,
)

#: The name of the binary table in which an export stores its annotation.
ANNOTATION_EXTENSION = "DISTMCMC"

_WCS_KEYWORD_PATTERN = re.compile(
    r"(CTYPE|CUNIT|CRPIX|CRVAL|CDELT|CROTA)[12]|(CD|PC)[12]_[12]|PV[12]_\d+"
    r"|(A|B|AP|BP)_(ORDER|\d_\d)|RADESYS|RADECSYS|EQUINOX|LONPOLE|LATPOLE"
)
_CELESTIAL_TYPE_PATTERN = re.compile(r"RA--|DEC-|.LON|.LAT|..LN|..LT")
_ARCSEC_PER_UNIT = {"deg": 3600.0, "degree": 3600.0, "arcmin": 60.0, "arcsec": 1.0, "mas": 1e-3}
_DIMS_BY_AXIS_TYPE = {"TIME": "time", "UTC": "time", "TT": "time", "Z": "z", "GATE": "gate"}
# No name is listed for masks: a MASK extension is 1 at valid pixels in some programs, 0 in others.
_EXTENSION_NAMES_BY_ROLE = {
    "background": ("BACKGROUND", "BKG"),
    "sensitivity": ("EXPOSURE", "EXPMAP", "SENSITIVITY", "FLAT"),
    "psf": ("PSF", "PSF_KERNEL"),
}


class _HduSelection(NamedTuple):
    """The HDU to read, and a note if it was selected by default among several images."""

    hdu_index: int
    notes: list[str] | None = None


def read_fits(path: Path, extension: str | None = None, role: str | None = None) -> xr.DataArray:
    """Read `extension` (a name or number), or the one named for `role`, or the first scan."""
    with (
        warnings.catch_warnings(action="ignore", category=AstropyWarning),
        fits.open(path, memmap=False) as hdus,
    ):
        selection = _select_hdu(hdus, path, extension, role)
        hdu = hdus[selection.hdu_index]
        check_shape(hdu.shape)
        is_tiled = isinstance(hdu, fits.CompImageHDU)
        is_compressed = path.suffix.lower() == ".gz" or is_tiled
        byte_count = math.prod(hdu.shape) * abs(int(_get_number(hdu.header, "BITPIX"))) // 8
        check_file_size(path, byte_count, MAX_GZIP_RATIO if is_compressed else 1)
        header = hdu.header.copy()
        dtype = hdu.section[(slice(0, 1),) * len(hdu.shape)].dtype
        read_region = partial(_read_region, path, selection.hdu_index)
        values = load_by_region(read_region, hdu.shape, dtype, read_all=lambda: hdu.data)
        annotation = _read_annotation(hdus) if selection.hdu_index == 0 else {}
        is_lossy = is_tiled and _is_lossy(path, selection.hdu_index)
    dims = [_get_dim_name(header, axis) for axis in range(values.ndim, 2, -1)] + ["y", "x"]
    wcs_cards = _parse_wcs_cards(header)
    labels: ScanLabels = {"format": "fits", "notes": selection.notes}
    labels |= parse_unit_attributes(header.get("BUNIT"))
    labels["wcs"] = wcs_cards
    labels |= _parse_timing(header, dims, values.shape)
    labels |= _parse_spacing(header, dims, has_wcs=bool(wcs_cards))
    if is_lossy:
        labels |= {"lossy": True, "not_counts": LOSSY_COMPRESSION_REASON}
    scan = make_scan(values, dims, **labels)
    if "wcs" in annotation:  # Other programs update only the header.
        annotation["wcs"] = wcs_cards
    return apply_annotation(drop_singleton_dims(scan, scan.dims[:-2]), annotation)


def _select_hdu(
    hdus: fits.HDUList, path: Path, extension: str | None, role: str | None
) -> _HduSelection:
    names = {
        index: str(hdu.name or index)
        for index, hdu in enumerate(hdus)
        if hdu.is_image and len(getattr(hdu, "shape", ())) >= 2
    }
    if not names:
        raise InputError(
            f"{path.name} contains no image: if it is an event list, bin it into one first."
        )
    listing = ", ".join(list(names.values())[:20])
    if extension is not None:
        for index, name in names.items():
            aliases = (str(index), name.upper(), f"{name.upper()},{hdus[index].ver}")
            if extension.upper().replace(", ", ",") in aliases:
                return _HduSelection(index)
        raise InputError(f"{path.name} has no image {extension!r}: choose one of {listing}.")
    if len(names) == 1:
        return _HduSelection(min(names))
    role_names = _EXTENSION_NAMES_BY_ROLE.get(role or "", ())
    role_indices = [index for index, name in names.items() if name.upper() in role_names]
    if role is not None and len(role_indices) != 1:
        raise InputError(
            f"{path.name} contains the images {listing}: select the {role} image by its name or "
            f"number, as in {path.name}[{names[max(names)]}]."
        )
    auxiliary_names = {name for group in _EXTENSION_NAMES_BY_ROLE.values() for name in group}
    scan_indices = [index for index, name in names.items() if name.upper() not in auxiliary_names]
    index = min(role_indices or scan_indices or names)
    note = (
        f"The file contains the images {listing}; {names[index]} is read. "
        "FILE.fits[NAME] selects another."
    )
    return _HduSelection(index, [note])


def _is_lossy(path: Path, hdu_index: int) -> bool:
    """Return whether a tile-compressed image was quantized, or scaled by HCOMPRESS."""
    header = fits.getheader(path, hdu_index, disable_image_compression=True)
    is_scaled = header["ZCMPTYPE"] == "HCOMPRESS_1" and any(
        name == "SCALE" and _get_number(header, keyword.replace("ZNAME", "ZVAL")) != 0
        for keyword, name in header["ZNAME*"].items()
    )
    has_scale = "ZSCALE" in header or "ZSCALE" in header["TTYPE*"].values()
    return is_scaled or (_get_number(header, "ZBITPIX") < 0 and has_scale)


def _read_annotation(hdus: fits.HDUList) -> Annotation:
    if ANNOTATION_EXTENSION not in hdus:
        return {}
    table = hdus[ANNOTATION_EXTENSION]
    rows = table.data["JSON"] if isinstance(table, fits.BinTableHDU) else []
    if len(rows) == 0:
        raise InputError(
            f"The extension {ANNOTATION_EXTENSION} is not a table with an annotation: "
            "delete it, or export the file again."
        )
    return validate_annotation(json.loads(str(rows[0])))


def _read_region(path: Path, hdu_index: int, region: Region) -> np.ndarray:
    with fits.open(path, memmap=False) as hdus:
        return np.asarray(hdus[hdu_index].section[region])


def _get_number(header: fits.Header, keyword: str, default: float = 0.0) -> float:
    """Return the value of `keyword`, or `default`. Raise `InputError` if it is not a number."""
    value = header.get(keyword, default)
    if not isinstance(value, int | float):
        raise InputError(f"The FITS keyword {keyword} is {value!r}: set it to a number.")
    return value


def _get_dim_name(header: fits.Header, axis: int) -> str | None:
    """Return the standard name of the one-based FITS `axis`, which is 3 or higher."""
    axis_type = str(header.get(f"CTYPE{axis}", "")).upper()
    if axis_type.startswith(("ENER", "WAVE", "FREQ")):
        return "window"
    return _DIMS_BY_AXIS_TYPE.get(axis_type)


def _compute_step(header: fits.Header, axis: int) -> float:
    """Return the pixel size along the one-based FITS `axis`, in its unit; 0 if it is not stated."""
    if axis > 2:
        keyword = f"CD{axis}_{axis}" if f"CD{axis}_{axis}" in header else f"CDELT{axis}"
        return abs(_get_number(header, keyword))
    if any(f"CD{i}_{axis}" in header for i in (1, 2)):
        return math.hypot(*(_get_number(header, f"CD{i}_{axis}") for i in (1, 2)))
    default_scale = float(f"PC{axis}_{axis}" in header)
    components = (
        _get_number(header, f"CDELT{i}", default_scale)
        * _get_number(header, f"PC{i}_{axis}", float(i == axis))
        for i in (1, 2)
    )
    return math.hypot(*components)


def _compute_interval_s(header: fits.Header, axis: int, default_unit: str) -> float:
    """Return the step along the one-based FITS `axis` in s; 0 unless it has a unit of time."""
    unit = header.get(f"CUNIT{axis}", default_unit)
    return _compute_step(header, axis) * SECONDS_PER_UNIT.get(unit, 0)


def _parse_spacing(header: fits.Header, dims: list[str | None], has_wcs: bool) -> ScanLabels:
    """Return the spacings. An axis without one gets pixel indices, which locate a later crop."""
    spacing_mm = {}
    spacing_arcsec = {}
    spacing_px = {}
    for axis, dim in enumerate(reversed(dims), 1):
        name = dim or "z"
        unit = str(header.get(f"CUNIT{axis}", "")).lower()
        step = _compute_step(header, axis)
        if not unit and _CELESTIAL_TYPE_PATTERN.match(str(header.get(f"CTYPE{axis}", ""))):
            unit = "deg"
        if step and unit in MM_PER_UNIT:
            spacing_mm[name] = step * MM_PER_UNIT[unit]
        elif step and axis <= 2 and unit in _ARCSEC_PER_UNIT:
            spacing_arcsec[name] = step * _ARCSEC_PER_UNIT[unit]
        elif axis <= 2 and has_wcs:
            spacing_px[name] = 1.0
    labels: ScanLabels = {
        "spacing": spacing_mm,
        "arcsec_spacing": spacing_arcsec,
        "pixel_spacing": spacing_px,
    }
    if None in dims:
        unnamed_axis = len(dims) - dims.index(None)
        labels["axis_calibration"] = {
            "z_step_mm": spacing_mm.get("z"),
            "frame_interval_s": _compute_interval_s(header, unnamed_axis, default_unit=""),
        }
    return labels


def _parse_wcs_cards(header: fits.Header) -> WcsCards | None:
    cards = {key: header[key] for key in header if _WCS_KEYWORD_PATTERN.fullmatch(key)}
    if not cards and ("LTV1" in header or "LTV2" in header):
        # IRAF's physical coordinates locate a crop in its parent image.
        for axis in 1, 2:
            scale = _get_number(header, f"LTM{axis}_{axis}", 1.0)
            if scale == 0:
                raise InputError(f"The FITS keyword LTM{axis}_{axis} is 0: correct or delete it.")
            cards[f"CRPIX{axis}"] = header.get(f"LTV{axis}", 0.0)
            cards[f"CDELT{axis}"] = 1 / scale
    return {
        key: value for key, value in cards.items() if isinstance(value, str | int | float)
    } or None


def _parse_timing(
    header: fits.Header, dims: list[str | None], shape: tuple[int, ...]
) -> ScanLabels:
    """Return the frame starts of a time axis, or else the exposure time."""
    if "time" in dims:
        time_index = dims.index("time")
        interval_s = _compute_interval_s(header, len(dims) - time_index, default_unit="s")
        return {"starts": np.arange(shape[time_index]) * interval_s if interval_s else None}
    for keyword in "EXPOSURE", "EXPTIME", "LIVETIME":
        duration_s = header.get(keyword)
        if isinstance(duration_s, int | float) and duration_s > 0:
            return {"duration_s": duration_s}
    return {}
