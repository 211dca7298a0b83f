"""Decay correction state, decay reference time and injection time of a DICOM series."""

from collections.abc import Sequence

from pydicom import Dataset

from distmcmc.errors import InputError
from distmcmc.formats.dicom.elements import get_items, read_text
from distmcmc.formats.dicom.image_properties import (
    is_reconstructed,
    list_corrections,
    read_correction_factors,
)
from distmcmc.formats.dicom.nuclides import list_half_lives, read_half_life
from distmcmc.formats.dicom.timeline import read_vendor_start_offset
from distmcmc.formats.dicom.timestamps import DAY_S, Timestamp, read_timestamp, wrap_offset
from distmcmc.model.scan import ScanLabels

DECAY_KEYWORDS = ("DecayCorrection", "DecayCorrected", "DecayCorrectionDateTime")
# If an event is older than both limits, its date was changed independently of the series date.
MAX_AGE_S = 30 * DAY_S
MAX_AGE_HALF_LIVES = 20
# An injection may follow time zero by this much, even if the last frame ends earlier.
MAX_INJECTION_DELAY_S = 1800.0
# Nuclides with a longer half-life are commonly imaged days after the injection.
MAX_SAME_DAY_HALF_LIFE_S = 12 * 3600.0


def read_decay_attributes(header: Dataset, time_zero: Timestamp | None, end_s: float) -> ScanLabels:
    """Return the scan attributes on decay, for a scan that ends `end_s` after `time_zero`."""
    notes = []
    half_life_s = read_half_life(header)
    if half_life_s is None and list_half_lives(header):
        notes.append(
            "The file specifies several half-lives: pass --half-life to correct for decay."
        )
    is_corrected = _is_decay_corrected(header)
    decay_correction = header.get("DecayCorrection")
    if is_corrected and decay_correction == "NONE":
        notes.append("DecayCorrection is NONE but CorrectedImage has DECY: treated as corrected.")

    max_age_s = max(MAX_AGE_S, MAX_AGE_HALF_LIVES * (half_life_s or 0))
    injection_time = _read_injection_time(header)
    injection_s = None
    if injection_time and time_zero:
        max_delay_s = min(max(end_s, MAX_INJECTION_DELAY_S), DAY_S / 2)
        injection_s = _compute_event_offset(injection_time, time_zero, max_age_s, max_delay_s)
        dated_offset_s = injection_time.subtract(time_zero)
        if dated_offset_s is None:
            is_ambiguous = (half_life_s or 0) > MAX_SAME_DAY_HALF_LIFE_S
        else:
            is_ambiguous = abs(dated_offset_s - injection_s) > 1
        if is_ambiguous:
            notes.append(
                "The injection date is missing or conflicts with the series date: "
                f"from its time of day, the injection is assumed to be at {injection_s:g} s."
            )

    reference_time = read_timestamp(header, "DecayCorrection")
    if not is_corrected:
        reference_s = None
    elif reference_time and time_zero and reference_time != injection_time:
        reference_s = _compute_event_offset(reference_time, time_zero, max_age_s, DAY_S / 2)
    elif reference_time or decay_correction == "ADMIN":
        reference_s = injection_s
    elif decay_correction == "START":
        vendor_start_s = read_vendor_start_offset(header, time_zero) if time_zero else None
        reference_s = round(vendor_start_s or 0.0, 4)
    else:
        reference_s = None
    return {
        "decay_corrected": is_corrected,
        "decay_reference_s": reference_s,
        "injection_start_s": injection_s,
        "half_life_s": half_life_s,
        "notes": notes,
    }


def validate_common_decay_state(headers: Sequence[Dataset]) -> None:
    """Reject a series unless all images are corrected to the same time, or all are uncorrected."""
    for keyword in DECAY_KEYWORDS:
        if len({read_text(header, keyword) for header in headers}) > 1:
            raise InputError(
                f"The images differ in {keyword}, so their values are not comparable: "
                "export the series with one decay reference, or specify one of the files."
            )


def _is_decay_corrected(header: Dataset) -> bool | None:
    """Return whether the values are decay-corrected after reading, or None if that is unknown.

    It is unknown for a reconstruction that lists no corrections.
    """
    if read_correction_factors(header).get("DECY", 1) != 1:
        return False  # The reader divides by DecayFactor.
    corrections = list_corrections(header)
    if "DECY" in corrections or header.get("DecayCorrection") in ("START", "ADMIN"):
        return True
    is_specified = corrections or header.get("DecayCorrection") or header.get("DecayCorrected")
    return False if is_specified or not is_reconstructed(header) else None


def _read_injection_time(header: Dataset) -> Timestamp | None:
    """Return the injection time, or None unless `header` has exactly one distinct value."""
    local_zone = header.get("TimezoneOffsetFromUTC")
    timestamps = {
        read_timestamp(item, "RadiopharmaceuticalStart", local_zone)
        for item in get_items(header, "RadiopharmaceuticalInformationSequence")
    }
    timestamps.discard(None)
    return timestamps.pop() if len(timestamps) == 1 else None


def _compute_event_offset(
    event_time: Timestamp, time_zero: Timestamp, max_age_s: float, max_delay_s: float
) -> float:
    """Return the seconds from `time_zero` to `event_time`.

    The dates are ignored if they imply an offset outside [-max_age_s, max_delay_s].
    """
    offset_s = event_time.subtract(time_zero)
    if offset_s is None or not -max_age_s <= offset_s <= max_delay_s:
        offset_s = wrap_offset(event_time.seconds - time_zero.seconds, max_delay_s)
    return round(offset_s, 4) + 0.0  # Adding 0.0 normalizes a negative zero.
