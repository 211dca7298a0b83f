"""Parsers that convert an option's value between Python, the command line and TOML.

A *keyword value* is what a caller passes in Python. `parse_argument` and `parse_toml` produce one,
`format_argument` converts one back to command-line text, and `parse` validates one and returns the
value that a `ConfigSection` holds. `parse` must accept its own result, so that
`dataclasses.replace` works.
"""

import os
import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import ClassVar, Literal, cast, override

from distmcmc.errors import InputError
from distmcmc.parsing.values import (
    convert_to_builtin,
    convert_to_integer,
    parse_auto_off_float,
    parse_number_text,
    parse_spacing,
    validate_integer,
    validate_number,
)

#: Joins values that may have decimals: unlike "2,5", "2, 5" cannot be a decimal comma.
DECIMAL_LIST_SEPARATOR = ", "

_NUMBER_WITH_COMMA = re.compile(r"\s*[+-]?\d+(,\d+)+(\.\d*)?\s*")


class Parser[Value]:
    """Base class: a value that is one comma-separated string on the command line."""

    action: ClassVar[Literal["store", "store_const", "append"]] = "store"  # As in `argparse`.
    accepts_paths: ClassVar[bool] = False
    accepts_numbers: ClassVar[bool] = True
    metavar: str | None = None
    choices: Sequence[str] | None = None
    separator = ","

    def parse(self, value: object, flag: str) -> Value:
        """Validate and convert a keyword value. An `InputError` names the option as `flag`.

        The default only converts numbers to built-in types. It suits values that cannot be
        validated until the scan is known.
        """
        builtin_value: Value = convert_to_builtin(value)
        return builtin_value

    def parse_argument(self, text: str) -> object:
        """Convert command-line text to a keyword value, or raise `InputError`."""
        return text

    def parse_toml(self, value: object, directory: Path) -> object:
        """Convert a value from a TOML file in `directory` to a keyword value."""
        items = value if isinstance(value, list) else [value]
        if not items or any(type(item) not in (str, int, float) for item in items):
            raise InputError("expected a string, a number or a list, as on the command line.")
        return self.parse_argument(self.format_argument(items))

    def format_argument(self, value: object) -> str:
        """Convert a valid keyword value of built-in type to command-line text."""
        return self.separator.join(map(str, value)) if isinstance(value, list) else str(value)

    def is_path(self, value: object) -> bool:
        """Return whether `value` is a path or URL."""
        return False


class TextParser[Value](Parser[Value]):
    """A string, number or list, validated by `parse_function(value, flag)` if there is one."""

    def __init__(
        self, parse_function: Callable[[object, str], Value] | None = None, separator: str = ","
    ) -> None:
        self._parse_function = parse_function or super().parse
        self.separator = separator

    @override
    def parse(self, value: object, flag: str) -> Value:
        return self._parse_function(value, flag)


class IntegerParser(Parser[int]):
    """An integer in [`minimum`, `maximum`]."""

    metavar = "N"

    def __init__(self, minimum: int, maximum: int) -> None:
        self.minimum = minimum
        self.maximum = maximum

    @override
    def parse(self, value: object, flag: str) -> int:
        return validate_integer(value, flag, self.minimum, self.maximum)

    @override
    def parse_argument(self, text: str) -> int:
        try:
            return int(text)
        except ValueError:
            raise InputError(f"{text!r} is not an integer.") from None

    @override
    def parse_toml(self, value: object, directory: Path) -> int:
        if (integer := convert_to_integer(value)) is None:
            raise InputError("expected an integer.")
        return integer

    @override
    def format_argument(self, value: object) -> str:
        return str(convert_to_integer(value))


class NumberParser(Parser[float]):
    """A real number."""

    @override
    def parse(self, value: object, flag: str) -> float:
        return validate_number(value, flag)

    @override
    def parse_argument(self, text: str) -> float:
        return parse_number_text(text)

    @override
    def parse_toml(self, value: object, directory: Path) -> object:
        if type(value) not in (int, float):
            raise InputError("expected a number.")
        return super().parse_toml(value, directory)


class AutoOffParser(Parser[float | None]):
    """A `quantity` in [0, `maximum`], "off" (parsed as 0) or "auto" (parsed as None)."""

    def __init__(self, quantity: str, maximum: float) -> None:
        self.quantity = quantity
        self.maximum = maximum

    @override
    def parse(self, value: object, flag: str) -> float | None:
        return parse_auto_off_float(value, flag, self.quantity, self.maximum)

    @override
    def parse_toml(self, value: object, directory: Path) -> object:
        if isinstance(value, bool):
            return "auto" if value else "off"
        return super().parse_toml(value, directory)


class SpacingParser(Parser[float | list[float] | None]):
    """A pixel size in mm: one number, or one per axis."""

    metavar = "MM"
    separator = DECIMAL_LIST_SEPARATOR

    @override
    def parse(self, value: object, flag: str) -> float | list[float] | None:
        return parse_spacing(value, flag)

    @override
    def parse_argument(self, text: str) -> float | list[float] | None:
        return parse_spacing(text, "the pixel size")


class SelectionParser(Parser[Mapping[str, int] | str]):
    """A mapping from axis names to indices, or text such as "detector=0,window=1"."""

    @override
    def parse(self, value: object, flag: str) -> Mapping[str, int] | str:
        if not isinstance(value, Mapping):
            return super().parse(value, flag)
        return {
            axis: validate_integer(index, f"{flag} {axis}", 0, sys.maxsize)
            for axis, index in value.items()
        }

    @override
    def format_argument(self, value: object) -> str:
        if isinstance(value, Mapping):
            value = [f"{axis}={convert_to_integer(index)}" for axis, index in value.items()]
        return super().format_argument(value)


class ChoiceParser[Value](Parser[Value]):
    """One of the strings `choices`. In Python, also an instance of `instance_type`."""

    choices: Sequence[str]

    def __init__(self, choices: Iterable[str], instance_type: type | None = None) -> None:
        self.choices = tuple(choices)
        self.instance_type = instance_type

    @override
    def parse(self, value: object, flag: str) -> Value:
        is_choice = isinstance(value, str) and value in self.choices
        if not (is_choice or (self.instance_type and isinstance(value, self.instance_type))):
            raise InputError(f"{flag} is {value!r}: expected {' or '.join(self.choices)}.")
        return super().parse(value, flag)

    @override
    def parse_toml(self, value: object, directory: Path) -> str:
        if isinstance(value, str) and (choice := value.strip().lower()) in self.choices:
            return choice
        raise InputError(f"expected {' or '.join(self.choices)}.")


class FlagParser[Value = bool](Parser[Value]):
    """A boolean. Its command-line flag takes no value, and negates the default."""

    action = "store_const"

    @override
    def parse(self, value: object, flag: str) -> Value:
        return super().parse(bool(value), flag)

    @override
    def parse_toml(self, value: object, directory: Path) -> bool:
        """Return whether the flag is present."""
        if not isinstance(value, bool):
            raise InputError("expected true or false.")
        return value


class RepeatedParser(Parser[Sequence[str]]):
    """A list of strings. Each use of its command-line flag appends one."""

    action = "append"

    @override
    def parse_toml(self, value: object, directory: Path) -> list[str]:
        if not (isinstance(value, list) and all(isinstance(item, str) for item in value)):
            raise InputError("expected a list of strings.")
        return value


class PathParser[Value](Parser[Value]):
    """A path or URL, or in Python an array instead of the file.

    A relative path in a TOML file is resolved against the file's directory.
    """

    accepts_paths = True
    accepts_numbers = False
    metavar = "FILE"

    @override
    def parse(self, value: object, flag: str) -> Value:
        # `convert_to_builtin` would turn a 1-d array into a list, and compute a lazy one.
        is_array = getattr(value, "ndim", 0) > 0
        return cast("Value", value) if is_array else super().parse(value, flag)

    @override
    def parse_toml(self, value: object, directory: Path) -> object:
        if not isinstance(value, str) or not value or "\0" in value:
            raise InputError("expected a path in quotes.")
        keyword_value = self.parse_argument(value)
        if not self.is_path(keyword_value) or "://" in value:
            return keyword_value
        return str(directory / Path(value).expanduser())

    @override
    def is_path(self, value: object) -> bool:
        return isinstance(value, str | os.PathLike)


class PathOrNumberParser[Value](PathParser[Value]):
    """A path or array as for `PathParser`, a number, or the literal string `keyword`."""

    accepts_numbers = True

    def __init__(self, keyword: str) -> None:
        self.keyword = keyword
        self.metavar = f"FILE|NUMBER|{keyword}"

    @override
    def parse_argument(self, text: str) -> float | str:
        try:
            return parse_number_text(text)
        except InputError:
            if _NUMBER_WITH_COMMA.fullmatch(text):
                raise
            return text

    @override
    def parse_toml(self, value: object, directory: Path) -> object:
        if isinstance(value, int | float) and not isinstance(value, bool):
            return float(value)
        return super().parse_toml(value, directory)

    @override
    def is_path(self, value: object) -> bool:
        return super().is_path(value) and value != self.keyword
