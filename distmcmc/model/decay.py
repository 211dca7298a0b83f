"""Radionuclide half-lives, and the decay of activity over the frames of a study."""

import math
import re
from typing import TYPE_CHECKING

import numpy as np

from distmcmc.errors import InputError
from distmcmc.parsing.values import convert_to_builtin

if TYPE_CHECKING:
    import xarray as xr

# Not astropy.units, whose import would add about 0.2 s to every run.
_SECONDS_PER_UNIT = {"s": 1.0, "min": 60.0, "h": 3600.0, "d": 86400.0}
_DURATION_PATTERN = re.compile(
    r"\s*(?P<value>(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d\d?)?)\s*(?P<unit>s|min|h|d)?\s*"
)
_AMBIGUOUS_COMMA_PATTERN = re.compile(r"[1-9]\d{0,2},\d{3}\s*[a-z]*")

#: Half-lives to three or four significant digits, which exceeds the precision of any study.
HALF_LIVES = {
    "C-11": "20.36min",
    "N-13": "9.97min",
    "O-14": "70.6s",
    "O-15": "122.2s",
    "F-18": "109.7min",
    "Na-22": "950d",
    "K-38": "7.64min",
    "Cr-51": "27.7d",
    "Mn-52": "5.59d",
    "Co-57": "271.8d",
    "Cu-60": "23.7min",
    "Cu-61": "3.34h",
    "Cu-62": "9.67min",
    "Cu-64": "12.70h",
    "Cu-67": "61.8h",
    "Ga-66": "9.49h",
    "Ga-67": "3.262d",
    "Ga-68": "67.7min",
    "Ge-68": "271d",
    "Se-75": "119.8d",
    "Br-76": "16.2h",
    "Kr-81m": "13.1s",
    "Rb-82": "75.5s",
    "Y-86": "14.74h",
    "Sr-89": "50.6d",
    "Zr-89": "78.4h",
    "Y-90": "64.0h",
    "Tc-94m": "52.0min",
    "Tc-99m": "6.007h",
    "In-111": "2.805d",
    "In-113m": "99.5min",
    "I-123": "13.22h",
    "I-124": "4.176d",
    "I-125": "59.4d",
    "Xe-127": "36.4d",
    "I-131": "8.02d",
    "Xe-133": "5.25d",
    "Sm-153": "46.3h",
    "Ho-166": "26.8h",
    "Lu-177": "6.65d",
    "Re-186": "3.72d",
    "Re-188": "17.0h",
    "Tl-201": "3.04d",
    "Pb-203": "51.9h",
    "Ra-223": "11.43d",
}

#: The names of the elements in `HALF_LIVES`, by symbol.
ELEMENT_NAMES = {
    "C": "Carbon",
    "N": "Nitrogen",
    "O": "Oxygen",
    "F": "Fluorine",
    "Na": "Sodium",
    "K": "Potassium",
    "Cr": "Chromium",
    "Mn": "Manganese",
    "Co": "Cobalt",
    "Cu": "Copper",
    "Ga": "Gallium",
    "Ge": "Germanium",
    "Se": "Selenium",
    "Br": "Bromine",
    "Kr": "Krypton",
    "Rb": "Rubidium",
    "Y": "Yttrium",
    "Sr": "Strontium",
    "Zr": "Zirconium",
    "Tc": "Technetium",
    "In": "Indium",
    "I": "Iodine",
    "Xe": "Xenon",
    "Sm": "Samarium",
    "Ho": "Holmium",
    "Lu": "Lutetium",
    "Re": "Rhenium",
    "Tl": "Thallium",
    "Pb": "Lead",
    "Ra": "Radium",
}


def _list_spellings(nuclide: str) -> list[str]:
    """List the lower-case alphanumeric spellings of a key of `HALF_LIVES`."""
    symbol, mass_number = nuclide.split("-")
    spellings = []
    for element in symbol, ELEMENT_NAMES[symbol]:
        spellings += [element + mass_number, mass_number + element]
    return [spelling.lower() for spelling in spellings]


_HALF_LIFE_BY_SPELLING = {
    spelling: half_life
    for nuclide, half_life in HALF_LIVES.items()
    for spelling in _list_spellings(nuclide)
}


def get_half_life(nuclide_name: str) -> float | None:
    """Return the half-life in seconds of a nuclide, or None if it is not in `HALF_LIVES`.

    `nuclide_name` is an element's symbol or name, before or after the mass number. Case and
    punctuation are ignored, so "F-18", "18F", "^18^Fluorine" and "[18F]" are equivalent.
    """
    half_life = _HALF_LIFE_BY_SPELLING.get(re.sub(r"[^a-z0-9]", "", nuclide_name.lower()))
    return None if half_life is None else parse_duration(half_life)


def parse_duration(text: str, default_unit: str | None = None) -> float | None:
    """Parse a duration such as "6.01h" into seconds. Return None unless it is valid and positive.

    A number without a unit is valid only if there is a `default_unit`.
    """
    match = _DURATION_PATTERN.fullmatch(text.lower())
    if match and (unit := match["unit"] or default_unit):
        return float(match["value"]) * _SECONDS_PER_UNIT[unit] or None
    return None


def parse_half_life(argument: object) -> float:
    """Parse the value of `--half-life` into seconds.

    `argument` is a number of seconds, a duration with a unit, or a nuclide such as Tc-99m, tc99m
    or 99mTc. A number in a string requires a unit.
    """
    value = convert_to_builtin(argument)
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 < value < math.inf:
        return float(value)
    text = str(argument).strip().lower()
    if _AMBIGUOUS_COMMA_PATTERN.fullmatch(text):
        raise InputError(
            f"--half-life is {argument!r}, whose comma may be a decimal or a thousands separator: "
            f"write {text.replace(',', '.')} or {text.replace(',', '')}."
        )
    duration = _HALF_LIFE_BY_SPELLING.get(re.sub(r"[\s-]", "", text), text.replace(",", "."))
    half_life_s = parse_duration(duration)
    if half_life_s is None:
        raise InputError(
            f"--half-life is {argument!r}: specify a duration such as 6.01h or 110min, none, or "
            f"one of {', '.join(HALF_LIVES)}."
        )
    return half_life_s


def compute_mean_activity_time(duration_s: float, half_life_s: float | None) -> float:
    """Return the seconds into a frame at which the activity equals its mean over the frame.

    Without `half_life_s`, that is the midpoint of the frame.
    """
    if half_life_s is None:
        return duration_s / 2
    return -half_life_s * math.log2(compute_decay_factor(0.0, duration_s, half_life_s))


def compute_decay_factor[Seconds: (float, np.ndarray, xr.Variable)](  # type: ignore[type-arg]
    start_s: Seconds, duration_s: Seconds, half_life_s: float
) -> Seconds:
    """Compute the mean activity over each frame, as a fraction of the activity at time 0."""
    decay_constant = math.log(2) / half_life_s
    fraction_at_start = np.exp(-decay_constant * start_s)
    decayed_fraction = -np.expm1(-decay_constant * duration_s)
    decay_factor: Seconds = fraction_at_start * decayed_fraction / (decay_constant * duration_s)
    return decay_factor
