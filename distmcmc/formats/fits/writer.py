"""The FITS writer, based on astropy: float32, with world coordinates and a table of frames."""

import itertools
import json
import textwrap
from pathlib import Path

from astropy.io import fits

from distmcmc.formats.annotation import get_wcs_cards
from distmcmc.formats.export_image import (
    ExportImage,
    compute_xyz_to_lps,
    convert_to_ascii,
    load_small_slabs,
)
from distmcmc.formats.fits.reader import ANNOTATION_EXTENSION
from distmcmc.formats.patient_geometry import compute_lps_affine

_FITS_UNIT_NAMES = {"counts": "count", "counts/s": "count/s"}
_ATTRIBUTES_BY_KEYWORD = {
    "TSTART": "start_s",
    "EXPOSURE": "duration_s",
    "DECAYCOR": "decay_corrected",
    "DECAYREF": "decay_reference_s",
    "INJSTART": "injection_start_s",
    "HALFLIFE": "half_life_s",
}
_MAX_STRING_LENGTH = 68
_MAX_COMMENT_LENGTH = 72


def write_fits(image: ExportImage, path: Path) -> list[str]:
    """Write `image` to `path` in bounded memory, and return notes for the user."""
    notes = []
    if "wcs" in image.scan.attrs and get_wcs_cards(image.scan) is None:
        notes.append("The scan was flipped or subsampled, so its world coordinates are omitted.")
    with fits.StreamingHDU(str(path), _create_header(image, notes)) as stream:
        for slab in load_small_slabs(image.scan.data):
            stream.write(slab.astype(">f4"))
    times_s = {"START": image.frame_starts_s, "DURATION": image.frame_durations_s}
    time_columns = [
        fits.Column(name, "D", "s", array=values)
        for name, values in times_s.items()
        if values is not None
    ]
    annotation = json.dumps(image.create_metadata())
    annotation_column = fits.Column("JSON", f"{len(annotation)}A", array=[annotation])
    with fits.open(path, mode="append") as hdus:
        if time_columns:
            hdus.append(fits.BinTableHDU.from_columns(time_columns, name="FRAMES"))
        hdus.append(fits.BinTableHDU.from_columns([annotation_column], name=ANNOTATION_EXTENSION))
    return notes


def _create_header(image: ExportImage, notes: list[str]) -> fits.Header:
    axes = {str(dim): axis for axis, dim in enumerate(reversed(image.scan.dims), 1)}
    units = image.units and _FITS_UNIT_NAMES.get(image.units, image.units)
    cards: dict[str, object] = {"SIMPLE": True, "BITPIX": -32, "NAXIS": len(axes)}
    cards |= {f"NAXIS{axis}": image.scan.sizes[dim] for dim, axis in axes.items()}
    cards |= {
        "EXTEND": True,
        "OBJECT": image.title,
        "BUNIT": units and convert_to_ascii(units)[:_MAX_STRING_LENGTH],
        "CONVERGE": image.is_converged,
        "APPROX": image.is_approximate,
    }
    cards |= {key: image.scan.attrs.get(name) for key, name in _ATTRIBUTES_BY_KEYWORD.items()}
    cards |= _create_patient_cards(image, axes) | _create_world_cards(image, axes)
    header = fits.Header([(key, value) for key, value in cards.items() if value is not None])
    description = convert_to_ascii(image.format_description(notes))
    for line in textwrap.wrap(description, _MAX_COMMENT_LENGTH):
        header.add_comment(line)
    return header


def _create_world_cards(image: ExportImage, axes: dict[str, int]) -> dict[str, object]:
    """Create the primary WCS: the input's own for y and x if it has one, and otherwise linear."""
    input_cards = get_wcs_cards(image.scan) or {}
    # Readers ignore CDELT in a header that has a CD matrix.
    has_cd_matrix = any(key.startswith(("CD1_", "CD2_")) for key in input_cards)
    cards: dict[str, object] = dict(input_cards)
    for dim, axis in axes.items():
        if input_cards and dim in ("y", "x"):
            continue
        linear_axis = image.get_linear_axis(dim)
        if linear_axis is None:  # An axis without a unit is in pixels or frames.
            cards[f"CTYPE{axis}"] = "FRAME" if dim == "time" else dim.upper()
            cards[f"CUNIT{axis}"] = ""
        else:
            cards[f"CTYPE{axis}"] = dim.upper()
            cards[f"CUNIT{axis}"] = "s" if dim == "time" else "mm"
        cards[f"CRPIX{axis}"] = 1.0
        cards[f"CRVAL{axis}"] = linear_axis.first if linear_axis else 0.0
        step = linear_axis.step if linear_axis else None
        cards |= {f"CD{axis}_{axis}": step or 1.0} if has_cd_matrix else {f"CDELT{axis}": step}
    return cards


def _create_patient_cards(image: ExportImage, axes: dict[str, int]) -> dict[str, object]:
    """Create the alternative WCS "P", in LPS mm. A plane's normal is an additional WCS axis."""
    matrix = compute_xyz_to_lps(image.scan)
    if matrix is None or compute_lps_affine(image.scan) is None:
        return {}
    additional_axes = itertools.count(len(axes) + 1)
    spatial_axes = [axes.get(dim) or next(additional_axes) for dim in "xyz"]
    cards: dict[str, object] = {"WCSAXESP": next(additional_axes) - 1, "WCSNAMEP": "DICOM LPS"}
    for i, axis_type, row in zip(spatial_axes, ("LEFT", "BACK", "HEAD"), matrix, strict=True):
        cards[f"CTYPE{i}P"] = axis_type
        cards[f"CUNIT{i}P"] = "mm"
        cards[f"CRPIX{i}P"] = 1.0
        cards[f"CRVAL{i}P"] = row[3]
        cards |= {f"PC{i}_{j}P": step for j, step in zip(spatial_axes, row[:3], strict=True)}
    return cards
