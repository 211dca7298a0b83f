"""Scan attributes from DICOM frame headers.

Attributes are copied by allowlist, so that a scan contains no identifying data.
"""

import re
from collections.abc import Sequence

from pydicom import Dataset

from distmcmc.errors import InputError
from distmcmc.formats.dicom.decay import read_decay_attributes, validate_common_decay_state
from distmcmc.formats.dicom.elements import read_text
from distmcmc.formats.dicom.image_properties import (
    NO_UNITS,
    compute_total_correction_factor,
    is_lossy,
    is_reconstructed,
    list_corrections,
    read_image_type,
)
from distmcmc.formats.dicom.pixels import Frame
from distmcmc.formats.dicom.timestamps import Timestamp
from distmcmc.model.scan import LOSSY_COMPRESSION_REASON, RECONSTRUCTION_REASON, ScanLabels


def read_scan_attributes(frames: Sequence[Frame], time_zero: Timestamp | None) -> ScanLabels:
    """Return the attributes of the scan that consists of `frames`, without geometry and timing."""
    distinct_units = {frame.mapping.units for frame in frames} - {None}
    if len(distinct_units) > 1:
        raise InputError(
            f"The images differ in their unit ({', '.join(sorted(map(str, distinct_units)))}): "
            "export the series again in one unit."
        )
    distinct_headers = {id(frame.header): frame.header for frame in frames}
    validate_common_decay_state(list(distinct_headers.values()))
    header = frames[0].header
    end_s = max((frame.start_s or 0.0) + (frame.duration_s or 0.0) for frame in frames)
    value_attributes = _read_value_attributes(header, next(iter(distinct_units), None))
    return value_attributes | read_decay_attributes(header, time_zero, end_s)


def _read_value_attributes(header: Dataset, units: str | None) -> ScanLabels:
    """Return the attributes that describe pixel values in `units`, except those on decay."""
    corrections = list_corrections(header)
    modality = header.get("Modality")
    correction_factor = compute_total_correction_factor(header)
    not_counts_reason = _get_not_counts_reason(header, units, corrections)
    if units == NO_UNITS:
        units = None
    return {
        "format": "dicom",
        "modality": modality if modality in ("NM", "PT") else None,
        "image_type": read_image_type(header),
        "units": units or (None if not_counts_reason else "counts"),
        "not_counts": not_counts_reason,
        "lossy": is_lossy(header) or None,
        "corrections": corrections,
        "undone_factor": None if correction_factor == 1 else correction_factor,
        "detector_field": True if modality == "NM" and not is_reconstructed(header) else None,
    }


def _get_not_counts_reason(
    header: Dataset, units: str | None, corrections: list[str]
) -> str | None:
    """Return why the values are not Poisson counts, or None if the header does not exclude it."""
    if is_lossy(header):
        return LOSSY_COMPRESSION_REASON
    if is_reconstructed(header):
        return RECONSTRUCTION_REASON + ("" if units in (None, NO_UNITS) else f" in {units}")
    modality = read_text(header, "Modality") or "NM"
    if modality not in ("NM", "OT") and re.fullmatch("[A-Z]{2,8}", modality):
        return f"its modality is {modality}"
    if units == NO_UNITS:
        return "its values have no unit"
    if units not in (None, "counts"):
        return f"its unit is {units}"
    if "SCAT" in corrections:
        return "scatter was subtracted from it"
    return "it was corrected for attenuation" if "ATTN" in corrections else None
