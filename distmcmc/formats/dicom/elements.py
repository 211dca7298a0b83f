"""Typed access to DICOM data elements.

pydicom returns whatever a file contains, so an element of a corrupt file can have any value
representation (VR) and value multiplicity (VM). These functions raise an `InputError` that names
the element if its value cannot be converted.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset, Sequence
from pydicom.multival import MultiValue
from pydicom.tag import Tag

from distmcmc.errors import InputError

type ElementValue = str | bytes | int | float

_MAX_QUOTED_LENGTH = 40


class PrivateBlock(NamedTuple):
    """A block of private elements. `manufacturer` is an upper-case prefix of Manufacturer."""

    group: int
    creator: str
    manufacturer: str


@contextmanager
def suppress_pydicom_warnings() -> Iterator[None]:
    """Suppress pydicom's warnings, because vendors' UIDs and strings are often nonconformant."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pydicom")
        yield


def get_values(dataset: Dataset, keyword: str) -> list[ElementValue]:
    """Return the values of an element, or an empty list if it is absent or empty."""
    value = dataset.get(keyword)
    if value is None or (isinstance(value, str) and not value):
        return []
    return list(value) if isinstance(value, MultiValue | list) else [value]


def get_items(dataset: Dataset, keyword: str) -> list[Dataset]:
    """Return the items of a sequence, or an empty list if it is absent or empty."""
    value = dataset.get(keyword)
    if not value:
        return []
    if not isinstance(value, Sequence):
        raise _create_value_error(dataset, keyword, "a sequence")
    return list(value)


def get_first_item(dataset: Dataset, keyword: str) -> Dataset:
    """Return the first item of a sequence, or an empty dataset if it has none."""
    items = get_items(dataset, keyword)
    return items[0] if items else Dataset()


def get_numbered_item(dataset: Dataset, keyword: str, item_number: int) -> Dataset:
    """Return the item of a sequence at the 1-based `item_number`, or an empty dataset."""
    items = get_items(dataset, keyword)
    return items[item_number - 1] if 0 < item_number <= len(items) else Dataset()


def read_text(dataset: Dataset, keyword: str) -> str:
    """Return the value of a single-valued text element, or "" if it is absent or empty."""
    value = dataset.get(keyword) or ""
    if not isinstance(value, str):
        raise _create_value_error(dataset, keyword, "one string")
    return value


def read_number(dataset: Dataset, keyword: str) -> float | None:
    """Return the first value of a numeric element, or None if it is absent or empty."""
    values = get_values(dataset, keyword)
    try:
        return float(values[0]) if values else None
    except TypeError, ValueError:
        raise _create_value_error(dataset, keyword, "a number") from None


def read_seconds(dataset: Dataset, keyword: str) -> float | None:
    """Convert an element in ms to s. Return None unless it is positive."""
    milliseconds = read_number(dataset, keyword)
    return milliseconds / 1000 if milliseconds and milliseconds > 0 else None


def read_integer(dataset: Dataset, keyword: str, default: int | None = None) -> int:
    """Return the value of an integer element. Without `default`, the element is required."""
    value = dataset.get(keyword)
    if default is not None and value in (None, ""):
        return default
    try:
        return int(value)
    except TypeError, ValueError, OverflowError:
        raise _create_value_error(dataset, keyword, "one integer") from None


def read_integers(dataset: Dataset, keyword: str) -> NDArray[np.int64]:
    """Return the values of an integer element as a 1D array, which is empty if it is absent."""
    values = get_values(dataset, keyword)
    try:
        return np.array(values, np.int64).reshape(len(values))
    except TypeError, ValueError, OverflowError:
        raise _create_value_error(dataset, keyword, "integers") from None


def read_vector(dataset: Dataset, keyword: str, length: int) -> NDArray[np.float64] | None:
    """Return the values of a numeric element, or None unless it has `length` non-empty values."""
    values = get_values(dataset, keyword)
    if len(values) != length or any(value is None or value == "" for value in values):
        return None
    try:
        return np.array(values, float)
    except TypeError, ValueError:
        raise _create_value_error(dataset, keyword, f"{length} numbers") from None


def read_required_vector(dataset: Dataset, keyword: str, length: int) -> NDArray[np.float64]:
    """Return the values of an element that must contain `length` finite numbers."""
    vector = read_vector(dataset, keyword, length)
    if vector is None or not np.isfinite(vector).all():
        raise _create_value_error(dataset, keyword, f"{length} numbers")
    return vector


def read_private_text(dataset: Dataset, block: PrivateBlock, offset: int) -> str:
    """Return the text of the element at `offset` in `block`, or "" if it is absent."""
    if block.creator in dataset.private_creators(block.group):
        tag = dataset.private_block(block.group, block.creator).get_tag(offset)
    elif str(dataset.get("Manufacturer")).upper().startswith(block.manufacturer):
        # De-identification may remove the Private Creator element. The first block is then
        # assumed to be the manufacturer's, unless another creator has reserved it.
        if dataset.get_item((block.group, 0x0010)) and dataset[block.group, 0x0010].value:
            return ""
        tag = Tag(block.group, 0x1000 + offset)
    else:
        return ""
    value = dataset[tag].value if tag in dataset else None
    text = value.decode("latin-1") if isinstance(value, bytes) else str(value or "")
    return text.strip(" \0")


def _create_value_error(dataset: Dataset, keyword: str, expected: str) -> InputError:
    value = dataset.get(keyword)
    actual = "missing" if value is None else repr(value)[:_MAX_QUOTED_LENGTH]
    return InputError(
        f"The DICOM element {keyword} is {actual}, but must be {expected}: export the image again."
    )
