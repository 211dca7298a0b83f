"""Read an Interfile study as a scan."""

import re
from pathlib import Path

import xarray as xr

from distmcmc.errors import InputError
from distmcmc.formats.interfile.geometry import read_geometry, read_spacing
from distmcmc.formats.interfile.header import InterfileHeader
from distmcmc.formats.interfile.layout import check_image_axes, is_reconstructed, read_leading_axes
from distmcmc.formats.interfile.pixels import is_unit_name, read_values
from distmcmc.formats.interfile.timing import read_decay_attributes, read_timing
from distmcmc.model.scan import (
    RECONSTRUCTION_REASON,
    ScanLabels,
    make_scan,
    parse_unit_attributes,
)
from distmcmc.parsing.decoding import decode_text

MAX_HEADER_BYTES = 2**22  # The pixel data may follow in the same file.
HEADER_END_PATTERN = re.compile(rb"!end of interfile", re.IGNORECASE)


def read_interfile(path: Path) -> xr.DataArray:
    """Read the study whose header file is `path`."""
    with path.open("rb") as file:
        header_bytes = HEADER_END_PATTERN.split(file.read(MAX_HEADER_BYTES), maxsplit=1)[0]
    header = InterfileHeader(decode_text(header_bytes))
    check_image_axes(header)
    row_count = header.read_count("matrix size [2]")
    column_count = header.read_count("matrix size [1]")
    if not (row_count and column_count and header.get_text("name of data file")):
        raise InputError(
            f"{path.name} lacks 'matrix size' or 'name of data file': "
            "specify a complete Interfile header."
        )
    sizes = read_leading_axes(header) | {"y": row_count, "x": column_count}
    values = read_values(path, header, sizes)
    metadata = _read_attributes(header) | read_timing(header, sizes)
    notes = []
    for spatial_metadata in (read_spacing(header), read_geometry(header)):
        notes += spatial_metadata.pop("notes", None) or []
        metadata |= spatial_metadata
    metadata = {"notes": notes or None, **metadata}
    return make_scan(values, list(sizes), **metadata)


def _read_attributes(header: InterfileHeader) -> ScanLabels:
    """Read the scan attributes on units, corrections, decay and energy windows."""
    is_reconstruction = is_reconstructed(header)
    unit: str | None = header.get_text(header.select_key("units", "quantification units"))
    if not is_unit_name(unit or ""):
        unit = None if is_reconstruction else "counts"
    attributes = parse_unit_attributes(unit)
    if is_reconstruction:
        attributes["not_counts"] = RECONSTRUCTION_REASON
    else:
        attributes["detector_field"] = True
    decay_attributes = read_decay_attributes(header)
    corrections = []
    if header.get_normalized_text("flood corrected").startswith("y"):
        corrections.append("UNIF")
    if decay_attributes["decay_corrected"]:
        corrections.append("DECY")
    return {
        **attributes,
        "format": "interfile",
        "corrections": corrections,
        **decay_attributes,
        "energy_windows_kev": _read_energy_windows(header),
    }


def _read_energy_windows(header: InterfileHeader) -> list[list[list[float]]] | None:
    """Return one [lower, upper] range in keV for each window, or None if a level is absent."""
    windows = []
    for number in range(1, (header.read_count("number of energy windows") or 1) + 1):
        lower_kev = header.read_number(header.find_indexed_key("energy window lower level", number))
        upper_kev = header.read_number(header.find_indexed_key("energy window upper level", number))
        if lower_kev is None or upper_kev is None:
            return None
        windows.append([[lower_kev, upper_kev]])
    return windows
