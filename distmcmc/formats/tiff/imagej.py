"""The calibration of ImageJ and plain TIFF files: pixel size, origin, frame interval and values."""

from collections.abc import Mapping
from functools import partial

import numpy as np
import tifffile

from distmcmc.errors import InputError
from distmcmc.model.scan import (
    MM_PER_UNIT,
    SECONDS_PER_UNIT,
    PixelArray,
    ScanLabels,
    parse_unit_attributes,
)

# Inches are omitted: dots per inch are a print resolution, not a pixel size in the scene.
_MM_PER_RESOLUTION_UNIT: dict[int, float] = {
    tifffile.RESUNIT.CENTIMETER: 10.0,
    tifffile.RESUNIT.MILLIMETER: 1.0,
}
# Values of the key `cf`, which are the constants of ImageJ's CurveFitter and Calibration classes.
_POLYNOMIAL_CODES = (0, 1, 2, 3)
_EXPONENTIAL_CODE = 4
_POWER_CODE = 5
_NO_FUNCTION_CODE = 20


def parse_calibration(tiff: tifffile.TiffFile, frame_count: int) -> ScanLabels:
    """Return the spacing, origin, timing and unit from the resolution tags and ImageJ's keys."""
    metadata = tiff.imagej_metadata or {}
    spacing_mm = _parse_spacing(tiff.pages.first, metadata)
    seconds_per_unit = SECONDS_PER_UNIT.get(metadata.get("tunit", "sec"), 0)
    interval_s = _get_number(metadata, "finterval", 0) * seconds_per_unit
    labels: ScanLabels = {
        "spacing": spacing_mm,
        "starts": np.arange(frame_count) * interval_s if interval_s else None,
        "axis_calibration": {"z_step_mm": spacing_mm.get("z"), "frame_interval_s": interval_s},
    }
    if any(f"{dim}origin" in metadata for dim in "zyx"):
        if not spacing_mm:
            labels["pixel_spacing"] = dict.fromkeys("zyx", 1.0)
        # ImageJ's origin is the index of the pixel at position 0.
        labels["stage_origin"] = {
            dim: -_get_number(metadata, f"{dim}origin", 0.0) * (spacing_mm.get(dim) or 1.0)
            for dim in "zyx"
        }
    value_unit = metadata.get("vunit", "")
    if "cf" in metadata and str(value_unit).lower() not in ("gray value", "grey value"):
        labels |= parse_unit_attributes(value_unit)
    return labels


def apply_value_calibration(values: PixelArray, metadata: Mapping[str, object]) -> PixelArray:
    """Apply the calibration function, by which ImageJ also stores signed 16-bit integers."""
    code = metadata.get("cf", _NO_FUNCTION_CODE)
    if code == _NO_FUNCTION_CODE or values.dtype.kind == "f":
        return values
    if code not in (*_POLYNOMIAL_CODES, _EXPONENTIAL_CODE, _POWER_CODE):
        raise InputError(
            f"ImageJ's calibration function {code} is not supported: "
            "convert the image to 32-bit in ImageJ, which applies it."
        )
    keys = [key for index in range(5) if (key := f"c{index}") in metadata]
    coefficients = [_get_number(metadata, key, 0) for key in keys]
    if not coefficients or (code not in _POLYNOMIAL_CODES and len(coefficients) != 2):
        raise InputError(
            f"ImageJ's calibration function {code} has {len(coefficients)} coefficients: "
            "calibrate the image again."
        )
    calibrated_values: PixelArray
    if code == _EXPONENTIAL_CODE:
        calibrated_values = coefficients[0] * np.exp(coefficients[1] * values.astype(float))
    elif code == _POWER_CODE:
        calibrated_values = coefficients[0] * values.astype(float) ** coefficients[1]
    else:
        evaluate = partial(np.polynomial.polynomial.polyval, c=np.array(coefficients, float))
        if isinstance(values, np.ndarray):
            calibrated_values = np.asarray(evaluate(values))
        else:
            calibrated_values = values.map_blocks(evaluate)
    return calibrated_values


def _get_number(metadata: Mapping[str, object], key: str, default: float) -> float:
    """Return the value of `key`, or `default`. Raise `InputError` if it is not a number."""
    value = metadata.get(key, default)
    if not isinstance(value, int | float):
        raise InputError(f"ImageJ's {key} is {value!r}, not a number: calibrate the image again.")
    return value


def _parse_spacing(
    page: tifffile.TiffPage, metadata: Mapping[str, object]
) -> dict[str, float | None]:
    """Return the spacing in mm, or {} if the file states no resolution in a unit of length."""
    mm_per_imagej_unit = MM_PER_UNIT.get(str(metadata.get("unit")))
    mm_per_x_unit = mm_per_imagej_unit or _MM_PER_RESOLUTION_UNIT.get(page.resolutionunit)
    if not (mm_per_x_unit and "XResolution" in page.tags and all(page.resolution)):
        return {}
    mm_per_y_unit = MM_PER_UNIT.get(str(metadata.get("yunit")), mm_per_x_unit)
    mm_per_z_unit = MM_PER_UNIT.get(str(metadata.get("zunit")), mm_per_x_unit)
    x_resolution, y_resolution = page.resolution
    # ImageJ omits `spacing` where it is 1.
    slice_step = abs(_get_number(metadata, "spacing", 1 if mm_per_imagej_unit else 0))
    return {
        "z": slice_step * mm_per_z_unit or None,
        "y": mm_per_y_unit / y_resolution,
        "x": mm_per_x_unit / x_resolution,
    }
