"""Parse the `key := value` lines of an Interfile header."""

import math
import re
from functools import lru_cache

from distmcmc.errors import InputError

# The position of the omitted "e" in a Fortran exponent, as in +2.000000+00.
BARE_EXPONENT_PATTERN = re.compile(r"(?<=[\d.])(?=[+-]\d+$)")
# A backslash continues a list on the next line. Elsewhere it can be the end of a Windows path.
LIST_CONTINUATION_PATTERN = re.compile(r"(?<=,)[ \t]*\\\r?\n")


class InterfileHeader:
    """The values of each key, in file order. A key can repeat for each image, frame group or head.

    Keys are case-insensitive, and keys with an empty value count as absent.
    """

    def __init__(self, text: str) -> None:
        self._values: dict[str, list[str]] = {}
        for line in LIST_CONTINUATION_PATTERN.sub("", text).splitlines():
            key, separator, value = line.partition(";")[0].partition(":=")
            if _normalize_text(key) == "endofinterfile":
                break
            if separator and value.strip():
                self._values.setdefault(_normalize_text(key), []).append(value.strip())

    def select_key(self, *keys: str) -> str:
        """Return the first of the synonymous `keys` that is present, or `keys[0]` if none is."""
        return next((key for key in keys if self.get_text(key)), keys[0])

    def find_indexed_key(self, key: str, index: int = 1) -> str:
        """Return `key [index]`. For index 1, the index may be omitted, as in Interfile 3.3."""
        indexed_key = f"{key} [{index}]"
        return self.select_key(indexed_key, key) if index == 1 else indexed_key

    def get_text(self, key: str) -> str:
        """Return the first value of `key`, or "" if it is absent."""
        return self._values.get(_normalize_text(key), [""])[0]

    def get_normalized_text(self, key: str) -> str:
        """Return the first value of `key` in lower case, without whitespace and underscores."""
        return _normalize_text(self.get_text(key))

    def get_common_text(self, key: str) -> str:
        """Return the value of all occurrences of `key`, or "" if they differ."""
        distinct_values = set(self._values.get(_normalize_text(key), []))
        return distinct_values.pop() if len(distinct_values) == 1 else ""

    def read_numbers(self, key: str) -> list[float]:
        """Return the numbers of all occurrences of `key`, with lists such as {1, 2} flattened."""
        numbers = []
        for value in self._values.get(_normalize_text(key), []):
            items = value.strip("{} ").split(",") if value.startswith("{") else [value]
            numbers += [_parse_number(key, item) for item in items]
        return numbers

    def read_number(self, key: str) -> float | None:
        """Return the value of a key that must be equal for all images, or None if it is absent."""
        distinct_values = set(self.read_numbers(key))
        if len(distinct_values) > 1:
            raise InputError(
                f"The images differ in '{key}' ({sorted(distinct_values)}): export each separately."
            )
        return distinct_values.pop() if distinct_values else None

    def read_first_number(self, *keys: str) -> float | None:
        """Return the number of the first of `keys` that is present, with or without the index 1."""
        return self.read_number(self.select_key(*map(self.find_indexed_key, keys)))

    def read_count(self, key: str) -> int:
        """Return a non-negative integer, or 0 if `key` is absent."""
        value = self.read_number(key) or 0
        if value < 0 or value != int(value):
            raise InputError(
                f"'{key}' is {value:g}, not a non-negative integer: correct the header."
            )
        return int(value)


@lru_cache(maxsize=1024)
def _normalize_text(text: str) -> str:
    """Remove case, whitespace, underscores, the prefixes ! and %, and spelling variants."""
    compact_text = re.sub(r"[\s_!%]", "", text.lower())
    return compact_text.replace("center", "centre").replace("scalefactor", "scalingfactor")


def _parse_number(key: str, text: str) -> float:
    try:
        value = float(BARE_EXPONENT_PATTERN.sub("e", text.strip().replace(",", ".")))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise InputError(f"'{key}' is {text[:20]!r}, not a number: correct the header.")
    return value
