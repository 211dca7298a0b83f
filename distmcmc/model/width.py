"""Parsing of the FWHM of a Gaussian PSF."""

import re
from collections.abc import Mapping

from distmcmc.errors import InputError
from distmcmc.model.psf import FWHM_PER_SIGMA
from distmcmc.parsing.values import reject_decimal_comma

# Not astropy.units, whose import would add about 0.2 s to every run.
_MM_PER_UNIT = {"mm": 1.0, "cm": 10.0, "um": 1e-3, "µm": 1e-3, "μm": 1e-3, "nm": 1e-6}
_PIXEL_UNITS = ("px", "pixel", "pixels")
_WIDTH_PATTERN = re.compile(
    r"\s*(?P<value>(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(?P<unit>[^\W\d]*)\s*"
)
_EXAMPLES = "such as 7.5mm, 3.1px or 9,7,7mm"

#: A larger sigma, in pixels, almost certainly comes from a wrong unit.
MAX_SIGMA_PX = 50.0


def convert_fwhm_to_sigma_px(
    fwhm: object, spacing_mm: Mapping[str, float | None]
) -> dict[str, float]:
    """Convert a FWHM such as "9,7,7mm" to the sigma in pixels along each axis of `spacing_mm`.

    `fwhm` has one width, or one for each axis. A width without a unit has that of the last width.
    """
    matches = [_WIDTH_PATTERN.fullmatch(token) for token in str(fwhm).lower().split(",")]
    widths = [match for match in matches if match]
    if len(widths) < len(matches) or not widths[-1]["unit"]:
        raise InputError(f"The FWHM {str(fwhm)!r} is not a width with a unit, {_EXAMPLES}.")
    if len(widths) not in (1, len(spacing_mm)):
        raise InputError(
            f"The FWHM {fwhm!r} has {len(widths)} widths: specify one, or one for each of "
            f"{', '.join(spacing_mm)}, with a point for decimals, {_EXAMPLES}."
        )
    reject_decimal_comma(str(fwhm), "--fwhm")
    default_unit = widths[-1]["unit"]
    if len(widths) == 1:
        widths *= len(spacing_mm)
    sigma_px = {}
    for axis, width in zip(spacing_mm, widths, strict=True):
        pixels_per_unit = _get_pixels_per_unit(
            width["unit"] or default_unit, axis, spacing_mm[axis]
        )
        sigma_px[axis] = float(width["value"]) * pixels_per_unit / FWHM_PER_SIGMA
        if sigma_px[axis] > MAX_SIGMA_PX:
            raise InputError(
                f"The FWHM is {sigma_px[axis] * FWHM_PER_SIGMA:.4g} pixels along {axis}, above the "
                f"limit of {MAX_SIGMA_PX * FWHM_PER_SIGMA:.0f}: check its unit, or bin the scan."
            )
    return sigma_px


def _get_pixels_per_unit(unit: str, axis: str, spacing_mm: float | None) -> float:
    if unit in _PIXEL_UNITS:
        return 1.0
    if unit not in _MM_PER_UNIT:
        raise InputError(f"The FWHM has the unknown unit {unit!r}: use px, mm, cm, um or nm.")
    if spacing_mm is None:
        raise InputError(
            f"The FWHM is in {unit}, but the scan has no pixel size along {axis}: "
            "specify the FWHM in px, or the pixel size with --spacing."
        )
    return _MM_PER_UNIT[unit] / spacing_mm
