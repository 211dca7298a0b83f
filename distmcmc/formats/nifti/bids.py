"""BIDS sidecars of NIfTI images: timing, unit and decay state."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from distmcmc.errors import InputError
from distmcmc.formats.read_errors import wrap_read_errors
from distmcmc.model.decay import HALF_LIVES, get_half_life, parse_half_life
from distmcmc.model.scan import RECONSTRUCTION_REASON, ScanLabels, parse_unit_attributes

type Sidecar = Mapping[str, object]

# After this many half-lives a millionth of the activity remains, so no study is longer.
_MAX_HALF_LIFE_COUNT = 20
_UNKNOWN_VALUES = ("", "n/a", "na", "none", "unknown")
_DICOM_MODALITIES = {"PET": "PT", "PT": "PT", "NM": "NM", "SPECT": "NM"}
# dcm2niix copies DICOM's DecayCorrection, and may omit ImageDecayCorrected.
_DICOM_DECAY_STATES = {"START": True, "ADMIN": True, "NONE": False}
_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


class _TimeUnit(NamedTuple):
    """The unit of a sidecar's times, and a note unless that is the second."""

    seconds: float
    notes: list[str]


def get_sidecar_path(path: Path) -> Path:
    """Return the path of the JSON file that describes the NIfTI image at `path`."""
    uncompressed_path = path.with_suffix("") if path.suffix.lower() == ".gz" else path
    return uncompressed_path.with_suffix(".json")


def read_sidecar(image_path: Path) -> Sidecar:
    """Return the sidecar's fields, except those that it marks as unknown; {} without a sidecar."""
    path = get_sidecar_path(image_path)
    with wrap_read_errors(f"{path} as JSON"):
        fields = json.loads(path.read_bytes()) if path.exists() else {}
    if not isinstance(fields, dict):
        raise InputError(f"{path} is not a JSON object: correct or remove the sidecar.")
    return {
        name: value
        for name, value in fields.items()
        if name == "DecayCorrection" or str(value).strip().lower() not in _UNKNOWN_VALUES
    }


def parse_sidecar(sidecar: Sidecar) -> ScanLabels:
    """Return the sidecar's labels. The keys `starts`, `durations` and `notes` are always set."""
    labels = parse_unit_attributes(sidecar.get("Units"))
    modality = str(sidecar.get("Modality")).strip().upper()
    labels["modality"] = _DICOM_MODALITIES.get(modality)
    if modality in ("PET", "PT", "SPECT") or sidecar.get("ReconMethodName"):
        labels["not_counts"] = RECONSTRUCTION_REASON
    decay_code = str(sidecar.get("DecayCorrection") or "").strip().upper()
    is_corrected = _parse_boolean(sidecar, "ImageDecayCorrected")
    if is_corrected is None:
        is_corrected = _DICOM_DECAY_STATES.get(decay_code)
    half_life_s = _parse_half_life(sidecar)
    starts = _parse_numbers(sidecar, "FrameTimesStart")
    durations = _parse_numbers(sidecar, "FrameDuration")
    unit = _infer_time_unit(starts, durations, half_life_s)
    reference_s = _parse_time(sidecar, "ImageDecayCorrectionTime", unit)
    injection_start_s = _parse_time(sidecar, "InjectionStart", unit)
    if reference_s is None:
        reference_s = {"START": 0.0, "ADMIN": injection_start_s}.get(decay_code)
    return {
        **labels,
        "decay_corrected": is_corrected,
        "half_life_s": half_life_s,
        "notes": unit.notes,
        "starts": None if starts is None else starts * unit.seconds,
        "durations": None if durations is None else durations * unit.seconds,
        # BIDS requires ImageDecayCorrectionTime for uncorrected images too.
        "decay_reference_s": None if is_corrected is False else reference_s,
        "injection_start_s": injection_start_s,
    }


def _parse_numbers(sidecar: Sidecar, field: str) -> np.ndarray | None:
    """Return `field` as a non-empty 1D array of finite numbers, or None if it is absent."""
    if sidecar.get(field, []) == []:
        return None
    try:
        values = np.array(sidecar[field], float).reshape(-1)
    except TypeError, ValueError:
        values = np.empty(0)
    if values.size == 0 or not np.isfinite(values).all():
        raise InputError(
            f"The sidecar's {field} is {str(sidecar[field])[:40]!r}: "
            "write seconds as JSON numbers, with a decimal point and no unit."
        )
    return values


def _parse_time(sidecar: Sidecar, field: str, unit: _TimeUnit) -> float | None:
    """Return the first number of `field`, converted from `unit` to s."""
    values = _parse_numbers(sidecar, field)
    return None if values is None else float(values[0] * unit.seconds)


def _parse_boolean(sidecar: Sidecar, field: str) -> bool | None:
    if field not in sidecar:
        return None
    text = str(sidecar[field]).strip().lower()
    if text not in _BOOLEANS:
        raise InputError(f"The sidecar's {field} is {text[:40]!r}: write true or false.")
    return _BOOLEANS[text]


def _parse_half_life(sidecar: Sidecar) -> float | None:
    """Return the stated half-life in s, checked against the nuclide's, or else the nuclide's."""
    stated_values = _parse_numbers(sidecar, "RadionuclideHalfLife")
    tabulated_s = get_half_life(str(sidecar.get("TracerRadionuclide", "")))
    if stated_values is None or stated_values[0] <= 0:
        return tabulated_s
    stated_s = float(stated_values[0])
    if tabulated_s and not math.isclose(stated_s, tabulated_s, rel_tol=0.05):
        raise InputError(
            f"The sidecar's RadionuclideHalfLife is {stated_s:g} s, but its TracerRadionuclide "
            f"has a half-life of {tabulated_s:g} s: correct one of them."
        )
    return stated_s


def _infer_time_unit(
    starts: np.ndarray | None, durations: np.ndarray | None, half_life_s: float | None
) -> _TimeUnit:
    """Infer ms instead of s if the frames would span more than `_MAX_HALF_LIFE_COUNT`."""
    if not half_life_s or durations is None:
        return _TimeUnit(1.0, [])
    span = durations.sum() if starts is None else np.ptp(starts) + durations[-1]
    half_life_count = span / half_life_s
    if half_life_count <= _MAX_HALF_LIFE_COUNT:
        return _TimeUnit(1.0, [])
    conflict = (
        f"The sidecar's FrameTimesStart and FrameDuration span {span:g} s, which is "
        f"{half_life_count:.0f} half-lives of {half_life_s:g} s"
    )
    # A half-life in minutes causes the same conflict, but is not that of any nuclide in seconds.
    is_tabulated = any(
        math.isclose(half_life_s, parse_half_life(nuclide), rel_tol=0.01) for nuclide in HALF_LIVES
    )
    if not is_tabulated or half_life_count / 1000 > _MAX_HALF_LIFE_COUNT:
        raise InputError(f"{conflict}: write these and RadionuclideHalfLife in seconds.")
    note = f"{conflict}: its times are read as ms, so the span is {span / 1000:g} s."
    return _TimeUnit(1e-3, [note])
