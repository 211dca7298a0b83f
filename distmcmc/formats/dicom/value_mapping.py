"""The mapping from a frame's stored values to real-world values, and their unit."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.pixels import apply_modality_lut

from distmcmc.errors import InputError
from distmcmc.formats.dicom.elements import (
    PrivateBlock,
    get_first_item,
    get_items,
    get_values,
    read_number,
    read_private_text,
    read_text,
)
from distmcmc.formats.dicom.image_properties import NO_UNITS, UNITS_BY_CODE

# The offsets in Philips' private block of the factors from CNTS to each unit, by preference.
PHILIPS_FACTOR_OFFSETS = {"Bq/ml": 0x09, "SUV": 0x00}
PHILIPS_BLOCK = PrivateBlock(0x7053, "Philips PET Private Group", "PHILIPS")

type PixelValues = NDArray[np.integer | np.floating]


class ValueMapping(NamedTuple):
    """The mapping `lookup(stored_values) * slope + intercept`, to `units` (None if unknown)."""

    slope: float = 1.0
    intercept: float = 0.0
    units: str | None = None
    lookup: Callable[[PixelValues], PixelValues] | None = None

    @property
    def is_identity(self) -> bool:
        """Whether the mapping leaves the stored values unchanged."""
        return self.slope == 1 and self.intercept == 0 and self.lookup is None


class _StoredRange(NamedTuple):
    """The first and the last stored value that a mapping covers. None if absent."""

    first: float | None
    last: float | None


def read_value_mapping(header: Dataset) -> ValueMapping:
    """Select one of the mappings in a frame's `header`.

    Each starts from the stored values, so they are alternatives and are never chained.
    """
    modality_mapping = _read_modality_mapping(header)
    candidates = _read_real_world_mappings(header, modality_mapping.units)
    candidates += _read_philips_mappings(header, modality_mapping)
    mapping = min([*candidates, modality_mapping], key=_rank_mapping)
    if mapping.is_identity and mapping.units == NO_UNITS:
        return ValueMapping()  # Unscaled values may still be counts.
    return mapping


def _rank_mapping(mapping: ValueMapping) -> tuple[bool, bool, bool]:
    """Return a sort key: Bq/ml first, then calibrated units, and identities (placeholders) last."""
    is_uncalibrated = mapping.units in (None, "counts", NO_UNITS)
    return mapping.units != "Bq/ml", is_uncalibrated, mapping.is_identity


def _read_modality_mapping(header: Dataset) -> ValueMapping:
    """Read the rescale slope and intercept, or the modality LUT that replaces them."""
    lut = get_first_item(header, "ModalityLUTSequence")
    codes = (
        read_text(header, "Units"),
        read_text(header, "RescaleType"),
        read_text(lut, "ModalityLUTType"),
    )
    units = next((UNITS_BY_CODE[code] for code in codes if code in UNITS_BY_CODE), None)
    if lut:
        return ValueMapping(units=units, lookup=partial(apply_modality_lut, ds=header))
    slope = read_number(header, "RescaleSlope")
    # PET scales each slice to its maximum, so 0 is an empty slice. Elsewhere it is a placeholder.
    if slope is None or (slope == 0 and header.get("Modality") != "PT"):
        slope = 1.0
    return ValueMapping(slope, read_number(header, "RescaleIntercept") or 0.0, units)


def _read_philips_mappings(header: Dataset, rescale: ValueMapping) -> list[ValueMapping]:
    """Read the private factors that apply after `rescale`. A factor of 0 means uncalibrated."""
    if header.get("Units") != "CNTS":
        return []
    mappings = []
    for units, offset in PHILIPS_FACTOR_OFFSETS.items():
        factor_text = read_private_text(header, PHILIPS_BLOCK, offset)
        try:
            factor = float(factor_text or 0)
        except ValueError:
            raise InputError(
                f"Philips' private scale factor to {units} is {factor_text[:20]!r}, but must be a "
                "number: export the image again."
            ) from None
        if factor > 0:
            slope = rescale.slope * factor
            mappings.append(ValueMapping(slope, rescale.intercept * factor, units, rescale.lookup))
    return mappings


def _read_real_world_mappings(header: Dataset, default_units: str | None) -> list[ValueMapping]:
    """Return one mapping for each unit. Items of one unit map different ranges of stored values."""
    items_by_units: dict[str | None, list[Dataset]] = {}
    for item in get_items(header, "RealWorldValueMappingSequence"):
        if read_number(item, "RealWorldValueSlope") is not None or "RealWorldValueLUTData" in item:
            items_by_units.setdefault(_read_units(item) or default_units, []).append(item)
    mappings = []
    for units, items in items_by_units.items():
        ranges = {_read_stored_range(item) for item in items}
        slope = read_number(items[0], "RealWorldValueSlope")
        if len(ranges) > 1 or slope is None or "RealWorldValueLUTData" in items[0]:
            mappings.append(ValueMapping(units=units, lookup=partial(_apply_by_range, items)))
        else:
            # Files omit or misstate the range of a single linear mapping, so it is not enforced.
            intercept = read_number(items[0], "RealWorldValueIntercept") or 0.0
            mappings.append(ValueMapping(slope, intercept, units))
    return mappings


def _read_units(item: Dataset) -> str | None:
    code = get_first_item(item, "MeasurementUnitsCodeSequence")
    value = read_text(code, "CodeValue") or read_text(code, "LongCodeValue")
    if value in UNITS_BY_CODE:
        return UNITS_BY_CODE[value]
    return value[:32] if value and code.get("CodingSchemeDesignator") == "UCUM" else None


def _read_stored_range(item: Dataset) -> _StoredRange:
    prefix = "DoubleFloat" if "DoubleFloatRealWorldValueFirstValueMapped" in item else ""
    return _StoredRange(
        first=read_number(item, f"{prefix}RealWorldValueFirstValueMapped"),
        last=read_number(item, f"{prefix}RealWorldValueLastValueMapped"),
    )


def _apply_by_range(items: list[Dataset], stored_values: PixelValues) -> PixelValues:
    """Map each stored value with the first of `items` whose range contains it."""
    from highdicom.pm import RealWorldValueMapping
    from pydicom.sr.codedict import codes

    values = np.empty(stored_values.shape)
    is_unmapped = np.ones(stored_values.shape, bool)
    for item in items:
        first, last = _read_stored_range(item)
        if first is None or last is None:
            continue
        is_selected = is_unmapped & (stored_values >= first) & (stored_values <= last)
        if not is_selected.any():
            continue
        lut_data = [float(value) for value in get_values(item, "RealWorldValueLUTData")] or None
        mapping = RealWorldValueMapping(
            lut_label="",
            lut_explanation="",
            unit=codes.UCUM.NoUnits,
            value_range=(int(first), int(last)) if lut_data else (first, last),
            slope=None if lut_data else item.RealWorldValueSlope,
            intercept=None if lut_data else item.get("RealWorldValueIntercept"),
            lut_data=lut_data,
        )
        # An int16 value minus a negative first value could overflow.
        selected_values = stored_values[is_selected].astype(np.result_type(stored_values, np.int64))
        values[is_selected] = mapping.apply(selected_values)
        is_unmapped &= ~is_selected
    if is_unmapped.any():
        raise InputError(
            f"The stored value {stored_values[is_unmapped][0]} is outside the ranges of the file's "
            "RealWorldValueMappingSequence: export the image again."
        )
    return values
