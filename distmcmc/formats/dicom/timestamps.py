"""Parse DICOM DA, TM and DT values, whose date de-identification may have removed or replaced."""

import re
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.valuerep import DA, TM

DAY_S = 86_400.0
DATETIME_PATTERN = re.compile(r"(?P<date>\d{8})(?P<time>[\d.]*)(?P<zone>[+-]\d{4})?")


class Timestamp(NamedTuple):
    """A local time: the ordinal of its date (None if unknown), and the seconds since midnight."""

    day: int | None
    seconds: float

    def shift(self, offset_s: float) -> Timestamp:
        """Return the time `offset_s` later, rounded to 1 µs."""
        day_count, seconds = divmod(round(self.seconds + offset_s, 6), DAY_S)
        return Timestamp(None if self.day is None else self.day + int(day_count), seconds)

    def subtract(self, other: Timestamp) -> float | None:
        """Return the seconds from `other` to this time, or None unless both have a date."""
        if self.day is None or other.day is None:
            return None
        return (self.day - other.day) * DAY_S + self.seconds - other.seconds


def wrap_offset[T: (float, NDArray[np.float64])](offset_s: T, max_offset_s: float = DAY_S / 2) -> T:
    """Reduce `offset_s` modulo 24 h into the interval that ends at `max_offset_s`."""
    return max_offset_s - (max_offset_s - offset_s) % DAY_S


def read_timestamp(header: Dataset, event: str, local_zone: str | None = None) -> Timestamp | None:
    """Read the elements `{event}Date`, `{event}Time` and `{event}DateTime`.

    A form with a date is preferred. `local_zone` is the file's TimezoneOffsetFromUTC.
    """
    from_date_and_time = _parse_timestamp(header.get(f"{event}Date"), header.get(f"{event}Time"))
    if from_date_and_time is not None and from_date_and_time.day is not None:
        return from_date_and_time
    text = str(header.get(f"{event}DateTime") or "")
    from_datetime = parse_datetime(text, local_zone or header.get("TimezoneOffsetFromUTC"))
    # A DateTime may be truncated to its date.
    return from_datetime or _parse_timestamp(text[:8], header.get(f"{event}Time"))


def parse_datetime(text: str, local_zone: str | None = None) -> Timestamp | None:
    """Parse a DT value. Return None if it is malformed or has no time."""
    match = DATETIME_PATTERN.fullmatch(text.strip())
    timestamp = _parse_timestamp(match["date"], match["time"]) if match else None
    if match and timestamp and match["zone"] and local_zone:
        with suppress(ValueError):
            return timestamp.shift(
                _parse_utc_offset(str(local_zone)) - _parse_utc_offset(match["zone"])
            )
    return timestamp


def _parse_utc_offset(text: str) -> float:
    """Convert a UTC offset such as +0100 to seconds."""
    offset = datetime.strptime(text, "%z").utcoffset()
    return offset.total_seconds() if offset else 0.0


def _parse_timestamp(date: object, time: object) -> Timestamp | None:
    return _parse_date_and_time(str(date or ""), str(time)) if time else None


@lru_cache(maxsize=256)
def _parse_date_and_time(date_text: str, time_text: str) -> Timestamp | None:
    day = None
    with suppress(ValueError):
        date = DA(date_text.replace(".", ""))
        day = date.toordinal() if date else None
    with suppress(ValueError):
        if (time := TM(time_text.replace(":", ""))) is not None:
            seconds = 3600 * time.hour + 60 * time.minute + time.second
            return Timestamp(day, seconds + time.microsecond / 1e6)
    return None
