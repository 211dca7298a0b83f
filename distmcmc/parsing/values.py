"""Conversion and validation of the numbers and lists that users pass as options."""

import numbers
import re
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any

from distmcmc.errors import InputError

_DECIMAL_COMMA = re.compile(r"\s*(\d+),(\d+)\s*([^\W\d]*)\s*")
_POSITIVE_INTEGER = re.compile(r"([1-9]\d*)(\.0*)?")  # "1,024" is not the pair (1, 24).
_MAX_RELATIVE_SD = 0.25  # It is propagated to first order.


def convert_to_builtin(value: object) -> Any:
    """Convert real numbers, and 0-d or 1-d arrays and sequences of them, to built-in types.

    NumPy scalars, `Fraction` and `Decimal` become `int`, `float` or `bool`, which JSON can encode.
    Any other value is returned unchanged.
    """
    if getattr(value, "ndim", None) in (0, 1) and hasattr(value, "__array__"):
        value = value.__array__().tolist()
    if isinstance(value, list):
        return [convert_to_builtin(item) for item in value]
    if isinstance(value, tuple):
        return tuple(convert_to_builtin(item) for item in value)
    if isinstance(value, numbers.Real | Decimal) and not isinstance(value, int):
        return float(value)
    return value


def convert_to_integer(value: object) -> int | None:
    """Convert a real number without a fractional part to `int`. Return None for other values."""
    number = convert_to_builtin(value)
    if isinstance(number, int | float) and not isinstance(number, bool) and number % 1 == 0:
        return int(number)
    return None


def validate_integer(value: object, option: str, minimum: int, maximum: int) -> int:
    """Return `value` as an `int` in [`minimum`, `maximum`], or raise an error naming `option`."""
    integer = convert_to_integer(value)
    if integer is None or not minimum <= integer <= maximum:
        raise InputError(
            f"{option} is {value!r}: expected an integer from {minimum} to {maximum:,}."
        )
    return integer


def validate_number(value: object, option: str) -> float:
    """Return any real number as a `float`, or raise an error naming `option`."""
    number = convert_to_builtin(value)
    if not isinstance(number, int | float) or isinstance(number, bool):
        raise InputError(f"{option} is {value!r}: expected a number.")
    return float(number)


def parse_number_text(text: str) -> float:
    """Parse one real number. A comma is neither a decimal nor a thousands separator."""
    try:
        return float(text)
    except ValueError:
        raise InputError(
            f"{text!r} is not a number: write it like 1234.5, with a point for decimals and no "
            "thousands separator."
        ) from None


def parse_relative_sd(value: object, option: str) -> float:
    """Return a percentage such as "5%", or a fraction, as a fraction of at most 25%."""
    text = str(convert_to_builtin(value)).strip()
    with suppress(ValueError):
        fraction = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
        if 0 <= fraction <= _MAX_RELATIVE_SD:
            return fraction
    raise InputError(
        f"{option} is {value!r}: expected a percentage of the width from 0% to "
        f"{_MAX_RELATIVE_SD:.0%}, such as 5% or 2.5%."
    )


def parse_byte_count(value: object) -> int | None:
    """Return the bytes in a number or in a size such as "50GB". Return None for other values."""
    from dask.utils import parse_bytes

    try:
        return parse_bytes(convert_to_builtin(value))
    except ValueError, TypeError, AttributeError, OverflowError:
        return None


def reject_decimal_comma(text: str, option: str) -> None:
    """Reject text such as "2,5mm" for an option that takes one number or one per axis."""
    if match := _DECIMAL_COMMA.fullmatch(text):
        first, second, unit = match.groups()
        raise InputError(
            f"{option} is {text.strip()!r}, which could be one decimal number or two values: "
            f"write {first}.{second}{unit} for one, or {first}.0,{int(second)}.0{unit} for two."
        )


def parse_spacing(value: object, option: str) -> float | list[float] | None:
    """Parse a pixel size in mm: a number, a sequence, or text such as "2.5" or "3,1.5,1.5mm"."""
    if value is None:
        return None
    if isinstance(value, str):
        reject_decimal_comma(value, option)
    try:
        spacing_mm = [float(item.lower().removesuffix("mm")) for item in split_csv_option(value)]
    except ValueError:
        raise InputError(
            f"{option} is {value!r}: expected mm as one number, such as 2.5, or one per axis, "
            "such as 3,1.5,1.5."
        ) from None
    return spacing_mm[0] if len(spacing_mm) == 1 else spacing_mm


def split_csv_option(value: object) -> list[str]:
    """Return the items of comma-separated text, a sequence or a scalar, as stripped strings."""
    items = convert_to_builtin(value)
    if isinstance(items, str) or not isinstance(items, Iterable):
        items = str(items).split(",")
    return [str(item).strip() for item in items]


def parse_positive_integers(value: object) -> tuple[int, ...]:
    """Parse text such as "256,256", a sequence or a scalar. Return () if any item is invalid."""
    matches = [_POSITIVE_INTEGER.fullmatch(item) for item in split_csv_option(value)]
    integers = tuple(int(match[1]) for match in matches if match)
    return integers if len(integers) == len(matches) else ()


def parse_tile_shape(tile: object, dims: Sequence[Hashable]) -> tuple[int, ...]:
    """Return the tile's length in pixels along each of `dims`. One number applies to all axes."""
    lengths = parse_positive_integers(tile)
    if len(lengths) not in (1, len(dims)):
        raise InputError(
            f"--tile is {tile!r}: expected a positive number of pixels for each of "
            f"{', '.join(map(str, dims))}, such as {','.join(['128'] * len(dims))}."
        )
    return lengths * (len(dims) // len(lengths))


def parse_auto_off_float(value: object, option: str, quantity: str, maximum: float) -> float | None:
    """Return None for None or "auto", 0 for "off" or "none", or a number in [0, `maximum`].

    The error for any other value names `option`, and describes the number as `quantity`.
    """
    text = str(convert_to_builtin(value)).strip().lower()
    if value is None or text == "auto":
        return None
    if text in ("off", "none", "no", "false"):
        return 0.0
    with suppress(ValueError):
        if 0 <= (number := float(text)) <= maximum:
            return number
    raise InputError(
        f"{option} is {value!r}: expected auto, off, or {quantity} from 0 to {maximum:g}, "
        "such as 1.5."
    )
